/* What the system layer says of files' identities and of the cores. */
#include <limits.h>
#include <stdio.h>

#ifdef _WIN32
#include <windows.h>
#else
#include <unistd.h>
#endif

#include "check.h"
#include "os/os.h"

/* Made in the current folder, and removed last to first. */
static wm_strings made;

static const char *top(void)
{
    return wm_arena_format(&scratch, "test-system-%" PRIu64, wm_os_process_id());
}

static const char *place(const char *name)
{
    char *path = wm_arena_format(&scratch, "%s/%s", top(), name);
    for (char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        const char *folder = wm_arena_copy(&scratch, path, (size_t)(slash - path));
        CHECK_OK(wm_os_make_folder(folder, &last_error));
        CHECK(VECTOR_PUSH(&scratch, &made, folder));
    }
    CHECK(VECTOR_PUSH(&scratch, &made, path));
    return path;
}

static const char *put(const char *name, const char *text)
{
    const char *path = place(name);
    FILE *file = fopen(path, "wb");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
    return path;
}

static void tidy(void)
{
    while (made.count) {
        wm_os_remove(made.items[--made.count]);
    }
    made = (wm_strings){0};
}

static wm_os_identity identity_of(const char *path)
{
    wm_os_identity identity;
    CHECK(wm_os_identify(path, true, &identity));
    return identity;
}

static void a_file_is_known_by_any_name(void)
{
    const char *first = put("first", "x");
    const char *second = put("inner/second", "x");
    const char *linked = place("linked");
#ifdef _WIN32
    CHECK(CreateHardLinkA(linked, first, NULL));
#else
    CHECK(link(first, linked) == 0);
#endif
    wm_os_identity identity = identity_of(first);
    CHECK(wm_os_same(identity, identity_of(linked)));
    CHECK(!wm_os_same(identity, identity_of(second)) && !wm_os_same(identity, identity_of(top())));
    identity.number[1] ^= 1;
    CHECK(!wm_os_same(identity, identity_of(first)));
    CHECK(!wm_os_identify(place("absent"), true, &identity));

    const char *real;
    CHECK_OK(wm_os_real_path(place("inner/../first"), &scratch, &real, &last_error));
    CHECK(real && !strstr(real, "..") && !strchr(real, '\\') && wm_ends_with(real, first));
    CHECK(wm_os_same(identity_of(real), identity_of(first)));
    CHECK_OK(wm_os_real_path(place("absent"), &scratch, &real, &last_error));
    CHECK(!real);
    tidy();
}

#ifdef __linux__

static void the_quota_of_cgroup_v2(void)
{
    CHECK_EQUAL(wm_os_cpu_quota(top()), UINT_MAX);
    put("proc/self/cgroup", "0::/pods/one\n");
    put("sys/fs/cgroup/pods/one/cpu.max", "max 100000\n");
    CHECK_EQUAL(wm_os_cpu_quota(top()), UINT_MAX);
    put("sys/fs/cgroup/pods/one/cpu.max", "450000 100000\n");
    CHECK_EQUAL(wm_os_cpu_quota(top()), 5);
    put("sys/fs/cgroup/pods/cpu.max", "300000 100000\n");
    CHECK_EQUAL(wm_os_cpu_quota(top()), 3);
    put("proc/self/cgroup", "0::/\n");
    put("sys/fs/cgroup/cpu.max", "10000 100000\n");
    CHECK_EQUAL(wm_os_cpu_quota(top()), 1);
    tidy();
}

static void the_quota_of_cgroup_v1(void)
{
    put("proc/self/cgroup", "5:cpuset:/other\n4:cpuacct,cpu:/docker/1f\n0::/\n");
    put("sys/fs/cgroup/cpu/other/cpu.cfs_quota_us", "1000\n");
    put("sys/fs/cgroup/cpu/other/cpu.cfs_period_us", "1000\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "50000\n");
    CHECK_EQUAL(wm_os_cpu_quota(top()), UINT_MAX);
    put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
    CHECK_EQUAL(wm_os_cpu_quota(top()), 2);
    tidy();
}

#endif

void run_tests(void)
{
    RUN(a_file_is_known_by_any_name);
#ifdef __linux__
    RUN(the_quota_of_cgroup_v2);
    RUN(the_quota_of_cgroup_v1);
#endif
}
