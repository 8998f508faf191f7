/* The files of a set, parsed in parallel, each into its own catalog. */
#ifndef WM_ASSEMBLE_PARTS_H
#define WM_ASSEMBLE_PARTS_H

#include "catalog/catalog.h"

typedef struct wm_part {
    const char *name; /* relative to the folder */
    wm_status status;
    const char *problem; /* the message, if the status is a failure */
    wm_catalog catalog;
} wm_part;

typedef VECTOR(wm_part) wm_parts;

/* The name is not copied, and is NULL if memory ran out in making it. */
wm_status wm_parts_add(wm_catalog *catalog, wm_parts *parts, const char *name, wm_error *error);

/* A file that cannot be read is recorded in its part, and does not fail this call. */
wm_status wm_parts_describe(wm_catalog *catalog, const char *folder, wm_part *parts, size_t count,
                            wm_error *error);

/* The same, where `read` fills a part's empty catalog. It is called on several threads. */
typedef wm_status (*wm_part_reader)(void *context, size_t part, wm_catalog *catalog,
                                    wm_source *source, wm_error *error);
wm_status wm_parts_read(wm_catalog *catalog, const char *folder, wm_part *parts, size_t count,
                        wm_part_reader read, void *context, wm_error *error);

/* Reports every part that failed, and gathers the files, warnings and metadata of the others.
 * `total_bytes` is what all parts should hold, or 0 if that is not known. */
wm_status wm_parts_gather(wm_catalog *catalog, const char *folder, const wm_parts *parts,
                          uint64_t total_bytes, wm_error *error);

/* Appends every tensor of every part that was read. */
wm_status wm_parts_unite(wm_catalog *catalog, const wm_parts *parts, wm_error *error);

#endif
