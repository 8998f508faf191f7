/* Fork and join over a shared counter. */
#include "os/parallel.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/checked.h"
#include "os/os.h"
#include "os/watch.h"

typedef struct job {
    wm_task_fn run;
    void *context;
    uint64_t task_count;
    atomic_uint_least64_t next;
    wm_watch *watch;
    atomic_uint finished;
} job;

typedef struct runner {
    job *job;
    wm_os_thread *thread;
    unsigned number;
    uint64_t task;
    wm_status status;
    wm_error error;
} runner;

unsigned wm_thread_count(unsigned wanted)
{
    return (unsigned)wm_min(wanted ? wanted : wm_os_core_count(), WM_THREADS_MAX);
}

static void take_tasks(void *argument)
{
    runner *self = argument;
    job *shared = self->job;
    while (!self->status) {
        self->task = atomic_fetch_add(&shared->next, 1);
        if (self->task >= shared->task_count) {
            return;
        }
        self->status = shared->run(shared->context, self->number, self->task, &self->error);
    }
    atomic_store(&shared->next, shared->task_count);
}

static void worker_main(void *argument)
{
    runner *self = argument;
    wm_watcher_swap((wm_watcher){self->job->watch, false});
    take_tasks(self);
    atomic_fetch_add(&self->job->finished, 1);
}

wm_status wm_parallel(uint64_t task_count, unsigned threads, wm_task_fn run, void *context,
                      wm_error *error)
{
    return wm_parallel_supervised(task_count, threads, run, (wm_supervisor){0}, context, error);
}

wm_status wm_parallel_supervised(uint64_t task_count, unsigned threads, wm_task_fn run,
                                 wm_supervisor supervisor, void *context, wm_error *error)
{
    threads = (unsigned)wm_min(threads, task_count);
    if (threads <= 1) {
        for (uint64_t task = 0; task < task_count; task++) {
            TRY(run(context, 0, task, error));
        }
        if (supervisor.run) {
            return supervisor.run(context, error);
        }
        return WM_STATUS_OK;
    }
    runner *runners = calloc(threads, sizeof *runners);
    TRY_ALLOC(runners, error);
    job shared = {run, context, task_count, 0, wm_watcher_now().watch, 0};
    unsigned started = 0;
    for (unsigned i = 0; i < threads; i++) {
        runners[i].job = &shared;
        runners[i].number = i;
        /* If a thread cannot start, the others do its share. */
        runners[i].thread = i ? wm_os_thread_start(worker_main, &runners[i]) : NULL;
        started += runners[i].thread != NULL;
    }
    if (!supervisor.is_dedicated || !started) {
        take_tasks(&runners[0]);
    }
    if (supervisor.run && !runners[0].status) {
        runners[0].status = supervisor.run(context, &runners[0].error);
    }
    /* Only this thread can poll for cancellation, so it does until the others finish. */
    while (shared.watch && atomic_load(&shared.finished) < started && wm_may_wait()) {
        wm_os_sleep(1);
    }

    const runner *first = NULL;
    for (unsigned i = 0; i < threads; i++) {
        if (runners[i].thread) {
            wm_os_thread_join(runners[i].thread);
        }
        if (runners[i].status && (!first || runners[i].task < first->task)) {
            first = &runners[i];
        }
    }
    wm_status status = first ? first->status : WM_STATUS_OK;
    if (first && error) {
        *error = first->error;
    }
    free(runners);
    return !status && shared.watch && atomic_load(&shared.watch->cancelled) ? FAIL_CANCELLED(error)
                                                                            : status;
}
