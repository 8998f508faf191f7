/* A pull parser for JSON (RFC 8259) that streams from a source:
 *
 *     wm_json_enter(json, '{');
 *     while (wm_json_next_key(json, &key)) { ...read or skip exactly one value... }
 *
 * An error is sticky and ends every loop, so check once, with wm_json_close(). Text is valid until
 * the next call. This is the hot path of opening a model, so the usual cases are inline. */
#ifndef WM_SYNTAX_JSON_H
#define WM_SYNTAX_JSON_H

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/limits.h"
#include "base/value.h"
#include "io/cursor.h"

typedef struct wm_json {
    wm_cursor in;
    const wm_limits *limits;
    const char *remedy; /* ends every syntax error */
    bool at_first;      /* a container was just entered, so no comma comes next */
    bool after_key;     /* a colon comes next; taking it with the key could move the key */
    bool is_text;       /* errors give a line and a column, counted from `text_start` */
    uint64_t text_start;
    uint64_t values_kept;
    wm_arena transcoded;
} wm_json;

/* Parses a range of a binary file. */
void wm_json_open(wm_json *json, wm_source *source, uint64_t start, uint64_t limit,
                  const wm_limits *limits, wm_error *error);
/* Parses a whole text file, which may have a byte-order mark or be in UTF-16. */
void wm_json_open_file(wm_json *json, wm_source *source, const wm_limits *limits, wm_error *error);
/* Fails unless only white space is left. */
void wm_json_end(wm_json *json);
wm_status wm_json_close(wm_json *json);

/* Fails with "expected <what>" and the position. Always false. */
bool wm_json_expected(wm_json *json, const char *what);

/* Reads any value into `arena`. Python's NaN and Infinity count as numbers. */
void wm_json_value(wm_json *json, wm_arena *arena, wm_value *value);
void wm_json_skip(wm_json *json);
wm_status wm_json_read_file(wm_source *source, const wm_limits *limits, wm_arena *arena,
                            wm_value *value, wm_error *error);

/* `name` is for messages. */
wm_status wm_json_read_text(wm_text text, const char *name, const wm_limits *limits,
                            wm_arena *arena, wm_value *value, wm_error *error);

/* For JSON that is part of the program, which a caller's limits do not bind. */
wm_status wm_json_read_table(const char *text, wm_arena *arena, wm_value *value, wm_error *error);

/* The uncommon cases of the functions below. */
void wm_json_skip_space(wm_json *json);
bool wm_json_string_slowly(wm_json *json, wm_text *text);
uint64_t wm_json_size_slowly(wm_json *json);

/* The next byte that is not white space, or NUL at the end. */
static inline char wm_json_look(wm_json *json)
{
    if (*json->in.at <= ' ') {
        wm_json_skip_space(json);
    }
    return *json->in.at;
}

static inline bool wm_json_take(wm_json *json, char wanted)
{
    if (wm_json_look(json) != wanted) {
        return false;
    }
    json->in.at++;
    return true;
}

/* The first byte of the next value. */
static inline char wm_json_peek(wm_json *json)
{
    if (json->after_key) {
        json->after_key = false;
        if (!wm_json_take(json, ':')) {
            wm_json_expected(json, "':'");
        }
    }
    return wm_json_look(json);
}

/* `bracket` is '{' or '['. */
static inline void wm_json_enter(wm_json *json, char bracket)
{
    if (wm_json_peek(json) == bracket) {
        json->in.at++;
    } else {
        wm_json_expected(json, bracket == '{' ? "an object" : "an array");
    }
    json->at_first = true;
}

static inline bool wm_json_more(wm_json *json, char closing)
{
    bool at_first = json->at_first;
    json->at_first = false;
    if (wm_json_take(json, closing)) {
        return false;
    }
    if (at_first) {
        return !json->in.status;
    }
    return wm_json_take(json, ',') || wm_json_expected(json, "a comma or a closing bracket");
}

static inline bool wm_json_next_item(wm_json *json)
{
    return wm_json_more(json, ']');
}

/* The first quote, backslash, control character or non-ASCII byte. The padding holds one. */
static inline char *wm_json_find_special(char *at)
{
#ifdef __SSE2__
    for (;; at += 16) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)at);
        __m128i marks = _mm_or_si128(_mm_cmpeq_epi8(bytes, _mm_set1_epi8('"')),
                                     _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\')));
        int found =
            _mm_movemask_epi8(_mm_or_si128(marks, _mm_cmplt_epi8(bytes, _mm_set1_epi8(' '))));
        if (found) {
            return at + wm_lowest_bit((unsigned)found);
        }
    }
#else
    while ((signed char)*at >= ' ' && *at != '"' && *at != '\\') {
        at++;
    }
    return at;
#endif
}

/* The text is valid UTF-8, and may hold NULs. */
static inline bool wm_json_string(wm_json *json, wm_text *text)
{
    if (wm_json_peek(json) == '"') {
        char *start = json->in.at + 1;
        char *stop = wm_json_find_special(start);
        if (*stop == '"') {
            *text = (wm_text){start, (size_t)(stop - start)};
            json->in.at = stop + 1;
            return true;
        }
    }
    return wm_json_string_slowly(json, text);
}

static inline bool wm_json_next_key(wm_json *json, wm_text *key)
{
    json->after_key = wm_json_more(json, '}') && wm_json_string(json, key);
    return json->after_key;
}

/* A shortcut for a key that is likely to come next. `quoted` is the key with its quotes and its
 * colon, at most 24 bytes. If this is false, the key may still come from wm_json_next_key(). */
static inline bool wm_json_likely_key(wm_json *json, const char *quoted)
{
    char *at = json->in.at;
    if ((!json->at_first && *at++ != ',') || memcmp(at, quoted, strlen(quoted)) != 0) {
        return false;
    }
    json->at_first = false;
    json->in.at = at + strlen(quoted);
    return true;
}

/* An integer from 0 to INT64_MAX. */
static inline uint64_t wm_json_size(wm_json *json)
{
    wm_json_peek(json);
    char *start = json->in.at;
    char *at = start;
    uint64_t value = 0;
    for (; wm_is_digit(*at); at++) {
        value = value * 10 + (uint64_t)(*at - '0');
    }
    bool well_formed = at > start && at - start <= 18 && (*start != '0' || at - start == 1);
    if (!well_formed || (*at != ',' && *at != ']' && *at != '\n')) {
        return wm_json_size_slowly(json);
    }
    json->in.at = at;
    return value;
}

#endif
