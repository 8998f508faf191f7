/* Lets a caller cancel a call that is waiting on a server. A watch covers the thread that begins
 * it and the threads that wm_parallel() starts from there, so no read has to pass it along. */
#ifndef WM_OS_WATCH_H
#define WM_OS_WATCH_H

#include <stdatomic.h>

#include "base/error.h"

typedef struct wm_watch {
    bool (*go_on)(void *context); /* polled only on the thread that began the watch */
    void *context;
    atomic_bool cancelled;
} wm_watch;

/* A thread's watch, and whether this thread may poll it. */
typedef struct wm_watcher {
    wm_watch *watch;
    bool may_ask;
} wm_watcher;

wm_watcher wm_watcher_now(void);
/* Gives the watcher that it replaces, to be put back. */
wm_watcher wm_watcher_swap(wm_watcher watcher);
/* False once the call is cancelled. Code that waits polls this about every second, or more
 * often. */
bool wm_may_wait(void);

#endif
