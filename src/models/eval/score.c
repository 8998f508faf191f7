/* An online softmax: each token keeps its largest logit so far, and sums that are relative to it.
 */
#include "eval/score.h"

#include <stdlib.h>

#include "base/checked.h"
#include "eval/functions.h"
#include "os/parallel.h"

enum {
    LOGITS_AT_ONCE = 1536,
    FLOAT_TERMS = 64 /* are summed as floats, and their sums as doubles */
};

/* Of one panel, in one model. */
typedef struct softmax_state {
    wm_lanes largest;
    int32_t likeliest[WM_PANEL];
    double total[WM_PANEL]; /* of exp(logit - largest) */
    double gap[WM_PANEL];   /* the first model's terms of that, times its logit less this one's */
    wm_lanes target;        /* the logit of the token that does follow */
} softmax_state;

typedef struct scored_model {
    wm_activations hidden;
    wm_activations logits;
    softmax_state *panels;
} scored_model;

typedef struct scoring {
    const wm_token_batch *batch;
    scored_model *models;
    size_t count;
    size_t first; /* of the vocabulary, in the present logits */
} scoring;

static bool has_successor(const wm_token_batch *batch, size_t token)
{
    return wm_position_of(batch, token) + 1 < wm_sequence_at(batch, token / WM_PANEL).length;
}

static void find_largest(softmax_state *restrict state, wm_lanes *restrict logits, size_t first,
                         size_t width)
{
    for (size_t i = 0; i < width; i++) {
        for (size_t t = 0; t < WM_PANEL; t++) {
            bool is_larger = logits[i][t] > state->largest[t];
            state->likeliest[t] = is_larger ? (int32_t)(first + i) : state->likeliest[t];
            state->largest[t] = is_larger ? logits[i][t] : state->largest[t];
        }
    }
}

/* Adds exp(a - largest), times a - b if there is a b. */
static void add_terms(double *sums, wm_lanes *a, wm_lanes *b, const float *largest, size_t width)
{
    for (size_t first = 0; first < width; first += FLOAT_TERMS) {
        size_t end = (size_t)wm_min(first + FLOAT_TERMS, width);
        wm_lanes part = {0};
        for (size_t i = first; !b && i < end; i++) {
            for (size_t t = 0; t < WM_PANEL; t++) {
                part[t] += wm_exp(a[i][t] - largest[t]);
            }
        }
        for (size_t i = first; b && i < end; i++) {
            for (size_t t = 0; t < WM_PANEL; t++) {
                part[t] += wm_exp(a[i][t] - largest[t]) * (a[i][t] - b[i][t]);
            }
        }
        for (size_t t = 0; t < WM_PANEL; t++) {
            sums[t] += (double)part[t];
        }
    }
}

static void take_targets(const scoring *self, const scored_model *model, size_t panel)
{
    for (size_t token = panel * WM_PANEL; token < (panel + 1) * WM_PANEL; token++) {
        if (has_successor(self->batch, token)) {
            size_t at = (size_t)self->batch->tokens.items[token + 1] - self->first;
            if (at < model->logits.width) {
                model->panels[panel].target[token % WM_PANEL] = *wm_at(model->logits, token, at);
            }
        }
    }
}

static wm_status absorb_panel(void *context, unsigned worker, uint64_t task, wm_error *error)
{
    const scoring *self = context;
    size_t panel = (size_t)task;
    const scored_model *reference = &self->models[0];
    size_t width = reference->logits.width;
    double reference_decay[WM_PANEL] = {0};
    (void)worker;
    (void)error;
    for (size_t i = 0; i < self->count; i++) {
        softmax_state *state = &self->models[i].panels[panel];
        wm_lanes *logits = wm_panel_of(self->models[i].logits, panel);
        wm_lanes before;
        for (size_t t = 0; t < WM_PANEL; t++) {
            before[t] = state->largest[t] = self->first ? state->largest[t] : -INFINITY;
        }
        find_largest(state, logits, self->first, width);
        for (size_t t = 0; t < WM_PANEL; t++) {
            double decay = exp((double)before[t] - (double)state->largest[t]);
            reference_decay[t] = i ? reference_decay[t] : decay;
            state->total[t] *= decay;
            state->gap[t] *= reference_decay[t];
        }
        add_terms(state->total, logits, NULL, state->largest, width);
        if (i) {
            add_terms(state->gap, wm_panel_of(reference->logits, panel), logits,
                      reference->panels[panel].largest, width);
        }
        take_targets(self, &self->models[i], panel);
    }
    return WM_STATUS_OK;
}

static double log_partition(const softmax_state *state, size_t t)
{
    return (double)state->largest[t] + log(state->total[t]);
}

static void add_to_score(const scoring *self, const scored_model *model, wm_score *score)
{
    for (size_t token = 0; token < self->batch->tokens.count; token++) {
        const softmax_state *own = &model->panels[token / WM_PANEL];
        const softmax_state *reference = &self->models[0].panels[token / WM_PANEL];
        size_t t = token % WM_PANEL;
        if (!has_successor(self->batch, token)) {
            continue;
        }
        if (score->divergences) {
            score->divergences[score->count] =
                (float)(own->gap[t] / reference->total[t] +
                        (log_partition(own, t) - log_partition(reference, t)));
        }
        score->loss += log_partition(own, t) - (double)own->target[t];
        score->agreed += own->likeliest[t] == reference->likeliest[t];
        score->count++;
    }
}

/* Into `logits`, which has each model's panels in turn. */
static wm_status compute_logits(const scoring *self, const wm_score *scores, wm_activations logits,
                                wm_error *error)
{
    size_t panels = self->batch->panels.count;
    for (size_t first = 0, end = 0; first < self->count; first = end) {
        for (; end < self->count && scores[end].network == scores[first].network; end++) {
            self->models[end].logits = wm_panels(logits, end * panels, panels);
        }
        size_t all = (end - first) * panels;
        TRY(wm_compute_logits(scores[first].network, self->batch,
                              wm_panels(self->models[first].hidden, 0, all), self->first,
                              wm_panels(logits, first * panels, all), error));
    }
    return WM_STATUS_OK;
}

static wm_status score_in(wm_arena *arena, wm_score *scores, size_t count,
                          const wm_token_batch *batch, size_t vocab_size, wm_error *error)
{
    size_t panels = batch->panels.count;
    scoring self = {batch, ARENA_ARRAY(arena, scored_model, count), count, 0};
    TRY_ALLOC(self.models, error);
    for (size_t i = 0; i < count; i++) {
        self.models[i].hidden = scores[i].hidden;
        self.models[i].panels = ARENA_ARRAY(arena, softmax_state, panels);
        TRY_ALLOC(self.models[i].panels, error);
        if (!scores[i].hidden.data) {
            TRY(wm_forward(scores[i].network, batch, arena, &self.models[i].hidden, error));
        }
    }
    wm_activations logits;
    TRY_ALLOC(wm_allocate_activations(arena, count * panels, LOGITS_AT_ONCE, &logits), error);
    for (; self.first < vocab_size; self.first += LOGITS_AT_ONCE) {
        logits.width = (size_t)wm_min(LOGITS_AT_ONCE, vocab_size - self.first);
        TRY(compute_logits(&self, scores, logits, error));
        TRY(wm_parallel(panels, scores[0].network->threads, absorb_panel, &self, error));
    }
    for (size_t i = 0; i < count; i++) {
        add_to_score(&self, &self.models[i], &scores[i]);
    }
    return WM_STATUS_OK;
}

wm_status wm_score_batch(wm_score *scores, size_t count, const wm_token_batch *batch,
                         size_t vocab_size, wm_error *error)
{
    wm_arena arena = {0};
    wm_status status = score_in(&arena, scores, count, batch, vocab_size, error);
    wm_arena_free(&arena);
    return status;
}

static int compare_floats(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

wm_value wm_describe_score(wm_report *report, const wm_score *score, const char *path,
                           const wm_catalog *catalog)
{
    double count = (double)score->count;
    double mean = 0;
    double squares = 0;
    uint64_t bytes = 0;
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const wm_tensor *tensor = catalog->entries.items[i].tensor;
        bytes += tensor->tied_to ? 0 : tensor->bytes;
    }
    for (size_t i = 0; i < score->count; i++) {
        mean += (double)score->divergences[i] / count;
    }
    for (size_t i = 0; i < score->count; i++) {
        squares += ((double)score->divergences[i] - mean) * ((double)score->divergences[i] - mean);
    }
    double median = mean;
    if (isfinite(mean)) {
        qsort(score->divergences, score->count, sizeof *score->divergences, compare_floats);
        median = (double)score->divergences[score->count / 2];
    }
    return RECORD(report, {"path", wm_name_value(path)}, {"tensor_bytes", wm_uint_value(bytes)},
                  {"token_count", wm_uint_value(score->count)},
                  {"perplexity", wm_float_value(exp(score->loss / count))},
                  {"kl_divergence", wm_float_value(mean)},
                  {"kl_error", wm_float_value(sqrt(squares / fmax(count - 1, 1) / count))},
                  {"kl_median", wm_float_value(median)},
                  {"top1_agreement", wm_float_value((double)score->agreed / count)});
}

bool wm_is_at_chance(const wm_score *score)
{
    const double margin = 0.1; /* in nats: what luck can give a short text */
    double chance = log(score->network->config.hparams.vocab_size);
    return !(score->loss / (double)score->count < chance - margin);
}
