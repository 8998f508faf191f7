/* Threads and locks for Linux, macOS and the BSDs. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#include "os/os.h"

enum {
    THREAD_STACK = 2 << 20 /* musl and macOS give far less by default */
};

struct wm_os_thread {
    pthread_t id;
    void (*run)(void *);
    void *argument;
};

static void *thread_main(void *argument)
{
    const wm_os_thread *thread = argument;
    thread->run(thread->argument);
    return NULL;
}

wm_os_thread *wm_os_thread_start(void (*run)(void *), void *argument)
{
    wm_os_thread *thread = malloc(sizeof *thread);
    pthread_attr_t attributes;
    if (!thread || pthread_attr_init(&attributes) != 0) {
        free(thread);
        return NULL;
    }
    thread->run = run;
    thread->argument = argument;
    pthread_attr_setstacksize(&attributes, THREAD_STACK);
    /* The program's signals belong to the program's threads. Faults stay deliverable. */
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    int failed = pthread_create(&thread->id, &attributes, thread_main, thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (failed) {
        free(thread);
        return NULL;
    }
    return thread;
}

void wm_os_thread_join(wm_os_thread *thread)
{
    pthread_join(thread->id, NULL);
    free(thread);
}

struct wm_os_lock {
    pthread_mutex_t mutex;
    pthread_cond_t condition;
};

wm_os_lock *wm_os_lock_new(void)
{
    wm_os_lock *lock = malloc(sizeof *lock);
    if (lock && pthread_mutex_init(&lock->mutex, NULL) == 0) {
        if (pthread_cond_init(&lock->condition, NULL) == 0) {
            return lock;
        }
        pthread_mutex_destroy(&lock->mutex);
    }
    free(lock);
    return NULL;
}

void wm_os_lock_free(wm_os_lock *lock)
{
    pthread_cond_destroy(&lock->condition);
    pthread_mutex_destroy(&lock->mutex);
    free(lock);
}

void wm_os_lock_enter(wm_os_lock *lock)
{
    pthread_mutex_lock(&lock->mutex);
}

void wm_os_lock_leave(wm_os_lock *lock)
{
    pthread_mutex_unlock(&lock->mutex);
}

void wm_os_lock_wait(wm_os_lock *lock)
{
    const long second = 1000000000;
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += second / 10;
    until.tv_sec += until.tv_nsec / second;
    until.tv_nsec %= second;
    pthread_cond_timedwait(&lock->condition, &lock->mutex, &until);
}

void wm_os_lock_wake_all(wm_os_lock *lock)
{
    pthread_cond_broadcast(&lock->condition);
}
