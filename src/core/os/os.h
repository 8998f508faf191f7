/* Files, mappings and threads. posix*.c and win32*.c are the only code that knows the system.
 * Nothing here reads or moves a file offset, so threads and mappings cannot disturb each other. */
#ifndef WM_OS_OS_H
#define WM_OS_OS_H

#include <time.h>

#include "base/vector.h"

/* ---- Files. `name` is what an error message calls the file. ---- */

typedef intptr_t wm_os_file;
#define WM_OS_NO_FILE ((wm_os_file)-1)

/* Enough to tell that a path still leads to the same, unchanged file. */
typedef struct wm_os_stamp {
    uint64_t size;
    uint64_t identity;
    uint64_t modified;
} wm_os_stamp;

typedef enum wm_os_kind {
    WM_OS_ABSENT,
    WM_OS_FOLDER,
    WM_OS_REGULAR,
    WM_OS_SPECIAL
} wm_os_kind;

/* A file's device and inode, or their equivalents on Windows. */
typedef struct wm_os_identity {
    uint64_t device;
    uint64_t number[2]; /* ReFS needs all 128 bits */
} wm_os_identity;

static inline bool wm_os_same(wm_os_identity a, wm_os_identity b)
{
    return a.device == b.device && a.number[0] == b.number[0] && a.number[1] == b.number[1];
}

/* False if nothing is there. Without `follow`, a link stands for itself, even a broken one. */
bool wm_os_identify(const char *path, bool follow, wm_os_identity *identity);

bool wm_os_is_separator(char c);
wm_os_kind wm_os_kind_of(const char *path);
/* Does not resolve links, so siblings of the result are siblings of the path as given. */
wm_status wm_os_absolute(const char *path, wm_arena *arena, const char **absolute, wm_error *error);
/* The absolute path with every link resolved, and '/' as its separator. NULL if nothing is there.
 */
wm_status wm_os_real_path(const char *path, wm_arena *arena, const char **real, wm_error *error);
/* The target of a symbolic link. NULL for any other path, and always on Windows. */
const char *wm_os_link_target(wm_arena *arena, const char *path);
/* Appends the names in a folder, in no order. */
wm_status wm_os_list_as(const char *folder, const char *name, wm_arena *arena, wm_strings *names,
                        wm_error *error);
static inline wm_status wm_os_list(const char *folder, wm_arena *arena, wm_strings *names,
                                   wm_error *error)
{
    return wm_os_list_as(folder, folder, arena, names, error);
}

/* Opens a regular file for reading. */
wm_status wm_os_open(const char *path, const char *name, wm_os_file *file, wm_os_stamp *stamp,
                     wm_error *error);
wm_status wm_os_stamp_of(wm_os_file file, const char *name, wm_os_stamp *stamp, wm_error *error);
/* One attempt, which may be short. *done is 0 at the end of the file. */
wm_status wm_os_read(wm_os_file file, const char *name, uint64_t offset, void *buffer, size_t size,
                     size_t *done, wm_error *error);
enum {
    WM_OS_BLOCK = 4096
};
/* Switches to direct I/O (O_DIRECT), and may replace the handle. Their offsets, sizes and addresses
 * must then be multiples of WM_OS_BLOCK. False if the file system refuses. */
bool wm_os_bypass_cache(wm_os_file *file);
/* False once the process is running short of handles. */
bool wm_os_can_keep(wm_os_file file);
/* Prepares for `count` more open files. Call it before starting the threads that open them. */
void wm_os_expect_files(size_t count);
void wm_os_close(wm_os_file file);

/* Creates `path`, which must not exist, with the permissions of `replaces` if that does. */
wm_status wm_os_create(const char *path, const char *replaces, wm_os_file *file, wm_error *error);
/* Opens an existing file for writing, and keeps its bytes. It does not follow a link. */
wm_status wm_os_reopen(const char *path, wm_os_file *file, wm_error *error);
/* A file to write and read that is gone once it is closed, or WM_OS_NO_FILE. */
wm_os_file wm_os_temporary(void);
wm_status wm_os_set_size(wm_os_file file, const char *name, uint64_t size, wm_error *error);
wm_status wm_os_write(wm_os_file file, const char *name, uint64_t offset, const void *data,
                      size_t size, wm_error *error);
/* Closes a written file, reporting any write that failed late. */
wm_status wm_os_finish(wm_os_file file, const char *name, wm_error *error);
/* Waits until a closed file's bytes, or the names in a folder, would survive a power cut. */
wm_status wm_os_sync(const char *path, const char *name, wm_error *error);
/* Renames a file over whatever has the name. */
wm_status wm_os_replace(const char *from, const char *to, wm_error *error);
/* WM_ERR_EXISTS if the name is taken. Of several processes that try at once, one succeeds. */
wm_status wm_os_rename_if_free(const char *from, const char *to, wm_error *error);
/* A folder that is there already, perhaps since a moment ago, is no failure. */
wm_status wm_os_make_folder(const char *path, wm_error *error);
/* Removes a file or a link. One that is gone already is no failure. */
wm_status wm_os_delete(const char *path, wm_error *error);
/* Tidies up: removes a file or an empty folder, if that can be done. */
void wm_os_remove(const char *path);
/* Removes a folder if it is empty, and never a link. */
void wm_os_remove_folder(const char *path);

/* ---- Mappings, which outlive the handle ---- */

typedef struct wm_os_mapping {
    void *base;
    size_t size;
    uint8_t *data; /* the byte asked for; `base` is aligned down from it */
} wm_os_mapping;

wm_status wm_os_map(wm_os_file file, const char *name, uint64_t offset, uint64_t size,
                    bool copy_on_write, wm_os_mapping *mapping, wm_error *error);
void wm_os_unmap(const wm_os_mapping *mapping);

/* `count` runs of `size` bytes, which start `stride` bytes apart. */
typedef struct wm_runs {
    uint64_t offset;
    uint64_t stride;
    size_t size;
    size_t count;
} wm_runs;

/* Has the system pack runs of a read-only mapping into `buffer`. Where a plain copy would die of
 * SIGBUS, this gives false, as it does if the system has no such call or forbids it. */
bool wm_os_gather(const wm_os_mapping *mapping, wm_runs runs, void *buffer);
#ifdef __linux__
#define WM_OS_GATHERS true
#else
#define WM_OS_GATHERS false
#endif

/* ---- The process ---- */

/* NULL if the variable is unset or empty. */
const char *wm_os_environment(wm_arena *arena, const char *name);
/* NULL if it is not installed. */
void *wm_os_load_library(const char *name);
/* `function` is the address of a function pointer. */
bool wm_os_find_function(void *library, const char *name, void *function);

/* ---- Threads ---- */

typedef struct wm_os_thread wm_os_thread;

/* The cores that the process may run on, or fewer if its container has a CPU quota. */
unsigned wm_os_core_count(void);
#ifdef __linux__
/* The quota in cores, rounded up; UINT_MAX if there is none. /proc and /sys are under `root`. */
unsigned wm_os_cpu_quota(const char *root);
#endif
uint64_t wm_os_process_id(void);
/* Nanoseconds on a monotonic clock. */
uint64_t wm_os_now(void);
/* The date and the time of day, in UTC. */
struct tm wm_os_utc(void);
void wm_os_sleep(uint64_t milliseconds);
/* NULL if no thread can be had. */
wm_os_thread *wm_os_thread_start(void (*run)(void *), void *argument);
void wm_os_thread_join(wm_os_thread *thread);

/* A mutex with one condition. */
typedef struct wm_os_lock wm_os_lock;

/* NULL if none can be had. */
wm_os_lock *wm_os_lock_new(void);
void wm_os_lock_free(wm_os_lock *lock);
void wm_os_lock_enter(wm_os_lock *lock);
void wm_os_lock_leave(wm_os_lock *lock);
/* Leaves the lock until a wake, or for at most a tenth of a second. */
void wm_os_lock_wait(wm_os_lock *lock);
void wm_os_lock_wake_all(wm_os_lock *lock);

#endif
