/* A pass's scratch memory and threads. */
#include "eval/pass.h"

#include <stdlib.h>

#include "base/checked.h"
#include "os/parallel.h"

enum {
    CACHE_LINE = 64
};

static void *align(void *memory)
{
    return (char *)memory + -(uintptr_t)memory % CACHE_LINE;
}

bool wm_allocate_activations(wm_arena *arena, size_t panels, size_t width, wm_activations *x)
{
    uint64_t count;
    void *memory =
        wm_multiply(panels, width, &count) ? ARENA_ARRAY(arena, wm_lanes, count + 1) : NULL;
    *x =
        (wm_activations){memory && count ? align(memory) : NULL, width, width, memory ? panels : 0};
    return memory != NULL;
}

wm_status wm_end_pass(wm_pass *self)
{
    for (size_t i = 0; i < WM_SCRATCH_BLOCKS; i++) {
        free(self->scratch[i].memory);
    }
    free(self->rows.memory);
    return self->status;
}

static uint64_t stack_end(const wm_pass *self)
{
    return self->depth ? self->scratch[self->depth - 1].stack_end : 0;
}

/* NULL after an error. */
static wm_scratch_block *push(wm_pass *self)
{
    if (!self->status && self->depth == WM_SCRATCH_BLOCKS) {
        self->status = FAIL_MEMORY(self->error);
    }
    if (self->status) {
        return NULL;
    }
    self->scratch[self->depth].stack_end = stack_end(self);
    return &self->scratch[self->depth++];
}

static void *reserve(wm_pass *self, wm_scratch_block *block, uint64_t count, size_t item_size)
{
    uint64_t size;
    bool is_sane = wm_multiply(count, item_size, &size) && size <= SIZE_MAX / 2;
    if (is_sane && block->size < size) {
        free(block->memory);
        block->memory = malloc((size_t)size + CACHE_LINE);
        block->size = (size_t)size;
    }
    if (!is_sane || !block->memory) {
        self->status = FAIL_MEMORY(self->error);
        return NULL;
    }
    return align(block->memory);
}

void *wm_scratch(wm_pass *self, uint64_t count, size_t item_size)
{
    wm_scratch_block *block = count ? push(self) : NULL;
    return block ? reserve(self, block, count, item_size) : NULL;
}

float *wm_row_buffer(wm_pass *self, uint64_t count)
{
    return self->status || !count ? NULL : reserve(self, &self->rows, count, sizeof(float));
}

wm_activations wm_new_activations(wm_pass *self, size_t panels, size_t width)
{
    const wm_activations none = {NULL, width, width, 0};
    uint64_t start = stack_end(self);
    wm_scratch_block *block = push(self);
    if (!block) {
        return none;
    }
    if (!self->batch->panels.count) {
        block->stack_end += width;
        self->network->peak_width = wm_max(self->network->peak_width, block->stack_end);
        return none;
    }
    block->stack_end += (uint64_t)panels * width;
    if (block->stack_end > (uint64_t)self->activations.panels * self->activations.width) {
        self->status = FAIL_MEMORY(self->error);
    }
    if (self->status || block->stack_end == start) {
        return none;
    }
    return (wm_activations){self->activations.data + start, width, width, panels};
}

size_t wm_bytes_in_use(const wm_pass *self)
{
    return (size_t)stack_end(self) * sizeof(wm_lanes);
}

typedef struct stepping {
    wm_step_fn step;
    const void *context;
} stepping;

static wm_status take_step(void *context, unsigned worker, uint64_t task, wm_error *error)
{
    const stepping *self = context;
    (void)error;
    self->step(self->context, (size_t)task, worker);
    return WM_STATUS_OK;
}

void wm_for_each(wm_pass *self, size_t count, wm_step_fn step, const void *context)
{
    if (!self->status && count) {
        self->status = wm_parallel(count, self->network->threads, take_step,
                                   &(stepping){step, context}, self->error);
    }
}
