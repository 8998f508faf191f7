/* The memory and the time that a calibration will take, from the model's shapes. */
#include "base/checked.h"
#include "quantise/calibration.h"
#include "quantise/mix.h"
#include "quantise/moments.h"

/* The program, the reader's buffers, and what the allocator keeps. */
static const uint64_t overhead_bytes = 48 * MIB;
/* For each weight, the search takes as long as so many operations of the matrix kernel. */
static const double search_operations = 3000;
/* The share of the kernel's rate that the whole job gets. */
static const double efficiency = 0.7;

/* The share of the tokens that each matrix of a tensor gets. */
static double share_of(const wm_hparams *hp, const wm_tensor *matrix)
{
    if (matrix->rank < 3 || matrix->shape[0] != hp->moe.expert_count) {
        return 1;
    }
    return (double)hp->moe.used_count / hp->moe.expert_count;
}

wm_forecast wm_forecast_calibration(const wm_calibration *self, uint64_t tokens, size_t streams)
{
    const wm_network *network = &self->network;
    const wm_catalog *catalog = &network->catalog;
    const wm_hparams *hp = &network->config.hparams;
    const double held_out = (double)self->held_out.tokens.count;
    wm_forecast forecast = {.tokens = tokens};
    uint64_t widest = hp->hidden_size;
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const wm_tensor *matrix = catalog->entries.items[i].tensor;
        if (!network->is_used[i] || !wm_may_quantise(matrix) ||
            strcmp(matrix->name, "per_layer_token_embd.weight") == 0) {
            continue;
        }
        uint64_t columns = (uint64_t)matrix->shape[matrix->rank - 1];
        double rows = (double)matrix->shape[matrix->rank - 2];
        double seen = share_of(hp, matrix) * (double)tokens;
        double measured = share_of(hp, matrix) * held_out;
        /* For each weight and stream: its product, the proof, the correction's moments, H and its
         * factor, three triangular products, and the search. */
        double each = 4 * seen + 2 * measured +
                      (seen + (double)columns / 3) * (double)columns / rows + 3 * (double)columns +
                      search_operations;
        forecast.operations += (double)wm_tensor_value_count(matrix) *
                               (2 * (seen + measured) + (double)streams * each);
        forecast.sizing_operations +=
            (double)wm_tensor_value_count(matrix) * (3 * seen + search_operations);
        widest = wm_max(widest, columns);
    }
    size_t length = wm_sample_length(self);
    uint64_t padded = wm_divide_up(tokens, length) * wm_round_up(length, WM_PANEL);
    uint64_t all = self->held_out.tokens.count + (streams + 1) * padded;
    uint64_t activations = all * (network->peak_width + hp->hidden_size + 8);
    uint64_t hessians = streams * widest * (widest + 64);
    /* As read, as cast and as rounded, and for each thread the errors and the bytes. */
    uint64_t rows = (3 * wm_streamed_rows(network, (size_t)widest) +
                     (uint64_t)network->threads * 4 * WM_ROUNDED_ROWS) *
                    widest;
    forecast.bytes = (activations + hessians + rows) * sizeof(float) +
                     wm_moments_bytes(padded, widest, network->threads) + catalog->arena->total +
                     catalog->settings->owner->arena.total + overhead_bytes;
    return forecast;
}

static wm_status time_kernel(const wm_network *network, wm_arena *arena, double *rate,
                             wm_error *error)
{
    enum {
        SIZE = 384,
        TRIALS = 3
    };
    size_t panels = (size_t)2 * WM_PANEL_GROUP * network->threads;
    const float *weights = ARENA_ARRAY(arena, float, (uint64_t)SIZE *SIZE);
    wm_activations in;
    wm_activations out;
    TRY_ALLOC(weights && wm_allocate_activations(arena, panels, SIZE, &in) &&
                  wm_allocate_activations(arena, panels, SIZE, &out),
              error);
    uint64_t least = UINT64_MAX;
    for (int trial = 0; trial < TRIALS; trial++) {
        uint64_t start = wm_os_now();
        TRY(wm_multiply_rows(network, weights, in, out, error));
        least = wm_min(least, wm_os_now() - start + 1);
    }
    *rate = 2e9 * (double)(panels * SIZE * SIZE * WM_PANEL) / (double)least;
    return WM_STATUS_OK;
}

wm_status wm_forecast_seconds(const wm_network *network, double operations, double *seconds,
                              wm_error *error)
{
    wm_arena arena = {0};
    double rate = 1;
    wm_status status = time_kernel(network, &arena, &rate, error);
    wm_arena_free(&arena);
    *seconds = operations / (efficiency * rate);
    return status;
}
