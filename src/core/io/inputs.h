/* The local files opened for a model, so that no job overwrites one by accident, or reads in a file
 * that it should not. Any number of threads may add to the set and query it at once. */
#ifndef WM_IO_INPUTS_H
#define WM_IO_INPUTS_H

#include "io/source.h"

enum {
    /* It is not the model's own, but an adapter, a base, an importance file or the like. */
    WM_INPUT_AUXILIARY = 1 << 0,
    /* The caller named it, or it has shown itself to be weights, so it may lie anywhere. */
    WM_INPUT_TRUSTED = 1 << 1,
    /* Not a file, but the folder of a model that the caller named. */
    WM_INPUT_FOLDER = 1 << 2,
    /* It is the model's one file, and not a shard or a component. */
    WM_INPUT_WHOLE = 1 << 3
};

typedef struct wm_inputs wm_inputs;

typedef struct wm_input {
    const char *path;
    unsigned flags;
} wm_input;

typedef struct wm_input_identity {
    wm_os_identity identity;
    bool is_auxiliary;
} wm_input_identity;

typedef VECTOR(wm_input) wm_input_list;
typedef VECTOR(wm_input_identity) wm_identities;

/* NULL when memory runs out. */
wm_inputs *wm_inputs_new(wm_arena *arena);
/* Records a path, or adds flags to its record. Does nothing if `inputs` or `path` is NULL. */
wm_status wm_inputs_mark(wm_inputs *inputs, const char *path, unsigned flags, wm_error *error);
/* Does nothing if the source is no local file. */
static inline wm_status wm_inputs_add(wm_inputs *inputs, const wm_source *source, wm_error *error)
{
    return wm_inputs_mark(inputs, source->on_disk, 0, error);
}
/* Makes all that `part` has, or gets later, auxiliary inputs of `whole`, which must outlive it. */
wm_status wm_inputs_adopt(wm_inputs *whole, wm_inputs *part, wm_error *error);
/* Appends the records, whose paths last as long as `inputs`. */
wm_status wm_inputs_list(const wm_inputs *inputs, wm_arena *arena, wm_input_list *list,
                         wm_error *error);
/* Adds to a hash each file's size and time of change. */
wm_status wm_hash_local_inputs(const wm_inputs *inputs, wm_arena *arena, uint64_t *hash,
                               wm_error *error);
/* Appends what the files' paths lead to now, and each link on the way there. */
wm_status wm_inputs_identify(const wm_inputs *inputs, wm_arena *arena, wm_identities *identities,
                             wm_error *error);

#endif
