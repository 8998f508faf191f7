/* Looks characters up in the generated tables, and normalises text by Unicode Standard Annex 15.
 *
 *     categories, combining_classes   runs: the first character << 8 | the value
 *     decompositions                  by character; one level deep, with the parts in `decomposed`
 *     compositions                    the decompositions that NFC reverses, in order of their parts
 *     lower_cases                     runs of capitals */
#include "base/unicode.h"

#include <stdlib.h>

typedef struct decomposition {
    uint32_t code;
    uint16_t start;
    uint8_t count;
    bool is_compatibility;
} decomposition;

typedef struct case_run {
    uint32_t first;
    uint32_t last;
    uint32_t stride;
    int32_t shift;
} case_run;

#include "base/unicode_tables.inc"

static int order_of(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

/* ---- Properties ---- */

static uint32_t value_in_runs(const uint32_t *runs, size_t count, uint32_t code)
{
    while (count > 1) {
        size_t half = count / 2;
        runs += runs[half] >> 8 <= code ? half : 0;
        count -= half;
    }
    return *runs & 0xFF;
}

bool wm_in_ranges(uint32_t code, const wm_code_range *ranges, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (code >= ranges[i].first && code <= ranges[i].last) {
            return true;
        }
    }
    return false;
}

/* Python's unicodedata has no scripts. */
static bool is_han(uint32_t code)
{
    static const wm_code_range han[] = {{0x2E80, 0x2E99},   {0x2E9B, 0x2EF3},   {0x2F00, 0x2FD5},
                                        {0x3005, 0x3005},   {0x3007, 0x3007},   {0x3021, 0x3029},
                                        {0x3038, 0x303B},   {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},
                                        {0xF900, 0xFA6D},   {0xFA70, 0xFAD9},   {0x16FE2, 0x16FE3},
                                        {0x16FF0, 0x16FF1}, {0x20000, 0x2FA1D}, {0x30000, 0x323AF}};
    return code >= han[0].first && wm_in_ranges(code, han, COUNT_OF(han));
}

uint32_t wm_unicode_properties(uint32_t code)
{
    uint32_t category = 1U << value_in_runs(categories, COUNT_OF(categories), code);
    if (category & WM_UNICODE_SEPARATOR || (code >= '\t' && code <= '\r') || code == 0x85) {
        return category | WM_UNICODE_SPACE;
    }
    return is_han(code) ? category | WM_UNICODE_HAN : category;
}

bool wm_is_word_character(uint32_t code)
{
    /* The two joiners, and the circled and squared letters. */
    static const wm_code_range others[] = {{0x200C, 0x200D},
                                           {0x24B6, 0x24E9},
                                           {0x1F130, 0x1F149},
                                           {0x1F150, 0x1F169},
                                           {0x1F170, 0x1F189}};
    uint32_t wanted = WM_UNICODE_LETTER | WM_UNICODE_MARK | WM_UNICODE_DIGIT |
                      WM_UNICODE_LETTER_NUMBER | WM_UNICODE_CONNECTOR;
    return wm_unicode_properties(code) & wanted || wm_in_ranges(code, others, COUNT_OF(others));
}

size_t wm_skip_spaces(wm_text text, size_t at)
{
    size_t next = at;
    while (at < text.size &&
           wm_unicode_properties(wm_next_character(text, &next)) & WM_UNICODE_SPACE) {
        at = next;
    }
    return at;
}

size_t wm_skip_spaces_back(wm_text text, size_t at)
{
    size_t previous = at;
    while (at && wm_unicode_properties(wm_previous_character(text, &previous)) & WM_UNICODE_SPACE) {
        at = previous;
    }
    return at;
}

/* ---- Case ---- */

void wm_add_character(wm_builder *out, uint32_t code)
{
    char bytes[4];
    wm_builder_add(out, bytes, wm_utf8_encode(code, bytes));
}

static int compare_with_case_run(const void *key, const void *row)
{
    uint32_t code = *(const uint32_t *)key;
    const case_run *run = row;
    return (code > run->last) - (code < run->first);
}

void wm_add_lower_case(wm_builder *out, uint32_t code)
{
    enum {
        CAPITAL_I_WITH_DOT = 0x130, /* the only capital that becomes two characters */
        COMBINING_DOT = 0x307
    };
    const case_run *run = bsearch(&code, lower_cases, COUNT_OF(lower_cases), sizeof *lower_cases,
                                  compare_with_case_run);
    bool is_capital = run && (code - run->first) % run->stride == 0;
    wm_add_character(out, is_capital ? code + (uint32_t)run->shift : code);
    if (code == CAPITAL_I_WITH_DOT) {
        wm_add_character(out, COMBINING_DOT);
    }
}

/* ---- Normalisation ---- */

/* A Hangul syllable is computed from a lead, a vowel and perhaps a tail. Tail 0 is none. */
enum {
    FIRST_SYLLABLE = 0xAC00,
    FIRST_LEAD = 0x1100,
    FIRST_VOWEL = 0x1161,
    NO_TAIL = 0x11A7,
    LEADS = 19,
    VOWELS = 21,
    TAILS = 28,
    SYLLABLES = LEADS * VOWELS * TAILS
};

typedef struct character {
    uint32_t code;
    uint32_t combining_class; /* 0 for a starter */
    size_t position;          /* which makes the sort stable */
} character;

typedef struct normalising {
    wm_builder *out;
    wm_normal_form form;
    VECTOR(character) pending; /* the last starter, and the marks after it */
} normalising;

static int compare_with_decomposition(const void *key, const void *row)
{
    return order_of(*(const uint32_t *)key, ((const decomposition *)row)->code);
}

static int compare_with_composition(const void *key, const void *row)
{
    const uint32_t *pair = key;
    const uint32_t *parts = &decomposed[decompositions[*(const uint16_t *)row].start];
    return pair[0] != parts[0] ? order_of(pair[0], parts[0]) : order_of(pair[1], parts[1]);
}

static int compare_marks(const void *first, const void *second)
{
    const character *a = first;
    const character *b = second;
    int order = order_of(a->combining_class, b->combining_class);
    return order ? order : order_of(a->position, b->position);
}

/* Replaces the starter with its composition with `code`, if there is one. */
static bool compose(const normalising *self, character *starter, uint32_t code)
{
    if (self->form == WM_FORM_NFD || code < 0x80) {
        return false;
    }
    uint32_t lead = starter->code - FIRST_LEAD;
    uint32_t syllable = starter->code - FIRST_SYLLABLE;
    if (lead < LEADS && code - FIRST_VOWEL < VOWELS) {
        starter->code = FIRST_SYLLABLE + (lead * VOWELS + code - FIRST_VOWEL) * TAILS;
        return true;
    }
    if (syllable < SYLLABLES && syllable % TAILS == 0 && code > NO_TAIL && code < NO_TAIL + TAILS) {
        starter->code += code - NO_TAIL;
        return true;
    }
    const uint32_t pair[] = {starter->code, code};
    const uint16_t *row = bsearch(pair, compositions, COUNT_OF(compositions), sizeof *compositions,
                                  compare_with_composition);
    if (row) {
        starter->code = decompositions[*row].code;
    }
    return row != NULL;
}

/* Puts the pending marks in canonical order, and composes the starter with each that no mark of
 * the same class blocks. */
static void settle_marks(normalising *self)
{
    character *items = self->pending.items;
    if (self->pending.count < 2) {
        return;
    }
    qsort(items, self->pending.count, sizeof *items, compare_marks);
    size_t kept = 1;
    for (size_t i = 1; i < self->pending.count; i++) {
        bool is_blocked = items[kept - 1].combining_class == items[i].combining_class;
        if (is_blocked || !compose(self, &items[0], items[i].code)) {
            items[kept++] = items[i];
        }
    }
    self->pending.count = kept;
}

static void write_pending(normalising *self)
{
    for (size_t i = 0; i < self->pending.count; i++) {
        wm_add_character(self->out, self->pending.items[i].code);
    }
    self->pending.count = 0;
}

/* The character is fully decomposed. */
static void accept_character(normalising *self, uint32_t code)
{
    character next = {code, value_in_runs(combining_classes, COUNT_OF(combining_classes), code),
                      self->pending.count};
    if (!next.combining_class) {
        settle_marks(self);
        if (self->pending.count == 1 && compose(self, &self->pending.items[0], code)) {
            return;
        }
        write_pending(self);
    }
    if (!self->out->failed && !VECTOR_PUSH(self->out->arena, &self->pending, next)) {
        self->out->failed = true;
    }
}

static void decompose(normalising *self, uint32_t code)
{
    uint32_t syllable = code - FIRST_SYLLABLE;
    if (syllable < SYLLABLES) {
        accept_character(self, FIRST_LEAD + syllable / TAILS / VOWELS);
        accept_character(self, FIRST_VOWEL + syllable / TAILS % VOWELS);
        if (syllable % TAILS) {
            accept_character(self, NO_TAIL + syllable % TAILS);
        }
        return;
    }
    const decomposition *row = NULL;
    if (code >= decompositions[0].code) {
        row = bsearch(&code, decompositions, COUNT_OF(decompositions), sizeof *decompositions,
                      compare_with_decomposition);
    }
    if (!row || (row->is_compatibility && self->form != WM_FORM_NFKC)) {
        accept_character(self, code);
        return;
    }
    for (size_t i = 0; i < row->count; i++) {
        decompose(self, decomposed[row->start + i]);
    }
}

void wm_add_normalised(wm_builder *out, wm_text text, wm_normal_form form)
{
    normalising self = {.out = out, .form = form};
    for (size_t at = 0; at < text.size;) {
        decompose(&self, wm_next_character(text, &at));
    }
    settle_marks(&self);
    write_pending(&self);
}
