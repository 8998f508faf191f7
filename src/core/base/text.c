/* Natural order, globs and human-readable sizes. */
#include "base/text.h"

#include <stdio.h>

#include "base/bytes.h"
#include "base/checked.h"
#include "base/utf8.h"

static int lower(char c)
{
    return c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c;
}

bool wm_equal_ignoring_case(const char *a, const char *b)
{
    while (*a && lower(*a) == lower(*b)) {
        a++;
        b++;
    }
    return !*a && !*b;
}

bool wm_next_line(wm_text *rest, wm_text *line)
{
    if (!rest->size) {
        return false;
    }
    const char *end = memchr(rest->data, '\n', rest->size);
    *line = (wm_text){rest->data, end ? (size_t)(end - rest->data) : rest->size};
    size_t taken = line->size + (end != NULL);
    *rest = (wm_text){rest->data + taken, rest->size - taken};
    line->size -= wm_text_ends(*line, "\r");
    return true;
}

bool wm_parse_digits(const char **cursor, uint64_t *value)
{
    const char *start = *cursor;
    bool fits = true;
    for (*value = 0; wm_is_digit(**cursor); (*cursor)++) {
        fits = fits && wm_multiply(*value, 10, value) &&
               wm_add(*value, (uint64_t)(**cursor - '0'), value);
    }
    return fits && *cursor != start;
}

bool wm_parse_hex(const char *digits, size_t count, uint32_t *value)
{
    uint32_t sum = 0;
    for (size_t i = 0; i < count; i++) {
        int letter = lower(digits[i]);
        if (!wm_is_digit(digits[i]) && (letter < 'a' || letter > 'f')) {
            return false;
        }
        sum = sum << 4 | (uint32_t)(wm_is_digit(digits[i]) ? letter - '0' : letter - 'a' + 10);
    }
    *value = sum;
    return true;
}

static size_t common_prefix(wm_text a, wm_text b, size_t at)
{
    size_t size = (size_t)wm_min(a.size, b.size);
    for (; at + 8 <= size; at += 8) {
        uint64_t difference = wm_load64(a.data + at) ^ wm_load64(b.data + at);
        if (difference) {
            return at + wm_lowest_bit(difference) / 8;
        }
    }
    while (at < size && a.data[at] == b.data[at]) {
        at++;
    }
    return at;
}

/* Of two runs of digits, the longer is the greater. That is order by value for numbers that are
 * all unpadded or all padded alike, and a total order in any case. */
int wm_natural_compare(wm_text a, wm_text b, size_t skip)
{
    size_t at = common_prefix(a, b, skip);
    const char *left = a.data + at;
    const char *right = b.data + at;
    int by_byte = (unsigned char)*left - (unsigned char)*right;
    bool in_number =
        (at > 0 && wm_is_digit(left[-1])) || (wm_is_digit(*left) && wm_is_digit(*right));
    if (!in_number) {
        return by_byte;
    }
    while (wm_is_digit(*left) && wm_is_digit(*right)) {
        left++;
        right++;
    }
    int by_length = wm_is_digit(*left) - wm_is_digit(*right);
    return by_length ? by_length : by_byte;
}

static uint32_t next_character(const char **cursor)
{
    uint32_t code = (unsigned char)**cursor;
    if (code < 0x80) {
        ++*cursor;
        return code;
    }
    /* The terminator ends any sequence, so four bytes are never overrun. */
    size_t size = wm_utf8_decode(*cursor, 4, &code);
    if (!size) {
        return (unsigned char)*(*cursor)++;
    }
    *cursor += size;
    return code;
}

/* Matches one character against the glob's next element, and moves past that. */
static bool element_matches(const char **glob, uint32_t character)
{
    const char *set = *glob + 1;
    bool negated = **glob == '[' && (*set == '!' || *set == '^');
    set += negated;
    const char *close = **glob == '[' && *set ? strchr(set + 1, ']') : NULL;
    if (!close) {
        uint32_t wanted = next_character(glob);
        return wanted == '?' || wanted == character;
    }
    bool found = false;
    while (set < close) {
        uint32_t low = next_character(&set);
        uint32_t high = low;
        if (*set == '-' && set + 1 < close) {
            set++;
            high = next_character(&set);
        }
        found = found || (character >= low && character <= high);
    }
    *glob = close + 1;
    return found != negated;
}

static bool is_plain(char c)
{
    return c && c != '*' && c != '?' && c != '[' && (unsigned char)c < 0x80;
}

/* The first place in the name where the glob's plain start matches, or NULL. */
static const char *find_start(const char *glob, const char *name)
{
    char start[32];
    size_t size = 0;
    for (; size + 1 < sizeof start && is_plain(glob[size]); size++) {
        start[size] = glob[size];
    }
    start[size] = '\0';
    return *glob ? strstr(name, start) : name + strlen(name);
}

bool wm_glob_matches(const char *glob, const char *name)
{
    /* Only the latest star ever needs to take more, so the time is at most quadratic. */
    const char *after_star = NULL;
    const char *star_end = NULL;
    while (name && *name) {
        if (*glob == '*') {
            after_star = ++glob;
            name = star_end = find_start(glob, name);
        } else if (!*glob || !element_matches(&glob, next_character(&name))) {
            if (!after_star) {
                return false;
            }
            next_character(&star_end);
            glob = after_star;
            name = star_end = find_start(glob, star_end);
        }
    }
    return name && glob[strspn(glob, "*")] == '\0';
}

bool wm_any_glob_matches(const char *const *globs, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++) {
        if (wm_glob_matches(globs[i], name)) {
            return true;
        }
    }
    return false;
}

bool wm_globs_match(const char *const *globs, const char *name)
{
    while (globs && *globs && !wm_glob_matches(*globs, name)) {
        globs++;
    }
    return globs && *globs;
}

wm_size_text wm_format_size(uint64_t bytes)
{
    wm_size_text result;
    if (bytes < KIB) {
        snprintf(result.text, sizeof result.text, "%u byte%s", (unsigned)bytes,
                 bytes == 1 ? "" : "s");
        return result;
    }
    const char *unit = "KMGTPE";
    for (; bytes >= MIB; bytes /= KIB) {
        unit++;
    }
    unsigned tenths = (unsigned)((bytes * 10 + KIB / 2) / KIB);
    snprintf(result.text, sizeof result.text, "%u.%u %ciB", tenths / 10, tenths % 10, *unit);
    return result;
}
