/* The built-in texts, in UTF-8. They are model-written for this project: short passages of prose,
 * dialogue, code, arithmetic and several languages, interleaved so that any prefix is a fair
 * sample. The two have no passage, topic or program in common. */
#ifndef WM_EVAL_TEXTS_H
#define WM_EVAL_TEXTS_H

#include "base/arena.h"
#include "base/text.h"

/* At least 32,000 tokens. */
wm_text wm_calibration_text(void);
/* About 5,000 tokens. */
wm_text wm_measurement_text(void);

/* A user's file, or enough of its start for so many tokens, unless that is zero. */
wm_status wm_read_user_text(const char *path, uint64_t tokens, wm_arena *arena, wm_text *text,
                            wm_error *error);

#endif
