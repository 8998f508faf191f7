/* An untrusted folder can hold a symlink to a private file, whose bytes would then be published in
 * an output. So a link that leaves the model's folder is followed only to weights, to a blob in the
 * Hub's cache, or to the file of the same name in another model's folder. */
#ifndef WM_OUTPUT_LINKS_H
#define WM_OUTPUT_LINKS_H

#include "io/inputs.h"

/* Appends "PATH, a link to TARGET" for each input that breaks this rule. */
wm_status wm_find_outside_links(const wm_inputs *inputs, wm_arena *arena, wm_strings *links,
                                wm_error *error);

#endif
