/* Reads an output's keys back as llama.cpp's loader would. */
#include "convert/passes.h"
#include "family/needed_keys.h"
#include "gguf/mapping.h"

#define TOKENIZER "tokenizer.ggml.model"
#define SPACE_PREFIX "tokenizer.ggml.add_space_prefix"
#define TOKENS "tokenizer.ggml.tokens"

/* False for adapters, projectors, shares of a split, vocabularies and plain containers. */
static bool is_meant_to_run(const wm_request *request, const wm_tensor *embedding)
{
    if (!embedding || request->options.flags & WM_CONVERT_CONTAINER_ONLY) {
        return false;
    }
    return request->route == WM_ROUTE_TO_GGUF ||
           wm_value_find(&request->model->metadata, TOKENIZER);
}

static wm_status check_towers(const char *path, wm_catalog *draft, const wm_config *config,
                              wm_error *error)
{
    wm_builder options = {.arena = draft->arena};
    for (const char *const *glob = GLOBS(WM_OLLAMA_TOWERS); *glob; glob++) {
        if (wm_catalog_any_matches(draft, *glob)) {
            wm_builder_format(&options, " --drop '%s'", *glob);
        }
    }
    TRY_ALLOC(!options.failed, error);
    if (!options.count) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        draft, WM_CODE_WILL_NOT_LOAD, error,
        "%s would have a tower or a drafter beside the text model, as Ollama "
        "keeps them, and llama.cpp loads no such %s file. For llama.cpp, pass%s",
        path, config->name, options.items);
}

static wm_status check_tokens(const char *path, wm_catalog *draft, const wm_config *config,
                              const wm_tensor *embedding, wm_error *error)
{
    const wm_value *keys = config->metadata;
    const wm_value *tokens = wm_value_find(keys, TOKENS);
    const char *kind = wm_find_string(keys, TOKENIZER);
    if (!kind || (!tokens && strcmp(kind, "none") != 0 && strcmp(kind, "no_vocab") != 0)) {
        return wm_catalog_diagnose(draft, WM_CODE_MISSING_KEY, error,
                                   "%s would lack %s, which llama.cpp needs. Keep that key", path,
                                   kind ? TOKENS : TOKENIZER);
    }
    int64_t rows = embedding->rank ? embedding->shape[0] : 0;
    if (config->hparams.token_count && config->hparams.token_count < rows) {
        rows = config->hparams.token_count;
    }
    if (!tokens || !embedding->rank || tokens->count == (uint64_t)rows) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(draft, WM_CODE_WILL_NOT_LOAD, error,
                               "%s would have %zu tokens and %" PRId64 " embeddings, and llama.cpp "
                               "needs as many of each. Convert the model that it was made from",
                               path, (size_t)tokens->count, rows);
}

/* Without this key llama.cpp, unlike Ollama, prepends a space, which is wrong for every Gemma. */
static wm_status state_space_prefix(const char *path, wm_catalog *draft, const wm_config *config,
                                    wm_error *error)
{
    const char *kind = wm_find_string(config->metadata, TOKENIZER);
    if (!(config->family->flags & WM_FAMILY_NO_SPACE_PREFIX) || !kind ||
        strcmp(kind, "llama") != 0 || wm_value_find(config->metadata, SPACE_PREFIX)) {
        return WM_STATUS_OK;
    }
    TRY(wm_catalog_add_metadata(draft, SPACE_PREFIX, wm_typed(wm_bool_value(false), WM_DTYPE_BOOL),
                                error));
    return wm_catalog_diagnose(
        draft, WM_CODE_ASSUMED_SETTING, error,
        "%s gets " SPACE_PREFIX " = false, as Gemma needs, since its source lacks that key", path);
}

static bool edits_sizes(const wm_request *request, const wm_config *config)
{
    size_t prefix = strlen(config->name);
    for (size_t i = 0; i < request->options.metadata_count; i++) {
        const char *key = request->options.metadata[i].key;
        if (wm_starts_with(key, config->name) && key[prefix] == '.') {
            return true;
        }
    }
    return false;
}

/* Checks each shape against the keys by mapping a copy back from GGUF. It reads no values. */
static wm_status fit_shapes(wm_config config, wm_error *error)
{
    const wm_catalog *catalog = config.catalog;
    wm_catalog copy = wm_catalog_draft(catalog, config.arena);
    for (size_t i = 0; i < catalog->entries.count; i++) {
        TRY(wm_catalog_append(&copy, catalog->entries.items[i].tensor, error));
    }
    /* Settings that only transformers cannot follow do not matter here. */
    config.problem = NULL;
    return wm_map_to_variants(&config, &(wm_name_set){0}, &copy, error);
}

/* llama.cpp accepts some shapes that the rules do not, so only a mismatch from the edits counts. */
static wm_status check_shapes(const wm_request *request, wm_catalog *draft, const wm_config *edited,
                              wm_error *error)
{
    wm_config source;
    wm_error problem;
    if (request->route != WM_ROUTE_TO_GGUF) {
        TRY(wm_config_of(request->model, draft->arena, &source, error));
        if (!source.family || !source.family->parts ||
            fit_shapes(source, &problem) == WM_ERR_FORMAT) {
            return WM_STATUS_OK;
        }
    }
    wm_status status = fit_shapes(*edited, &problem);
    if (status == WM_ERR_FORMAT) {
        return wm_catalog_diagnose(draft, WM_CODE_WILL_NOT_LOAD, error,
                                   "after --set and --unset the keys do not fit the tensors: %s",
                                   problem.message);
    }
    TRY_ALLOC(status != WM_ERR_MEMORY, error);
    return WM_STATUS_OK;
}

wm_status wm_check_loadable(const wm_request *request, const char *path, wm_catalog *draft,
                            wm_error *error)
{
    TRY(wm_catalog_index(draft, error));
    const wm_tensor *embedding = wm_catalog_named(draft, "token_embd.weight");
    if (!is_meant_to_run(request, embedding)) {
        return WM_STATUS_OK;
    }
    wm_config config;
    TRY(wm_config_of_keys(draft, &config, error));
    if (!config.name) {
        return wm_catalog_diagnose(
            draft, WM_CODE_MISSING_KEY, error,
            "%s would lack general.architecture, which llama.cpp needs. Keep that key", path);
    }
    const char *missing;
    config.file = path;
    TRY(wm_describe_missing_keys(&config, true, &missing, error));
    if (missing) {
        return wm_catalog_diagnose(draft, WM_CODE_MISSING_KEY, error, "%s", missing);
    }
    if (!config.family || !config.family->parts) {
        return WM_STATUS_OK;
    }
    TRY(check_towers(path, draft, &config, error));
    TRY(check_tokens(path, draft, &config, embedding, error));
    if (edits_sizes(request, &config)) {
        TRY(check_shapes(request, draft, &config, error));
    }
    return state_space_prefix(path, draft, &config, error);
}
