/* The plan of a read: its threads, their memory, and its tasks. A task is one tile, or a bundle of
 * tensors that are one tile each. For verbatim reads into a ring, several threads share a task, and
 * each fills one stripe of its buffer. */
#ifndef WM_TENSOR_SCHEDULE_H
#define WM_TENSOR_SCHEDULE_H

#include "tensor/bundles.h"
#include "tensor/reader.h"
#include "tensor/tiles.h"

/* A tensor is side 0 of its request, and its partner side 1. */
enum {
    WM_SIDES = 2
};

/* Totals over all earlier requests. */
typedef struct wm_prefix_sum {
    uint64_t tasks;
    uint64_t banded[WM_SIDES]; /* bytes that come from a band */
} wm_prefix_sum;

typedef struct wm_schedule {
    const wm_reading *reading;
    unsigned flags; /* of all its tensors */
    uint64_t bytes;
    unsigned threads;
    size_t scratch_bytes; /* per thread */
    size_t piece_bytes;
    uint64_t tile_bytes;
    uint64_t balanced_bytes; /* with tiles no larger, every thread has work */
    size_t slack_bytes;      /* for aligning a tile as in its file, for direct I/O */
    size_t band_bytes[WM_SIDES];
    uint32_t depth;            /* of the ring */
    unsigned stripes;          /* in each task */
    bool caller_only_serves;   /* the ring, and leaves the tasks to the other threads */
    wm_bundle_entry *bundling; /* by request, or NULL */
    size_t largest_bundle;
    wm_prefix_sum *before; /* by request, and then the total */
} wm_schedule;

wm_status wm_schedule_make(wm_schedule *schedule, wm_arena *arena, const wm_reading *reading,
                           const wm_read_options *options, wm_error *error);

/* NULL for a partner that is not there. */
const wm_tensor *wm_side_of(const wm_reading *reading, size_t request, size_t side);
bool wm_fills_buffers(const wm_reading *reading);
size_t wm_request_of(const wm_schedule *schedule, uint64_t task);
wm_tiling wm_tiling_of(const wm_schedule *schedule, size_t request);

static inline uint64_t wm_task_count(const wm_schedule *schedule)
{
    return schedule->before[schedule->reading->count].tasks;
}

static inline bool wm_is_banded(const wm_schedule *schedule, size_t request, size_t side)
{
    return schedule->before[request + 1].banded[side] > schedule->before[request].banded[side];
}

#endif
