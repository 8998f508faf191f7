/* Feed-forward blocks: dense ones, and mixtures of experts with their routers. */
#include <math.h>

#include "base/checked.h"
#include "eval/functions.h"
#include "eval/pass.h"

enum {
    MIN_UP_ROWS = 2048
};

typedef struct mlp_modules {
    const char *gate;
    const char *up;
    const char *gate_and_up;
    const char *down;
} mlp_modules;

static const mlp_modules dense = {"ffn_gate", "ffn_up", "ffn_up", "ffn_down"};
static const mlp_modules shared = {"ffn_gate_shexp", "ffn_up_shexp", NULL, "ffn_down_shexp"};
static const mlp_modules experts = {"ffn_gate_exps", "ffn_up_exps", "ffn_gate_up_exps",
                                    "ffn_down_exps"};

/* gate = activation(gate) * up, with up's rows a few at a time, which halves the memory. */
static void apply_up_projection(wm_pass *self, wm_matrix_part up, wm_activations x,
                                wm_activations gate)
{
    size_t depth = self->depth;
    size_t step = (size_t)wm_min(wm_max(x.width, MIN_UP_ROWS), gate.width);
    wm_activations room = wm_new_activations(self, x.panels, step);
    for (size_t done = 0; !self->status && done < gate.width; done += step, up.first += step) {
        wm_activations some = wm_channels(room, 0, (size_t)wm_min(step, gate.width - done));
        wm_apply_matrix(self, up, x, some);
        wm_apply_gate(self, wm_channels(gate, done, some.width), some, self->hp->activation);
    }
    self->depth = depth;
}

/* With a `stack` of matrices, that of one expert. */
static wm_activations run_mlp(wm_pass *self, const mlp_modules *modules, size_t stack,
                              size_t expert, size_t width, wm_activations x)
{
    const wm_hparams *hp = self->hp;
    wm_activations inner = wm_new_activations(self, x.panels, width);
    wm_matrix_part gate = {modules->gate, width, 0, stack, expert};
    wm_matrix_part up = {modules->up, width, 0, stack, expert};
    if (hp->gate == WM_GATE_NONE) {
        wm_apply_matrix(self, up, x, inner);
        wm_activate(self, inner, hp->activation);
    } else {
        if (stack ? wm_has_weights(self, modules->gate_and_up) : hp->gate == WM_GATE_FUSED) {
            gate = (wm_matrix_part){modules->gate_and_up, 2 * width, 0, stack, expert};
            up = (wm_matrix_part){modules->gate_and_up, 2 * width, width, stack, expert};
        }
        wm_apply_matrix(self, gate, x, inner);
        apply_up_projection(self, up, x, inner);
    }
    if (modules == &dense) {
        return wm_project_out(self, modules->down, inner);
    }
    return wm_linear_of(self, modules->down, stack, expert, x.width, inner);
}

/* ---- Routing ---- */

typedef struct routing {
    const wm_moe_hparams *moe;
    wm_activations weights; /* at first the router's logits */
    const float *biases;    /* they count for the choice, and not in the weight; or NULL */
    const float *scales;    /* for each expert; or NULL */
    float *scratch;         /* for each worker: scores, ranks, and the groups' ranks */
} routing;

static size_t take_largest(float *values, size_t count)
{
    size_t largest = 0;
    for (size_t i = 1; i < count; i++) {
        largest = values[i] > values[largest] ? i : largest;
    }
    values[largest] = -INFINITY;
    return largest;
}

static void score_experts(const routing *self, size_t token, float *scores)
{
    size_t count = self->moe->expert_count;
    float largest = -INFINITY;
    float total = 0;
    for (size_t i = 0; i < count; i++) {
        scores[i] = *wm_at(self->weights, token, i);
        largest = fmaxf(largest, scores[i]);
    }
    for (size_t i = 0; i < count; i++) {
        bool is_sigmoid = self->moe->gating == WM_GATING_SIGMOID;
        scores[i] = is_sigmoid ? wm_sigmoid(scores[i]) : wm_exp(scores[i] - largest);
        total += scores[i];
    }
    for (size_t i = 0; self->moe->gating == WM_GATING_SOFTMAX && i < count; i++) {
        scores[i] /= total;
    }
}

/* A group ranks by the sum of its best two experts. */
static void keep_best_groups(const wm_moe_hparams *moe, float *ranks, float *groups)
{
    size_t size = moe->expert_count / moe->group_count;
    for (size_t group = 0; group < moe->group_count; group++) {
        float best = -INFINITY;
        float second = -INFINITY;
        for (size_t i = group * size; i < (group + 1) * size; i++) {
            second = fmaxf(second, fminf(best, ranks[i]));
            best = fmaxf(best, ranks[i]);
        }
        groups[group] = best + second;
    }
    for (size_t i = 0; i < moe->used_group_count; i++) {
        take_largest(groups, moe->group_count);
    }
    for (size_t i = 0; i < size * moe->group_count; i++) {
        ranks[i] = groups[i / size] == -INFINITY ? ranks[i] : -INFINITY;
    }
}

/* Leaves a weight for each expert that the token goes to, and zero for the others. */
static void route_token(const routing *self, size_t token, float *scores)
{
    const wm_moe_hparams *moe = self->moe;
    float *ranks = scores + moe->expert_count;
    score_experts(self, token, scores);
    for (size_t i = 0; i < moe->expert_count; i++) {
        ranks[i] = self->biases ? scores[i] + self->biases[i] : *wm_at(self->weights, token, i);
        *wm_at(self->weights, token, i) = 0;
    }
    if (moe->used_group_count < moe->group_count && moe->group_count <= moe->expert_count) {
        for (size_t i = 0; !self->biases && i < moe->expert_count; i++) {
            ranks[i] = scores[i];
        }
        keep_best_groups(moe, ranks, ranks + moe->expert_count);
    }
    float total = 1e-20F;
    for (size_t i = 0; i < moe->used_count; i++) {
        size_t chosen = take_largest(ranks, moe->expert_count);
        *wm_at(self->weights, token, chosen) = scores[chosen];
        total += scores[chosen];
    }
    float factor = (moe->scale != 0 ? (float)moe->scale : 1) / (moe->normalises ? total : 1);
    for (size_t i = 0; i < moe->expert_count; i++) {
        *wm_at(self->weights, token, i) *= factor * (self->scales ? self->scales[i] : 1);
    }
}

static void route_panel(const void *context, size_t panel, unsigned worker)
{
    const routing *self = context;
    for (size_t t = 0; t < WM_PANEL; t++) {
        route_token(self, panel * WM_PANEL + t,
                    self->scratch + (size_t)worker * 3 * self->moe->expert_count);
    }
}

/* Each token's weight for each expert. Streams take the exact model's route, so that an expert
 * has the same tokens in each. */
static wm_activations route(wm_pass *self, wm_activations x)
{
    size_t count = self->hp->moe.expert_count;
    routing job = {.moe = &self->hp->moe, .weights = wm_linear(self, "ffn_gate_inp", count, x)};
    job.biases = wm_load_bias(self, "exp_probs_b", count);
    if (self->layer->ffn == WM_FFN_DENSE_AND_EXPERTS) {
        job.scales = wm_load(self, "ffn_down_exps.scale", count);
    }
    job.scratch = wm_scratch(self, (uint64_t)3 * count * self->network->threads, sizeof(float));
    wm_for_each(self, job.weights.panels, route_panel, &job);
    for (size_t i = 1; !self->status && i <= self->streams.count; i++) {
        wm_assign(self, wm_stream(job.weights, self->streams, i),
                  wm_stream(job.weights, self->streams, 0));
    }
    return job.weights;
}

/* ---- Experts ---- */

/* An expert's tokens, by their places in the batch. */
typedef struct token_list {
    size_t *items; /* NULL in a rehearsal */
    size_t count;  /* whole panels */
    wm_streams streams;
} token_list;

#define PADDING SIZE_MAX

/* Appends the tokens of some panels that go to an expert, and then others up to a minimum. */
static void list_tokens(const wm_pass *self, wm_activations weight, size_t first_panel,
                        size_t panels, size_t minimum, token_list *list)
{
    size_t first = first_panel * WM_PANEL;
    size_t all = panels * WM_PANEL;
    size_t wanted = list->count + (size_t)wm_min(minimum, all);
    for (size_t token = first; token < first + all; token++) {
        size_t length = wm_sequence_at(self->batch, token / WM_PANEL).length;
        if (*wm_at(weight, token, 0) != 0 && wm_position_of(self->batch, token) < length) {
            list->items[list->count++] = token;
        }
    }
    size_t lacking = list->count < wanted ? wanted - list->count : 0;
    for (size_t i = 0; i < lacking; i++) {
        size_t token = first + (size_t)((uint64_t)i * all / lacking);
        if (*wm_at(weight, token, 0) == 0) {
            list->items[list->count++] = token;
        }
    }
    while (list->count % WM_PANEL) {
        list->items[list->count++] = PADDING;
    }
}

static void list_streams(const wm_pass *self, wm_activations weight, token_list *list)
{
    wm_streams streams = self->batch->streams;
    size_t panels = wm_stream(weight, streams, 0).panels;
    size_t before = wm_exact_part(weight, streams).panels - panels;
    list_tokens(self, weight, 0, before, 0, list);
    size_t first = list->count;
    list_tokens(self, weight, before, panels, self->network->min_expert_tokens, list);
    size_t copied = list->count - first;
    list->streams = (wm_streams){streams.count, copied / WM_PANEL};
    for (size_t i = 0; i < streams.count * copied; i++) {
        size_t token = list->items[first + i];
        list->items[list->count++] = token == PADDING ? PADDING : token + panels * WM_PANEL;
    }
}

/* Adds an expert's part to `out`. The list has room for all tokens. */
static void run_expert(wm_pass *self, size_t expert, wm_activations weights, wm_activations x,
                       wm_activations out, token_list list)
{
    const wm_moe_hparams *moe = &self->hp->moe;
    if (list.items) {
        list_streams(self, wm_channels(weights, expert, 1), &list);
    }
    wm_activations in = wm_new_activations(self, list.count / WM_PANEL, x.width);
    for (size_t i = 0; !self->status && i < list.count; i++) {
        size_t token = list.items[i];
        float weight = token == PADDING ? 0 : *wm_at(weights, token, expert);
        weight = moe->weighs_inputs && weight != 0 ? weight : 1;
        for (size_t c = 0; c < x.width; c++) {
            *wm_at(in, i, c) = token == PADDING ? 0 : weight * *wm_at(x, token, c);
        }
    }
    self->streams = list.streams;
    wm_activations result =
        run_mlp(self, &experts, moe->expert_count, expert, moe->expert_size, in);
    self->streams = self->batch->streams;
    for (size_t i = 0; !self->status && i < list.count; i++) {
        size_t token = list.items[i];
        float weight = token == PADDING ? 0 : *wm_at(weights, token, expert);
        weight = moe->weighs_inputs && weight != 0 ? 1 : weight;
        for (size_t c = 0; weight != 0 && c < x.width; c++) {
            *wm_at(out, token, c) += weight * *wm_at(result, i, c);
        }
    }
}

static wm_activations run_experts(wm_pass *self, wm_activations weights, wm_activations x)
{
    const wm_moe_hparams *moe = &self->hp->moe;
    if (moe->latent_size) {
        x = wm_linear(self, "ffn_latent_down", moe->latent_size, x);
    }
    wm_activations out = wm_new_activations(self, x.panels, x.width);
    size_t *tokens = wm_scratch(self, out.panels * WM_PANEL, sizeof *tokens);
    if (tokens) {
        memset(out.data, 0, out.panels * out.width * sizeof *out.data);
    }
    size_t depth = self->depth;
    for (size_t expert = 0; !self->status && expert < moe->expert_count; expert++) {
        run_expert(self, expert, weights, x, out, (token_list){.items = tokens});
        self->depth = depth;
    }
    return moe->latent_size ? wm_linear(self, "ffn_latent_up", self->hp->hidden_size, out) : out;
}

static wm_activations run_mixture(wm_pass *self, wm_activations x)
{
    wm_activations out = run_experts(self, route(self, x), x);
    if (!self->hp->moe.shared_size) {
        return out;
    }
    wm_activations common = run_mlp(self, &shared, 0, 0, self->hp->moe.shared_size, x);
    if (wm_has_weights(self, "ffn_gate_inp_shexp")) {
        wm_activations gate = wm_linear(self, "ffn_gate_inp_shexp", 1, x);
        wm_apply_sigmoid(self, gate);
        wm_multiply_by(self, common, gate);
    }
    wm_add_scaled(self, out, common, 1);
    return out;
}

/* Gemma 4's experts run beside the dense block, and they and the router have their own norms. */
static void add_experts_beside(wm_pass *self, wm_activations out, wm_activations residual)
{
    size_t width = residual.width;
    wm_activations routed = wm_copy_of(self, residual);
    wm_unit_norm(self, routed, width, self->hp->norm_eps);
    wm_affine(self, routed, wm_load(self, "ffn_gate_inp.scale", width), NULL, width);
    wm_scale_by(self, routed, 1 / sqrt((double)width));
    wm_activations weights = route(self, routed);
    wm_activations mixture =
        run_experts(self, weights, wm_normed(self, "pre_ffw_norm_2", residual));
    wm_norm(self, "post_ffw_norm_1", out, width);
    wm_norm(self, "post_ffw_norm_2", mixture, width);
    wm_add_scaled(self, out, mixture, 1);
}

wm_activations wm_run_feed_forward(wm_pass *self, wm_activations x, wm_activations residual)
{
    if (self->layer->ffn == WM_FFN_EXPERTS) {
        return run_mixture(self, x);
    }
    wm_activations out = run_mlp(self, &dense, 0, 0, self->layer->intermediate_size, x);
    if (self->layer->ffn == WM_FFN_DENSE_AND_EXPERTS) {
        add_experts_beside(self, out, residual);
    }
    return out;
}
