/* A lock whose waits also poll for cancellation. */
#include "os/monitor.h"

#include "os/watch.h"

static void free_lock(void *lock)
{
    wm_os_lock_free(lock);
}

wm_monitor *wm_monitor_new(wm_arena *arena)
{
    wm_monitor *monitor = ARENA_NEW(arena, wm_monitor);
    if (monitor) {
        monitor->lock = wm_os_lock_new();
    }
    return monitor && monitor->lock && wm_arena_defer(arena, free_lock, monitor->lock) ? monitor
                                                                                       : NULL;
}

wm_status wm_monitor_wait(wm_monitor *monitor, wm_error *error)
{
    if (monitor->is_stopped) {
        return WM_STOPPED;
    }
    wm_os_lock_wait(monitor->lock);
    wm_os_lock_leave(monitor->lock);
    bool go_on = wm_may_wait();
    wm_os_lock_enter(monitor->lock);
    return go_on ? WM_STATUS_OK : FAIL_CANCELLED(error);
}

void wm_monitor_stop(wm_monitor *monitor)
{
    wm_os_lock_enter(monitor->lock);
    monitor->is_stopped = true;
    wm_os_lock_wake_all(monitor->lock);
    wm_os_lock_leave(monitor->lock);
}
