/* Output is laid out in full before any of it is written: a file is a header, and tensors at known
 * offsets. So sizes cost nothing to report, and threads can write their tiles in any order. */
#ifndef WM_OUTPUT_FILE_H
#define WM_OUTPUT_FILE_H

#include "output/guard.h"

typedef struct wm_output_file {
    const char *path;
    wm_text header;
    VECTOR(wm_read_request) tensors;
    VECTOR(uint64_t) offsets;
    uint64_t tensor_bytes;
    uint64_t size; /* any bytes that nothing covers are zeros */
    wm_claim *claim;
    wm_sink *sink;                 /* once it is opened */
    bool *is_written;              /* for each tensor, ahead of the writer; or NULL */
    atomic_uint_least64_t *filled; /* for each tensor, the bytes written so far; or NULL */
    bool is_kept;                  /* from an earlier run */
} wm_output_file;

typedef VECTOR(wm_output_file) wm_output_files;

uint64_t wm_output_bytes(const wm_output_files *files);

/* Places a tensor at the file's end, which is then padded to `alignment`. */
wm_status wm_output_add(wm_arena *arena, wm_output_file *file, const wm_tensor *tensor,
                        uint64_t alignment, wm_error *error);
/* Puts the header, which is padded, before the tensors. */
wm_status wm_output_set_header(wm_output_file *file, wm_builder *header, uint64_t alignment,
                               wm_error *error);

/* A file that has been written, and still has its temporary name. */
wm_status wm_open_unpublished(wm_arena *arena, const wm_output_file *file, wm_source **source,
                              wm_error *error);

/* These append a file that is all header. A path that is NULL means that memory has run out. */
wm_status wm_lay_out_text(const char *path, const wm_builder *text, wm_output_files *files,
                          wm_error *error);
wm_status wm_lay_out_json(wm_arena *arena, const char *path, wm_value value, wm_output_files *files,
                          wm_error *error);

/* Claims, writes and commits one file, which must have no gaps, at a caller's destination. */
wm_status wm_output_send(wm_report *report, wm_output_file *file, const wm_destination *to,
                         const char *opening, const wm_read_options *options, wm_error *error);

/* ---- Layouts. Each appends the files for a catalog, sharded if `max_bytes` is not 0. ---- */

wm_status wm_lay_out_safetensors(wm_catalog *catalog, const char *path, uint64_t max_bytes,
                                 bool always_index, wm_output_files *files, wm_error *error);
wm_status wm_lay_out_gguf(wm_catalog *catalog, const char *path, uint64_t max_bytes,
                          wm_output_files *files, wm_error *error);

/* Fails if safetensors cannot hold the tensor's name. `remedy` ends the message. */
wm_status wm_check_safetensors_name(const wm_tensor *tensor, const char *remedy, wm_error *error);

/* The tensors of one output file. */
typedef struct wm_shard {
    const char *path;
    const wm_tensor **tensors;
    size_t count;
} wm_shard;

/* Splits the tensors, in their order, into shards of at most `max_bytes`, or of one tensor. If
 * there are several, their paths are numbered before the suffix. */
wm_status wm_cut_shards(const wm_catalog *catalog, const char *path, uint64_t max_bytes,
                        wm_shard **shards, size_t *count, wm_error *error);

#endif
