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
    return self->status;
}

void *wm_scratch(wm_pass *self, uint64_t count, size_t item_size)
{
    uint64_t size;
    if (self->status || !count) {
        return NULL;
    }
    if (self->depth == WM_SCRATCH_BLOCKS || !wm_multiply(count, item_size, &size) ||
        size > SIZE_MAX / 2) {
        self->status = FAIL_MEMORY(self->error);
        return NULL;
    }
    wm_scratch_block *block = &self->scratch[self->depth++];
    if (block->size < size) {
        free(block->memory);
        *block = (wm_scratch_block){malloc((size_t)size + CACHE_LINE), (size_t)size};
    }
    if (!block->memory) {
        self->status = FAIL_MEMORY(self->error);
        return NULL;
    }
    return align(block->memory);
}

wm_activations wm_new_activations(wm_pass *self, size_t panels, size_t width)
{
    wm_lanes *data = wm_scratch(self, (uint64_t)panels * width, sizeof *data);
    return (wm_activations){data, width, width, data ? panels : 0};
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
