/* A source is immutable bytes with a size and a positional read. It has no cursor, so any number
 * of threads may read it at once. It lives in an arena, and closes when that is freed. */
#ifndef WM_IO_SOURCE_H
#define WM_IO_SOURCE_H

#include <stdatomic.h>

#include "base/text.h"
#include "os/os.h"

typedef struct wm_source wm_source;

/* Mapped bytes, reference-counted. */
typedef struct wm_mapping {
    atomic_size_t references;
    wm_os_mapping os; /* `base` is NULL for bytes that were in memory anyway */
} wm_mapping;

typedef struct wm_source_type {
    /* The range is not empty and lies within the source. */
    wm_status (*read)(wm_source *source, uint64_t offset, void *buffer, size_t size,
                      wm_error *error);
    /* Optional. A quicker way to the runs than a read for each. If it gives false, they are read.
     */
    bool (*gather)(wm_source *source, wm_runs runs, void *buffer);
    /* Optional. Fails if the bytes may have changed since the source was opened. */
    wm_status (*check)(wm_source *source, wm_error *error);
    /* Optional. Gives a reference to a mapping, and the range's address in it. */
    wm_status (*map)(wm_source *source, uint64_t offset, uint64_t size, bool copy_on_write,
                     wm_mapping **mapping, uint8_t **data, wm_error *error);
    /* Only for a source that is a byte range of the file it is named after: where that begins. */
    wm_status (*find_start)(wm_source *source, uint64_t *start, wm_error *error);
    /* The bytes are not in the named file as they are. */
    bool is_decoded;
} wm_source_type;

struct wm_source {
    const wm_source_type *type;
    const char *name;
    const char *path;    /* in its store, if the name is that of a local copy; otherwise NULL */
    const char *on_disk; /* the path by which a local file was opened; otherwise NULL */
    const char *version; /* a remote file's ETag, or NULL */
    wm_source *archive;  /* that it is a member of, or NULL */
    uint64_t size;
    /* Reading through this many unwanted bytes costs no more than a separate read. */
    uint64_t gap;
    /* Each read costs a round trip, so make few, large ones, and several at once. */
    bool is_remote;
    /* Direct I/O, where reads are slow too. One needs no copy if the buffer's address and the
     * offset in the file are equal modulo WM_OS_BLOCK. */
    bool is_direct;
    /* Seeking backwards restarts decompression. */
    bool is_sequential;
    bool is_archive;
};

static inline bool wm_source_rereads_slowly(const wm_source *source)
{
    return source->is_remote || source->is_direct || source->is_sequential;
}

static inline wm_source *wm_source_file(wm_source *source)
{
    return source->archive ? source->archive : source;
}

static inline const char *wm_source_path(const wm_source *source)
{
    return source->path ? source->path : source->name;
}

/* A path on the Hub has its commit in it, and so always leads to the same bytes. */
static inline bool wm_source_is_pinned(const wm_source *source)
{
    return wm_starts_with(wm_source_path(source), "hf://");
}

/* Reads all of the range, or fails. */
wm_status wm_source_read(wm_source *source, uint64_t offset, void *buffer, size_t size,
                         wm_error *error);
/* Packs all of the runs into the buffer, or fails. */
wm_status wm_source_gather(wm_source *source, wm_runs runs, void *buffer, wm_error *error);
/* All of a file of at most `most` bytes, terminated. */
wm_status wm_source_bytes(wm_source *source, wm_arena *arena, uint64_t most, wm_text *content,
                          wm_error *error);
/* The same, through wm_take_text(). */
wm_status wm_source_text(wm_source *source, wm_arena *arena, uint64_t most, wm_text *text,
                         wm_error *error);
/* The one way from a file's bytes to text: drops a byte-order mark, and refuses all but UTF-8. */
wm_status wm_take_text(const char *file, wm_text *text, wm_error *error);
wm_status wm_source_check(wm_source *source, wm_error *error);
wm_status wm_source_map(wm_source *source, uint64_t offset, uint64_t size, bool copy_on_write,
                        wm_mapping **mapping, uint8_t **data, wm_error *error);

/* With one reference, and nothing mapped yet. */
wm_mapping *wm_mapping_new(void);
void wm_mapping_release(wm_mapping *mapping);

/* Neither the name nor the data is copied. */
wm_source *wm_memory_source(wm_arena *arena, const char *name, const void *data, size_t size);
/* The same, for bytes that were decoded from the file of that name, and have no offset in it. */
wm_source *wm_decoded_source(wm_arena *arena, const char *name, const void *data, size_t size);
wm_status wm_file_source(wm_arena *arena, const char *path, wm_source **source, wm_error *error);
/* The same, for a file that messages call by another name. Of the flags for opening a model, it
 * heeds WM_OPEN_NO_MMAP and WM_OPEN_DIRECT. */
wm_status wm_file_source_as(wm_arena *arena, const char *path, const char *name, uint32_t flags,
                            wm_source **source, wm_error *error);

#endif
