/* The mixers that carry a state from token to token: gated delta nets, Mamba-2 and short
 * convolutions. */
#include "eval/functions.h"
#include "eval/pass.h"

/* ---- Causal depthwise convolution ---- */

typedef struct convolution {
    const wm_pass *pass;
    const float *filters;
    wm_activations in;
    wm_activations out;
} convolution;

static void convolve_panel(const void *context, size_t panel, unsigned worker)
{
    const convolution *self = context;
    size_t size = self->pass->hp->ssm.conv_kernel;
    size_t position = wm_position_of(self->pass->batch, panel * WM_PANEL);
    (void)worker;
    for (size_t c = 0; c < self->in.width; c++) {
        for (size_t t = 0; t < WM_PANEL; t++) {
            float sum = 0;
            for (size_t back = 0; back < size && back <= position + t; back++) {
                sum += self->filters[c * size + size - 1 - back] *
                       *wm_at(self->in, panel * WM_PANEL + t - back, c);
            }
            wm_panel_of(self->out, panel)[c][t] = sum;
        }
    }
}

static wm_activations convolve(wm_pass *self, const char *module, wm_activations x)
{
    convolution job = {.pass = self, .in = x, .out = wm_new_activations(self, x.panels, x.width)};
    job.filters = wm_load_weight(self, module, (uint64_t)x.width * self->hp->ssm.conv_kernel);
    wm_for_each(self, x.panels, convolve_panel, &job);
    wm_affine(self, job.out, NULL, wm_load_bias(self, module, x.width), x.width);
    return job.out;
}

wm_activations wm_run_short_conv(wm_pass *self, wm_activations x)
{
    size_t width = x.width;
    wm_activations all = wm_linear(self, "shortconv.in_proj", 3 * width, x);
    wm_activations gated = wm_channels(all, 2 * width, width);
    wm_multiply_by(self, gated, wm_channels(all, 0, width));
    wm_activations mixed = convolve(self, "shortconv.conv", gated);
    wm_multiply_by(self, mixed, wm_channels(all, width, width));
    return wm_project_out(self, "shortconv.out_proj", mixed);
}

/* ---- Scans. A head's state has a row of head_dim values for each of state_size channels. A token
 * writes its value to the rows by its key, and reads them by its query. ---- */

typedef struct scan scan;

/* One token of one head. `step` is its time step, and `out` is zero. */
typedef void (*update_fn)(const scan *self, size_t token, size_t head, float step, float *state,
                          float *value, float *out);

struct scan {
    const wm_pass *pass;
    update_fn update;
    wm_activations queries; /* these two have state_size channels for each group */
    wm_activations keys;
    wm_activations values;
    wm_activations steps; /* a channel for each head, before the bias and the softplus */
    wm_activations betas; /* the same, for a delta net */
    const float *step_biases;
    const float *rates; /* A, which is negative */
    const float *skips; /* Mamba's D */
    wm_activations out;
    float *scratch; /* for each worker: the state, the value and the output */
};

static size_t group_of(const wm_ssm_hparams *ssm, size_t head)
{
    return ssm->tiles_heads ? head % ssm->group_count : head / (ssm->head_count / ssm->group_count);
}

/* state = decay * state + key value', and out += query' state. */
static void write_and_read(const scan *self, size_t token, size_t head, float decay,
                           float *restrict state, const float *restrict value, float *restrict out)
{
    const wm_ssm_hparams *ssm = &self->pass->hp->ssm;
    size_t first = group_of(ssm, head) * ssm->state_size;
    for (size_t i = 0; i < ssm->state_size; i++, state += ssm->head_dim) {
        float key = *wm_at(self->keys, token, first + i);
        float query = *wm_at(self->queries, token, first + i);
        for (size_t d = 0; d < ssm->head_dim; d++) {
            state[d] = decay * state[d] + key * value[d];
            out[d] += query * state[d];
        }
    }
}

static void scan_head(const void *context, size_t task, unsigned worker)
{
    const scan *self = context;
    const wm_ssm_hparams *ssm = &self->pass->hp->ssm;
    wm_sequence sequence = self->pass->batch->sequences.items[task / ssm->head_count];
    size_t head = task % ssm->head_count;
    size_t size = ssm->head_dim;
    float *state = self->scratch + (size_t)worker * (ssm->state_size + 2) * size;
    float *value = state + ssm->state_size * size;
    float *out = value + size;
    memset(state, 0, ssm->state_size * size * sizeof *state);
    for (size_t i = 0; i < sequence.length || i % WM_PANEL; i++) {
        size_t token = sequence.first_panel * WM_PANEL + i;
        for (size_t d = 0; d < size; d++) {
            value[d] = *wm_at(self->values, token, head * size + d);
            out[d] = 0;
        }
        float step = wm_softplus(*wm_at(self->steps, token, head) + self->step_biases[head]);
        self->update(self, token, head, step, state, value, out);
        for (size_t d = 0; d < size; d++) {
            *wm_at(self->out, token, head * size + d) = out[d];
        }
    }
}

static wm_activations run_scan(wm_pass *self, scan job)
{
    const wm_ssm_hparams *ssm = &self->hp->ssm;
    job.pass = self;
    job.out = wm_new_activations(self, job.values.panels, ssm->inner_size);
    job.step_biases = wm_load(self, "ssm_dt.bias", ssm->head_count);
    job.rates = wm_load(self, "ssm_a", ssm->head_count);
    uint64_t size = job.out.panels ? ((uint64_t)ssm->state_size + 2) * ssm->head_dim : 0;
    job.scratch = wm_scratch(self, size * self->network->threads, sizeof *job.scratch);
    wm_for_each(self, self->batch->sequences.count * ssm->head_count, scan_head, &job);
    return job.out;
}

/* ---- Mamba-2 ---- */

static void update_mamba2(const scan *self, size_t token, size_t head, float step, float *state,
                          float *value, float *out)
{
    const wm_ssm_hparams *ssm = &self->pass->hp->ssm;
    for (size_t d = 0; d < ssm->head_dim; d++) {
        out[d] = self->skips[head] * value[d];
        value[d] *= step;
    }
    write_and_read(self, token, head, wm_exp(step * self->rates[head]), state, value, out);
}

wm_activations wm_run_mamba2(wm_pass *self, wm_activations x)
{
    const wm_ssm_hparams *ssm = &self->hp->ssm;
    size_t inner = ssm->inner_size;
    size_t channels = (size_t)wm_ssm_channels(ssm);
    size_t states = (size_t)ssm->group_count * ssm->state_size;
    wm_activations all = wm_linear(self, "ssm_in", inner + channels + ssm->head_count, x);
    wm_activations mixed = convolve(self, "ssm_conv1d", wm_channels(all, inner, channels));
    wm_activate(self, mixed, WM_SILU);
    wm_activations scanned =
        run_scan(self, (scan){.update = update_mamba2,
                              .values = wm_channels(mixed, 0, inner),
                              .keys = wm_channels(mixed, inner, states),
                              .queries = wm_channels(mixed, inner + states, states),
                              .steps = wm_channels(all, inner + channels, ssm->head_count),
                              .skips = wm_load(self, "ssm_d", ssm->head_count)});
    wm_activations gated = wm_channels(all, 0, inner);
    wm_apply_gate(self, gated, scanned, WM_SILU);
    if (!ssm->skips_norm) {
        wm_unit_norm(self, gated, inner / ssm->group_count, self->hp->norm_eps);
        wm_affine(self, gated, wm_load_weight(self, "ssm_norm", inner), NULL, inner);
    }
    return wm_project_out(self, "ssm_out", gated);
}

/* ---- Gated delta nets ---- */

/* The delta rule: what is written is beta times the part of the value that the key does not yet
 * recall. */
static void update_delta_net(const scan *self, size_t token, size_t head, float step, float *state,
                             float *value, float *out)
{
    const wm_ssm_hparams *ssm = &self->pass->hp->ssm;
    size_t first = group_of(ssm, head) * ssm->state_size;
    float decay = wm_exp(step * self->rates[head]);
    float beta = wm_sigmoid(*wm_at(self->betas, token, head));
    for (size_t i = 0; i < ssm->state_size; i++) {
        float key = decay * *wm_at(self->keys, token, first + i);
        for (size_t d = 0; d < ssm->head_dim; d++) {
            value[d] -= key * state[i * ssm->head_dim + d];
        }
    }
    for (size_t d = 0; d < ssm->head_dim; d++) {
        value[d] *= beta;
    }
    write_and_read(self, token, head, decay, state, value, out);
}

/* Qwen3-Next has one matrix, with each group's betas and then its steps. */
static void project_steps(wm_pass *self, wm_activations x, scan *job)
{
    const wm_ssm_hparams *ssm = &self->hp->ssm;
    if (!wm_has_weights(self, "ssm_ba")) {
        job->betas = wm_linear(self, "ssm_beta", ssm->head_count, x);
        job->steps = wm_linear(self, "ssm_alpha", ssm->head_count, x);
        return;
    }
    size_t size = ssm->head_count / ssm->group_count;
    wm_activations both = wm_linear(self, "ssm_ba", 2 * (size_t)ssm->head_count, x);
    job->betas = wm_take_halves(self, both, size, 0);
    job->steps = wm_take_halves(self, both, size, 1);
}

wm_activations wm_run_delta_net(wm_pass *self, wm_activations x)
{
    const wm_ssm_hparams *ssm = &self->hp->ssm;
    size_t keys = (size_t)ssm->group_count * ssm->state_size;
    wm_activations mixed =
        convolve(self, "ssm_conv1d", wm_linear(self, "attn_qkv", (size_t)wm_ssm_channels(ssm), x));
    wm_activate(self, mixed, WM_SILU);
    scan job = {.update = update_delta_net,
                .queries = wm_channels(mixed, 0, keys),
                .keys = wm_channels(mixed, keys, keys),
                .values = wm_channels(mixed, 2 * keys, ssm->inner_size)};
    /* Keys get a length of 1, and queries of 1 / sqrt(state_size). */
    wm_unit_norm(self, wm_channels(mixed, 0, 2 * keys), ssm->state_size, 1e-6 / ssm->state_size);
    wm_scale_by(self, job.keys, 1 / sqrt(ssm->state_size));
    wm_scale_by(self, job.queries, 1.0 / ssm->state_size);
    project_steps(self, x, &job);
    wm_activations scanned = run_scan(self, job);
    wm_norm(self, "ssm_norm", scanned, ssm->head_dim);
    wm_activations gated = wm_linear(self, "attn_gate", ssm->inner_size, x);
    wm_apply_gate(self, gated, scanned, WM_SILU);
    return wm_project_out(self, "ssm_out", gated);
}
