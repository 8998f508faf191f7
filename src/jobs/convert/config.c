/* Updates config.json to match the output: its dtype, its quantisation and its layers. */
#include "base/checked.h"
#include "catalog/ledger.h"
#include "convert/passes.h"

static const char *const layer_counts[] = {
    "*num_*layers", "n_layer", "n_layers", "encoder_layers", "decoder_layers", "depth", NULL};
/* These count the last layers, which truncation drops first. */
static const char *const from_the_end[] = {"num_kv_shared_layers", NULL};
/* A list that is as long as the layers has an item for each, unless it is one of these. */
static const char *const never_by_layer[] = {
    "architectures", "*token*",   "*_mean",    "*_std",       "*_section",   "*_sections",
    "*_pinpoints",   "*_modules", "keys_to_*", "*image_size", "*patch_size", NULL};
/* These have an item for each layer, even where no setting counts the layers. */
static const char *const always_by_layer[] = {"*layer_types", "layers_block_type",
                                              "hybrid_override_pattern", NULL};
/* These list the numbers of some layers. */
static const char *const layer_numbers[] = {
    "*_layers",        "*layer*_ids",     "*layer*_idx*",     "*_idxs", "*layer*_indices",
    "*layer*_indexes", "*_block_indexes", "*_visual_indexes", NULL};
/* These are objects with a member for some layers, under their numbers. */
static const char *const by_number[] = {"per_layer_config", NULL};
/* These are strings with a letter for each layer. */
static const char *const layer_letters[] = {"hybrid_override_pattern", NULL};

/* These describe the source's quantisation. */
static const char *const quantisation[] = {
    "quantization_config",     "compression_config", "quantization", "quantize_config",
    "_pre_quantization_dtype", "expert_dtype",       "scale_fmt",    NULL};

void wm_remove_quantisation(wm_value *config)
{
    wm_member *members = (wm_member *)config->as.members;
    size_t kept = 0;
    for (size_t i = 0; i < config->count; i++) {
        if (wm_globs_match(quantisation, members[i].key)) {
            continue;
        }
        if (members[i].value.type == WM_VALUE_OBJECT) {
            wm_remove_quantisation(&members[i].value);
        }
        members[kept++] = members[i];
    }
    config->count = kept;
}

const char *wm_torch_dtype_name(wm_dtype dtype)
{
    switch (dtype) {
    case WM_DTYPE_F16:
        return "float16";
    case WM_DTYPE_BF16:
        return "bfloat16";
    case WM_DTYPE_F32:
        return "float32";
    case WM_DTYPE_F64:
        return "float64";
    default:
        return NULL;
    }
}

static bool is_layer_count(const wm_value *config, uint64_t number)
{
    for (size_t i = 0; i < config->count; i++) {
        const wm_member *member = &config->as.members[i];
        if (wm_globs_match(layer_counts, member->key) && wm_value_uint(&member->value) == number) {
            return true;
        }
    }
    return false;
}

static void keep_numbers_below(wm_value *list, uint64_t end)
{
    wm_value *items = (wm_value *)list->as.items;
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++) {
        if (wm_value_uint(&items[i]) < end) {
            items[kept++] = items[i];
        }
    }
    list->count = kept;
}

static void keep_members_below(wm_value *object, uint64_t end)
{
    wm_member *members = (wm_member *)object->as.members;
    size_t kept = 0;
    for (size_t i = 0; i < object->count; i++) {
        const char *digits = members[i].key;
        uint64_t number;
        if (!wm_parse_digits(&digits, &number) || number < end) {
            members[kept++] = members[i];
        }
    }
    object->count = kept;
}

static void shorten_lists(wm_value *config, uint64_t layers)
{
    for (size_t i = 0; i < config->count; i++) {
        const char *key = config->as.members[i].key;
        wm_value *value = (wm_value *)&config->as.members[i].value;
        bool is_list = value->type == WM_VALUE_ARRAY && !wm_globs_match(never_by_layer, key);
        bool is_letters = value->type == WM_VALUE_STRING && wm_globs_match(layer_letters, key);
        if ((is_list || is_letters) && value->count > layers &&
            (wm_globs_match(always_by_layer, key) || is_layer_count(config, value->count))) {
            value->count = (size_t)layers;
        } else if (is_list && wm_globs_match(layer_numbers, key)) {
            keep_numbers_below(value, layers);
        } else if (value->type == WM_VALUE_OBJECT && wm_globs_match(by_number, key)) {
            keep_members_below(value, layers);
        }
    }
}

static void shorten(const wm_request *request, wm_value *config)
{
    shorten_lists(config, request->first_layers);
    uint64_t layers = wm_value_uint(wm_value_find(config, "num_hidden_layers"));
    uint64_t dropped = layers - wm_min(layers, request->first_layers);
    for (size_t i = 0; i < config->count; i++) {
        wm_member *member = (wm_member *)&config->as.members[i];
        uint64_t count = wm_value_uint(&member->value);
        if (count && wm_globs_match(from_the_end, member->key)) {
            member->value = wm_uint_value(count - wm_min(count, dropped));
        } else if (wm_globs_match(layer_counts, member->key) && count > request->first_layers) {
            member->value = wm_uint_value(request->first_layers);
        }
    }
}

static void correct(const wm_request *request, wm_value *config)
{
    const char *dtype = wm_torch_dtype_name(request->dtype);
    wm_member *members = (wm_member *)config->as.members;
    if (request->first_layers) {
        shorten(request, config);
    }
    for (size_t i = 0; i < config->count; i++) {
        const char *key = members[i].key;
        wm_value *value = &members[i].value;
        if (dtype && (strcmp(key, "torch_dtype") == 0 || strcmp(key, "dtype") == 0)) {
            *value = wm_string_value(wm_text_of(dtype));
        } else if (wm_ends_with(key, "_config") && value->type == WM_VALUE_OBJECT) {
            correct(request, value);
        }
    }
}

wm_status wm_correct_config(const wm_request *request, wm_catalog *draft, wm_value *config,
                            wm_error *error)
{
    bool is_shorter_model = request->first_layers && request->options.flags & WM_CONVERT_KEEP_REST;
    if (request->options.layers && !is_shorter_model &&
        draft->entries.count < request->model->catalog.entries.count) {
        TRY(wm_catalog_diagnose(
            draft, WM_CODE_PARTIAL_OUTPUT, error,
            "the output is only a part of the model that its config.json "
            "describes; --layers 0-N with --keep-rest makes a shorter one that loads"));
    }
    if (is_shorter_model) {
        TRY(wm_check_last_layer(request, draft, error));
    }
    if (wm_catalog_has_flag(draft, WM_OPEN_DEQUANTIZE)) {
        wm_remove_quantisation(config);
    }
    correct(request, config);
    return WM_STATUS_OK;
}
