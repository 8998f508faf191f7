/* The pattern is not compiled. Each item is tried with a record of what must match after it. */
#include "syntax/regex.h"

#include "base/text.h"

enum {
    MAX_STEPS = 1000000,
    MAX_DEPTH = 300
};

typedef struct matcher {
    const char *text;
    size_t steps;
    size_t depth;
    bool gave_up;
} matcher;

/* An item that has matched `count` times, of which the last began at `began`. */
typedef struct repetition {
    const char *item;
    const char *rest; /* of the pattern */
    uint64_t least;
    uint64_t most;
    uint64_t count;
    const char *began;
    const struct repetition *outer;
} repetition;

static bool is_word(char c)
{
    return wm_is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/* NULL if there is no whole character here, or an escape that is not known. */
static const char *end_of_character(const char *at)
{
    if (*at != '\\') {
        return *at ? at + 1 : NULL;
    }
    return at[1] && (!is_word(at[1]) || strchr("bdws_", at[1])) ? at + 2 : NULL;
}

static const char *first_in_class(const char *class)
{
    return class + (class[1] == '^' ? 2 : 1);
}

static const char *end_of_class(const char *at)
{
    at = first_in_class(at);
    do {
        at = end_of_character(at);
    } while (at && *at != ']');
    return at ? at + 1 : NULL;
}

/* The next '|' or ')' that is in no inner group, or the pattern's end; or NULL. */
static const char *end_of_branch(const char *at)
{
    size_t depth = 0;
    while (at && *at && (depth || !strchr("|)", *at))) {
        depth += *at == '(';
        depth -= *at == ')';
        at = *at == '[' ? end_of_class(at) : end_of_character(at);
    }
    return depth ? NULL : at;
}

static const char *end_of_item(const char *at)
{
    if (*at == '[') {
        return end_of_class(at);
    }
    if (*at != '(') {
        return strchr("*+?{", *at) ? NULL : end_of_character(at);
    }
    do {
        at = end_of_branch(at + 1);
    } while (at && *at == '|');
    return at && *at ? at + 1 : NULL;
}

static bool read_bounds(repetition *item)
{
    const char *at = item->rest;
    if (*at == '{') {
        at++;
        bool has_least = wm_parse_digits(&at, &item->least);
        item->least = has_least ? item->least : 0;
        item->most = item->least;
        if (*at == ',') {
            at++;
            item->most = wm_parse_digits(&at, &item->most) ? item->most : UINT64_MAX;
        }
        if (*at != '}') {
            return false;
        }
    } else if (*at && strchr("*+?", *at)) {
        item->least = *at == '+';
        item->most = *at == '?' ? 1 : UINT64_MAX;
    } else {
        return true;
    }
    /* Whether a repeat is lazy changes nothing when all of the text must match. */
    item->rest = at + (at[1] == '?' ? 2 : 1);
    return true;
}

static bool is_character(const char *at, char c)
{
    switch (*at == '\\' ? at[1] : 0) {
    case 0:
        return c == *at;
    case 'd':
        return wm_is_digit(c);
    case 'w':
        return is_word(c);
    case 's':
        return strchr(" \t\n\r\f\v", c) != NULL;
    default:
        return c == at[1];
    }
}

static bool is_in_class(const char *class, char c)
{
    const char *at = first_in_class(class);
    bool is_in = false;
    do {
        const char *next = end_of_character(at);
        if (*next == '-' && next[1] != ']') {
            const char *end = end_of_character(next + 1);
            is_in |= (uint8_t)c >= (uint8_t)next[-1] && (uint8_t)c <= (uint8_t)end[-1];
            next = end;
        } else {
            is_in |= is_character(at, c);
        }
        at = next;
    } while (*at != ']');
    return is_in != (class[1] == '^');
}

static bool match_repeats(matcher *self, const repetition *item, const char *text);

static bool match_branch(matcher *self, const char *pattern, const char *text,
                         const repetition *outer)
{
    if (!*pattern || strchr("|)", *pattern)) {
        return outer ? match_repeats(self, outer, text) : !*text;
    }
    repetition item = {pattern, end_of_item(pattern), 1, 1, 0, NULL, outer};
    if (!item.rest || !read_bounds(&item)) {
        self->gave_up = true;
        return false;
    }
    return match_repeats(self, &item, text);
}

static bool match_any_branch(matcher *self, const char *pattern, const char *text,
                             const repetition *outer)
{
    while (!match_branch(self, pattern, text, outer)) {
        pattern = end_of_branch(pattern);
        if (!pattern || *pattern++ != '|') {
            return false;
        }
    }
    return true;
}

static bool match_once(matcher *self, const repetition *item, const char *text)
{
    const char *at = item->item;
    if (wm_starts_with(at, "\\b")) {
        bool follows_word = text > self->text && is_word(text[-1]);
        return follows_word != is_word(*text) && match_repeats(self, item, text);
    }
    switch (*at) {
    case '(':
        return match_any_branch(self, at + (wm_starts_with(at, "(?:") ? 3 : 1), text, item);
    case '^':
        return text == self->text && match_repeats(self, item, text);
    case '$':
        return !*text && match_repeats(self, item, text);
    case '[':
        return *text && is_in_class(at, *text) && match_repeats(self, item, text + 1);
    default:
        return *text && (*at == '.' || is_character(at, *text)) &&
               match_repeats(self, item, text + 1);
    }
}

static bool match_repeats(matcher *self, const repetition *item, const char *text)
{
    self->gave_up |= ++self->steps > MAX_STEPS || self->depth >= MAX_DEPTH;
    if (self->gave_up) {
        return false;
    }
    repetition again = *item;
    again.count++;
    again.began = text;
    bool is_enough = item->count >= item->least;
    bool may_repeat = item->count < item->most && !(is_enough && text == item->began);
    self->depth++;
    bool matches = (may_repeat && match_once(self, &again, text)) ||
                   (is_enough && match_branch(self, item->rest, text, item->outer));
    self->depth--;
    return matches;
}

wm_match wm_regex_matches(const char *pattern, const char *text, size_t start)
{
    matcher self = {.text = text};
    const char *end = end_of_branch(pattern);
    while (end && *end == '|') {
        end = end_of_branch(end + 1);
    }
    if (!end || *end) {
        return WM_MATCH_UNKNOWN;
    }
    if (match_any_branch(&self, pattern, text + start, NULL)) {
        return WM_MATCH_YES;
    }
    return self.gave_up ? WM_MATCH_UNKNOWN : WM_MATCH_NO;
}
