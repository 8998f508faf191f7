/* The matrix kernel sums over channels, and a moment sums over tokens. So both operands are
 * transposed: y whole, and x a tile at a time. The scales and the mean are folded into y. */
#include "quantise/moments.h"

#include "base/checked.h"
#include "os/parallel.h"

enum {
    TILE_COLUMNS = 192,
    TILE_TOKENS = 512,
    TILE_STRIDE = TILE_TOKENS + WM_PANEL, /* no power of two, for the cache's sake */
    TILE_VALUES = TILE_COLUMNS * TILE_STRIDE
};

typedef struct request {
    const wm_moments *moments;
    wm_channel_fn get;
    const void *context;
    size_t first;
    size_t count;
    size_t columns;
} request;

wm_status wm_prepare_moments(wm_moments *self, const wm_hessian *hessian, const wm_network *network,
                             wm_activations x, wm_arena *arena, wm_error *error)
{
    const size_t panels = WM_MOMENT_CHANNELS / WM_PANEL;
    *self = (wm_moments){.hessian = hessian, .network = network, .x = x};
    self->tiles = ARENA_ARRAY(arena, float, (uint64_t)network->threads *TILE_VALUES);
    TRY_ALLOC(self->tiles &&
                  wm_allocate_activations(arena, panels, x.panels * WM_PANEL + 1, &self->y) &&
                  wm_allocate_activations(arena, panels, x.width + 1, &self->result),
              error);
    return WM_STATUS_OK;
}

uint64_t wm_moments_bytes(uint64_t tokens, uint64_t columns, unsigned threads)
{
    return (WM_MOMENT_CHANNELS * (tokens + columns) + (uint64_t)threads * TILE_VALUES) *
           sizeof(float);
}

/* With s for a token's scale and m for the mean of s y, the sum of (s x + k mean(s x)) (s y + k m)'
 * is that of x (s (s y + (2k + k^2) m))'. */
static wm_status transpose_y(void *context, unsigned worker, uint64_t task, wm_error *error)
{
    const request *self = context;
    const wm_moments *moments = self->moments;
    const float *scales = moments->hessian->token_scales;
    size_t tokens = moments->x.panels * WM_PANEL;
    size_t first = (size_t)task * WM_PANEL;
    wm_lanes *y = wm_panel_of(moments->y, (size_t)task);
    wm_lanes means = {0};
    (void)worker;
    (void)error;
    for (size_t panel = 0; panel < moments->x.panels; panel++) {
        for (size_t lane = 0; lane < WM_PANEL; lane++) {
            wm_lanes values = {0};
            if (first + lane < self->count) {
                self->get(self->context, self->first + first + lane, panel, values);
            }
            for (size_t t = 0; t < WM_PANEL; t++) {
                y[panel * WM_PANEL + t][lane] = values[t] * scales[panel * WM_PANEL + t];
            }
        }
    }
    for (size_t t = 0; t < tokens; t++) {
        for (size_t lane = 0; lane < WM_PANEL; lane++) {
            means[lane] += y[t][lane];
        }
    }
    const float emphasis = WM_MEAN_EMPHASIS * (2 + WM_MEAN_EMPHASIS) / (float)tokens;
    for (size_t t = 0; t < tokens; t++) {
        float scale = scales[t];
        for (size_t lane = 0; lane < WM_PANEL; lane++) {
            y[t][lane] = scale * (y[t][lane] + emphasis * means[lane]);
        }
    }
    return WM_STATUS_OK;
}

static wm_status sum_columns(void *context, unsigned worker, uint64_t task, wm_error *error)
{
    const request *self = context;
    const wm_moments *moments = self->moments;
    const uint32_t *order = moments->hessian->order;
    float *tile = moments->tiles + (size_t)worker * TILE_VALUES;
    size_t first = (size_t)task * TILE_COLUMNS;
    size_t columns = (size_t)wm_min(TILE_COLUMNS, self->columns - first);
    size_t tokens = moments->x.panels * WM_PANEL;
    size_t panels = (size_t)wm_divide_up(self->count, WM_PANEL);
    (void)error;
    for (size_t token = 0; token < tokens; token += TILE_TOKENS) {
        size_t depth = (size_t)wm_min(TILE_TOKENS, tokens - token);
        for (size_t t = 0; t < depth; t += WM_PANEL) {
            wm_lanes *x = wm_panel_of(moments->x, (token + t) / WM_PANEL);
            for (size_t c = 0; c < columns; c++) {
                memcpy(tile + c * TILE_STRIDE + t, x[order[first + c]], sizeof *x);
            }
        }
        for (size_t panel = 0; panel < panels; panel += WM_PANEL_GROUP) {
            moments->network->kernels.matmul(&(wm_matmul){
                tile, TILE_STRIDE, columns, depth, wm_panel_of(moments->y, panel) + token,
                moments->y.stride, wm_panel_of(moments->result, panel) + first,
                moments->result.stride, (size_t)wm_min(WM_PANEL_GROUP, panels - panel), token > 0});
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_find_moments(wm_moments *self, wm_channel_fn get, const void *context, size_t first,
                          size_t count, size_t columns, wm_error *error)
{
    request job = {self, get, context, first, count, columns};
    unsigned threads = self->network->threads;
    TRY(wm_parallel(wm_divide_up(count, WM_PANEL), threads, transpose_y, &job, error));
    return wm_parallel(wm_divide_up(columns, TILE_COLUMNS), threads, sum_columns, &job, error);
}
