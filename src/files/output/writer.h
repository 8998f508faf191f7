/* The one writer. It takes any number of outputs through their tensors together, so a layer is
 * written to all of them before the next, and what several of them encode is read once. */
#ifndef WM_OUTPUT_WRITER_H
#define WM_OUTPUT_WRITER_H

#include "output/file.h"

typedef struct wm_writer {
    wm_guard *guard;
    wm_read_options options;
    /* The progress, in bytes of output, over all calls. */
    uint64_t total;
    atomic_uint_least64_t done;
} wm_writer;

/* For a caller that writes some tensors itself, as it runs their layers. The first opens a claimed
 * file, unless it is open. The second counts bytes that were written, and may cancel. */
wm_status wm_open_output(wm_writer *writer, wm_output_file *file, wm_error *error);
wm_status wm_report_written(wm_writer *writer, uint64_t bytes, wm_error *error);

/* Writes the claimed files of some outputs, for the guard to publish. */
wm_status wm_write_outputs(wm_writer *writer, const wm_output_files *outputs, size_t count,
                           wm_error *error);
/* Sets is_kept if the file exists with the bytes that it would get. With `trusts_header`, the right
 * size and header are enough. */
wm_status wm_keep_if_written(wm_writer *writer, wm_output_file *file, bool trusts_header,
                             wm_error *error);

#endif
