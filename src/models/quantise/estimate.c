/* The probe's forward pass. A layer's norms tell whether it is pre-norm, post-norm or parallel. */
#include "catalog/layer_name.h"
#include "quantise/probe.h"

static wm_status add_to_residual(wm_probe *self, wm_batch block, const char *norm,
                                 const char *sum_norm)
{
    float scale = wm_probe_key(self, "residual_scale", 1);
    if (block.width != self->residual.width) {
        self->skipped_block = true;
        return WM_STATUS_OK;
    }
    TRY(wm_probe_norm(self, norm, block));
    for (size_t i = 0; i < block.width; i++) {
        for (size_t t = 0; t < WM_BATCH; t++) {
            self->residual.channels[i][t] += scale * block.channels[i][t];
        }
    }
    return wm_probe_norm(self, sum_norm, self->residual);
}

static wm_status normalised_residual(wm_probe *self, const char *norm, wm_batch *batch)
{
    TRY(wm_probe_copy(self, self->residual, batch));
    return wm_probe_norm(self, norm, *batch);
}

static wm_status run_layer(wm_probe *self)
{
    /* post_attention_norm is either attention's post-norm, or the feed-forward block's pre-norm. */
    bool has_post_norms = wm_probe_find(self, "post_ffw_norm", "weight");
    const char *second_norm = "ffn_norm";
    if (!has_post_norms && !wm_probe_find(self, second_norm, "weight")) {
        second_norm = "post_attention_norm";
    }
    bool is_parallel =
        wm_probe_find(self, "attn_norm", "weight") && !wm_probe_find(self, second_norm, "weight");
    wm_batch in;
    wm_batch out;
    TRY(normalised_residual(self, "attn_norm", &in));
    TRY(wm_probe_attention(self, in, &out));
    TRY(add_to_residual(self, out, has_post_norms ? "post_attention_norm" : "",
                        "attn_output_norm"));
    if (!is_parallel) {
        wm_arena_free(&self->scratch);
        TRY(normalised_residual(self, second_norm, &in));
    }
    TRY(wm_probe_feed_forward(self, in, &out));
    return add_to_residual(self, out, "post_ffw_norm", "layer_output_norm");
}

static wm_status run_head(wm_probe *self)
{
    bool is_tied = !wm_catalog_find(self->catalog, wm_text_of("output.weight"));
    wm_batch in;
    self->prefix = wm_text_of("");
    if (!wm_probe_find(self, "output_norm", "weight")) {
        return WM_STATUS_OK;
    }
    TRY(normalised_residual(self, "output_norm", &in));
    return wm_probe_record_inputs(self, GLOBS(is_tied ? "token_embd" : "output"), in,
                                  WM_DETAIL_DIRECTIONS);
}

static wm_status report_progress(const wm_probe *self, size_t position)
{
    const wm_read_options *options = &self->options;
    uint64_t done = 0;
    uint64_t total = 0;
    for (size_t i = 0; options->progress && i < self->catalog->entries.count; i++) {
        total += self->catalog->entries.items[i].tensor->bytes;
        done = i < position ? total : done;
    }
    if (options->progress && !options->progress(options->progress_context, done, total)) {
        return FAIL_CANCELLED(self->error);
    }
    return WM_STATUS_OK;
}

/* The catalog is in natural order, so each stack's layers come in turn. */
static wm_status run_stacks(wm_probe *self)
{
    wm_text stack = {0};
    wm_text layer = wm_text_of("");
    for (size_t i = 0; i < self->catalog->entries.count; i++) {
        const char *name = self->catalog->entries.items[i].tensor->name;
        wm_layer_name_parts parts;
        if (!wm_parse_layer_name(name, NULL, &parts) ||
            wm_text_equal(layer, (wm_text){name, parts.size + 1})) {
            continue;
        }
        if (!stack.data || !wm_text_equal(stack, (wm_text){name, parts.stack_size})) {
            stack = (wm_text){name, parts.stack_size};
            TRY(wm_probe_embed(self));
        }
        self->prefix = layer = (wm_text){name, parts.size + 1};
        TRY(report_progress(self, i));
        TRY(run_layer(self));
        wm_arena_free(&self->scratch);
    }
    return run_head(self);
}

static wm_activation_kind activation_of(const wm_hparams *hp)
{
    switch (hp->decoder_layer_count ? WM_SILU : hp->activation) {
    case WM_GELU:
    case WM_GELU_TANH:
        return WM_ACTIVATION_GELU;
    case WM_RELU:
        return WM_ACTIVATION_RELU;
    case WM_RELU_SQUARED:
        return WM_ACTIVATION_SQUARED_RELU;
    default:
        return WM_ACTIVATION_SILU;
    }
}

wm_status wm_check_estimate(const wm_catalog *catalog, wm_error *error)
{
    const wm_tensor *embedding = wm_catalog_find(catalog, wm_text_of("token_embd.weight"));
    if (embedding && embedding->rank == 2 && embedding->bytes &&
        embedding->shape[1] <= WM_MAX_CHANNELS) {
        return WM_STATUS_OK;
    }
    return FAIL(error, WM_ERR_UNSUPPORTED,
                "an estimate starts from the token embedding, and %s gives no token_embd.weight. "
                "Convert a whole language model, or choose the types with --quant alone.",
                catalog->files.items[0]);
}

wm_status wm_estimate_importance(const wm_catalog *catalog, const wm_read_options *options,
                                 wm_guide *guides, wm_error *error)
{
    wm_probe self = {.catalog = catalog, .guides = guides, .error = error, .options = *options};
    TRY(wm_check_estimate(catalog, error));
    TRY(wm_config_of_keys(catalog, &self.config, error));
    self.activation = activation_of(&self.config.hparams);
    self.subtracts_mean = wm_config_key(&self.config, "attention.layer_norm_epsilon");
    self.epsilon = wm_probe_key(&self, "attention.layer_norm_rms_epsilon",
                                wm_probe_key(&self, "attention.layer_norm_epsilon", 1e-5F));
    int64_t width = wm_catalog_find(catalog, wm_text_of("token_embd.weight"))->shape[1];
    TRY(wm_new_batch(catalog->arena, (size_t)width, &self.residual, error));
    wm_status status = run_stacks(&self);
    wm_arena_free(&self.scratch);
    return status;
}
