/* The table of codes, lists of diagnostics, and the wording of a refusal. */
#include "base/diagnostic.h"

#include "base/arguments.h"
#include "base/text.h"

enum {
    IS_FAULT = WM_IS_FAULT,
    STOPS_OUTPUT = WM_STOPS_OUTPUT,
    MAY_ALLOW = WM_MAY_ALLOW
};

const wm_code_row wm_codes[WM_CODE_COUNT] = {
#define CODE(constant, name, level, flags) [WM_CODE_##constant] = {name, WM_LEVEL_##level, flags},
#include "base/codes.inc"
#undef CODE
};

static wm_code find_code(wm_text name)
{
    for (int code = WM_CODE_HARMLESS + 1; code < WM_CODE_COUNT; code++) {
        if (wm_text_is(name, wm_codes[code].name)) {
            return (wm_code)code;
        }
    }
    return WM_CODE_HARMLESS;
}

wm_code wm_find_code(const char *name)
{
    return find_code(wm_text_of(name));
}

bool wm_diagnostic_has(const wm_diagnostic *diagnostic, unsigned flags)
{
    return wm_codes[wm_find_code(diagnostic->code)].flags & flags;
}

bool wm_diagnostics_add(wm_arena *arena, wm_diagnostics *list, wm_code code, const char *message)
{
    wm_level level = wm_codes[code].level == WM_LEVEL_NOTE ? WM_LEVEL_NOTE : WM_LEVEL_WARNING;
    return message &&
           VECTOR_PUSH(arena, list, (wm_diagnostic){wm_codes[code].name, message, level});
}

wm_status wm_refuse(wm_code code, const char *message, wm_error *error)
{
    const wm_code_row *row = &wm_codes[code];
    const char *stop = wm_ends_with(message, ".") ? "" : ".";
    if (row->flags & (WM_MAY_ALLOW | WM_STOPS_OUTPUT)) {
        return FAIL(error, WM_ERR_UNSUPPORTED, "%s%s Pass --allow %s to go on anyway. [%s]",
                    message, stop, row->name, row->name);
    }
    return FAIL(error, WM_ERR_UNSUPPORTED, "%s%s [%s]", message, stop, row->name);
}

/* The size of wm_error is part of the ABI, so the code travels at the end of the message. */
const char *wm_error_code(const wm_error *error)
{
    if (!error || !wm_ends_with(error->message, "]")) {
        return NULL;
    }
    const char *opening = strrchr(error->message, '[');
    return opening ? wm_codes[find_code((wm_text){opening + 1, strlen(opening) - 2})].name : NULL;
}

wm_status wm_read_allowed(wm_arena *arena, const char *const *given, size_t count,
                          wm_strings *allowed, wm_error *error)
{
    REQUIRE(wm_strings_given(given, count), "a code to allow", error);
    for (size_t i = 0; i < count; i++) {
        const wm_code_row *row = &wm_codes[wm_find_code(given[i])];
        if (!(row->flags & (WM_MAY_ALLOW | WM_STOPS_OUTPUT))) {
            return FAIL(error, WM_ERR_ARGUMENT,
                        "'%s' is %s. Give --allow the code that a refusal offers.", given[i],
                        row->name ? "no refusal that can be overridden"
                                  : "not a diagnostic's code");
        }
        TRY_ALLOC(VECTOR_PUSH(arena, allowed, row->name), error);
    }
    return WM_STATUS_OK;
}
