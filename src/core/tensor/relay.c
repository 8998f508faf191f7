/* Task t uses slot t % depth. */
#include "tensor/relay.h"

#include "base/checked.h"

typedef struct slot {
    uint8_t *buffer;
    wm_segment *segments;
    size_t count; /* of those */
    unsigned filled_stripes;
} slot;

/* All fields are guarded by the monitor's lock. */
struct wm_relay {
    wm_monitor *monitor;
    wm_ring ring;
    slot *slots;
    uint64_t task_count;
    unsigned stripes;
    uint64_t acquired; /* tasks that have had a buffer */
    uint64_t committed;
};

wm_relay *wm_relay_new(wm_arena *arena, wm_monitor *monitor, wm_ring ring, uint64_t task_count,
                       unsigned stripes, size_t max_segments)
{
    ring.depth = (uint32_t)wm_min(ring.depth, wm_max(task_count, 1));
    wm_relay *relay = ARENA_NEW(arena, wm_relay);
    slot *slots = ARENA_ARRAY(arena, slot, ring.depth);
    if (!relay || !slots) {
        return NULL;
    }
    for (slot *each = slots; each < slots + ring.depth; each++) {
        each->segments = ARENA_ARRAY(arena, wm_segment, max_segments);
        each->buffer = ring.acquire ? NULL : wm_arena_alloc(arena, ring.buffer_size);
        if (!each->segments || !(ring.acquire || each->buffer)) {
            return NULL;
        }
    }
    *relay = (wm_relay){monitor, ring, slots, task_count, stripes, 0, 0};
    return relay;
}

static slot *slot_of(const wm_relay *self, uint64_t task)
{
    return &self->slots[task % self->ring.depth];
}

/* Acquires as many buffers as it can without waiting, and commits those of tasks before `end`.
 * Called with the lock held, and releases it around each of the ring's callbacks. */
static wm_status serve(wm_relay *self, uint64_t end, wm_error *error)
{
    const wm_ring *ring = &self->ring;
    wm_os_lock *lock = self->monitor->lock;
    bool go_on = true;
    while (go_on && !self->monitor->is_stopped) {
        slot *oldest = slot_of(self, self->committed);
        if (self->acquired < wm_min(self->task_count, self->committed + ring->depth)) {
            slot *next = slot_of(self, self->acquired);
            if (ring->acquire) {
                wm_os_lock_leave(lock);
                next->buffer = ring->acquire(ring->context);
                wm_os_lock_enter(lock);
            }
            go_on = next->buffer != NULL;
            self->acquired += go_on;
            wm_os_lock_wake_all(lock);
        } else if (self->committed < end && oldest->filled_stripes == self->stripes) {
            wm_os_lock_leave(lock);
            go_on = ring->commit(ring->context, oldest->segments, oldest->count);
            wm_os_lock_enter(lock);
            oldest->filled_stripes = 0;
            self->committed++;
        } else {
            return WM_STATUS_OK;
        }
    }
    return go_on ? WM_STOPPED : FAIL_CANCELLED(error);
}

/* Waits until a counter of the relay's has passed `task`. No later task is committed meanwhile. */
static wm_status wait_for(wm_relay *self, const uint64_t *counter, uint64_t task, bool is_caller,
                          wm_error *error)
{
    for (;;) {
        if (is_caller) {
            TRY(serve(self, task + 1, error));
        }
        if (*counter > task) {
            return WM_STATUS_OK;
        }
        TRY(wm_monitor_wait(self->monitor, error));
    }
}

wm_status wm_relay_acquire(wm_relay *relay, uint64_t task, bool is_caller, uint8_t **buffer,
                           wm_segment **segments, wm_error *error)
{
    wm_os_lock_enter(relay->monitor->lock);
    wm_status status = wait_for(relay, &relay->acquired, task, is_caller, error);
    if (!status) {
        *buffer = slot_of(relay, task)->buffer;
        *segments = slot_of(relay, task)->segments;
    }
    wm_os_lock_leave(relay->monitor->lock);
    return status;
}

void wm_relay_commit(wm_relay *relay, uint64_t task, size_t segment_count)
{
    wm_os_lock_enter(relay->monitor->lock);
    slot *own = slot_of(relay, task);
    own->count = segment_count;
    if (++own->filled_stripes == relay->stripes && task == relay->committed) {
        wm_os_lock_wake_all(relay->monitor->lock);
    }
    wm_os_lock_leave(relay->monitor->lock);
}

wm_status wm_relay_serve(wm_relay *relay, uint64_t task, wm_error *error)
{
    wm_os_lock_enter(relay->monitor->lock);
    wm_status status = wait_for(relay, &relay->committed, task, true, error);
    wm_os_lock_leave(relay->monitor->lock);
    return status;
}
