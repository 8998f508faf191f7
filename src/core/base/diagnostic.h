/* A diagnostic is a note, a warning or an error: a code, a level and a message. The code alone
 * decides the level, and whether the caller can override a refusal. codes.inc is the table. */
#ifndef WM_BASE_DIAGNOSTIC_H
#define WM_BASE_DIAGNOSTIC_H

#include "base/vector.h"

typedef enum wm_code {
    WM_CODE_HARMLESS, /* nothing is reported */
#define CODE(constant, name, level, flags) WM_CODE_##constant,
#include "base/codes.inc"
#undef CODE
    WM_CODE_COUNT
} wm_code;

enum {
    /* A violation of the format: an error when opening strictly, and a finding of verify. */
    WM_IS_FAULT = 1 << 0,
    /* A warning when a model is opened, and a refusal when it is converted. */
    WM_STOPS_OUTPUT = 1 << 1,
    /* An error that becomes a warning if the caller allows it. */
    WM_MAY_ALLOW = 1 << 2
};

typedef struct wm_code_row {
    const char *name;
    wm_level level;
    unsigned flags;
} wm_code_row;

extern const wm_code_row wm_codes[WM_CODE_COUNT];

typedef VECTOR(wm_diagnostic) wm_diagnostics;

/* WM_CODE_HARMLESS if no code has that name. */
wm_code wm_find_code(const char *name);
/* Whether the diagnostic's code has any of these flags. */
bool wm_diagnostic_has(const wm_diagnostic *diagnostic, unsigned flags);
/* Records a message, which is not copied, and is NULL if memory ran out in making it. An error that
 * is recorded was allowed, and is a warning. False when memory runs out. */
bool wm_diagnostics_add(wm_arena *arena, wm_diagnostics *list, wm_code code, const char *message);
/* Fills the error with the message, any way to override it, and the code. */
wm_status wm_refuse(wm_code code, const char *message, wm_error *error);
/* Checks a caller's `allow`, and appends the table's own copies of the codes. */
wm_status wm_read_allowed(wm_arena *arena, const char *const *given, size_t count,
                          wm_strings *allowed, wm_error *error);

#endif
