/* Threads and locks for Windows. */
#include "os/os.h"

#define WIN32_LEAN_AND_MEAN
#include <process.h>
#include <stdlib.h>
#include <windows.h>

enum {
    THREAD_STACK = 2 << 20
};

struct wm_os_thread {
    HANDLE handle;
    void (*run)(void *);
    void *argument;
};

static unsigned __stdcall thread_main(void *argument)
{
    const wm_os_thread *thread = argument;
    thread->run(thread->argument);
    return 0;
}

wm_os_thread *wm_os_thread_start(void (*run)(void *), void *argument)
{
    wm_os_thread *thread = malloc(sizeof *thread);
    if (!thread) {
        return NULL;
    }
    thread->run = run;
    thread->argument = argument;
    thread->handle = (HANDLE)_beginthreadex(NULL, THREAD_STACK, thread_main, thread,
                                            STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (!thread->handle) {
        free(thread);
        return NULL;
    }
    return thread;
}

void wm_os_thread_join(wm_os_thread *thread)
{
    WaitForSingleObject(thread->handle, INFINITE);
    CloseHandle(thread->handle);
    free(thread);
}

struct wm_os_lock {
    SRWLOCK mutex;
    CONDITION_VARIABLE condition;
};

wm_os_lock *wm_os_lock_new(void)
{
    wm_os_lock *lock = malloc(sizeof *lock);
    if (lock) {
        InitializeSRWLock(&lock->mutex);
        InitializeConditionVariable(&lock->condition);
    }
    return lock;
}

void wm_os_lock_free(wm_os_lock *lock)
{
    free(lock);
}

void wm_os_lock_enter(wm_os_lock *lock)
{
    AcquireSRWLockExclusive(&lock->mutex);
}

void wm_os_lock_leave(wm_os_lock *lock)
{
    ReleaseSRWLockExclusive(&lock->mutex);
}

void wm_os_lock_wait(wm_os_lock *lock)
{
    SleepConditionVariableSRW(&lock->condition, &lock->mutex, 100, 0);
}

void wm_os_lock_wake_all(wm_os_lock *lock)
{
    WakeAllConditionVariable(&lock->condition);
}
