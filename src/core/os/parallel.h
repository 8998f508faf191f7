/* Runs numbered tasks on several threads. The threads last for one call, so the library has no
 * pool to set up, shut down or repair after a fork. */
#ifndef WM_OS_PARALLEL_H
#define WM_OS_PARALLEL_H

#include "base/error.h"

enum {
    WM_THREADS_MAX = 64
};

/* `worker` is below the thread count, and worker 0 is the calling thread. */
typedef wm_status (*wm_task_fn)(void *context, unsigned worker, uint64_t task, wm_error *error);

/* The threads to use when `wanted` were asked for, with 0 for one a core. */
unsigned wm_thread_count(unsigned wanted);

/* Starts tasks in order, and none after a failure. Reports the failure of the lowest task. */
wm_status wm_parallel(uint64_t task_count, unsigned threads, wm_task_fn run, void *context,
                      wm_error *error);

/* What the calling thread does while other threads may still be at work. It runs when no task is
 * left to start, unless one of that thread's own tasks has failed. */
typedef struct wm_supervisor {
    wm_status (*run)(void *context, wm_error *error);
    bool is_dedicated; /* it runs at once, and the other threads, if any, take all the tasks */
} wm_supervisor;

wm_status wm_parallel_supervised(uint64_t task_count, unsigned threads, wm_task_fn run,
                                 wm_supervisor supervisor, void *context, wm_error *error);

#endif
