/* The common part of Python's regular expressions: classes, groups, alternatives, repeats, anchors,
 * and \b, \d, \w and \s. It works on bytes, by backtracking, and gives up after a million steps. */
#ifndef WM_SYNTAX_REGEX_H
#define WM_SYNTAX_REGEX_H

#include <stddef.h>

typedef enum wm_match {
    WM_MATCH_NO,
    WM_MATCH_YES,
    WM_MATCH_UNKNOWN /* the pattern has other syntax, or takes too long */
} wm_match;

/* Whether the pattern matches all of the text from `start` on. */
wm_match wm_regex_matches(const char *pattern, const char *text, size_t start);

#endif
