/* Comparing, matching and formatting strings, the same in every locale. */
#ifndef WM_BASE_TEXT_H
#define WM_BASE_TEXT_H

#include <string.h>

#include "base/error.h"

/* Bytes that need not be terminated. */
typedef struct wm_text {
    const char *data;
    size_t size;
} wm_text;

/* The arguments for "%.*s", cut so that a long name leaves room for the rest of a message. */
#define TEXT_ARGS(text) (int)((text).size < 200 ? (text).size : 200), (text).data

/* The first sentence of an error's message, without the remedy that follows it. */
static inline wm_text wm_cause_of(const wm_error *error)
{
    const char *end = strstr(error->message, ". ");
    return (wm_text){error->message, end ? (size_t)(end - error->message) : strlen(error->message)};
}

static inline wm_text wm_text_of(const char *string)
{
    return (wm_text){string, strlen(string)};
}

static inline bool wm_text_equal(wm_text a, wm_text b)
{
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

static inline bool wm_text_is(wm_text text, const char *string)
{
    return wm_text_equal(text, wm_text_of(string));
}

static inline bool wm_text_starts(wm_text text, const char *prefix)
{
    size_t size = strlen(prefix);
    return text.size >= size && memcmp(text.data, prefix, size) == 0;
}

static inline bool wm_text_ends(wm_text text, const char *suffix)
{
    size_t size = strlen(suffix);
    return text.size >= size && memcmp(text.data + text.size - size, suffix, size) == 0;
}

static inline bool wm_starts_with(const char *string, const char *prefix)
{
    return strncmp(string, prefix, strlen(prefix)) == 0;
}

/* Moves past the prefix, if it is there. */
static inline bool wm_skip_prefix(const char **cursor, const char *prefix)
{
    bool found = wm_starts_with(*cursor, prefix);
    *cursor += found ? strlen(prefix) : 0;
    return found;
}

static inline bool wm_ends_with(const char *string, const char *suffix)
{
    return wm_text_ends(wm_text_of(string), suffix);
}

static inline bool wm_is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* What follows the last dot, or all of a name that has none. */
static inline const char *wm_last_segment(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

bool wm_equal_ignoring_case(const char *a, const char *b);

/* Moves past one line, and gives it without its LF or CRLF. False when nothing is left. */
bool wm_next_line(wm_text *rest, wm_text *line);

/* Reads decimal digits and moves past them. False if there are none or they exceed INT64_MAX. */
bool wm_parse_digits(const char **cursor, uint64_t *value);

/* Reads exactly `count` hexadecimal digits, at most eight. */
bool wm_parse_hex(const char *digits, size_t count, uint32_t *value);

/* Orders runs of digits by value. Both strings are terminated, and equal before `skip`. */
int wm_natural_compare(wm_text a, wm_text b, size_t skip);

bool wm_glob_matches(const char *glob, const char *name);
bool wm_any_glob_matches(const char *const *globs, size_t count, const char *name);
/* The same for globs that end with NULL, as GLOBS() makes them. They may be NULL. */
bool wm_globs_match(const char *const *globs, const char *name);
#define GLOBS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* "1.2 GiB", for messages. The struct lets it be used as an argument. */
typedef struct wm_size_text {
    char text[32];
} wm_size_text;
wm_size_text wm_format_size(uint64_t bytes);

#endif
