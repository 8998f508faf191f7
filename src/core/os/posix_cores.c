/* How many cores the process can keep busy. In a container on Linux that is its CPU quota:
 *
 *     /proc/self/cgroup   a line "ID:CONTROLLERS:/GROUP" for each hierarchy
 *     cgroup v2           /sys/fs/cgroup/GROUP/cpu.max has "QUOTA PERIOD", or "max PERIOD"
 *     cgroup v1           /sys/fs/cgroup/cpu/GROUP/ has cpu.cfs_quota_us, which may be -1, and
 *                         cpu.cfs_period_us
 */
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/text.h"
#include "os/os.h"

static unsigned allowed_cores(void)
{
#ifdef CPU_COUNT
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
        return (unsigned)CPU_COUNT(&allowed);
    }
#endif
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 0 ? (unsigned)online : 1;
}

#ifdef __linux__

enum {
    LONGEST_LIST = 8192,
    LONGEST_SETTING = 64
};

/* The kernel gives such a file in one read. The text is empty if there is no such file. */
static const char *read_text(const char *folder, const char *name, char *text, size_t room)
{
    char path[PATH_MAX];
    bool fits = snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path;
    int file = fits ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    ssize_t size = 0;
    if (file >= 0) {
        size = read(file, text, room - 1);
        close(file);
    }
    text[size > 0 ? size : 0] = '\0';
    return text;
}

static uint64_t quota_of_group(const char *folder, bool is_v2)
{
    char text[LONGEST_SETTING];
    uint64_t quota;
    uint64_t period;
    const char *at = read_text(folder, is_v2 ? "cpu.max" : "cpu.cfs_quota_us", text, sizeof text);
    if (!wm_parse_digits(&at, &quota) || !quota) {
        return UINT_MAX;
    }
    at = is_v2 ? at + strspn(at, " ") : read_text(folder, "cpu.cfs_period_us", text, sizeof text);
    return wm_parse_digits(&at, &period) && period ? wm_divide_up(quota, period) : UINT_MAX;
}

/* Each ancestor's quota holds too. Going up also finds that of a container which has its own group
 * mounted as the top of the hierarchy. */
static uint64_t quota_of_hierarchy(const char *root, wm_text group, bool is_v2)
{
    uint64_t cores = UINT_MAX;
    for (size_t size = group.size; size > 0; size--) {
        if (size == group.size || size == 1 || group.data[size] == '/') {
            char folder[PATH_MAX];
            snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s%.*s", root, is_v2 ? "" : "/cpu",
                     (int)size, group.data);
            cores = wm_min(cores, quota_of_group(folder, is_v2));
        }
    }
    return cores;
}

static bool has_cpu_controller(const char *list)
{
    for (; *list == ':' || *list == ','; list += 1 + strcspn(list + 1, ",:\n")) {
        if (wm_starts_with(list + 1, "cpu,") || wm_starts_with(list + 1, "cpu:")) {
            return true;
        }
    }
    return false;
}

unsigned wm_os_cpu_quota(const char *root)
{
    char text[LONGEST_LIST];
    wm_text rest = wm_text_of(read_text(root, "proc/self/cgroup", text, sizeof text));
    uint64_t cores = UINT_MAX;
    for (wm_text line; wm_next_line(&rest, &line);) {
        const char *controllers = memchr(line.data, ':', line.size);
        const char *group = memchr(line.data, '/', line.size);
        bool is_v2 = wm_text_starts(line, "0::");
        if (controllers && group && (is_v2 || has_cpu_controller(controllers))) {
            wm_text path = {group, (size_t)(line.data + line.size - group)};
            cores = wm_min(cores, quota_of_hierarchy(root, path, is_v2));
        }
    }
    return (unsigned)cores;
}

#endif

unsigned wm_os_core_count(void)
{
    unsigned cores = allowed_cores();
#ifdef __linux__
    cores = (unsigned)wm_min(cores, wm_os_cpu_quota(""));
#endif
    return cores;
}
