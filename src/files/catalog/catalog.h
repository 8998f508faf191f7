/* A catalog is what one file, or a set of them, holds: tensors, metadata and diagnostics. A format
 * reader fills one, assembly joins several, and a model is a finished one. */
#ifndef WM_CATALOG_CATALOG_H
#define WM_CATALOG_CATALOG_H

#include "base/diagnostic.h"
#include "base/hash.h"
#include "base/value.h"
#include "io/store.h"
#include "tensor/tensor.h"

/* The changes that adapters make to a model's config and tokenizer files. */
typedef struct wm_overlay {
    const char *folder;                  /* the model's; the overlay applies to no other */
    wm_members config;                   /* settings of config.json */
    const struct wm_settings *tokenizer; /* its folder is searched first; or NULL */
    bool has_tokens;       /* that folder has a whole tokenizer, so none of the model's is used */
    int64_t first_new_row; /* of an embedding that has grown, or 0 */
    VECTOR(int64_t) trained_rows; /* the tokens that were trained one by one */
} wm_overlay;

/* How a model is being opened. */
typedef struct wm_settings {
    wm_owner *owner;
    const wm_store *store; /* these three are NULL for a model in memory */
    const char *location;
    const char *folder;
    const char *address; /* of the folder, as another program would need it; or NULL */
    wm_overlay *overlay; /* or NULL */
    wm_open_options options;
    wm_limits limits;
    uint64_t hash_key;
} wm_settings;

/* The hash is stored beside the pointer so that indexing need not touch the tensor. */
typedef struct wm_entry {
    wm_tensor *tensor;
    uint64_t hash;
} wm_entry;

/* A format's traits. Code tests these, and never a format's name. */
enum {
    /* llama.cpp's tensor names and types, and its keys for the settings and the tokenizer. */
    WM_FORMAT_GGUF_KEYS = 1 << 0,
    /* A few sizes and a vocabulary in a fixed header, and perhaps parts that each hold a slice. */
    WM_FORMAT_LEGACY_HEADER = 1 << 1,
    /* With either, a config or tokenizer beside it belongs to the original model. */
    WM_FORMAT_OWN_SETTINGS = WM_FORMAT_GGUF_KEYS | WM_FORMAT_LEGACY_HEADER,
    /* Dtypes have safetensors' names, so an unknown one can be written there again. */
    WM_FORMAT_NAMED_DTYPES = 1 << 2,
    /* The caller has named the tensors for the output, so they are never translated. */
    WM_FORMAT_FINAL_NAMES = 1 << 3,
    /* Its tensors are a graph's, which an exporter may have renamed, fused or transposed. */
    WM_FORMAT_GRAPH = 1 << 4
};

/* A zip archive embedded in a file, such as a record of a .distcp. */
typedef struct wm_inner_archive {
    wm_source *file;
    uint64_t offset;
    uint64_t size;
} wm_inner_archive;

typedef struct wm_catalog {
    const wm_settings *settings;
    wm_arena *arena;
    const char *format; /* its display name */
    uint32_t traits;
    VECTOR(wm_entry) entries;
    wm_members metadata;
    const wm_members *source_metadata; /* in a draft: the model's, which its tensors came with */
    wm_strings files;
    VECTOR(wm_source *) sources;             /* of the files that are one source each */
    VECTOR(wm_inner_archive) inner_archives; /* for verify, which checks their CRCs */
    wm_diagnostics diagnostics;
    wm_strings allowed;     /* the codes that a job allows, beside those in the settings */
    uint64_t claimed_bytes; /* the total_size of an index, or 0 */
    wm_strings globals;
    const char *sidecar_folder;   /* if the config is not beside the weights; otherwise NULL */
    struct wm_pipeline *pipeline; /* or NULL */
    bool thinned;                 /* tensors were dropped, perhaps some that others are tied to */
    bool incomplete;              /* something is missing, and --partial accepted it */
    bool is_standard;             /* it was given a GGUF's names and keys as it was opened */
    bool is_merge;                /* of several models: its files are only those of the first */
    wm_table names;               /* filled by wm_catalog_index */
} wm_catalog;

static inline const wm_members *wm_source_metadata(const wm_catalog *catalog)
{
    return catalog->source_metadata ? catalog->source_metadata : &catalog->metadata;
}

/* An empty catalog in `arena`, for tensors that will be made from those of `source`. */
static inline wm_catalog wm_catalog_draft(const wm_catalog *source, wm_arena *arena)
{
    return (wm_catalog){.settings = source->settings,
                        .arena = arena,
                        .format = source->format,
                        .traits = source->traits,
                        .source_metadata = wm_source_metadata(source),
                        .files = source->files,
                        .allowed = source->allowed};
}

/* A copy, not indexed, whose tensors, keys and diagnostics are lists of its own. False when memory
 * runs out. */
bool wm_catalog_copy(const wm_catalog *catalog, wm_catalog *copy);

/* Whether the format has any of these traits. */
static inline bool wm_format_has(const wm_catalog *catalog, uint32_t traits)
{
    return catalog->traits & traits;
}

static inline bool wm_catalog_has_flag(const wm_catalog *catalog, uint32_t flag)
{
    return catalog->settings->options.flags & flag;
}

static inline wm_status wm_catalog_limit(const wm_catalog *catalog, wm_limit_id id, uint64_t amount,
                                         const char *file, wm_error *error)
{
    return wm_limit_check(&catalog->settings->limits, id, amount, file, error);
}

/* Appends a stored tensor with a name and nothing else, for the caller to complete. */
wm_status wm_catalog_new_tensor(wm_catalog *catalog, wm_source *source, wm_text name,
                                wm_tensor **tensor, wm_error *error);
wm_status wm_catalog_append(wm_catalog *catalog, wm_tensor *tensor, wm_error *error);
/* Appends a copy of the description, under that name. */
wm_status wm_catalog_append_as(wm_catalog *catalog, const wm_tensor *tensor, const char *name,
                               wm_error *error);
/* Copies a shape into a tensor, and gives its number of values. */
wm_status wm_catalog_set_shape(wm_catalog *catalog, wm_tensor *tensor, const int64_t *shape,
                               size_t rank, uint64_t *values, wm_error *error);
wm_status wm_catalog_add_file(wm_catalog *catalog, wm_source *source, wm_error *error);
/* Adds the pickle globals that are new. `seen` must hold exactly the catalog's globals. */
wm_status wm_catalog_add_globals(wm_catalog *catalog, const wm_strings *globals, wm_name_set *seen,
                                 wm_error *error);
/* Neither the key nor what the value points to is copied. */
wm_status wm_catalog_add_metadata(wm_catalog *catalog, const char *key, wm_value value,
                                  wm_error *error);

/* Records a diagnostic, or fails if the code's level is an error. An error that the user has
 * allowed returns success, so the caller must be able to continue. */
wm_status wm_catalog_diagnose(wm_catalog *catalog, wm_code code, wm_error *error,
                              const char *format, ...) WM_PRINTF(4, 5);
/* Passes each of the diagnostics to wm_catalog_diagnose(). */
wm_status wm_catalog_repeat(wm_catalog *catalog, const wm_diagnostics *recorded, wm_error *error);
bool wm_catalog_allows(const wm_catalog *catalog, wm_code code);
/* Reports missing data: an error that suggests --partial, or with that flag a warning. */
wm_status wm_catalog_missing(wm_catalog *catalog, wm_error *error, const char *format, ...)
    WM_PRINTF(3, 4);

/* For a file of plain tensors that should have `needed` bytes: reports any that are missing, and
 * drops the tensors that they belong to. */
wm_status wm_catalog_check_length(wm_catalog *catalog, const wm_source *source, uint64_t needed,
                                  wm_error *error);

/* Builds the table of names. A name that occurs twice is an error. */
wm_status wm_catalog_index(wm_catalog *catalog, wm_error *error);
/* Puts the tensors in natural order, and builds the table. */
wm_status wm_catalog_sort(wm_catalog *catalog, wm_error *error);
/* WM_TABLE_ABSENT if there is no such tensor. */
size_t wm_catalog_position(const wm_catalog *catalog, wm_text name);
wm_tensor *wm_catalog_find(const wm_catalog *catalog, wm_text name);
static inline wm_tensor *wm_catalog_named(const wm_catalog *catalog, const char *name)
{
    return wm_catalog_find(catalog, wm_text_of(name));
}
bool wm_catalog_any_matches(const wm_catalog *catalog, const char *glob);
/* In an indexed catalog, re-ties the tensors tied to a dropped one to the first of them. */
void wm_catalog_repair_ties(wm_catalog *catalog);

#endif
