/* Writes tensors' bytes to their places in an output file, straight from the reader's tiles. */
#ifndef WM_OUTPUT_DATA_H
#define WM_OUTPUT_DATA_H

#include "io/sink.h"

/* Request i goes to offsets[i]. */
wm_status wm_write_tensors(wm_sink *sink, const wm_read_request *requests, const uint64_t *offsets,
                           size_t count, const wm_read_options *options, wm_error *error);

#endif
