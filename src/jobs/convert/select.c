/* Which tensors are written, and under which names. */
#include "base/checked.h"
#include "catalog/title.h"
#include "convert/passes.h"

/* Whether "0-7,12" holds `number`. *valid is cleared if it is not such a list. */
static bool in_ranges(const char *list, uint64_t number, bool *valid)
{
    bool found = false;
    do {
        uint64_t low;
        *valid = wm_parse_digits(&list, &low);
        uint64_t high = low;
        if (*valid && *list == '-') {
            list++;
            *valid = wm_parse_digits(&list, &high) && high >= low;
        }
        *valid = *valid && (!*list || *list == ',');
        found = found || (number >= low && number <= high);
    } while (*valid && *list++);
    return found;
}

static void mark(const wm_model *model, const wm_layer *layer, bool *wanted)
{
    for (size_t i = 0; i < wm_layer_tensor_count(layer); i++) {
        wanted[wm_catalog_position(&model->catalog, wm_tensor_text(wm_layer_tensor(layer, i)))] =
            true;
    }
}

wm_status wm_resolve_layers(wm_request *request, wm_catalog *draft, wm_error *error)
{
    const char *list = request->options.layers;
    if (!list) {
        return WM_STATUS_OK;
    }
    const wm_layers *layers;
    bool *wanted = ARENA_ARRAY(draft->arena, bool, request->model->catalog.entries.count);
    TRY_ALLOC(wanted, error);
    TRY(wm_layers_in(draft->arena, request->model, &layers, error));
    request->selected = wanted;
    bool valid;
    in_ranges(list, 0, &valid);
    if (!valid) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "cannot read the layers '%s'. Write them as 0-7 or 3,8-11.", list);
    }
    uint64_t kept_end = 0;
    uint64_t first_dropped = UINT64_MAX;
    for (size_t i = 0; i < wm_layers_count(layers); i++) {
        const wm_layer *layer = wm_layers_get(layers, i);
        uint64_t number = (uint64_t)wm_layer_number(layer);
        if (in_ranges(list, number, &valid)) {
            mark(request->model, layer, wanted);
            kept_end = wm_max(kept_end, number + 1);
        } else {
            first_dropped = wm_min(first_dropped, number);
        }
    }
    if (!kept_end) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "%s has none of the layers %s. 'weightmap layers' lists them.",
                    wm_catalog_title(draft), list);
    }
    request->first_layers = first_dropped == kept_end ? kept_end : 0;
    if (request->options.target && first_dropped < kept_end) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "transformers loads no model with only the layers %s. Give --layers 0-N for a "
                    "shorter model, or leave out --target.",
                    list);
    }
    if (request->options.flags & WM_CONVERT_KEEP_REST || request->route == WM_ROUTE_TO_GGUF ||
        request->options.target) {
        mark(request->model, wm_layers_embeddings(layers), wanted);
        mark(request->model, wm_layers_rest(layers), wanted);
    }
    return WM_STATUS_OK;
}

/* Matches a pattern in which '*' is any text, and writes `result` with each '*' filled in. */
static bool substitute(const char *pattern, const char *name, const char *result, wm_builder *out)
{
    size_t plain = strcspn(pattern, "*");
    if (strncmp(pattern, name, plain) != 0 || (!pattern[plain] && name[plain])) {
        return false;
    }
    size_t before = strcspn(result, "*");
    if (!pattern[plain]) {
        wm_builder_string(out, result);
        return true;
    }
    size_t start = out->count;
    for (size_t size = 0; size <= strlen(name + plain); size++) {
        out->count = start;
        wm_builder_add(out, result, before);
        wm_builder_add(out, name + plain, result[before] ? size : 0);
        if (substitute(pattern + plain + 1, name + plain + size,
                       result + before + (result[before] != '\0'), out)) {
            return true;
        }
    }
    return false;
}

static wm_status rename_tensor(const wm_request *request, const wm_catalog *draft,
                               wm_tensor *tensor, wm_builder *name, bool *used, wm_error *error)
{
    for (size_t i = 0; i < request->options.rename_count; i++) {
        const wm_pair *rule = &request->options.renames[i];
        const char *place = strchr(rule->key, '*') ? NULL : strstr(tensor->name, rule->key);
        name->count = 0;
        if (place) {
            wm_builder_format(name, "%.*s%s%s", (int)(place - tensor->name), tensor->name,
                              rule->value, place + strlen(rule->key));
        } else if (!substitute(rule->key, tensor->name, rule->value, name)) {
            continue;
        }
        used[i] = true;
        TRY_ALLOC(!name->failed, error);
        TRY(wm_tensor_rename(draft->arena, tensor, (wm_text){name->items, name->count}, error));
    }
    return WM_STATUS_OK;
}

static wm_status note_unmatched(const wm_request *request, wm_catalog *draft, const char *option,
                                const char *const *globs, size_t count, wm_error *error)
{
    for (size_t i = 0; i < count; i++) {
        if (!wm_catalog_any_matches(&request->model->catalog, globs[i])) {
            TRY(wm_catalog_diagnose(draft, WM_CODE_IDLE_OPTION, error, "%s '%s' matches no tensor",
                                    option, globs[i]));
        }
    }
    return WM_STATUS_OK;
}

/* Other tensors of a GGUF, such as a head or a tower, can be optional. */
static bool is_needed_to_run(const wm_request *request, const char *name)
{
    uint64_t layer;
    const char *digits = wm_starts_with(name, "blk.") ? name + strlen("blk.") : "";
    if (wm_parse_digits(&digits, &layer)) {
        return !request->first_layers || layer < request->first_layers;
    }
    return strcmp(name, "token_embd.weight") == 0 || strcmp(name, "output_norm.weight") == 0;
}

wm_status wm_note_partial_gguf(const wm_request *request, wm_catalog *draft, wm_error *error)
{
    const wm_catalog *source = &request->model->catalog;
    if (request->container != WM_CONTAINER_GGUF || !wm_format_has(draft, WM_FORMAT_GGUF_KEYS) ||
        request->options.flags & (WM_CONVERT_CONTAINER_ONLY | WM_CONVERT_VOCAB_ONLY) ||
        !wm_value_find(&request->model->metadata, "tokenizer.ggml.model")) {
        return WM_STATUS_OK;
    }
    wm_strings lost = {0};
    for (size_t i = 0; i < source->entries.count; i++) {
        const wm_tensor *tensor = source->entries.items[i].tensor;
        if (is_needed_to_run(request, tensor->name) &&
            !wm_catalog_find(draft, wm_tensor_text(tensor))) {
            TRY_ALLOC(VECTOR_PUSH(draft->arena, &lost, tensor->name), error);
        }
    }
    if (!lost.count) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        draft, WM_CODE_PARTIAL_OUTPUT, error,
        "the output is only a part of the model that its keys describe: it lacks %s",
        wm_format_names(&lost, 3).text);
}

wm_status wm_select_tensors(const wm_request *request, const bool *selected, wm_catalog *draft,
                            wm_error *error)
{
    const wm_convert_options *options = &request->options;
    const wm_catalog *source = &request->model->catalog;
    bool *used = ARENA_ARRAY(draft->arena, bool, options->rename_count);
    TRY_ALLOC(used, error);
    wm_builder name = {.arena = draft->arena};
    for (size_t i = 0; i < source->entries.count; i++) {
        const wm_tensor *original = source->entries.items[i].tensor;
        if ((selected && !selected[i]) ||
            (options->only_count &&
             !wm_any_glob_matches(options->only, options->only_count, original->name)) ||
            wm_any_glob_matches(options->drop, options->drop_count, original->name)) {
            continue;
        }
        wm_tensor *copy = wm_arena_copy(draft->arena, original, sizeof *original);
        TRY_ALLOC(copy, error);
        TRY(rename_tensor(request, draft, copy, &name, used, error));
        TRY(wm_catalog_append(draft, copy, error));
    }
    if (source->entries.count && !draft->entries.count) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "no tensor of %s is left to write. A glob must match the whole name; "
                    "'weightmap ls' tries one out.",
                    wm_catalog_title(draft));
    }
    TRY(note_unmatched(request, draft, "--only", options->only, options->only_count, error));
    TRY(note_unmatched(request, draft, "--drop", options->drop, options->drop_count, error));
    for (size_t i = 0; i < options->rename_count; i++) {
        if (!used[i]) {
            TRY(wm_catalog_diagnose(draft, WM_CODE_IDLE_OPTION, error,
                                    "--rename '%s' matches no tensor", options->renames[i].key));
        }
    }
    wm_status status = wm_catalog_index(draft, error);
    if (status == WM_ERR_FORMAT) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "--rename gives two tensors one name. Make the rule narrower.");
    }
    TRY(status);
    if (options->flags & WM_CONVERT_VOCAB_ONLY && request->route != WM_ROUTE_TO_GGUF) {
        draft->entries.count = 0;
    }
    return WM_STATUS_OK;
}
