/* Which tensors are written, and under which names. */
#include "base/checked.h"
#include "catalog/title.h"
#include "convert/conversion.h"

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

static void mark(const wm_job *job, const wm_layer *layer, bool *wanted)
{
    for (size_t i = 0; i < wm_layer_tensor_count(layer); i++) {
        wanted[wm_catalog_position(&job->model->catalog,
                                   wm_tensor_text(wm_layer_tensor(layer, i)))] = true;
    }
}

static wm_status mark_layers(wm_job *job, const wm_layers *layers, bool *wanted)
{
    const char *list = job->options.layers;
    bool valid;
    in_ranges(list, 0, &valid);
    if (!valid) {
        return FAIL(job->error, WM_ERR_ARGUMENT,
                    "cannot read the layers '%s'. Write them as 0-7 or 3,8-11.", list);
    }
    uint64_t kept_end = 0;
    uint64_t first_dropped = UINT64_MAX;
    for (size_t i = 0; i < wm_layers_count(layers); i++) {
        const wm_layer *layer = wm_layers_get(layers, i);
        uint64_t number = (uint64_t)wm_layer_number(layer);
        if (in_ranges(list, number, &valid)) {
            mark(job, layer, wanted);
            kept_end = wm_max(kept_end, number + 1);
        } else {
            first_dropped = wm_min(first_dropped, number);
        }
    }
    if (!kept_end) {
        return FAIL(job->error, WM_ERR_ARGUMENT,
                    "%s has none of the layers %s. 'weightmap layers' lists them.",
                    wm_catalog_title(&job->draft), list);
    }
    job->first_layers = first_dropped == kept_end ? kept_end : 0;
    if (job->options.target && first_dropped < kept_end) {
        return FAIL(job->error, WM_ERR_ARGUMENT,
                    "transformers loads no model with only the layers %s. Give --layers 0-N for a "
                    "shorter model, or leave out --target.",
                    list);
    }
    if (job->options.flags & WM_CONVERT_KEEP_REST || job->translates || job->options.target) {
        mark(job, wm_layers_embeddings(layers), wanted);
        mark(job, wm_layers_rest(layers), wanted);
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

static wm_status rename_tensor(const wm_job *job, wm_tensor *tensor, wm_builder *name, bool *used)
{
    for (size_t i = 0; i < job->options.rename_count; i++) {
        const wm_pair *rule = &job->options.renames[i];
        const char *place = strchr(rule->key, '*') ? NULL : strstr(tensor->name, rule->key);
        name->count = 0;
        if (place) {
            wm_builder_format(name, "%.*s%s%s", (int)(place - tensor->name), tensor->name,
                              rule->value, place + strlen(rule->key));
        } else if (!substitute(rule->key, tensor->name, rule->value, name)) {
            continue;
        }
        used[i] = true;
        TRY_ALLOC(!name->failed, job->error);
        TRY(wm_tensor_rename(job->draft.arena, tensor, (wm_text){name->items, name->count},
                             job->error));
    }
    return WM_STATUS_OK;
}

static wm_status note_unmatched(wm_job *job, const char *option, const char *const *globs,
                                size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!wm_catalog_any_matches(&job->model->catalog, globs[i])) {
            TRY(wm_catalog_diagnose(&job->draft, WM_CODE_IDLE_OPTION, job->error,
                                    "%s '%s' matches no tensor", option, globs[i]));
        }
    }
    return WM_STATUS_OK;
}

/* Other tensors of a GGUF, such as a head or a tower, can be optional. */
static bool is_needed_to_run(const wm_job *job, const char *name)
{
    uint64_t layer;
    const char *digits = wm_starts_with(name, "blk.") ? name + strlen("blk.") : "";
    if (wm_parse_digits(&digits, &layer)) {
        return !job->first_layers || layer < job->first_layers;
    }
    return strcmp(name, "token_embd.weight") == 0 || strcmp(name, "output_norm.weight") == 0;
}

/* Warns if tensors are dropped from a runnable GGUF, whose keys still describe the whole model. */
static wm_status note_partial_gguf(wm_job *job)
{
    const wm_catalog *source = &job->model->catalog;
    wm_catalog *draft = &job->draft;
    if (job->target != WM_OUTPUT_GGUF || job->share || !wm_format_has(draft, WM_FORMAT_GGUF_KEYS) ||
        job->options.flags & (WM_CONVERT_CONTAINER_ONLY | WM_CONVERT_VOCAB_ONLY) ||
        !wm_value_find(&job->model->metadata, "tokenizer.ggml.model")) {
        return WM_STATUS_OK;
    }
    wm_strings lost = {0};
    for (size_t i = 0; i < source->entries.count; i++) {
        const wm_tensor *tensor = source->entries.items[i].tensor;
        if (is_needed_to_run(job, tensor->name) &&
            !wm_catalog_find(draft, wm_tensor_text(tensor))) {
            TRY_ALLOC(VECTOR_PUSH(draft->arena, &lost, tensor->name), job->error);
        }
    }
    if (!lost.count) {
        return WM_STATUS_OK;
    }
    const char *names = wm_strings_summary(draft->arena, &lost, 3);
    TRY_ALLOC(names, job->error);
    return wm_catalog_diagnose(
        draft, WM_CODE_PARTIAL_OUTPUT, job->error,
        "the output is only a part of the model that its keys describe: it lacks %s", names);
}

wm_status wm_select_tensors(wm_job *job)
{
    const wm_convert_options *options = &job->options;
    const wm_catalog *source = &job->model->catalog;
    wm_catalog *draft = &job->draft;
    bool *in_layers = ARENA_ARRAY(draft->arena, bool, source->entries.count);
    bool *used = ARENA_ARRAY(draft->arena, bool, options->rename_count);
    TRY_ALLOC(in_layers && used, job->error);
    if (options->layers) {
        const wm_layers *layers;
        TRY(wm_layers_in(draft->arena, job->model, &layers, job->error));
        TRY(mark_layers(job, layers, in_layers));
    }
    wm_builder name = {.arena = draft->arena};
    for (size_t i = 0; i < source->entries.count; i++) {
        const wm_tensor *original = source->entries.items[i].tensor;
        if ((options->layers && !in_layers[i]) || (job->share && !job->share[i]) ||
            (options->only_count &&
             !wm_any_glob_matches(options->only, options->only_count, original->name)) ||
            wm_any_glob_matches(options->drop, options->drop_count, original->name)) {
            continue;
        }
        wm_tensor *copy = wm_arena_copy(draft->arena, original, sizeof *original);
        TRY_ALLOC(copy, job->error);
        TRY(rename_tensor(job, copy, &name, used));
        TRY(wm_catalog_append(draft, copy, job->error));
    }
    if (source->entries.count && !draft->entries.count) {
        return FAIL(job->error, WM_ERR_ARGUMENT,
                    "no tensor of %s is left to write. A glob must match the whole name; "
                    "'weightmap ls' tries one out.",
                    wm_catalog_title(draft));
    }
    TRY(note_unmatched(job, "--only", options->only, options->only_count));
    TRY(note_unmatched(job, "--drop", options->drop, options->drop_count));
    for (size_t i = 0; i < options->rename_count; i++) {
        if (!used[i]) {
            TRY(wm_catalog_diagnose(draft, WM_CODE_IDLE_OPTION, job->error,
                                    "--rename '%s' matches no tensor", options->renames[i].key));
        }
    }
    wm_status status = wm_catalog_index(draft, job->error);
    if (status == WM_ERR_FORMAT) {
        return FAIL(job->error, WM_ERR_ARGUMENT,
                    "--rename gives two tensors one name. Make the rule narrower.");
    }
    TRY(status);
    if (options->flags & WM_CONVERT_VOCAB_ONLY && !job->translates) {
        draft->entries.count = 0;
    }
    return note_partial_gguf(job);
}
