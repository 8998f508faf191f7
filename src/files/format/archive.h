/* The formats that live in a zip archive, and what they share. */
#ifndef WM_FORMAT_ARCHIVE_H
#define WM_FORMAT_ARCHIVE_H

#include "format/format.h"
#include "syntax/zip.h"

typedef struct wm_torch_visitor wm_torch_visitor;

/* The visitor, which may be NULL, takes the place of the usual walk over a PyTorch pickle. */
wm_status wm_describe_archive(wm_catalog *catalog, wm_source *source,
                              const wm_torch_visitor *visitor, wm_error *error);
/* `prefix` is the folder in the archive that holds data.pkl, with its slash. */
wm_status wm_describe_torch_zip(wm_catalog *catalog, wm_zip *zip, const char *prefix,
                                const wm_torch_visitor *visitor, wm_error *error);
wm_status wm_describe_npz(wm_catalog *catalog, wm_zip *zip, wm_error *error);
/* A source of the archive alone. */
wm_status wm_open_inner_archive(wm_arena *arena, const wm_inner_archive *archive,
                                wm_source **source, wm_error *error);

/* From a NumPy type string, such as "<f4" or "f4". */
wm_dtype wm_dtype_from_numpy(wm_text descr);

/* Compression and zero strides let a small file hold huge tensors. This limits the ratio. */
wm_status wm_check_expansion(const wm_catalog *catalog, const char *file, uint64_t file_size,
                             wm_error *error);

/* For a file that is one tensor without a name: the file's name without its suffix. */
wm_text wm_lone_tensor_name(const wm_catalog *catalog, const wm_source *source);

#endif
