/* What Hugging Face's libraries keep in a model's folder. The same rules find the files to copy
 * from a source, and those that an older output has left. */
#ifndef WM_CONVERT_MODEL_FOLDER_H
#define WM_CONVERT_MODEL_FOLDER_H

#include "catalog/catalog.h"

typedef enum wm_companion {
    WM_COMPANION_NONE,
    WM_COMPANION_DATA,      /* a library reads it if it is there */
    WM_COMPANION_QUANTISED, /* the same, and it describes the quantisation */
    WM_COMPANION_CODE       /* read only if a config names it */
} wm_companion;

/* Names are relative to the folder, and include those inside the subfolders that are loaded. */
typedef struct wm_model_folder {
    wm_strings names; /* of all that is there, except those subfolders */
    wm_strings usual; /* that may be there, if it could not be listed */
    wm_strings subfolders;
} wm_model_folder;

/* The names under which the libraries look for weights, transformers' first. Ends with NULL. */
extern const char *const wm_weights_names[];

/* The name that the library which wrote a file of weights gives to their safetensors form. */
const char *wm_weights_name_for(const char *source_path);
/* "a model", "an adapter" and so on, for the name of a weights file or its index; otherwise NULL.
 * Equal kinds are the same pointer. */
const char *wm_kind_of_weights(const char *name);
wm_companion wm_companion_of(const char *name);
/* Lists place->folder. */
wm_status wm_list_model_folder(const wm_settings *place, wm_arena *arena, wm_model_folder *folder,
                               wm_error *error);

#endif
