/* The attention blocks: grouped-query attention with its variants, and latent attention. */
#include <math.h>

#include "base/checked.h"
#include "eval/pass.h"

static double scale_of(const wm_pass *self)
{
    const wm_hparams *hp = self->hp;
    return hp->attention_scale != 0 ? hp->attention_scale : 1 / sqrt(self->layer->head_dim);
}

/* ---- Grouped-query attention ---- */

static void norm_and_rotate(wm_pass *self, const char *norm, wm_activations x)
{
    size_t head_dim = self->layer->head_dim;
    if (self->hp->qk_norm == WM_QK_NORM_PER_HEAD) {
        wm_norm(self, norm, x, head_dim);
    } else if (self->hp->qk_norm == WM_QK_NORM_ALL_HEADS) {
        wm_norm(self, norm, x, x.width);
    }
    wm_rotate(self, x, head_dim, 0);
    if (self->hp->qk_norm == WM_QK_NORM_AFTER_ROPE && !self->layer->skips_rope) {
        wm_unit_norm(self, x, head_dim, self->hp->norm_eps);
    } else if (self->hp->qk_norm == WM_QK_NORM_WEIGHTED_AFTER_ROPE) {
        wm_norm(self, norm, x, head_dim);
    }
}

static void project(wm_pass *self, wm_activations x, wm_heads *heads)
{
    const wm_layer_hparams *layer = self->layer;
    size_t queries = heads->count * layer->head_dim * (self->hp->gates_attention ? 2 : 1);
    size_t keys = heads->kv_count * layer->head_dim;
    size_t values = heads->kv_count * layer->value_dim;
    if (wm_has_weights(self, "attn_qkv")) {
        wm_activations all = wm_linear(self, "attn_qkv", queries + keys + values, x);
        heads->queries = wm_channels(all, 0, queries);
        heads->keys = wm_channels(all, queries, keys);
        heads->values = wm_channels(all, queries + keys, values);
        return;
    }
    heads->queries = wm_linear(self, "attn_q", queries, x);
    if (!layer->shares_kv) {
        heads->keys = wm_linear(self, "attn_k", keys, x);
        heads->values = layer->keys_are_values ? wm_copy_of(self, heads->keys)
                                               : wm_linear(self, "attn_v", values, x);
    }
}

static void share_keys_and_values(wm_pass *self, wm_heads *heads)
{
    size_t kind = self->layer->mask == WM_MASK_SLIDING;
    wm_activations keys = self->kept_keys[kind];
    wm_activations values = self->kept_values[kind];
    if (!keys.width) {
        return;
    }
    bool fits = keys.width == heads->kv_count * self->layer->head_dim &&
                values.width == heads->kv_count * self->layer->value_dim &&
                (self->layer->shares_kv || heads->values.width == values.width);
    if (!self->status && !fits) {
        self->status = FAIL(self->error, WM_ERR_FORMAT,
                            "%s gives other sizes to layers that share their keys. Correct it.",
                            self->network->config.file);
    }
    if (self->layer->shares_kv) {
        heads->keys = keys;
        heads->values = values;
    } else {
        wm_assign(self, keys, heads->keys);
        wm_assign(self, values, heads->values);
    }
}

/* A stack's first layer has them for all. */
static const float *load_position_biases(wm_pass *self)
{
    uint64_t count = (uint64_t)self->hp->relative_bucket_count * self->hp->head_count;
    uint32_t own = self->layer_number;
    self->layer_number = 0;
    const float *biases = count ? wm_load_weight(self, "attn_rel_b", count) : NULL;
    self->layer_number = own;
    return biases;
}

static void gate_output(wm_pass *self, wm_activations x, wm_activations mixed)
{
    bool is_per_head = self->hp->output_gate == WM_OUTPUT_GATE_PER_HEAD;
    size_t size = is_per_head ? self->layer->value_dim : 1;
    wm_activations gates = wm_linear(self, "attn_gate", mixed.width / size, x);
    wm_apply_sigmoid(self, gates);
    for (size_t head = 0; is_per_head && head < gates.width; head++) {
        wm_multiply_by(self, wm_channels(mixed, head * size, size), wm_channels(gates, head, 1));
    }
    if (!is_per_head) {
        wm_multiply_by(self, mixed, gates);
    }
}

wm_activations wm_run_attention(wm_pass *self, wm_activations x)
{
    const wm_hparams *hp = self->hp;
    wm_heads heads = {.count = hp->head_count,
                      .kv_count = self->layer->kv_head_count,
                      .scale = scale_of(self),
                      .is_causal = self->is_causal};
    wm_activations gates = {0};
    project(self, x, &heads);
    if (hp->gates_attention) {
        gates = wm_take_halves(self, heads.queries, self->layer->head_dim, 1);
        heads.queries = wm_take_halves(self, heads.queries, self->layer->head_dim, 0);
    }
    norm_and_rotate(self, "attn_q_norm", heads.queries);
    wm_apply_temperature(self, heads.queries);
    if (!self->layer->shares_kv) {
        norm_and_rotate(self, "attn_k_norm", heads.keys);
        wm_scale_by(self, heads.values, hp->value_scale);
        if (hp->normalises_values) {
            wm_unit_norm(self, heads.values, self->layer->value_dim, hp->norm_eps);
        }
    }
    share_keys_and_values(self, &heads);
    if (wm_has_weights(self, "attn_sinks")) {
        heads.sinks = wm_load_weight(self, "attn_sinks", heads.count);
    }
    heads.biases = load_position_biases(self);
    wm_activations mixed = wm_softmax_attention(self, heads);
    if (hp->gates_attention) {
        wm_apply_sigmoid(self, gates);
        wm_multiply_by(self, mixed, gates);
    } else if (hp->output_gate) {
        gate_output(self, x, mixed);
    }
    return wm_project_out(self, hp->names_stacks ? "attn_o" : "attn_output", mixed);
}

wm_activations wm_run_cross_attention(wm_pass *self, wm_activations x)
{
    size_t count = self->hp->head_count;
    size_t width = count * self->layer->head_dim;
    wm_heads heads = {.count = count, .kv_count = count, .scale = scale_of(self)};
    heads.queries = wm_linear(self, "cross_attn_q", width, x);
    heads.keys = wm_linear(self, "cross_attn_k", width, self->encoded);
    heads.values = wm_linear(self, "cross_attn_v", width, self->encoded);
    return wm_project_out(self, "cross_attn_o", wm_softmax_attention(self, heads));
}

/* ---- Multi-head latent attention ---- */

/* transformers has this epsilon for the latent vectors, whatever the config says. */
static void norm_latent(wm_pass *self, const char *module, wm_activations x)
{
    wm_unit_norm(self, x, x.width, 1e-6);
    wm_affine(self, x, wm_load_weight(self, module, x.width), NULL, x.width);
}

/* A sequence of at most top_k tokens is selected whole, so the indexer's matrices are applied only
 * to be observed. */
static void pass_indexer(wm_pass *self, wm_activations x, wm_activations latent)
{
    const wm_indexer_hparams *indexer = &self->hp->indexer;
    for (size_t i = 0; !self->status && i < self->batch->sequences.count; i++) {
        if (self->batch->sequences.items[i].length > indexer->top_k) {
            self->status = FAIL(self->error, WM_ERR_UNSUPPORTED,
                                "weightmap does not run the sparse attention of %s, which begins "
                                "after %u tokens. Give a --context of at most that.",
                                self->network->config.file, indexer->top_k);
        }
    }
    size_t depth = self->depth;
    wm_linear(self, "indexer.attn_q_b", (size_t)indexer->head_count * indexer->head_dim, latent);
    wm_linear(self, "indexer.proj", indexer->head_count, x);
    wm_activations keys = wm_linear(self, "indexer.attn_k", indexer->head_dim, x);
    wm_norm(self, "indexer.k_norm", keys, keys.width);
    self->depth = depth;
}

static wm_activations latent_queries(wm_pass *self, wm_activations x)
{
    const wm_hparams *hp = self->hp;
    size_t width = (size_t)hp->head_count * self->layer->head_dim;
    if (!hp->mla.q_lora_rank) {
        return wm_linear(self, "attn_q", width, x);
    }
    wm_activations latent = wm_linear(self, "attn_q_a", hp->mla.q_lora_rank, x);
    norm_latent(self, "attn_q_a_norm", latent);
    if (self->layer->has_indexer) {
        pass_indexer(self, x, latent);
    }
    return wm_linear(self, "attn_q_b", width, latent);
}

/* Each query is taken into the latent space, where all heads have one key and one value, and what
 * it finds there is expanded. */
static void attend_in_latent_space(wm_pass *self, wm_activations queries, wm_activations cache,
                                   size_t first, size_t count, wm_activations out)
{
    const wm_hparams *hp = self->hp;
    size_t rank = hp->mla.kv_lora_rank;
    size_t nope = hp->mla.nope_dims;
    size_t value_dim = self->layer->value_dim;
    wm_activations absorbed = wm_new_activations(self, queries.panels, count * cache.width);
    for (size_t i = 0; i < count; i++) {
        size_t query = (first + i) * self->layer->head_dim;
        wm_apply_matrix(self, (wm_matrix_part){"attn_k_b", rank, 0, hp->head_count, first + i},
                        wm_channels(queries, query, nope),
                        wm_channels(absorbed, i * cache.width, rank));
        wm_assign(self, wm_channels(absorbed, i * cache.width + rank, hp->rope.dims),
                  wm_channels(queries, query + nope, hp->rope.dims));
    }
    wm_activations found =
        wm_softmax_attention(self, (wm_heads){.queries = absorbed,
                                              .keys = cache,
                                              .values = wm_channels(cache, 0, rank),
                                              .count = count,
                                              .kv_count = 1,
                                              .scale = scale_of(self),
                                              .is_causal = self->is_causal});
    for (size_t i = 0; i < count; i++) {
        wm_apply_matrix(self, (wm_matrix_part){"attn_v_b", value_dim, 0, hp->head_count, first + i},
                        wm_channels(found, i * rank, rank),
                        wm_channels(out, (first + i) * value_dim, value_dim));
    }
}

wm_activations wm_run_latent_attention(wm_pass *self, wm_activations x)
{
    enum {
        HEADS_AT_ONCE = 16 /* bounds the memory for queries of the latent width */
    };
    const wm_hparams *hp = self->hp;
    size_t rank = hp->mla.kv_lora_rank;
    wm_activations queries = latent_queries(self, x);
    wm_activations cache = wm_linear(self, "attn_kv_a_mqa", rank + hp->rope.dims, x);
    norm_latent(self, "attn_kv_a_norm", wm_channels(cache, 0, rank));
    wm_rotate(self, queries, self->layer->head_dim, hp->mla.nope_dims);
    wm_apply_temperature(self, queries);
    wm_rotate(self, cache, cache.width, rank);
    wm_activations mixed =
        wm_new_activations(self, x.panels, (size_t)hp->head_count * self->layer->value_dim);
    size_t depth = self->depth;
    for (size_t first = 0; !self->status && first < hp->head_count; first += HEADS_AT_ONCE) {
        attend_in_latent_space(self, queries, cache, first,
                               (size_t)wm_min(HEADS_AT_ONCE, hp->head_count - first), mixed);
        self->depth = depth;
    }
    return wm_project_out(self, "attn_output", mixed);
}
