/* Reading when the system refuses direct reads or gathering, and when a file is cut short under its
 * mapping. The linker sends the library's calls here. */
#include <errno.h>
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "../fixtures.h"

enum {
    ROWS = 2000,
    COLUMNS = 1024,
    WIDTH = 128
};

static bool refuses;
static const char *to_shorten;
static unsigned gatherings;
static unsigned failed_gatherings;
static unsigned direct_files;

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses) */
#define WRAP(type, name, ...)        \
    type __real_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__)

WRAP(int, fcntl64, int file, int command, int argument)
{
    if (command != F_SETFL || !(argument & O_DIRECT)) {
        return __real_fcntl64(file, command, argument);
    }
    direct_files++;
    errno = EINVAL;
    return refuses ? -1 : 0;
}

WRAP(ssize_t, process_vm_writev, pid_t process, const struct iovec *from, unsigned long count,
     const struct iovec *to, unsigned long to_count, unsigned long flags)
{
    CHECK(!to_shorten || truncate(to_shorten, 100000) == 0);
    errno = EPERM;
    ssize_t size =
        refuses ? -1 : __real_process_vm_writev(process, from, count, to, to_count, flags);
    gatherings++;
    failed_gatherings += size != (ssize_t)to->iov_len;
    return size;
}
/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses) */

static const char *matrix_file(void)
{
    size_t count = (size_t)ROWS * COLUMNS;
    wm_text file =
        one_tensor_file("F32", (int64_t[]){ROWS, COLUMNS}, 2, counting_floats(count), 4 * count);
    return write_file(file.data, file.size);
}

static wm_status read_columns(const wm_model *model)
{
    wm_tensor *view;
    CHECK_OK(wm_make_slice(&scratch, wm_model_find(model, "t"),
                           (wm_slice[]){ALL, range(WIDTH, 2 * WIDTH, 1)}, 2, &view, &last_error));
    uint8_t *values = memory_for(view->bytes);
    wm_read_options options = {.struct_size = sizeof options, .threads = 1};
    gatherings = failed_gatherings = 0;
    TRY(wm_tensor_read(view, values, (size_t)view->bytes, &options, &last_error));
    for (size_t i = 0; i < (size_t)ROWS * WIDTH; i++) {
        size_t position = i / WIDTH * COLUMNS + WIDTH + i % WIDTH;
        CHECK(float_at(values, i) == (float)position);
    }
    return WM_STATUS_OK;
}

static void columns_are_gathered_where_that_is_allowed(void)
{
    const char *path = matrix_file();
    refuses = false;
    CHECK_OK(read_columns(open_in(wm_local_store(), path, 0)));
    CHECK(gatherings > 0 && gatherings <= 2);
    CHECK_OK(read_columns(open_in(wm_local_store(), path, WM_OPEN_NO_MMAP)));
    CHECK_EQUAL(gatherings, 0);
    refuses = true;
    CHECK_OK(read_columns(open_in(wm_local_store(), path, 0)));
    CHECK_EQUAL(failed_gatherings, 1);
}

static void a_file_cut_short_under_its_mapping_is_an_error(void)
{
    refuses = false;
    to_shorten = matrix_file();
    CHECK_FAILS(read_columns(open_in(wm_local_store(), to_shorten, 0)), WM_ERR_IO,
                "changed after it was opened");
    CHECK_EQUAL(failed_gatherings, 1);
    to_shorten = NULL;
}

static void a_refused_direct_read_uses_the_cache_and_says_so(void)
{
    for (unsigned turn = 0; turn < 2; turn++) {
        refuses = turn;
        direct_files = 0;
        const wm_model *model = open_in(wm_local_store(), matrix_file(), WM_OPEN_DIRECT);
        CHECK(direct_files > 0);
        CHECK_EQUAL(wm_model_warning_count(model), refuses);
        CHECK(!refuses || strstr(wm_model_warning(model, 0), "the cache is used"));
        CHECK_OK(read_columns(model));
    }
}

void run_tests(void)
{
    RUN(columns_are_gathered_where_that_is_allowed);
    RUN(a_file_cut_short_under_its_mapping_is_an_error);
    RUN(a_refused_direct_read_uses_the_cache_and_says_so);
}
