/* The text model that a runtime is to get: its tensors accounted for, and its experts laid out as
 * that runtime has them. */
#include <stdio.h>

#include "catalog/layer_name.h"
#include "convert/runtime.h"
#include "family/conventions.h"
#include "family/roles.h"
#include "family/runtimes.h"
#include "gguf/mapping.h"
#include "tensor/equal.h"

/* ---- Mapping ---- */

static wm_status copy_quietly(const wm_runtime_model *self, const wm_catalog *catalog,
                              wm_catalog *copy)
{
    TRY_ALLOC(wm_catalog_copy(catalog, copy), self->error);
    copy->diagnostics = (wm_diagnostics){0};
    return WM_STATUS_OK;
}

static wm_status remove_tensor(wm_catalog *catalog, const wm_tensor *tensor, wm_error *error)
{
    size_t position = wm_catalog_position(catalog, wm_tensor_text(tensor));
    catalog->entries.items[position] = catalog->entries.items[--catalog->entries.count];
    return wm_catalog_sort(catalog, error);
}

wm_status wm_map_forth(wm_runtime_model *self, const wm_catalog *own, wm_catalog *standard)
{
    wm_error problem;
    TRY(copy_quietly(self, own, standard));
    wm_status status = wm_map_to_gguf(&self->config, standard, &problem);
    if (status == WM_ERR_INCOMPLETE) {
        return FAIL(self->error, status, "%.*s. Convert the whole model.",
                    TEXT_ARGS(wm_cause_of(&problem)));
    }
    TRY(wm_pass_on(status, &problem, self->error));
    /* For some families llama.cpp needs the embedding twice. */
    const wm_tensor *head = wm_catalog_named(standard, "output.weight");
    return head && self->config.hparams.is_tied ? remove_tensor(standard, head, self->error)
                                                : WM_STATUS_OK;
}

static bool add_name(const wm_runtime_model *self, wm_name_set *names, wm_short_name name)
{
    return wm_name_set_put(names, self->draft->arena, wm_text_of(name.text));
}

static wm_status map_back(const wm_runtime_model *self, const wm_catalog *standard,
                          size_t least_rank, wm_catalog *own)
{
    wm_name_set names = {0};
    for (size_t i = 0; i < self->draft->entries.count; i++) {
        const char *name = self->draft->entries.items[i].tensor->name;
        TRY_ALLOC(add_name(self, &names, wm_bare_name(self->config.family, name)), self->error);
    }
    *own = wm_catalog_draft(standard, standard->arena);
    for (size_t i = 0; i < standard->entries.count; i++) {
        wm_tensor *tensor = standard->entries.items[i].tensor;
        if (tensor->rank >= least_rank) {
            TRY(wm_catalog_append(own, tensor, self->error));
        }
    }
    return wm_map_to_variants(&self->config, &names, own, self->error);
}

wm_status wm_map_back(const wm_runtime_model *self, const wm_catalog *standard, wm_catalog *own)
{
    return map_back(self, standard, 2, own);
}

wm_tensor *wm_find_mapped_back(const wm_runtime_model *self, const wm_catalog *own,
                               const wm_tensor *tensor)
{
    const wm_family *family = self->config.family;
    wm_short_name bare = wm_bare_name(family, tensor->name);
    char rooted[2 * sizeof bare.text];
    snprintf(rooted, sizeof rooted, "%s%s", family->root ? family->root : "", bare.text);
    wm_tensor *found = wm_catalog_named(own, rooted);
    return found ? found : wm_catalog_named(own, bare.text);
}

/* ---- What is not the text model ---- */

static wm_status set_rest_aside(wm_runtime_model *self)
{
    static const wm_ledger_rule left_out[] = {
        {NULL, WM_CODE_LEFT_OUT, "which mlx-lm does not run: left out"}};
    static const wm_ledger_rule unknown[] = {
        {NULL, WM_CODE_UNMAPPED_TENSOR,
         "which no rule maps. If the model runs without that, leave it out with --drop."}};
    const wm_family *family = self->config.family;
    wm_catalog *draft = self->draft;
    wm_ledger dropped = {.catalog = draft, .place = wm_catalog_title(draft)};
    wm_ledger unmapped = dropped;
    size_t kept = 0;
    self->rest = wm_catalog_draft(draft, draft->arena);
    for (size_t i = 0; i < draft->entries.count; i++) {
        wm_tensor *tensor = draft->entries.items[i].tensor;
        const char *name = tensor->name;
        bool is_drafting = wm_is_in_mtp_layer(&self->config.hparams, name);
        if (!is_drafting && wm_rule_for(family, name)) {
            draft->entries.items[kept++] = draft->entries.items[i];
        } else if (is_drafting || wm_globs_match(family->left_out, name)) {
            if (self->request->runtime->is_mlx) {
                TRY(wm_ledger_enter(&dropped, name, self->error));
            } else {
                TRY(wm_catalog_append(&self->rest, tensor, self->error));
            }
        } else if (!wm_globs_match(wm_recomputed_tensors, name) &&
                   !wm_globs_match(family->buffers, name)) {
            TRY(wm_ledger_enter(&unmapped, name, self->error));
        }
    }
    draft->entries.count = kept;
    TRY(wm_ledger_report_unused(&unmapped, unknown, self->error));
    TRY(wm_ledger_report_unused(&dropped, left_out, self->error));
    return wm_catalog_sort(draft, self->error);
}

static wm_tensor *find_source_of(const wm_runtime_model *self, const char *target)
{
    wm_short_name wanted = wm_source_name(self->config.family, target);
    for (size_t i = 0; i < self->draft->entries.count; i++) {
        wm_tensor *tensor = self->draft->entries.items[i].tensor;
        if (strcmp(wm_bare_name(self->config.family, tensor->name).text, wanted.text) == 0) {
            return tensor;
        }
    }
    return NULL;
}

static wm_status drop_tied_head(const wm_runtime_model *self, const wm_tensor *embedding)
{
    const wm_tensor *head = find_source_of(self, "output.weight");
    bool is_copy;
    if (!head || !self->config.hparams.is_tied) {
        return WM_STATUS_OK;
    }
    TRY(wm_have_same_bytes(head, embedding, &is_copy, self->error));
    if (!is_copy) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s ties the head to the embedding, but %.200s differs from that. Set its "
                    "tie_word_embeddings to false, or leave the head out with --drop.",
                    self->config.file, head->name);
    }
    return remove_tensor(self->draft, head, self->error);
}

/* ---- Layouts. MLX has a stack for each projection of the experts, and compressed-tensors has each
 * expert apart. ---- */

static bool is_wanted_variant(const wm_runtime_model *self, const wm_rule *rule)
{
    if (self->request->runtime->is_mlx) {
        return rule->flags & WM_RULE_MLX;
    }
    return wm_standard_purpose(rule->target).role == WM_ROLE_EXPERT && wm_is_for_each_expert(rule);
}

/* Adds a variant's names in each layer. The first for a target counts, unless it gives only a part.
 */
static bool add_variant(const wm_runtime_model *self, const wm_rule *rule, wm_name_set *sources,
                        wm_name_set *targets)
{
    bool fits = true;
    for (uint32_t i = 0; i < 2 * self->config.hparams.layer_count; i++) {
        wm_short_name target = wm_expand_name(rule->target, i / 2, 0, i % 2);
        if (rule->steps || !wm_name_set_has(targets, wm_text_of(target.text))) {
            fits = fits && add_name(self, targets, target) &&
                   add_name(self, sources, wm_expand_name(rule->source, i / 2, 0, i % 2));
        }
    }
    return fits;
}

/* Whether a tensor of the draft maps to any of the standard ones. */
static bool maps_into(const wm_runtime_model *self, const wm_tensor *tensor,
                      const wm_catalog *standard)
{
    wm_layer_name_parts parts;
    wm_short_name bare = wm_bare_name(self->config.family, tensor->name);
    if (!wm_parse_layer_name(bare.text, NULL, &parts)) {
        return false;
    }
    FOR_EACH_RULE (self->config.family->parts) {
        if (!wm_name_fits(rule->source, bare.text)) {
            continue;
        }
        wm_short_name target =
            wm_expand_name(rule->target, parts.number, 0, wm_ends_with(bare.text, "bias"));
        if (wm_catalog_named(standard, target.text)) {
            return true;
        }
    }
    return false;
}

static wm_status append_under(wm_runtime_model *self, wm_text root, const wm_tensor *tensor)
{
    const char *name = wm_arena_format(self->draft->arena, "%.*s%s", TEXT_ARGS(root),
                                       wm_bare_name(self->config.family, tensor->name).text);
    TRY_ALLOC(name, self->error);
    return wm_catalog_append_as(self->draft, tensor, name, self->error);
}

/* Replaces the draft's tensors that map to `targets` with the variants that have `sources`. */
static wm_status replace_by_variants(wm_runtime_model *self, const wm_name_set *sources,
                                     const wm_name_set *targets, wm_text root)
{
    wm_catalog *draft = self->draft;
    wm_catalog variants = wm_catalog_draft(draft, draft->arena);
    for (size_t i = 0; i < self->standard.entries.count; i++) {
        wm_tensor *tensor = self->standard.entries.items[i].tensor;
        if (wm_name_set_has(targets, wm_tensor_text(tensor))) {
            TRY(wm_catalog_append(&variants, tensor, self->error));
        }
    }
    TRY(wm_catalog_index(&variants, self->error));
    size_t kept = 0;
    for (size_t i = 0; i < draft->entries.count; i++) {
        if (!maps_into(self, draft->entries.items[i].tensor, &variants)) {
            draft->entries.items[kept++] = draft->entries.items[i];
        }
    }
    draft->entries.count = kept;
    TRY(wm_map_to_variants(&self->config, sources, &variants, self->error));
    for (size_t i = 0; i < variants.entries.count; i++) {
        TRY(append_under(self, root, variants.entries.items[i].tensor));
    }
    return wm_catalog_sort(draft, self->error);
}

/* `root` is what the source has before its bare names. */
static wm_status lay_out_variants(wm_runtime_model *self, wm_text root)
{
    wm_name_set sources = {0};
    wm_name_set targets = {0};
    FOR_EACH_RULE (self->config.family->parts) {
        TRY_ALLOC(!is_wanted_variant(self, rule) || add_variant(self, rule, &sources, &targets),
                  self->error);
    }
    return replace_by_variants(self, &sources, &targets, root);
}

/* ---- MLX's names and values ---- */

/* Takes the values from llama.cpp's form, which has the same constants folded in. */
static wm_status fold_constants(wm_runtime_model *self)
{
    wm_catalog *draft = self->draft;
    wm_catalog folded;
    self->config.family = wm_folded_family(draft->arena, self->config.family);
    TRY_ALLOC(self->config.family, self->error);
    TRY(map_back(self, &self->standard, 0, &folded));
    for (size_t i = 0; i < draft->entries.count; i++) {
        wm_tensor **tensor = &draft->entries.items[i].tensor;
        const wm_tensor *source = *tensor;
        TRY(wm_make_cast(draft->arena, wm_find_mapped_back(self, &folded, source), source->dtype, 0,
                         tensor, self->error));
        TRY(wm_tensor_rename(draft->arena, *tensor, wm_tensor_text(source), self->error));
    }
    /* So that the folder is never taken to have transformers' values. */
    return wm_put_member(draft->arena, &draft->metadata, "format", wm_name_value("mlx"),
                         self->error);
}

static wm_status rename_for_mlx(wm_runtime_model *self)
{
    size_t count = self->draft->entries.count;
    self->draft->entries.count = 0;
    for (size_t i = 0; i < count; i++) {
        wm_tensor *tensor = self->draft->entries.items[i].tensor;
        const char *root = wm_mlx_root(&self->config, tensor->name);
        if (root) {
            TRY(append_under(self, wm_text_of(root), tensor));
        } else {
            TRY(wm_catalog_append(self->draft, tensor, self->error));
        }
    }
    return wm_catalog_sort(self->draft, self->error);
}

/* ---- All of it ---- */

static wm_status read_family(wm_runtime_model *self)
{
    const wm_runtime *runtime = self->request->runtime;
    wm_config *config = &self->config;
    TRY(wm_config_of(self->request->model, self->draft->arena, config, self->error));
    config->use = WM_USE_RUNNING;
    TRY(wm_require_family(config, self->error));
    if (config->source != WM_CONFIG_JSON) {
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "--target %s needs a model with a config.json, which %s lacks. From a GGUF, "
                    "--target transformers makes one.",
                    runtime->name, wm_catalog_title(self->draft));
    }
    if (!wm_runs_in(config, runtime->flag)) {
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "%s has the model type '%.100s', which weightmap cannot write for %s. Write a "
                    ".gguf file instead.",
                    config->file, wm_outer_model_type(config), runtime->loader);
    }
    const char *ignored = runtime->is_mlx ? wm_ignored_by_mlx(config) : NULL;
    if (ignored) {
        return wm_catalog_diagnose(self->draft, WM_CODE_OTHER_ANSWERS, self->error,
                                   "mlx-lm would run %s without %s, and give other answers. Write "
                                   "a .gguf file instead",
                                   config->file, ignored);
    }
    return WM_STATUS_OK;
}

wm_status wm_prepare_runtime_model(wm_runtime_model *self)
{
    TRY(read_family(self));
    TRY(set_rest_aside(self));
    const wm_tensor *embedding = find_source_of(self, "token_embd.weight");
    if (!embedding) {
        return FAIL(self->error, WM_ERR_INCOMPLETE, "%s has no %s. Convert the whole model.",
                    wm_catalog_title(self->draft),
                    wm_source_name(self->config.family, "token_embd.weight").text);
    }
    bool is_narrow = embedding->dtype == WM_DTYPE_F16 || embedding->dtype == WM_DTYPE_BF16;
    bool is_dequantised = embedding->flags & WM_TENSOR_DEQUANTISED;
    self->floats = is_narrow ? embedding->dtype : is_dequantised ? WM_DTYPE_BF16 : WM_DTYPE_F32;
    TRY(drop_tied_head(self, embedding));
    TRY(wm_map_forth(self, self->draft, &self->standard));
    wm_short_name bare = wm_bare_name(self->config.family, embedding->name);
    TRY(lay_out_variants(self,
                         (wm_text){embedding->name, embedding->name_size - strlen(bare.text)}));
    if (!self->request->runtime->is_mlx) {
        return WM_STATUS_OK;
    }
    if (wm_runs_in(&self->config, WM_MLX_FOLDED)) {
        TRY(fold_constants(self));
    }
    TRY(rename_for_mlx(self));
    return wm_add_unused_for_mlx(&self->config, self->draft, &self->rest, self->error);
}
