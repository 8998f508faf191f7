/* A format tells its files by their first bytes, and describes one into a catalog without reading
 * tensor data. To add one, write its file and add it to the table in format.c. */
#ifndef WM_FORMAT_FORMAT_H
#define WM_FORMAT_FORMAT_H

#include "model/catalog.h"

typedef struct wm_format {
    const char *name;
    /* `head` is the start of a file of `size` bytes, followed by zeros. */
    bool (*probe)(wm_text head, uint64_t size);
    wm_status (*describe)(wm_catalog *catalog, wm_source *source, wm_error *error);
} wm_format;

extern const wm_format wm_safetensors_format;

enum {
    WM_HEAD_BYTES = 512
};

/* The start of a file, followed by at least one zero. */
typedef struct wm_head {
    char bytes[WM_HEAD_BYTES + 1];
    size_t size;
} wm_head;

wm_status wm_read_head(wm_source *source, wm_head *head, wm_error *error);
/* NULL if no format claims the file. */
const wm_format *wm_format_of(const wm_source *source, const wm_head *head);
/* Describes a file of any format into an empty catalog, or says what it is instead. */
wm_status wm_describe(wm_catalog *catalog, wm_source *source, const wm_head *head, wm_error *error);

/* Explains a file that no format claims. */
wm_status wm_diagnose(const wm_source *source, wm_text head, wm_error *error);

#endif
