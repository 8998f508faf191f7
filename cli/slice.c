/* Reads a NumPy index such as "0:8, ::2" or "[..., -1]". */
#include <stdlib.h>
#include <string.h>

#include "cli.h"

static bool take(const char **at, const char *word)
{
    *at += strspn(*at, " ");
    if (strncmp(*at, word, strlen(word)) != 0) {
        return false;
    }
    *at += strlen(word);
    return true;
}

static int64_t take_number(const char **at)
{
    char *end;
    /* strtoll() clamps a value that is out of range, as slice bounds should be. */
    int64_t number = strtoll(*at, &end, 10);
    if (end == *at) {
        return WM_SLICE_OMITTED;
    }
    *at = end;
    return number == WM_SLICE_OMITTED ? number + 1 : number;
}

static bool take_subscript(const char **at, wm_slice *slice)
{
    *slice = (wm_slice){WM_SLICE_RANGE, WM_SLICE_OMITTED, WM_SLICE_OMITTED, WM_SLICE_OMITTED};
    if (take(at, "...")) {
        slice->kind = WM_SLICE_ELLIPSIS;
    } else if (take(at, "None")) {
        slice->kind = WM_SLICE_NEW_AXIS;
    } else {
        slice->start = take_number(at);
        if (!take(at, ":")) {
            slice->kind = WM_SLICE_INDEX;
            return slice->start != WM_SLICE_OMITTED;
        }
        slice->stop = take_number(at);
        slice->step = take(at, ":") ? take_number(at) : WM_SLICE_OMITTED;
    }
    return true;
}

wm_slice *parse_slices(const char *text, size_t *count)
{
    wm_slice *slices = allocate(strlen(text) + 1, sizeof *slices);
    const char *at = text;
    bool bracketed = take(&at, "[");
    bool more = true;
    for (*count = 0; more && take_subscript(&at, &slices[*count]); ++*count) {
        more = take(&at, ",");
    }
    bool closed = !bracketed || take(&at, "]");
    if (!*count || !closed || at[strspn(at, " ")]) {
        die(EXIT_USAGE,
            "cannot read the slice '%s'. Write it as for NumPy: '0:8, ::2', '-1' or '..., 3'.",
            text);
    }
    return slices;
}
