/* Reads and makes the names of numbered files. */
#include "io/numbered.h"

bool wm_parse_numbered(const char *name, wm_numbered *numbered)
{
    for (const char *of = strstr(name, "-of-"); of; of = strstr(of + 1, "-of-")) {
        const char *digits = of;
        while (digits > name && wm_is_digit(digits[-1])) {
            digits--;
        }
        *numbered = (wm_numbered){
            {name, (size_t)(digits - name)}, {digits, (size_t)(of - digits)}, of, of + 4, 0, 0};
        if (wm_parse_digits(&digits, &numbered->number) &&
            wm_parse_digits(&numbered->tail, &numbered->total) && numbered->total &&
            numbered->number <= numbered->total && *numbered->tail == '.') {
            return true;
        }
    }
    return false;
}

bool wm_same_set(const wm_numbered *a, const wm_numbered *b)
{
    return wm_text_equal(a->before, b->before) && strcmp(a->after, b->after) == 0;
}

const char *wm_numbered_sibling(wm_arena *arena, const wm_numbered *numbered, uint64_t number)
{
    /* Without a leading zero to go by, the total shows whether numbers are padded. */
    bool padded =
        numbered->digits.size > 1 && (numbered->digits.data[0] == '0' || numbered->after[4] == '0');
    return wm_arena_format(arena, "%.*s%0*" PRIu64 "%s", (int)numbered->before.size,
                           numbered->before.data, padded ? (int)numbered->digits.size : 1, number,
                           numbered->after);
}

wm_text wm_numbered_stem(const wm_numbered *numbered)
{
    wm_text stem = numbered->before;
    stem.size -= wm_text_ends(stem, "-") || wm_text_ends(stem, "_");
    return stem;
}

const char *wm_numbered_index_name(wm_arena *arena, const wm_numbered *numbered)
{
    wm_text stem = wm_numbered_stem(numbered);
    return wm_arena_format(arena, "%.*s%s.index.json", (int)stem.size, stem.data,
                           wm_text_ends(stem, numbered->tail) ? "" : numbered->tail);
}
