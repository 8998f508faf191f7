/* Dense modules, and the score heads of rerankers built on causal LMs. */
#include "gguf/heads.h"

#include "base/checked.h"
#include "catalog/sidecar.h"
#include "family/roles.h"
#include "format/format.h"

#define SCORES "cls.output.weight"

const char *const wm_dense_folders[2] = {"2_Dense", "3_Dense"};

static wm_status add_tensor(wm_catalog *draft, const wm_tensor *tensor, const char *name,
                            wm_error *error)
{
    TRY_ALLOC(name, error);
    TRY(wm_catalog_append_as(draft, tensor, name, error));
    return wm_catalog_index(draft, error);
}

/* ---- Dense modules ---- */

static wm_status open_module(wm_catalog *module, const char *path, wm_error *error)
{
    static const char *const names[] = {"model.safetensors", "pytorch_model.bin"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *name = wm_path_join(module->arena, path, names[i]);
        wm_source *source;
        TRY_ALLOC(name, error);
        TRY(wm_sidecar_open(module->settings, module->arena, name, &source, error));
        if (source) {
            return wm_describe_file(module, source, error);
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_add_dense_module(wm_config *config, wm_catalog *draft, const char *path,
                              size_t position, wm_error *error)
{
    wm_catalog module = {.settings = draft->settings, .arena = draft->arena};
    TRY(open_module(&module, path, error));
    const wm_tensor *weight = module.entries.count == 1 ? module.entries.items[0].tensor : NULL;
    if (!weight || strcmp(weight->name, WM_DENSE_WEIGHT) != 0 || weight->rank != 2) {
        return FAIL(error, WM_ERR_INCOMPLETE,
                    "the module %.200s beside %s has no model.safetensors with just a "
                    "" WM_DENSE_WEIGHT ". Download it again.",
                    path, config->file);
    }
    if (!position) {
        config->hparams.dense_size = (uint32_t)wm_min((uint64_t)weight->shape[0], UINT32_MAX);
    }
    return add_tensor(
        draft, weight,
        wm_arena_format(draft->arena, "%s." WM_DENSE_WEIGHT, wm_dense_folders[position]), error);
}

/* ---- Scores ---- */

/* The position of a matrix that will get that name in llama.cpp, or WM_TABLE_ABSENT. */
static size_t find_matrix(const wm_config *config, const wm_catalog *draft, const char *target)
{
    wm_short_name name = wm_source_name(config->family, target);
    for (size_t i = 0; i < draft->entries.count; i++) {
        const wm_tensor *tensor = draft->entries.items[i].tensor;
        if (tensor->rank == 2 &&
            strcmp(wm_bare_name(config->family, tensor->name).text, name.text) == 0) {
            return i;
        }
    }
    return WM_TABLE_ABSENT;
}

static void remove_tensor(wm_catalog *draft, size_t position)
{
    wm_entry *entries = draft->entries.items;
    draft->entries.count--;
    memmove(entries + position, entries + position + 1,
            (draft->entries.count - position) * sizeof *entries);
}

/* One row, in F32. A negative `number` gives a row of zeros. */
static wm_status make_row(wm_catalog *draft, const wm_tensor *matrix, int64_t number,
                          const wm_tensor **row, wm_error *error)
{
    wm_arena *arena = draft->arena;
    int64_t start = number < 0 ? 0 : number;
    wm_tensor *made;
    TRY(wm_make_rows(arena, matrix, start, start + 1, &made, error));
    TRY(wm_make_cast(arena, made, WM_DTYPE_F32, 0, &made, error));
    if (number < 0) {
        TRY(wm_make_mapped(arena, made, (wm_function){WM_FUNCTION_AFFINE, 0, 0}, &made, error));
    }
    *row = made;
    return WM_STATUS_OK;
}

static wm_status add_scores(wm_config *config, wm_catalog *draft, const wm_tensor *matrix,
                            int64_t yes, int64_t no, wm_error *error)
{
    const wm_tensor *rows[2];
    wm_tensor *scores;
    TRY(make_row(draft, matrix, yes, &rows[0], error));
    TRY(make_row(draft, matrix, no, &rows[1], error));
    TRY(wm_make_concat(draft->arena, rows, COUNT_OF(rows), 0, &scores, error));
    TRY(add_tensor(draft, scores, wm_source_name(config->family, SCORES).text, error));
    const wm_value names[] = {wm_name_value("yes"), wm_name_value("no")};
    config->hparams.labels = wm_arena_copy(draft->arena, names, sizeof names);
    config->hparams.label_count = COUNT_OF(names);
    TRY_ALLOC(config->hparams.labels, error);
    return WM_STATUS_OK;
}

static bool is_row(const wm_value *id, const wm_tensor *matrix)
{
    return wm_value_type_of(id) == WM_VALUE_INT && id->as.integer >= 0 &&
           id->as.integer < matrix->shape[0];
}

wm_status wm_score_by_tokens(wm_config *config, wm_catalog *draft, const wm_value *settings,
                             wm_error *error)
{
    size_t embedding = find_matrix(config, draft, "token_embd.weight");
    size_t head = find_matrix(config, draft, "output.weight");
    size_t source = head;
    if (head == WM_TABLE_ABSENT && config->hparams.is_tied) {
        source = embedding;
    }
    if (source == WM_TABLE_ABSENT) {
        return FAIL(error, WM_ERR_INCOMPLETE,
                    "%s has no %s for its LogitScore module. Convert the whole model, "
                    "or pass --container-only.",
                    wm_catalog_title(draft), wm_source_name(config->family, "output.weight").text);
    }
    const wm_tensor *matrix = draft->entries.items[source].tensor;
    const wm_value *yes = wm_value_find(settings, "true_token_id");
    const wm_value *no = wm_value_find(settings, "false_token_id");
    if (!is_row(yes, matrix) || (wm_value_type_of(no) && !is_row(no, matrix))) {
        return FAIL(error, WM_ERR_FORMAT,
                    "the LogitScore module beside %s has no usable true_token_id and "
                    "false_token_id. Correct its config.json.",
                    config->file);
    }
    if (head != WM_TABLE_ABSENT && embedding != WM_TABLE_ABSENT) {
        remove_tensor(draft, head);
    }
    return add_scores(config, draft, matrix, yes->as.integer,
                      wm_value_type_of(no) ? no->as.integer : -1, error);
}

wm_status wm_add_zero_logit(wm_config *config, wm_catalog *draft, wm_error *error)
{
    if (!config->family->reranker || config->hparams.label_count != 1) {
        return WM_STATUS_OK;
    }
    size_t position = find_matrix(config, draft, SCORES);
    if (position == WM_TABLE_ABSENT || draft->entries.items[position].tensor->shape[0] != 1) {
        return WM_STATUS_OK;
    }
    const wm_tensor *score = draft->entries.items[position].tensor;
    remove_tensor(draft, position);
    return add_scores(config, draft, score, 0, -1, error);
}
