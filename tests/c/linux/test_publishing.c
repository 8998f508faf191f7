/* The order of the calls that put files in place, and what a rival process can do between them.
 * The linker sends the library's calls here. */
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

#include "../fixtures.h"

/* A letter for each call: a sync of a File or of a Directory, a Rename, or the Unlinking of a file
 * that is not a temporary one. */
static char calls[64];
static bool has_no_links;
static bool rival_makes_folders;
static bool sync_fails;

static void note(char letter)
{
    size_t count = strlen(calls);
    if (count + 1 < sizeof calls) {
        calls[count] = letter;
    }
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
#define WRAP(name, ...)             \
    int __real_##name(__VA_ARGS__); \
    int __wrap_##name(__VA_ARGS__); \
    int __wrap_##name(__VA_ARGS__)

WRAP(fsync, int file)
{
    struct stat facts;
    CHECK(fstat(file, &facts) == 0);
    note(S_ISDIR(facts.st_mode) ? 'D' : 'F');
    errno = EIO;
    return sync_fails ? -1 : 0;
}

WRAP(link, const char *from, const char *to)
{
    errno = EPERM;
    return has_no_links ? -1 : __real_link(from, to);
}

WRAP(mkdir, const char *path, mode_t mode)
{
    if (rival_makes_folders) {
        __real_mkdir(path, mode);
    }
    return __real_mkdir(path, mode);
}

WRAP(rename, const char *from, const char *to)
{
    note('R');
    return __real_rename(from, to);
}

WRAP(unlink, const char *path)
{
    if (!strstr(path, ".weightmap-")) {
        note('U');
    }
    return __real_unlink(path);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void remove_path(void *path)
{
    wm_os_remove(path);
}

static char *path_in(const char *folder, const char *name)
{
    char *path = wm_arena_format(&scratch, "%s/%s", folder, name);
    CHECK(path && wm_arena_defer(&scratch, remove_path, path));
    return path;
}

static bool write_as_rival(void *path, uint64_t done, uint64_t total)
{
    (void)done;
    (void)total;
    FILE *file = fopen(path, "wb");
    CHECK(file && fputs("rival", file) >= 0 && fclose(file) == 0);
    return true;
}

static wm_status convert(const char *output, wm_convert_options options)
{
    const wm_model *model = open_in(wm_local_store(), CORPUS "/../models/llama", 0);
    options.struct_size = sizeof options;
    memset(calls, 0, sizeof calls);
    return wm_model_convert(model, output, &options, NULL, &last_error);
}

static const wm_convert_options plain = {0};
static const wm_convert_options forced = {.flags = WM_CONVERT_FORCE};

static void new_bytes_reach_the_disk_before_old_ones_go(void)
{
    const char *folder = temporary_folder();
    const char *output = path_in(folder, "m.gguf");
    CHECK_OK(convert(output, plain));
    CHECK_STRING(calls, "");
    CHECK_OK(convert(output, forced));
    CHECK_STRING(calls, "FR");
    write_file_in(folder, "m-00001-of-00002.gguf", "old", 3);
    CHECK_OK(convert(output, forced));
    CHECK_STRING(calls, "FRDU");
}

static void a_failed_sync_replaces_nothing(void)
{
    char *output = path_in(temporary_folder(), "m.gguf");
    write_as_rival(output, 0, 0);
    sync_fails = true;
    CHECK_FAILS(convert(output, forced), WM_ERR_IO, "Input/output error");
    sync_fails = false;
    CHECK_STRING(read_file(output).data, "rival");
}

static void a_file_that_appears_meanwhile_takes_force(void)
{
    for (int links = 0; links < 2; links++) {
        has_no_links = !links;
        char *output = path_in(temporary_folder(), "m.gguf");
        wm_convert_options options = {.progress = write_as_rival, .progress_context = output};
        CHECK_FAILS(convert(output, options), WM_ERR_EXISTS, "WM_CONVERT_FORCE");
        CHECK_STRING(read_file(output).data, "rival");
        wm_os_remove(output);
        options.flags = WM_CONVERT_FORCE;
        CHECK_OK(convert(output, options));
        CHECK_STRING(calls, "FR");
        wm_os_remove(output);
        CHECK_OK(convert(output, plain));
        CHECK_STRING(read_file(output).data, "GGUF\3");
    }
}

static void the_loser_of_a_race_takes_its_files_back(void)
{
    const char *folder = temporary_folder();
    char *weights = path_in(folder, "model.safetensors");
    wm_convert_options options = {.progress = write_as_rival, .progress_context = weights};
    CHECK_FAILS(convert(folder, options), WM_ERR_EXISTS, "WM_CONVERT_FORCE");
    CHECK_EQUAL(wm_os_kind_of(path_in(folder, "config.json")), WM_OS_ABSENT);
    CHECK_STRING(read_file(weights).data, "rival");
}

static void a_folder_that_appears_meanwhile_is_used(void)
{
    const char *output = path_in(path_in(temporary_path(), "inner"), "m.gguf");
    rival_makes_folders = true;
    CHECK_OK(convert(output, plain));
    rival_makes_folders = false;
    CHECK_EQUAL(wm_os_kind_of(output), WM_OS_REGULAR);
}

void run_tests(void)
{
    RUN(new_bytes_reach_the_disk_before_old_ones_go);
    RUN(a_failed_sync_replaces_nothing);
    RUN(a_file_that_appears_meanwhile_takes_force);
    RUN(the_loser_of_a_race_takes_its_files_back);
    RUN(a_folder_that_appears_meanwhile_is_used);
}
