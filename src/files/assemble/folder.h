/* Infers from a folder's file names which hold weights, which belong together, and which set a user
 * means. Names only select files; a file's format is detected from its content. */
#ifndef WM_ASSEMBLE_FOLDER_H
#define WM_ASSEMBLE_FOLDER_H

#include "format/format.h"
#include "io/numbered.h"

typedef struct wm_folder {
    const char *path;
    wm_strings all;    /* every name, hidden ones too, in natural order */
    wm_strings names;  /* of weight files and indexes alone */
    wm_strings others; /* the rest, without the hidden ones */
} wm_folder;

/* Meta's "consolidated.01.pth". */
bool wm_parse_consolidated(const char *name, uint64_t *rank, const char **suffix);

/* A trainer's "checkpoint-500": the prefix, a number and nothing more. */
bool wm_parse_step(const char *name, const char *prefix, uint64_t *step);
/* Any of the names that trainers give to one step's save. */
bool wm_is_checkpoint_name(const char *name);
/* torch's "shard-00001-model-00001-of-00002.safetensors". */
bool wm_is_safetensors_rank(const char *name);

bool wm_is_index_name(const char *name);
/* Whether two names of weight files or indexes suggest the same format. */
bool wm_same_file_format(const char *a, const char *b);

wm_status wm_folder_list(const wm_catalog *catalog, const char *path, wm_folder *folder,
                         wm_error *error);
wm_status wm_folder_open(const wm_catalog *catalog, const wm_folder *folder, const char *name,
                         wm_source **source, wm_error *error);
/* Opens one file of the folder, and describes it into an empty catalog. */
wm_status wm_folder_describe(wm_catalog *catalog, const wm_folder *folder, const char *name,
                             wm_error *error);
/* The name in the folder with the highest such step, or NULL. */
const char *wm_last_step(const wm_folder *folder, const char *prefix, uint64_t *step);
/* An index is ignored, since it describes the consolidated model. */
bool wm_has_only_safetensors_ranks(const wm_folder *folder);
/* The folder's bid as an ordinary model: sure for a name that transformers or diffusers loads, and
 * possible for any other. */
wm_bid wm_folder_bid(const wm_folder *folder);
/* Picks the file or index to open, by the order that docs/reference/formats.md gives. */
wm_status wm_folder_choose(const wm_catalog *catalog, const wm_folder *folder, const char **name,
                           wm_error *error);
wm_status wm_folder_fail_no_weights(wm_arena *arena, const wm_folder *folder, wm_error *error);
/* A member of the one complete numbered set that is named like `like`, or NULL. */
const char *wm_folder_complete_set(const wm_folder *folder, const char *like);

#endif
