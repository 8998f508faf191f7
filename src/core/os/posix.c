/* The system layer for Linux, macOS and the BSDs. */
#include "os/os.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "base/checked.h"

enum {
    HUGE_PAGE = 2 << 20,
    MAX_TRANSFER = 1 << 30 /* macOS refuses a read of 2 GiB */
};

static wm_status fail(wm_error *error, const char *action, const char *name)
{
    int code = errno;
    const char *remedy = "";
    wm_status status = WM_ERR_IO;
    if (code == ENOENT || code == ENOTDIR) {
        status = WM_ERR_NOT_FOUND;
        remedy = " Check the path.";
    } else if (code == EEXIST) {
        status = WM_ERR_EXISTS;
    } else if (code == EACCES || code == EPERM || code == EROFS) {
        remedy = " Check its permissions.";
    } else if (code == ENOSPC || code == EDQUOT || code == EFBIG) {
        remedy = " Free some space, or write to another disk.";
    }
    return FAIL(error, status, "cannot %s %s: %s.%s", action, name, strerror(code), remedy);
}

bool wm_os_identify(const char *path, bool follow, wm_os_identity *identity)
{
    struct stat info;
    if (fstatat(AT_FDCWD, path, &info, follow ? 0 : AT_SYMLINK_NOFOLLOW) != 0) {
        return false;
    }
    *identity = (wm_os_identity){(uint64_t)info.st_dev, {(uint64_t)info.st_ino, 0}};
    return true;
}

bool wm_os_is_separator(char c)
{
    return c == '/';
}

wm_os_kind wm_os_kind_of(const char *path)
{
    struct stat info;
    if (stat(path, &info) != 0) {
        return WM_OS_ABSENT;
    }
    if (S_ISDIR(info.st_mode)) {
        return WM_OS_FOLDER;
    }
    return S_ISREG(info.st_mode) ? WM_OS_REGULAR : WM_OS_SPECIAL;
}

wm_status wm_os_absolute(const char *path, wm_arena *arena, const char **absolute, wm_error *error)
{
    if (path[0] == '/') {
        *absolute = wm_arena_string(arena, path);
    } else {
        char *current = getcwd(NULL, 0);
        if (!current) {
            return fail(error, "find the current folder for", path);
        }
        while (path[0] == '.' && (!path[1] || path[1] == '/')) {
            path += 1 + strspn(path + 1, "/");
        }
        *absolute = wm_arena_format(arena, "%s/%s", current[1] ? current : "", path);
        free(current);
    }
    TRY_ALLOC(*absolute, error);
    return WM_STATUS_OK;
}

wm_status wm_os_real_path(const char *path, wm_arena *arena, const char **real, wm_error *error)
{
    char resolved[PATH_MAX];
    *real = NULL;
    if (!realpath(path, resolved)) {
        if (errno == ENOMEM) {
            return FAIL_MEMORY(error);
        }
        return WM_STATUS_OK;
    }
    *real = wm_arena_string(arena, resolved);
    TRY_ALLOC(*real, error);
    return WM_STATUS_OK;
}

const char *wm_os_link_target(wm_arena *arena, const char *path)
{
    char target[4096];
    ssize_t size = readlink(path, target, sizeof target);
    return size > 0 ? wm_arena_copy(arena, target, (size_t)size) : NULL;
}

wm_status wm_os_list_as(const char *folder, const char *name, wm_arena *arena, wm_strings *names,
                        wm_error *error)
{
    DIR *stream = opendir(folder);
    if (!stream) {
        return fail(error, "list", name);
    }
    wm_status status = WM_STATUS_OK;
    while (!status) {
        errno = 0;
        const struct dirent *entry = readdir(stream);
        if (!entry) {
            status = errno ? fail(error, "list", name) : WM_STATUS_OK;
            break;
        }
        const char *found = wm_arena_string(arena, entry->d_name);
        if (!found || !VECTOR_PUSH(arena, names, found)) {
            status = FAIL_MEMORY(error);
        }
    }
    closedir(stream);
    return status;
}

wm_status wm_os_stamp_of(wm_os_file file, const char *name, wm_os_stamp *stamp, wm_error *error)
{
    struct stat info;
    if (fstat((int)file, &info) != 0) {
        return fail(error, "examine", name);
    }
    if (!S_ISREG(info.st_mode)) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "%s is not a regular file. A model is read out of order, so save it first.",
                    name);
    }
#ifdef __APPLE__
    struct timespec modified = info.st_mtimespec;
#else
    struct timespec modified = info.st_mtim;
#endif
    stamp->size = (uint64_t)info.st_size;
    stamp->identity = (uint64_t)info.st_ino;
    stamp->modified = (uint64_t)modified.tv_sec * 1000000000 + (uint64_t)modified.tv_nsec;
    return WM_STATUS_OK;
}

wm_status wm_os_open(const char *path, const char *name, wm_os_file *file, wm_os_stamp *stamp,
                     wm_error *error)
{
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    int descriptor;
    do {
        descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    } while (descriptor < 0 && errno == EINTR);
    if (descriptor < 0) {
        return fail(error, "open", name);
    }
    wm_status status = wm_os_stamp_of(descriptor, name, stamp, error);
    if (status) {
        close(descriptor);
        return status;
    }
    *file = descriptor;
    return WM_STATUS_OK;
}

wm_status wm_os_read(wm_os_file file, const char *name, uint64_t offset, void *buffer, size_t size,
                     size_t *done, wm_error *error)
{
    ssize_t count;
    do {
        count = pread((int)file, buffer, (size_t)wm_min(size, MAX_TRANSFER), (off_t)offset);
    } while (count < 0 && errno == EINTR);
    if (count < 0) {
        return fail(error, "read", name);
    }
    *done = (size_t)count;
    return WM_STATUS_OK;
}

bool wm_os_bypass_cache(wm_os_file *file)
{
    int descriptor = (int)*file;
#if defined(O_DIRECT)
    if (fcntl(descriptor, F_SETFL, O_DIRECT) != 0) {
        return false;
    }
    /* Some file systems refuse only once a read comes, and some want larger blocks. */
    _Alignas(WM_OS_BLOCK) char block[WM_OS_BLOCK];
    if (pread(descriptor, block, sizeof block, WM_OS_BLOCK) >= 0) {
        return true;
    }
    fcntl(descriptor, F_SETFL, 0);
    return false;
#elif defined(F_NOCACHE)
    return fcntl(descriptor, F_NOCACHE, 1) == 0;
#else
    (void)descriptor;
    return false;
#endif
}

bool wm_os_can_keep(wm_os_file file)
{
    /* A new descriptor is the lowest free one, so it counts the process's open files. */
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) != 0 || (rlim_t)file < limit.rlim_cur / 2;
}

void wm_os_expect_files(size_t count)
{
    /* Each time Linux doubles the descriptor table of a process that has threads, it waits for
     * milliseconds. Asking for a high descriptor grows the table in one step. */
    int probe = count > 32 ? open("/", O_RDONLY | O_CLOEXEC) : -1;
    if (probe < 0) {
        return;
    }
    int high = fcntl(probe, F_DUPFD_CLOEXEC, probe + (int)wm_min(count, 4096));
    if (high >= 0) {
        close(high);
    }
    close(probe);
}

void wm_os_close(wm_os_file file)
{
    close((int)file);
}

wm_status wm_os_create(const char *path, const char *replaces, wm_os_file *file, wm_error *error)
{
    struct stat old;
    bool keep_mode = stat(replaces, &old) == 0;
    mode_t mode = keep_mode ? old.st_mode & 0777 : 0666;
    int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (descriptor < 0) {
        return fail(error, "create", replaces);
    }
    if (keep_mode) {
        /* Undoes the umask. A file system without modes refuses, which is harmless. */
        fchmod(descriptor, mode);
    }
    *file = descriptor;
    return WM_STATUS_OK;
}

wm_status wm_os_reopen(const char *path, wm_os_file *file, wm_error *error)
{
    *file = open(path, O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
    return *file == WM_OS_NO_FILE ? fail(error, "write", path) : WM_STATUS_OK;
}

wm_os_file wm_os_temporary(void)
{
    const char *folder = getenv("TMPDIR");
    char path[4096];
    snprintf(path, sizeof path, "%s/weightmap-XXXXXX", folder && *folder ? folder : "/tmp");
    int descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor < 0) {
        return WM_OS_NO_FILE;
    }
    unlink(path);
    return descriptor;
}

wm_status wm_os_set_size(wm_os_file file, const char *name, uint64_t size, wm_error *error)
{
#ifdef __linux__
    if (fallocate((int)file, 0, 0, (off_t)size) == 0) {
        return WM_STATUS_OK;
    }
    if (errno == ENOSPC || errno == EDQUOT) {
        return fail(error, "write", name);
    }
#endif
    return ftruncate((int)file, (off_t)size) == 0 ? WM_STATUS_OK : fail(error, "write", name);
}

wm_status wm_os_write(wm_os_file file, const char *name, uint64_t offset, const void *data,
                      size_t size, wm_error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = pwrite((int)file, (const uint8_t *)data + done,
                               (size_t)wm_min(size - done, MAX_TRANSFER), (off_t)(offset + done));
        if (count < 0 && errno != EINTR) {
            return fail(error, "write", name);
        }
        done += count < 0 ? 0 : (size_t)count;
    }
    return WM_STATUS_OK;
}

wm_status wm_os_finish(wm_os_file file, const char *name, wm_error *error)
{
    return close((int)file) == 0 ? WM_STATUS_OK : fail(error, "write", name);
}

static int sync_descriptor(int descriptor)
{
#ifdef F_FULLFSYNC
    /* On macOS, fsync() stops at the drive's cache. */
    if (fcntl(descriptor, F_FULLFSYNC) == 0) {
        return 0;
    }
#endif
    return fsync(descriptor);
}

wm_status wm_os_sync(const char *path, const char *name, wm_error *error)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0 && errno == EACCES) {
        descriptor = open(path, O_WRONLY | O_CLOEXEC);
    }
    if (descriptor < 0) {
        return fail(error, "write", name);
    }
    wm_status status = WM_STATUS_OK;
    /* Some file systems have no way to sync, and say so. */
    if (sync_descriptor(descriptor) != 0 && errno != EINVAL && errno != ENOTSUP) {
        status = fail(error, "write", name);
    }
    close(descriptor);
    return status;
}

wm_status wm_os_replace(const char *from, const char *to, wm_error *error)
{
    return rename(from, to) == 0 ? WM_STATUS_OK : fail(error, "replace", to);
}

wm_status wm_os_rename_if_free(const char *from, const char *to, wm_error *error)
{
    if (link(from, to) == 0) {
        unlink(from);
        return WM_STATUS_OK;
    }
    /* Where there are no hard links, as on FAT, an empty file holds the name for a moment. */
    int holder = open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (holder < 0) {
        return fail(error, "create", to);
    }
    close(holder);
    wm_status status = wm_os_replace(from, to, error);
    if (status) {
        unlink(to);
    }
    return status;
}

wm_status wm_os_make_folder(const char *path, wm_error *error)
{
    if (mkdir(path, 0777) == 0) {
        return WM_STATUS_OK;
    }
    if (errno != EEXIST) {
        return fail(error, "create", path);
    }
    if (wm_os_kind_of(path) != WM_OS_FOLDER) {
        return FAIL(error, WM_ERR_IO, "%s is there, and is no folder. Name another output.", path);
    }
    return WM_STATUS_OK;
}

wm_status wm_os_delete(const char *path, wm_error *error)
{
    return unlink(path) == 0 || errno == ENOENT ? WM_STATUS_OK : fail(error, "remove", path);
}

void wm_os_remove(const char *path)
{
    remove(path);
}

void wm_os_remove_folder(const char *path)
{
    rmdir(path);
}

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

wm_status wm_os_map(wm_os_file file, const char *name, uint64_t offset, uint64_t size,
                    bool copy_on_write, wm_os_mapping *mapping, wm_error *error)
{
    size_t lead = (size_t)(offset % page_size());
    void *base = MAP_FAILED;
    errno = ENOMEM;
    if (size <= SIZE_MAX - lead) {
        base = mmap(NULL, lead + (size_t)size, PROT_READ | (copy_on_write ? PROT_WRITE : 0),
                    copy_on_write ? MAP_PRIVATE : MAP_SHARED, (int)file, (off_t)(offset - lead));
    }
    if (base == MAP_FAILED) {
        return FAIL(error, WM_ERR_UNSUPPORTED, "cannot map %s: %s. Read the tensor instead.", name,
                    strerror(errno));
    }
    *mapping = (wm_os_mapping){base, lead + (size_t)size, (uint8_t *)base + lead};
    return WM_STATUS_OK;
}

void wm_os_unmap(const wm_os_mapping *mapping)
{
    munmap(mapping->base, mapping->size);
}

bool wm_os_gather(const wm_os_mapping *mapping, wm_runs runs, void *buffer)
{
#ifdef __linux__
    enum {
        MOST_RUNS = 1024,
        LONGEST_SPAN = 8 << 20
    };
    struct iovec from[MOST_RUNS];
    size_t most = (size_t)wm_min(MOST_RUNS, LONGEST_SPAN / wm_max(runs.stride, 1) + 1);
    pid_t self = getpid();
    bool copied = true;
    for (size_t done = 0, count = 0; copied && done < runs.count; done += count) {
        uint8_t *first = mapping->data + runs.offset + done * runs.stride;
        count = (size_t)wm_min(most, runs.count - done);
        for (size_t i = 0; i < count; i++) {
            from[i] = (struct iovec){first + i * runs.stride, runs.size};
        }
        struct iovec to = {(uint8_t *)buffer + done * runs.size, count * runs.size};
        copied = process_vm_writev(self, from, count, &to, 1, 0) == (ssize_t)to.iov_len;
        /* Pages that stayed mapped would count as this process's memory. The system maps whole
         * blocks of the cache around each page that is touched. */
        uint64_t start = runs.offset + done * runs.stride;
        uint64_t end = wm_round_up(start + (count - 1) * runs.stride + runs.size, HUGE_PAGE);
        start -= start % HUGE_PAGE;
        madvise((uint8_t *)mapping->base + start, (size_t)(wm_min(end, mapping->size) - start),
                MADV_DONTNEED);
    }
    return copied;
#else
    (void)mapping, (void)runs, (void)buffer;
    return false;
#endif
}

void *wm_buffer_alloc(size_t size)
{
    if (size > SIZE_MAX / 2) {
        return NULL;
    }
    size = (size_t)wm_round_up(wm_max(size, 1), page_size());
    /* Only aligned memory gets huge pages, so take a page's worth more and trim both ends. */
    size_t slack = size >= HUGE_PAGE ? HUGE_PAGE : 0;
    uint8_t *base =
        mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED) {
        return NULL;
    }
    if (!slack) {
        return base;
    }
    size_t lead = (HUGE_PAGE - (uintptr_t)base % HUGE_PAGE) % HUGE_PAGE;
    if (lead) {
        munmap(base, lead);
    }
    munmap(base + lead + size, slack - lead);
#ifdef MADV_HUGEPAGE
    madvise(base + lead, size, MADV_HUGEPAGE);
#endif
    return base + lead;
}

void wm_buffer_free(void *buffer, size_t size)
{
    if (buffer) {
        munmap(buffer, (size_t)wm_max(size, 1));
    }
}

const char *wm_os_environment(wm_arena *arena, const char *name)
{
    const char *value = getenv(name);
    return value && *value ? wm_arena_string(arena, value) : NULL;
}

void *wm_os_load_library(const char *name)
{
    return dlopen(name, RTLD_LAZY | RTLD_LOCAL);
}

bool wm_os_find_function(void *library, const char *name, void *function)
{
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

void wm_os_sleep(uint64_t milliseconds)
{
    struct timespec left = {(time_t)(milliseconds / 1000), (long)(milliseconds % 1000 * 1000000)};
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
}

uint64_t wm_os_process_id(void)
{
    return (uint64_t)getpid();
}

uint64_t wm_os_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

struct tm wm_os_utc(void)
{
    time_t now = time(NULL);
    struct tm utc = {0};
    gmtime_r(&now, &utc);
    return utc;
}
