/* How a message names an option. Messages are written with the command line's flags, and are
 * reworded for the caller as they leave the library. */
#ifndef WM_BASE_WORDING_H
#define WM_BASE_WORDING_H

#include "base/arena.h"
#include "base/error.h"

typedef enum wm_wording {
    WM_WORDING_C,
    WM_WORDING_PYTHON,
    WM_WORDING_COMMAND_LINE
} wm_wording;

/* The message itself if nothing changes, and NULL when memory runs out. */
const char *wm_reword(wm_arena *arena, const char *message, wm_wording wording);
/* Rewords the error, which may be NULL, if `status` is a failure. Gives `status`. */
wm_status wm_reword_error(wm_status status, wm_error *error, wm_wording wording);

#endif
