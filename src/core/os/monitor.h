/* A mutex and condition for the workers of one call. Once one of them has failed, none waits. */
#ifndef WM_OS_MONITOR_H
#define WM_OS_MONITOR_H

#include "os/os.h"

/* What a worker gets for giving up after another's failure. It never leaves the library. */
enum {
    WM_STOPPED = -1
};

typedef struct wm_monitor {
    wm_os_lock *lock;
    bool is_stopped; /* under the lock */
} wm_monitor;

/* It lasts as long as the arena. NULL when memory runs out. */
wm_monitor *wm_monitor_new(wm_arena *arena);
/* With the lock held: waits for a wake or a timeout. Fails if the call is stopped or cancelled. */
wm_status wm_monitor_wait(wm_monitor *monitor, wm_error *error);
/* Call it without the lock. */
void wm_monitor_stop(wm_monitor *monitor);

#endif
