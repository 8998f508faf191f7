/* The local files that have been opened for a model, so that no job writes over them unawares.
 * Any number of threads may add to the record while others ask it. */
#ifndef WM_IO_INPUTS_H
#define WM_IO_INPUTS_H

#include "io/source.h"

typedef struct wm_inputs wm_inputs;
typedef VECTOR(wm_os_identity) wm_identities;

/* NULL when memory runs out. */
wm_inputs *wm_inputs_new(wm_arena *arena);
/* Does nothing if the source is no local file, or if `inputs` is NULL. */
wm_status wm_inputs_add(wm_inputs *inputs, const wm_source *source, wm_error *error);
/* Appends what the paths lead to now, and each link on the way there. */
wm_status wm_inputs_identify(const wm_inputs *inputs, wm_arena *arena, wm_identities *identities,
                             wm_error *error);

#endif
