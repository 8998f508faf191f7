/* A format bids on a file by its first bytes, and describes it into a catalog without reading
 * tensor data. To add one, write its file and add it to the table in format.c. A format whose model
 * is a whole folder makes a claim instead: see assemble/claimant.h. */
#ifndef WM_FORMAT_FORMAT_H
#define WM_FORMAT_FORMAT_H

#include "catalog/catalog.h"
#include "os/parallel.h"

/* How sure a reader is that a file or a folder is its own. The highest bid wins. */
typedef enum wm_bid {
    WM_BID_NONE,
    WM_BID_POSSIBLE, /* nothing rules it out */
    WM_BID_LIKELY,   /* a short magic number, or a suffix */
    WM_BID_SURE      /* a structure that no other has */
} wm_bid;

typedef struct wm_format {
    const char *name;
    /* `head` is the start of a file of `size` bytes, followed by zeros. */
    wm_bid (*bid)(wm_text head, uint64_t size);
    wm_status (*describe)(wm_catalog *catalog, wm_source *source, wm_error *error);
    uint32_t traits;
} wm_format;

extern const wm_format wm_safetensors_format;
extern const wm_format wm_gguf_format;
extern const wm_format wm_ggml_format;
extern const wm_format wm_zip_format;
extern const wm_format wm_torch_format;
extern const wm_format wm_npy_format;
extern const wm_format wm_onnx_format;

enum {
    WM_HEAD_BYTES = 512
};

/* The start of a file, followed by at least one zero. */
typedef struct wm_head {
    char bytes[WM_HEAD_BYTES + 1];
    size_t size;
} wm_head;

wm_status wm_read_head(wm_source *source, wm_head *head, wm_error *error);
/* NULL if no format bids. */
const wm_format *wm_format_of(const wm_source *source, const wm_head *head);
/* Describes a file of any format into an empty catalog, or says what it is instead. */
wm_status wm_describe(wm_catalog *catalog, wm_source *source, const wm_head *head, wm_error *error);
/* The same, where the head has not been read. */
wm_status wm_describe_file(wm_catalog *catalog, wm_source *source, wm_error *error);

/* Padded, so that threads do not share a cache line. */
typedef struct wm_worker_arena {
    wm_arena arena;
    char padding[128];
} wm_worker_arena;

/* Runs `count` tasks that each open a file of the catalog's store. A task allocates in
 * arenas[worker], of which there are WM_THREADS_MAX. The catalog's arena then adopts them. */
wm_status wm_open_in_parallel(wm_catalog *catalog, size_t count, wm_task_fn open, void *context,
                              wm_worker_arena *arenas, wm_error *error);

/* Describes a PyTorch archive that has been unpacked into a folder. */
wm_status wm_describe_torch_folder(wm_catalog *catalog, const char *folder, wm_error *error);

/* A stored number as metadata. Null for a complex one, which metadata has no form for. */
wm_value wm_stored_number(wm_dtype dtype, uint64_t bits);

/* Refuses overlaps, ties tensors that have the same range, and warns of gaps beyond the alignment.
 * *end is the data's start on entry, and its end on return. */
wm_status wm_check_ranges(wm_catalog *catalog, const wm_source *source, uint64_t alignment,
                          uint64_t *end, wm_error *error);
/* Reports a file that is truncated, or has trailing bytes beyond the alignment. */
wm_status wm_check_end(wm_catalog *catalog, const wm_source *source, uint64_t alignment,
                       uint64_t end, wm_error *error);

#define WM_SAVE_JAX_TREE                                                                 \
    "safetensors.numpy.save_file({jax.tree_util.keystr(k, simple=True, separator='.'): " \
    "numpy.asarray(v) for k, v in jax.tree.leaves_with_path(tree)}, 'model.safetensors')"
#define WM_ORBAX_REFUSAL                                                                         \
    "an Orbax checkpoint, as Flax and JAX save, which weightmap does not read. Save its arrays " \
    "in Python: tree = "                                                                         \
    "orbax.checkpoint.PyTreeCheckpointer().restore(os.path.abspath(FOLDER)); " WM_SAVE_JAX_TREE

/* Explains a file that no format bids on. */
wm_status wm_diagnose(const wm_source *source, wm_text head, wm_error *error);

#endif
