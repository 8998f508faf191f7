/* An output file that appears whole or not at all. It is written under a temporary name beside
 * the target. If its arena is freed before it is published, the temporary file is removed.
 * Jobs get their sinks from output/guard.h. */
#ifndef WM_IO_SINK_H
#define WM_IO_SINK_H

#include "os/os.h"

typedef struct wm_sink wm_sink;

bool wm_is_temporary_name(const char *name);

/* The temporary file beside `path` that has this number. NULL when memory runs out. */
const char *wm_temporary_path(wm_arena *arena, const char *path, uint64_t id);

wm_status wm_sink_create(wm_arena *arena, const char *path, wm_sink **sink, wm_error *error);
/* The same with a chosen temporary file. If that is there, its bytes are kept. */
wm_status wm_sink_resume(wm_arena *arena, const char *path, uint64_t id, wm_sink **sink,
                         wm_error *error);
/* Whether the temporary file is to stay if it is not published. */
void wm_sink_keep(wm_sink *sink, bool keeps);
const char *wm_sink_temporary_path(const wm_sink *sink);
/* Extends the file with zeros. Where it can, this finds out at once that the disk is too full. */
wm_status wm_sink_set_size(wm_sink *sink, uint64_t size, wm_error *error);
/* Threads may write different ranges at once. */
wm_status wm_sink_write(wm_sink *sink, uint64_t offset, const void *data, size_t size,
                        wm_error *error);
/* Ends the writing and gives up the handle. */
wm_status wm_sink_finish(wm_sink *sink, wm_error *error);
/* Waits until a finished file would survive a power cut. */
wm_status wm_sink_sync(wm_sink *sink, wm_error *error);
/* Renames a finished file into place. Without `replace`, a taken name is WM_ERR_EXISTS. */
wm_status wm_sink_publish(wm_sink *sink, bool replace, wm_error *error);

#endif
