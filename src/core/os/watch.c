/* Each thread's watcher. It is set only for the length of a call. */
#include "os/watch.h"

static _Thread_local wm_watcher current;

wm_watcher wm_watcher_now(void)
{
    return current;
}

wm_watcher wm_watcher_swap(wm_watcher watcher)
{
    wm_watcher before = current;
    current = watcher;
    return before;
}

bool wm_may_wait(void)
{
    wm_watch *watch = current.watch;
    if (!watch) {
        return true;
    }
    if (current.may_ask && !atomic_load(&watch->cancelled) && !watch->go_on(watch->context)) {
        atomic_store(&watch->cancelled, true);
    }
    return !atomic_load(&watch->cancelled);
}
