/* A relay is a reorder buffer: it lends each task a buffer, and commits full ones in task order.
 * Only the calling thread calls the ring, between its own tasks and whenever it would wait. */
#ifndef WM_TENSOR_RELAY_H
#define WM_TENSOR_RELAY_H

#include "os/monitor.h"

typedef struct wm_relay wm_relay;

/* If the ring has no `acquire`, the buffers are the relay's own. It lasts as long as the arena. */
wm_relay *wm_relay_new(wm_arena *arena, wm_monitor *monitor, wm_ring ring, uint64_t task_count,
                       unsigned stripes, size_t max_segments);

/* Both are called once for each stripe of a task. The first gives the task's buffer, and room to
 * describe what it puts there. */
wm_status wm_relay_acquire(wm_relay *relay, uint64_t task, bool is_caller, uint8_t **buffer,
                           wm_segment **segments, wm_error *error);
void wm_relay_commit(wm_relay *relay, uint64_t task, size_t segment_count);
/* For the calling thread, when it has no task: serves the ring until `task` is committed. */
wm_status wm_relay_serve(wm_relay *relay, uint64_t task, wm_error *error);

#endif
