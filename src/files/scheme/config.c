/* The quantisation config: quantization_config in config.json, and the files that some quantisers
 * write beside it. Dequantising removes it, so each of its settings has to be known. */
#include "catalog/ledger.h"
#include "catalog/sidecar.h"
#include "scheme/group.h"

static const char *const known_methods[] = {
    "gptq",       "awq",   "auto-round",   "intel/auto-round",
    "auto_round", "fp8",   "fbgemm_fp8",   "modelopt",
    "mxfp4",      "mxfp8", "bitsandbytes", "compressed-tensors",
    "torchao"};

/* A scheme reads these, or they are implied by the tensors. */
static const char *const *const layout_keys =
    GLOBS("quant_method", "method", "quant_algo", "bits", "wbits", "w_bit", "group_size",
          "q_group_size", "desc_act", "act_order", "sym", "zero_point", "static_groups", "version",
          "format", "fmt", "scale_fmt", "scale_dtype", "checkpoint_format", "packing_format",
          "pack_dtype", "data_type", "expert_dtype", "weight_block_size", "weight_scale_method",
          "weight_scale_semantics", "config_groups", "sparsity_config", "quantization_status",
          "dynamic", "extra_config", "*load_in_[48]bit", "bnb_4bit_*", "meta", "mode",
          "qformat_weight", "qscheme_weight", "block_size_in", "block_size_out", "has_zero_point",
          "quant_type", "quant_type_kwargs", "pre_quant_scale");
/* Which layers were quantised. */
static const char *const *const selection_keys =
    GLOBS("lm_head", "ignore", "ignored_layers", "exclude_modules", "modules_*", "*block_name*",
          "module_name_*", "quant_block_list", "quantized_layers", "llm_int8_*",
          "include_input_output_embeddings", "untie_embedding_weights");
/* Kernel selection, and the quantisation of activations and the KV cache. */
static const char *const *const runtime_keys =
    GLOBS("act_*", "qscheme_act", "qdynamic_act", "activation*", "*kv_cache*", "static_kv_*",
          "static_attention_*", "backend", "*exllama*", "use_cuda_fp16", "max_input_length",
          "do_fuse", "fuse_max_seq_len", "dequantize");
/* Calibration settings, and the quantiser's name and version. */
static const char *const *const calibration_keys =
    GLOBS("damp_*", "true_sequential", "dataset", "tokenizer", "batch_size", "pad_token_id",
          "*seqlen", "cache_block_outputs", "model_name_or_path", "model_file_base_name", "iters",
          "nsamples", "*lr", "amp", "enable_*", "gradient_accumulate_steps", "low_gpu_mem_usage",
          "mse", "*_version", "provider", "producer", "global_compression_ratio");
/* These change what a layer computes, beyond its weight. */
static const char *const *const transform_keys = GLOBS(
    "*rotation*", "*hadamard*", "spinquant*", "transform_config", "adapter", "is_marlin_format");

static wm_status read_main_config(wm_grouping *grouping, const wm_value **found)
{
    const wm_value *whole;
    TRY(wm_sidecar_settings(grouping->catalog->settings, grouping->arena, "config.json", &whole,
                            grouping->error));
    /* MLX reads "quantization", and may leave the original model's "quantization_config". */
    *found = wm_value_find(whole, "quantization");
    if (!wm_value_find(*found, "bits")) {
        *found = wm_value_find(whole, "quantization_config");
    }
    if (!wm_value_count(*found)) {
        *found = wm_value_find(wm_value_find(whole, "text_config"), "quantization_config");
    }
    if (!wm_value_count(*found)) {
        *found = wm_value_find(whole, "compression_config");
    }
    return WM_STATUS_OK;
}

static wm_status merge(wm_grouping *grouping, const wm_value *settings, const char *file,
                       wm_members *merged)
{
    for (size_t i = 0; wm_value_key(settings, i); i++) {
        TRY_ALLOC(VECTOR_PUSH(grouping->arena, merged, settings->as.members[i]), grouping->error);
        grouping->config_file = file;
    }
    return WM_STATUS_OK;
}

/* The files may each have only some of the settings. Later members win. */
wm_status wm_group_read_config(wm_grouping *grouping)
{
    static const struct {
        const char *name;
        const char *key; /* that the settings are under, or NULL */
    } own_files[] = {{"params.json", "quantization"},
                     {"params.json", "quantization_config"},
                     {"hf_quant_config.json", "quantization"},
                     {"quant_config.json", NULL},
                     {"quantize_config.json", NULL}};
    if (grouping->config_read) {
        return WM_STATUS_OK;
    }
    grouping->config_read = true;
    wm_members merged = {0};
    const wm_value *found;
    for (size_t i = 0; i < COUNT_OF(own_files); i++) {
        TRY(wm_sidecar_settings(grouping->catalog->settings, grouping->arena, own_files[i].name,
                                &found, grouping->error));
        if (own_files[i].key) {
            found = wm_value_find(found, own_files[i].key);
        }
        TRY(merge(grouping, found, own_files[i].name, &merged));
    }
    TRY(read_main_config(grouping, &found));
    TRY(merge(grouping, found, "config.json", &merged));
    if (merged.count) {
        wm_value config = wm_object_value(&merged);
        grouping->config = wm_arena_copy(grouping->arena, &config, sizeof config);
        TRY_ALLOC(grouping->config, grouping->error);
    }
    return WM_STATUS_OK;
}

const wm_value *wm_group_setting(const wm_grouping *grouping, const char *key)
{
    return wm_value_find(grouping->config, key);
}

const wm_value *wm_group_either_setting(const wm_grouping *grouping, const char *key,
                                        const char *other_key)
{
    const wm_value *value = wm_group_setting(grouping, key);
    return wm_value_type_of(value) ? value : wm_group_setting(grouping, other_key);
}

bool wm_has_string(const wm_value *object, const char *key, const char *word)
{
    const char *text = wm_find_string(object, key);
    return text && wm_equal_ignoring_case(text, word);
}

const wm_value *wm_layer_setting(const wm_value *object, const wm_group *group)
{
    const wm_value *found = NULL;
    for (size_t i = 0; wm_value_key(object, i); i++) {
        if (wm_text_is(group->stem, wm_value_key(object, i))) {
            found = wm_value_item(object, i, NULL);
        }
    }
    return found;
}

bool wm_is_by_modelopt(const wm_grouping *grouping)
{
    /* Its hf_quant_config.json has no quant_method. */
    return wm_has_string(grouping->config, "quant_method", "modelopt") ||
           wm_value_string(wm_group_setting(grouping, "quant_algo"));
}

wm_status wm_config_declares_scheme(wm_grouping *grouping, bool *declares)
{
    const wm_value *found = NULL;
    /* A config beside a GGUF describes the model that it was made from. */
    if (!wm_format_has(grouping->catalog, WM_FORMAT_GGUF_KEYS)) {
        TRY(read_main_config(grouping, &found));
    }
    *declares = wm_value_key(found, 0) != NULL;
    return WM_STATUS_OK;
}

static bool is_known_method(const char *method)
{
    for (size_t i = 0; i < COUNT_OF(known_methods); i++) {
        if (wm_equal_ignoring_case(method, known_methods[i])) {
            return true;
        }
    }
    return false;
}

/* Null, false and an empty list all say that something is not in use. */
static bool is_in_use(const wm_value *value)
{
    switch (wm_value_type_of(value)) {
    case WM_VALUE_NULL:
        return false;
    case WM_VALUE_BOOL:
        return wm_value_bool(value);
    case WM_VALUE_STRING:
    case WM_VALUE_ARRAY:
    case WM_VALUE_OBJECT:
        return wm_value_count(value) > 0;
    default:
        return true;
    }
}

/* compressed-tensors multiplies a transform into the weight if its location is "weight_input" or
 * "weight_output". Any other is applied to activations as the model runs. */
static bool all_transforms_are_fused(const wm_value *transforms)
{
    const wm_value *groups = wm_value_find(transforms, "config_groups");
    for (size_t i = 0; wm_value_key(groups, i); i++) {
        const wm_value *uses = wm_value_find(wm_value_item(groups, i, NULL), "apply");
        for (size_t j = 0; j < wm_value_count(uses); j++) {
            const char *location = wm_find_string(wm_value_item(uses, j, NULL), "location");
            if (!location || !wm_starts_with(location, "weight_")) {
                return false;
            }
        }
    }
    return groups != NULL;
}

wm_status wm_check_quantisation_config(wm_grouping *grouping)
{
    TRY(wm_group_read_config(grouping));
    const wm_value *config = grouping->config;
    if (!config) {
        return WM_STATUS_OK;
    }
    wm_error *error = grouping->error;
    const char *remedy = wm_undecodable_remedy(grouping->catalog);
    const char *file =
        wm_path_join(grouping->arena, grouping->catalog->settings->folder, grouping->config_file);
    const char *refusal = wm_arena_format(
        grouping->arena, "so its layers compute something that no plain weight gives. %s", remedy);
    TRY_ALLOC(file && refusal, error);
    const char *method = wm_value_string(wm_group_setting(grouping, "quant_method"));
    if (method && !is_known_method(method)) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "%s gives the quant_method '%.60s', which weightmap cannot dequantise. %s",
                    file, method, remedy);
    }

    wm_ledger ledger = {.catalog = grouping->result, .place = file};
    for (size_t i = 0; wm_value_key(config, i); i++) {
        const char *key = wm_value_key(config, i);
        const wm_value *value = wm_value_item(config, i, NULL);
        bool is_layer =
            grouping->has_layer_keys && (wm_value_find(value, "bits") || strchr(key, '.'));
        if (is_in_use(value) && !is_layer) {
            TRY(wm_ledger_enter(&ledger, key, error));
        }
    }
    if (all_transforms_are_fused(wm_value_find(config, "transform_config"))) {
        wm_ledger_use(&ledger, "transform_config");
    }
    const wm_ledger_rule rules[] = {
        {transform_keys, WM_CODE_UNSUPPORTED_QUANTISATION, refusal},
        {layout_keys, WM_CODE_HARMLESS, NULL},
        {selection_keys, WM_CODE_HARMLESS, NULL},
        {runtime_keys, WM_CODE_HARMLESS, NULL},
        {calibration_keys, WM_CODE_HARMLESS, NULL},
        {NULL, WM_CODE_UNKNOWN_SETTING,
         "which weightmap does not know, and dequantised the weights without"},
    };
    return wm_ledger_report_unused(&ledger, rules, error);
}
