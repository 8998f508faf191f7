/* Measures how much each kind of matrix matters at each depth. Every such group has a stream in
 * which it alone is rounded, and that stream's KL divergence is its sensitivity. The rounding is
 * the estimate's, since white noise would overstate the matrices whose errors can be fed back. Its
 * tokens come first in the batch, and are not among those that are scored. */
#include "base/checked.h"
#include "catalog/layer_name.h"
#include "eval/score.h"
#include "family/roles.h"
#include "os/parallel.h"
#include "quantise/calibration.h"
#include "quantise/importance.h"
#include "quantise/mix.h"

enum {
    BANDS = 6, /* of depth: the first layer, the last, and even shares of the rest */
    GROUPS = (WM_MATRIX_LOGITS + 1) * BANDS,
    HESSIAN_TOKENS = 8 * WM_ESTIMATE_LENGTH,
    SCORED_TOKENS = 384,
    SCORED_LENGTH = 128
};

/* Its blocks are short enough for any row that can be quantised. */
static const wm_dtype probe = WM_DTYPE_Q4_0;

typedef struct measuring {
    wm_network *network;
    wm_writer *progress;
    wm_arena arena;
    size_t *streams; /* by position; zero for a tensor that is not measured */
    size_t stream_count;
    uint64_t values[GROUPS + 1]; /* by stream, as is the next */
    bool has_diverged[GROUPS + 1];
    wm_token_batch scored;
    wm_activations head_inputs; /* for its Hessian */
    wm_hessian hessian;
    const wm_observation *seen;
    VECTOR(float) rounded;
    VECTOR(uint8_t) bytes;
    wm_activations carried; /* WM_PANEL_GROUP panels for each worker */
} measuring;

static size_t band_of(const wm_tensor *matrix, uint64_t layers)
{
    wm_layer_name_parts parts;
    if (!wm_parse_layer_name(matrix->name, NULL, &parts) || !parts.number) {
        return 0;
    }
    if (parts.number + 1 >= layers) {
        return BANDS - 1;
    }
    return (size_t)(1 + (parts.number - 1) * (BANDS - 2) / (layers - 2));
}

static void assign_streams(measuring *self)
{
    const wm_catalog *catalog = &self->network->catalog;
    const wm_tensor *head = wm_find_head(catalog);
    size_t groups[GROUPS] = {0};
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const wm_tensor *matrix = catalog->entries.items[i].tensor;
        wm_purpose purpose = wm_standard_purpose(matrix->name);
        if (!self->network->is_used[i] || !wm_may_be_in_blocks(matrix) ||
            matrix->shape[matrix->rank - 1] % wm_dtypes[probe].block_values ||
            (purpose.role == WM_ROLE_EMBEDDING && matrix != head)) {
            continue;
        }
        size_t kind = matrix == head ? WM_MATRIX_LOGITS : purpose.matrix_kind;
        size_t *stream =
            &groups[kind * BANDS + band_of(matrix, self->network->config.hparams.layer_count)];
        *stream = *stream ? *stream : ++self->stream_count;
        self->streams[i] = *stream;
        self->values[*stream] += wm_tensor_value_count(matrix);
        self->progress->total += 2 * wm_tensor_value_count(matrix);
    }
}

static wm_status round_rows(void *context, unsigned worker, uint64_t task, wm_error *error)
{
    const measuring *self = context;
    const wm_dtype_info *type = &wm_dtypes[probe];
    size_t first = (size_t)task * WM_ROUNDED_ROWS;
    size_t rows = (size_t)wm_min(WM_ROUNDED_ROWS, self->seen->rows - first);
    size_t start = first * self->hessian.columns;
    size_t count = rows * self->hessian.columns;
    uint8_t *bytes = self->bytes.items + start / type->block_values * type->block_bytes;
    (void)error;
    if (wm_round_rows(&self->hessian, &self->network->kernels, probe, self->seen->weights + start,
                      rows, wm_panel_of(self->carried, (size_t)worker * WM_PANEL_GROUP), bytes)) {
        self->network->kernels.decode[probe](bytes, self->rounded.items + start,
                                             count / type->block_values);
    } else {
        memcpy(self->rounded.items + start, self->seen->weights + start, count * sizeof(float));
    }
    return WM_STATUS_OK;
}

/* Gives a stream the products of the rounded rows. */
static wm_status apply_rounded(measuring *self, const wm_observation *seen, wm_streams streams,
                               wm_activations sample, wm_error *error)
{
    size_t stream = self->streams[seen->position];
    uint64_t count = (uint64_t)seen->rows * seen->inputs.width;
    bool is_stack = self->network->catalog.entries.items[seen->position].tensor->rank > 2;
    TRY_ALLOC(VECTOR_RESERVE(&self->arena, &self->rounded, count) &&
                  VECTOR_RESERVE(&self->arena, &self->bytes, count),
              error);
    if (!seen->first_row || is_stack || self->hessian.columns != sample.width) {
        TRY(wm_factor_low_rank(&self->hessian, self->network, sample, (wm_activations){0},
                               wm_grid_of(probe), error));
    }
    self->seen = seen;
    self->has_diverged[stream] = true;
    TRY(wm_parallel(wm_divide_up(seen->rows, WM_ROUNDED_ROWS), self->network->threads, round_rows,
                    self, error));
    TRY(wm_multiply_rows(self->network, self->rounded.items,
                         wm_stream(seen->inputs, streams, stream),
                         wm_stream(seen->outputs, streams, stream), error));
    return wm_report_written(self->progress, 2 * count, error);
}

static wm_status observe(void *context, const wm_observation *seen, wm_error *error)
{
    measuring *self = context;
    size_t own = self->streams[seen->position];
    if (seen->is_head) {
        wm_streams streams = {self->stream_count, self->scored.panels.count};
        return own ? apply_rounded(self, seen, streams, self->head_inputs, error) : WM_STATUS_OK;
    }
    wm_activations exact = wm_stream(seen->outputs, seen->streams, 0);
    for (size_t stream = 1; stream <= self->stream_count; stream++) {
        wm_activations out = wm_stream(seen->outputs, seen->streams, stream);
        for (size_t panel = 0; !self->has_diverged[stream] && panel < out.panels; panel++) {
            memcpy(wm_panel_of(out, panel), wm_panel_of(exact, panel),
                   out.width * sizeof(wm_lanes));
        }
        if (self->has_diverged[stream] && stream != own) {
            TRY(wm_multiply_rows(self->network, seen->weights,
                                 wm_stream(seen->inputs, seen->streams, stream), out, error));
        }
    }
    size_t before = wm_exact_part(seen->inputs, seen->streams).panels - exact.panels;
    return own ? apply_rounded(self, seen, seen->streams, wm_panels(seen->inputs, 0, before), error)
               : WM_STATUS_OK;
}

/* Without each sequence's first token, whose prediction is erratic and is seldom used. */
static double total_divergence(const measuring *self, const wm_score *score)
{
    const float *each = score->divergences;
    double total = 0;
    for (size_t i = 0; i < self->scored.sequences.count; i++) {
        size_t count = self->scored.sequences.items[i].length - 1;
        for (size_t token = 1; token < count; token++) {
            total += (double)each[token];
        }
        each += count;
    }
    return total;
}

static wm_status score_streams(measuring *self, wm_activations hidden, double *sensitivities,
                               wm_error *error)
{
    wm_network *network = self->network;
    const wm_streams streams = {self->stream_count, self->scored.panels.count};
    size_t tokens = self->scored.tokens.count;
    wm_score scores[GROUPS + 1];
    float *divergences = ARENA_ARRAY(&self->arena, float, (uint64_t)(streams.count + 1) * tokens);
    TRY_ALLOC(divergences, error);
    for (size_t i = 0; i <= streams.count; i++) {
        scores[i] = (wm_score){network, wm_stream(hidden, streams, i),
                               .divergences = divergences + i * tokens};
    }
    self->head_inputs =
        wm_panels(hidden, 0, wm_exact_part(hidden, streams).panels - streams.panels);
    TRY(wm_score_batch(scores, streams.count + 1, &self->scored, network->config.hparams.vocab_size,
                       error));
    for (size_t i = 0; i < network->catalog.entries.count; i++) {
        size_t stream = self->streams[i];
        double values = (double)wm_tensor_value_count(network->catalog.entries.items[i].tensor);
        if (stream) {
            sensitivities[i] =
                total_divergence(self, &scores[stream]) * values / (double)self->values[stream];
        }
    }
    return WM_STATUS_OK;
}

static wm_status measure(measuring *self, const wm_calibration *calibration, double *sensitivities,
                         wm_error *error)
{
    wm_network *network = self->network;
    self->streams = ARENA_ARRAY(&self->arena, size_t, network->catalog.entries.count);
    TRY_ALLOC(self->streams, error);
    assign_streams(self);
    if (!self->stream_count) {
        return WM_STATUS_OK;
    }
    /* No more tokens than the calibration has, so that its forecast of memory holds. */
    size_t share = (size_t)calibration->forecast.tokens * 2 / (self->stream_count + 2);
    size_t tokens = (size_t)wm_min(SCORED_TOKENS, wm_max(share - share % WM_PANEL, WM_PANEL));
    size_t length = (size_t)wm_min(SCORED_LENGTH, wm_sample_length(calibration));
    wm_token_batch batch = {0};
    size_t next = 0;
    TRY_ALLOC(wm_add_sample(calibration, &batch, (size_t)wm_min(WM_ESTIMATE_LENGTH, length),
                            HESSIAN_TOKENS, &next),
              error);
    size_t first = batch.sequences.count;
    uint64_t rank = batch.tokens.count;
    TRY_ALLOC(wm_add_sample(calibration, &self->scored, length, tokens, &(size_t){next}) &&
                  wm_add_sample(calibration, &batch, length, tokens, &next) &&
                  wm_add_streams(&batch, network->catalog.arena, first, self->stream_count) &&
                  wm_allocate_activations(&self->arena, (size_t)network->threads * WM_PANEL_GROUP,
                                          (size_t)rank, &self->carried),
              error);
    wm_activations hidden;
    TRY(wm_forward(network, &batch, &self->arena, &hidden, error));
    return score_streams(self, hidden, sensitivities, error);
}

wm_status wm_measure_sensitivities(wm_calibration *self, wm_writer *progress, double *sensitivities,
                                   wm_error *error)
{
    measuring job = {.network = &self->network, .progress = progress};
    self->network.observe = observe;
    self->network.context = &job;
    self->network.min_expert_tokens = 0;
    wm_status status = measure(&job, self, sensitivities, error);
    self->network.observe = NULL;
    self->network.context = NULL;
    wm_arena_free(&job.hessian.arena);
    wm_arena_free(&job.arena);
    return status;
}
