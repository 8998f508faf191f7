/* The probe's attention and feed-forward blocks. */
#include <math.h>

#include "quantise/probe.h"

/* `gates` is as wide as the activations, or empty. */
static void apply_gates(wm_batch batch, wm_batch gates)
{
    for (size_t i = 0; gates.channels && i < gates.width; i++) {
        for (size_t t = 0; t < WM_BATCH; t++) {
            batch.channels[i][t] *= gates.channels[i][t];
        }
    }
}

/* ---- Attention ---- */

static wm_batch slice_channels(wm_batch batch, size_t first, size_t width)
{
    return (wm_batch){batch.channels + first, width};
}

/* A key can have a count for each layer. */
static wm_status count_heads(const wm_probe *self, const char *key, size_t fallback, size_t *count)
{
    const wm_value *value = wm_config_key(&self->config, key);
    const char *digits = self->prefix.data + strcspn(self->prefix.data, "0123456789");
    uint64_t layer;
    if (wm_value_type_of(value) == WM_VALUE_ARRAY && wm_parse_digits(&digits, &layer) &&
        layer < value->count) {
        TRY(wm_value_items(value, &value, self->error));
        value += layer;
    }
    *count = value ? (uint16_t)wm_value_uint(value) : fallback;
    return WM_STATUS_OK;
}

/* A layer without a V projection uses its keys as values. */
static wm_status project_kv(wm_probe *self, wm_batch in, wm_attention *attention)
{
    TRY(wm_probe_linear(self, "attn_k", in, &attention->keys));
    TRY(wm_probe_linear(self, "attn_v", in, &attention->values));
    if (attention->values.channels || !attention->keys.channels) {
        return WM_STATUS_OK;
    }
    return wm_probe_copy(self, attention->keys, &attention->values);
}

/* In gated attention, each head's query is followed by its gate. This splits the gates off. */
static wm_status split_gates(wm_probe *self, wm_attention *attention, wm_batch *gates)
{
    size_t size = attention->keys.width / attention->kv_heads;
    wm_channel *queries = attention->queries.channels;
    *gates = (wm_batch){0};
    if (!size || attention->queries.width != 2 * size * attention->heads) {
        return WM_STATUS_OK;
    }
    attention->queries.width /= 2;
    TRY(wm_new_batch(&self->scratch, attention->queries.width, gates, self->error));
    for (size_t at = 0; at < gates->width; at += size) {
        memcpy(gates->channels + at, queries + 2 * at + size, size * sizeof *queries);
        memmove(queries + at, queries + 2 * at, size * sizeof *queries);
    }
    wm_activate_batch(*gates, WM_ACTIVATION_SIGMOID);
    return WM_STATUS_OK;
}

static wm_status project_qkv(wm_probe *self, wm_batch in, wm_attention *attention)
{
    wm_batch fused;
    TRY(wm_probe_linear(self, "attn_qkv", in, &fused));
    if (!fused.channels) {
        TRY(wm_probe_linear(self, "attn_q", in, &attention->queries));
        return project_kv(self, in, attention);
    }
    size_t size = fused.width / (attention->heads + 2 * attention->kv_heads);
    size_t key_width = attention->kv_heads * size;
    attention->queries = slice_channels(fused, 0, attention->heads * size);
    attention->keys = slice_channels(fused, attention->queries.width, key_width);
    attention->values = slice_channels(fused, attention->queries.width + key_width, key_width);
    return WM_STATUS_OK;
}

static bool has_standard_shapes(const wm_attention *self)
{
    size_t size = self->keys.width / self->kv_heads;
    return size && self->keys.width == size * self->kv_heads &&
           self->queries.width == size * self->heads && self->values.width == self->keys.width;
}

wm_status wm_probe_attention(wm_probe *self, wm_batch in, wm_batch *out)
{
    const char *output = wm_probe_find(self, "attn_o", "weight") ? "attn_o" : "attn_output";
    wm_attention attention = {
        .is_causal = wm_value_flag(wm_config_key(&self->config, "attention.causal"), true)};
    *out = (wm_batch){0};
    TRY(wm_probe_record_inputs(self,
                               GLOBS("attn_q", "attn_k", "attn_gate", "attn_q_a", "attn_kv_a_mqa",
                                     "ssm_in", "ssm_alpha", "ssm_beta", "ssm_ba",
                                     "shortconv.in_proj"),
                               in, WM_DETAIL_DIRECTIONS));
    TRY(wm_probe_record_inputs(self, GLOBS("attn_v", "attn_qkv"), in, WM_DETAIL_FIRST_TOKEN));
    TRY(count_heads(self, "attention.head_count", 0, &attention.heads));
    TRY(count_heads(self, "attention.head_count_kv", attention.heads, &attention.kv_heads));
    if (!wm_probe_find(self, output, "weight") || !attention.heads || !attention.kv_heads ||
        attention.heads % attention.kv_heads) {
        return WM_STATUS_OK;
    }
    wm_batch gates;
    TRY(project_qkv(self, in, &attention));
    TRY(split_gates(self, &attention, &gates));
    if (!has_standard_shapes(&attention)) {
        return WM_STATUS_OK;
    }
    wm_batch attended;
    size_t head_size = attention.queries.width / attention.heads;
    attention.scale = wm_probe_key(self, "attention.scale", 1 / sqrtf((float)head_size));
    TRY(wm_probe_norm(self, "attn_q_norm", attention.queries));
    TRY(wm_probe_norm(self, "attn_k_norm", attention.keys));
    TRY(wm_new_batch(&self->scratch, attention.queries.width, &attended, self->error));
    wm_attend(&attention, attended);
    apply_gates(attended, gates);
    TRY(wm_probe_record_inputs(self, GLOBS(output), attended, WM_DETAIL_DIRECTIONS));
    return wm_probe_linear(self, output, attended, out);
}

/* ---- Feed-forward ---- */

/* Applies the activation and any gate in place, and gives that part of `up`, or nothing if the
 * widths disagree. Without `gate`, `up` may be fused, with the gate as its first half. */
static wm_batch activate(const wm_probe *self, wm_batch gate, wm_batch up, size_t width)
{
    if (!gate.channels && up.width == 2 * width) {
        gate = slice_channels(up, 0, width);
        up = slice_channels(up, width, width);
    }
    if (!width || up.width != width || (gate.channels && gate.width != width)) {
        return (wm_batch){0};
    }
    wm_activate_batch(gate.channels ? gate : up, self->activation);
    apply_gates(up, gate);
    return up;
}

static void add_to(wm_batch sum, wm_batch more, const float *routing)
{
    for (size_t i = 0; more.width == sum.width && i < sum.width; i++) {
        for (size_t t = 0; t < WM_BATCH; t++) {
            sum.channels[i][t] += more.channels[i][t] * (routing ? routing[t] : 1);
        }
    }
}

/* `modules` are the gate, up and down projections. */
static wm_status run_dense(wm_probe *self, const char *const *modules, wm_batch in, wm_batch sum)
{
    const wm_tensor *down = wm_probe_find(self, modules[2], "weight");
    wm_batch gate;
    wm_batch up;
    wm_batch out;
    if (!down) {
        return WM_STATUS_OK;
    }
    TRY(wm_probe_linear(self, modules[0], in, &gate));
    TRY(wm_probe_linear(self, modules[1], in, &up));
    wm_batch hidden = activate(self, gate, up, (size_t)down->shape[down->rank - 1]);
    TRY(wm_probe_record_inputs(self, modules + 2, hidden, WM_DETAIL_DIRECTIONS));
    TRY(wm_probe_linear(self, modules[2], hidden, &out));
    add_to(sum, out, NULL);
    return WM_STATUS_OK;
}

static bool has_shape(const wm_tensor *stack, size_t count, size_t rows, size_t columns)
{
    return stack && stack->rank == 3 && (uint64_t)stack->shape[0] == count &&
           (uint64_t)stack->shape[1] == rows && (uint64_t)stack->shape[2] == columns;
}

static wm_status project_expert(wm_probe *self, const wm_tensor *stack, size_t expert, wm_batch in,
                                wm_batch out)
{
    wm_tensor *matrix;
    wm_slice index = {.kind = WM_SLICE_INDEX, .start = (int64_t)expert};
    TRY(wm_make_slice(&self->scratch, stack, &index, 1, &matrix, self->error));
    return wm_project(&self->scratch, matrix, in, out, self->options.threads, self->error);
}

/* Every expert gets every token, since too few would be routed to it to measure anything. */
static wm_status run_experts(wm_probe *self, wm_batch in, wm_batch sum)
{
    const wm_tensor *gates = wm_probe_find(self, "ffn_gate_exps", "weight");
    const wm_tensor *ups = wm_probe_find(self, "ffn_up_exps", "weight");
    const wm_tensor *downs = wm_probe_find(self, "ffn_down_exps", "weight");
    ups = ups ? ups : wm_probe_find(self, "ffn_gate_up_exps", "weight");
    wm_batch routing;
    TRY(wm_probe_linear(self, "ffn_gate_inp", in, &routing));
    if (!ups || !downs || ups->rank != 3 || downs->rank != 3 || ups->shape[1] > WM_MAX_CHANNELS) {
        return WM_STATUS_OK;
    }
    size_t width = (size_t)downs->shape[2];
    size_t up_width = (size_t)ups->shape[1];
    if (!has_shape(downs, routing.width, in.width, width) ||
        !has_shape(ups, routing.width, up_width, in.width) ||
        (gates && !has_shape(gates, routing.width, width, in.width)) ||
        (up_width != width && (gates || up_width != 2 * width))) {
        self->skipped_block = true;
        return WM_STATUS_OK;
    }
    wm_batch gate = {0};
    wm_batch up;
    wm_batch out;
    float *importance = ARENA_ARRAY(&self->scratch, float, (uint64_t)routing.width *width);
    TRY_ALLOC(importance, self->error);
    if (gates) {
        TRY(wm_new_batch(&self->scratch, width, &gate, self->error));
    }
    TRY(wm_new_batch(&self->scratch, up_width, &up, self->error));
    TRY(wm_new_batch(&self->scratch, in.width, &out, self->error));
    wm_route_top_k(routing, (size_t)wm_probe_key(self, "expert_used_count", 1));
    for (size_t expert = 0; expert < routing.width; expert++) {
        if (gates) {
            TRY(project_expert(self, gates, expert, in, gate));
        }
        TRY(project_expert(self, ups, expert, in, up));
        wm_batch hidden = activate(self, gate, up, width);
        wm_summarise_inputs(hidden, WM_DETAIL_DIAGONAL, importance + expert * width);
        TRY(project_expert(self, downs, expert, hidden, out));
        add_to(sum, out, routing.channels[expert]);
    }
    wm_guide *guide = &self->guides[wm_catalog_position(self->catalog, wm_tensor_text(downs))];
    return wm_tensor_from_floats(self->catalog, importance, routing.width, width,
                                 &guide->importance, self->error);
}

wm_status wm_probe_feed_forward(wm_probe *self, wm_batch in, wm_batch *out)
{
    TRY(wm_probe_record_inputs(self,
                               GLOBS("ffn_gate", "ffn_up", "ffn_gate_shexp", "ffn_up_shexp",
                                     "ffn_gate_exps", "ffn_up_exps", "ffn_gate_up_exps"),
                               in, WM_DETAIL_DIRECTIONS));
    TRY(wm_new_batch(&self->scratch, in.width, out, self->error));
    TRY(run_dense(self, GLOBS("ffn_gate", "ffn_up", "ffn_down"), in, *out));
    TRY(run_dense(self, GLOBS("ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp"), in, *out));
    return run_experts(self, in, *out);
}
