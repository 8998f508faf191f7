/* Each system has its own limit on one read, so only porting can break this. */
#include "fixtures.h"

static void one_read_may_exceed_2_gib(void)
{
    /* A sparse file, with a mark past 4 GiB. */
    const size_t size = 2 * GIB + 4096;
    const uint64_t offset = 3 * GIB;
    const char *path = temporary_path();
    wm_os_file file;
    CHECK_OK(wm_os_create(path, path, &file, &last_error));
    CHECK_OK(wm_os_write(file, path, offset + size - 4, "mark", 4, &last_error));
    CHECK_OK(wm_os_finish(file, path, &last_error));
    wm_source *source;
    CHECK_OK(wm_file_source(&scratch, path, &source, &last_error));
    char *buffer = wm_buffer_alloc(size);
    CHECK(buffer);
    CHECK_OK(wm_source_read(source, offset, buffer, size, &last_error));
    CHECK(memcmp(buffer + size - 4, "mark", 4) == 0);
    wm_buffer_free(buffer, size);
}

void run_tests(void)
{
    RUN(one_read_may_exceed_2_gib);
}
