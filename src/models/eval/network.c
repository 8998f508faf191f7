/* Opens a model for running, and accounts for its settings and tensors. */
#include "eval/network.h"

#include "catalog/layer_name.h"
#include "family/conventions.h"
#include "family/names.h"
#include "family/needed_keys.h"
#include "gguf/mapping.h"
#include "os/parallel.h"
#include "scheme/scheme.h"

static wm_status require_runnable(const wm_config *config, wm_error *error)
{
    TRY(wm_require_family(config, error));
    if (config->family->unrunnable) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "%s has %s, which weightmap does not run. Compare the weights with "
                    "'weightmap diff'.",
                    config->file, config->family->unrunnable);
    }
    return WM_STATUS_OK;
}

static wm_status check_settings(wm_network *self, wm_error *error)
{
    wm_config *config = &self->config;
    TRY(require_runnable(config, error));
    if (config->source == WM_CONFIG_GGUF) {
        return wm_check_keys(config, &self->catalog, error);
    }
    return wm_check_config(config, &self->catalog, error);
}

static wm_status refuse_unused(wm_network *self, wm_error *error)
{
    const wm_family *family = self->config.family;
    const wm_ledger_rule rules[] = {
        {wm_recomputed_tensors, WM_CODE_HARMLESS, NULL},
        {wm_globs_or_none(family->buffers), WM_CODE_HARMLESS, NULL},
        {wm_globs_or_none(family->left_out), WM_CODE_LEFT_OUT,
         "which text does not go through: not run"},
        {GLOBS(WM_OLLAMA_TOWERS), WM_CODE_LEFT_OUT, "which text does not go through: not run"},
        /* What follows the pooling of a model that embeds or classifies. */
        {GLOBS("cls.*", "dense_?.*"), WM_CODE_HARMLESS, NULL},
        /* llama.cpp's loader once insisted on it. */
        {GLOBS("dec.blk.0.cross_attn_rel_b.weight"), WM_CODE_HARMLESS, NULL},
        {NULL, WM_CODE_UNMAPPED_TENSOR,
         "which weightmap does not know how to run. Compare the weights with 'weightmap diff'."}};
    wm_catalog *catalog = &self->catalog;
    wm_ledger ledger = {.catalog = catalog, .place = wm_catalog_title(catalog)};
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const char *name = catalog->entries.items[i].tensor->name;
        if (!self->is_used[i] && !wm_is_in_mtp_layer(&self->config.hparams, name) &&
            !wm_optimizer_key_size(name)) {
            TRY(wm_ledger_enter(&ledger, name, error));
        }
    }
    return wm_ledger_report_unused(&ledger, rules, error);
}

static bool has_head(const wm_network *self)
{
    const wm_hparams *hp = &self->config.hparams;
    if (self->config.family->flags & WM_FAMILY_ENCODER || hp->label_count) {
        return false;
    }
    return wm_catalog_named(&self->catalog, "output.weight") ||
           (hp->is_tied && !hp->is_headless && hp->is_causal);
}

/* A pass with no tokens asks for every tensor and checks its shape, but reads none. */
static wm_status rehearse(wm_network *self, wm_error *error)
{
    const wm_token_batch empty = {0};
    wm_arena *arena = self->catalog.arena;
    const wm_tensor *embedding = wm_catalog_named(&self->catalog, "token_embd.weight");
    if (embedding && embedding->rank) {
        wm_resize_vocabulary(&self->config, (uint64_t)embedding->shape[0]);
    }
    self->has_head = has_head(self);
    self->is_used = ARENA_ARRAY(arena, bool, self->catalog.entries.count);
    TRY_ALLOC(self->is_used, error);
    wm_activations hidden;
    TRY(wm_forward(self, &empty, arena, &hidden, error));
    if (self->has_head) {
        TRY(wm_compute_logits(self, &empty, hidden, 0, (wm_activations){0}, error));
    }
    return refuse_unused(self, error);
}

static wm_status take_tensors(wm_network *self, const wm_catalog *source, wm_arena *arena,
                              wm_error *error)
{
    *self = (wm_network){.catalog = wm_catalog_draft(source, arena),
                         .threads = wm_thread_count(source->settings->owner->threads)};
    wm_kernels_init(&self->kernels, wm_best_tier());
    for (size_t i = 0; i < source->entries.count; i++) {
        const wm_tensor *tensor = source->entries.items[i].tensor;
        TRY(wm_catalog_append_as(&self->catalog, tensor, tensor->name, error));
    }
    return wm_catalog_index(&self->catalog, error);
}

wm_status wm_open_network(wm_network *self, const wm_model *model, wm_arena *arena, wm_error *error)
{
    TRY(take_tensors(self, &model->catalog, arena, error));
    TRY(wm_dequantize(&self->catalog, error));
    TRY(wm_config_of(model, arena, &self->config, error));
    self->config.use = WM_USE_RUNNING;
    TRY(check_settings(self, error));
    if (self->config.source != WM_CONFIG_GGUF) {
        TRY(wm_require_usual_tensors(&self->catalog, &model->metadata, error));
        TRY(wm_map_to_standard(&self->config, &self->catalog, error));
    }
    return rehearse(self, error);
}

wm_status wm_open_draft_network(wm_network *self, const wm_catalog *draft, const wm_config *config,
                                wm_error *error)
{
    TRY(take_tensors(self, draft, draft->arena, error));
    self->catalog.metadata = draft->metadata;
    if (config) {
        self->config = *config;
    } else {
        TRY(wm_config_of_keys(&self->catalog, &self->config, error));
    }
    self->config.use = WM_USE_RUNNING;
    if (config) {
        TRY(check_settings(self, error));
    } else {
        TRY(require_runnable(&self->config, error));
    }
    return rehearse(self, error);
}
