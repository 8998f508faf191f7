/* What the parts of the PyTorch reader share: torch.c finds the pickle and the storages,
 * torch_walk.c names what the pickle holds, torch_tensor.c describes each tensor, and
 * torch_report.c accounts for the rest. */
#ifndef WM_FORMAT_TORCH_H
#define WM_FORMAT_TORCH_H

#include "catalog/ledger.h"
#include "format/archive.h"
#include "syntax/pickle.h"

typedef struct wm_torch_storage {
    wm_dtype dtype;
    uint64_t bytes;
    wm_source *source; /* NULL if the data is missing */
    uint64_t offset;
    uint64_t viewed_bytes; /* an upper bound on the bytes that tensors use */
    bool reached;
    bool is_whole_source;
} wm_torch_storage;

typedef struct wm_torch {
    wm_catalog *catalog;
    const char *file;
    wm_text lone_name; /* for a pickle that is just one tensor */
    wm_error *error;
    bool big_endian;
    wm_unpickler unpickler;
    NAME_MAP(wm_torch_storage) storages;
    NAME_MAP(wm_tensor *) views; /* the first with each storage, offset, dtype, shape and strides */
    wm_strings lost;             /* tensors whose storage is missing or short */
    wm_strings dataless;         /* tensors on the meta device */
    wm_strings quantised;
    wm_strings sparse;
    wm_strings distributed;          /* one rank's shards, each with its class and whole shape */
    wm_strings subclassed;           /* the same for other wrappers around tensors */
    wm_ledger left_out;              /* values that became neither a tensor nor metadata */
    const wm_torch_visitor *visitor; /* NULL for a file that is opened by itself */
    struct wm_torch_shards *shards;  /* gets the pieces of distributed tensors, or is NULL */
} wm_torch;

static inline wm_status wm_torch_limit(const wm_torch *torch, wm_limit_id id, uint64_t amount)
{
    return wm_catalog_limit(torch->catalog, id, amount, torch->file, torch->error);
}

typedef wm_status (*wm_torch_visit_fn)(void *context, wm_torch *torch, wm_pickle *root);

struct wm_torch_visitor {
    wm_torch_visit_fn visit;
    void *context;
    wm_arena *scratch; /* for the pickle */
};

/* wm_describe for a file of a distributed checkpoint, where `visit` walks what it wants of the
 * pickle. It is not called for a file of another format. The pickle is freed afterwards, since a
 * run has many such files, and storages that were not reached are not reported. */
wm_status wm_torch_visit(wm_catalog *catalog, wm_source *source, wm_torch_visit_fn visit,
                         void *context, wm_error *error);

/* Text from the pickle, in memory that lasts as the catalog does. NULL when memory runs out. */
const char *wm_torch_keep(const wm_torch *torch, wm_text text);
/* False unless the value is a torch.Size, or a sequence, that is a possible shape. */
bool wm_torch_size(const wm_pickle *value, int64_t *shape, size_t *rank);
/* From the name of a dtype or of a class of storage, which may be NULL. */
wm_dtype wm_torch_dtype(const char *name);

/* Adds the storages that the pickle's persistent ids name, without locating their data. */
wm_status wm_torch_list_storages(wm_torch *torch);

/* `arguments` begins with storage, offset, shape and strides. `dtype` and `flags` may be NULL. */
wm_status wm_torch_add_tensor(wm_torch *torch, wm_text name, const wm_pickle *arguments,
                              const wm_pickle *dtype, const wm_pickle *flags);

/* Ties a tensor to the first that had the same key. */
wm_status wm_torch_tie(wm_torch *torch, wm_text key, wm_tensor *tensor);

/* Adds every tensor and scalar in `root`, under `prefix`. */
wm_status wm_torch_walk(wm_torch *torch, wm_pickle *root, const char *prefix);

wm_status wm_torch_report(const wm_torch *torch);
/* Adds the pickle's foreign globals to the catalog's. */
wm_status wm_torch_list_globals(wm_catalog *catalog, const wm_unpickler *unpickler,
                                wm_error *error);

/* Whether a global is one that plain tensors and containers need. */
bool wm_torch_knows_global(const char *name);

#endif
