/* The files that references point to. Kerchunk's readers ignore the list "sources", which has
 *
 *   {"url": address, "size": bytes, "ranges": [[offset, length], ...], "xxh64": digits}
 *
 * for each. The digest is of each range in turn, seeded with the one before. A file that is read
 * where it was found also has "etag", or the file system's "modified" time as a string. */
#ifndef WM_ZARR_SOURCES_H
#define WM_ZARR_SOURCES_H

#include "zarr/dataset.h"

enum {
    WM_ZARR_REMOTE_THREADS = 16,
    WM_ZARR_MAX_RANGES = 64,
    WM_ZARR_LONGEST_RANGE = 4 << 20
};

/* What identifies a file. */
typedef struct wm_zarr_record {
    const char *url;
    uint64_t size;
    const char *etag;     /* or NULL */
    const char *modified; /* or NULL */
    uint64_t ranges[WM_ZARR_MAX_RANGES][2];
    size_t range_count;
    char digest[17];
} wm_zarr_record;

typedef VECTOR(wm_zarr_record *) wm_zarr_records;

/* Zero-initialised, with the dataset set, it is an empty list. */
typedef struct wm_zarr_sources {
    const wm_zarr_dataset *dataset;
    wm_name_set known;
    VECTOR(struct wm_zarr_file) files;
} wm_zarr_sources;

/* Gives the address of the member's file as a JSON string, and notes that the offset is used. */
wm_status wm_zarr_refer(wm_zarr_sources *self, const wm_zarr_member *member, uint64_t offset,
                        wm_text *address);
wm_status wm_zarr_write_sources(const wm_zarr_sources *self, wm_builder *out);

/* Sets the digest of the record's ranges, which lie within the file. */
wm_status wm_zarr_digest(wm_source *file, wm_zarr_record *record, wm_error *error);
/* NULL for a file that is not local. */
wm_status wm_zarr_modified(const wm_source *file, wm_arena *arena, const char **modified,
                           wm_error *error);

/* WM_ERR_ARGUMENT if the file is not references. */
wm_status wm_zarr_read_sources(wm_source *references, const wm_limits *limits, wm_arena *arena,
                               wm_zarr_records *records, wm_error *error);

#endif
