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
    const wm_tensor *head = wm_catalog_find(standard, wm_text_of("output.weight"));
    return head && self->config.hparams.is_tied ? remove_tensor(standard, head, self->error)
                                                : WM_STATUS_OK;
}

static bool add_name(const wm_runtime_model *self, wm_name_set *names, wm_short_name name)
{
    return wm_name_set_put(names, self->draft->arena, wm_text_of(name.text));
}

wm_status wm_map_back(const wm_runtime_model *self, const wm_catalog *standard, wm_catalog *own)
{
    wm_name_set names = {0};
    for (size_t i = 0; i < self->draft->entries.count; i++) {
        const char *name = self->draft->entries.items[i].tensor->name;
        TRY_ALLOC(add_name(self, &names, wm_bare_name(self->config.family, name)), self->error);
    }
    *own = wm_catalog_draft(standard, standard->arena);
    for (size_t i = 0; i < standard->entries.count; i++) {
        wm_tensor *tensor = standard->entries.items[i].tensor;
        if (tensor->rank >= 2) {
            TRY(wm_catalog_append(own, tensor, self->error));
        }
    }
    return wm_map_to_variants(&self->config, &names, own, self->error);
}

wm_tensor *wm_find_mapped_back(const wm_runtime_model *self, const wm_catalog *own,
                               const wm_tensor *tensor)
{
    const wm_family *family = self->config.family;
    wm_short_name bare = wm_bare_name(family, tensor->name);
    char rooted[2 * sizeof bare.text];
    snprintf(rooted, sizeof rooted, "%s%s", family->root ? family->root : "", bare.text);
    wm_tensor *found = wm_catalog_find(own, wm_text_of(rooted));
    return found ? found : wm_catalog_find(own, wm_text_of(bare.text));
}

/* ---- What is not the text model ---- */

static bool is_after_last_layer(const wm_hparams *hp, const char *name)
{
    wm_layer_name_parts parts;
    return wm_parse_layer_name(name, NULL, &parts) && parts.certain &&
           parts.number >= hp->layer_count && parts.number - hp->layer_count < hp->mtp_layer_count;
}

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
        bool is_drafting = is_after_last_layer(&self->config.hparams, name);
        if (!is_drafting && wm_rule_for(family, name)) {
            draft->entries.items[kept++] = draft->entries.items[i];
        } else if (is_drafting || wm_globs_match(family->left_out, name)) {
            TRY(self->request->runtime->is_mlx
                    ? wm_ledger_enter(&dropped, name, self->error)
                    : wm_catalog_append(&self->rest, tensor, self->error));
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

/* ---- Experts: MLX has a stack for each projection, and compressed-tensors has each apart ---- */

static bool has_wanted_layout(const wm_runtime_model *self, const wm_rule *rule)
{
    return wm_standard_purpose(rule->target).role == WM_ROLE_EXPERT &&
           (self->request->runtime->is_mlx ? rule->flags & WM_RULE_MLX
                                           : wm_is_for_each_expert(rule));
}

/* The first group's variants to map to. There are none if the family's usual rules have that
 * layout. */
static bool name_expert_variants(const wm_runtime_model *self, wm_name_set *names)
{
    bool fits = true;
    for (const wm_rule_group *part = self->config.family->parts; part->rules && !names->count;
         part++) {
        for (const wm_rule *rule = part->rules; rule->source; rule++) {
            if (!has_wanted_layout(self, rule)) {
                continue;
            }
            if (!((part->flags | rule->flags) & WM_RULE_VARIANT)) {
                *names = (wm_name_set){0};
                return true;
            }
            for (uint32_t layer = 0; layer < self->config.hparams.layer_count; layer++) {
                fits = fits && add_name(self, names, wm_expand_name(rule->source, layer, 0, false));
            }
        }
    }
    return fits;
}

static bool is_expert_matrix(const wm_family *family, const wm_tensor *tensor)
{
    return tensor->rank >= 2 && wm_role_of(family, tensor->name) == WM_ROLE_EXPERT;
}

static wm_status lay_out_experts(wm_runtime_model *self)
{
    const wm_family *family = self->config.family;
    wm_catalog *draft = self->draft;
    wm_catalog experts = wm_catalog_draft(draft, draft->arena);
    wm_name_set names = {0};
    wm_text prefix = {0}; /* which the source has before "layers" */
    size_t kept = 0;
    for (size_t i = 0; i < self->standard.entries.count; i++) {
        wm_tensor *tensor = self->standard.entries.items[i].tensor;
        if (is_expert_matrix(NULL, tensor)) {
            TRY(wm_catalog_append(&experts, tensor, self->error));
        }
    }
    TRY_ALLOC(name_expert_variants(self, &names), self->error);
    TRY(wm_map_to_variants(&self->config, &names, &experts, self->error));
    for (size_t i = 0; i < draft->entries.count; i++) {
        const wm_tensor *tensor = draft->entries.items[i].tensor;
        const char *layers = strstr(tensor->name, "layers.");
        if (layers && is_expert_matrix(family, tensor)) {
            prefix = (wm_text){tensor->name, (size_t)(layers - tensor->name)};
        } else {
            draft->entries.items[kept++] = draft->entries.items[i];
        }
    }
    draft->entries.count = kept;
    for (size_t i = 0; i < experts.entries.count; i++) {
        const wm_tensor *tensor = experts.entries.items[i].tensor;
        const char *name = wm_arena_format(draft->arena, "%.*s%s", TEXT_ARGS(prefix),
                                           wm_bare_name(family, tensor->name).text);
        TRY_ALLOC(name, self->error);
        TRY(wm_catalog_append_as(draft, tensor, name, self->error));
    }
    return wm_catalog_sort(draft, self->error);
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
    return lay_out_experts(self);
}
