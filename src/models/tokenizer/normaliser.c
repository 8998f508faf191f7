/* The normalisers. A charsmap is laid out as:
 *
 *     u32       the size of the trie, in bytes
 *     u32...    the trie, a double array as darts-clone builds it; a leaf has an offset into
 *     text...   the replacements, each terminated */
#include "tokenizer/normaliser.h"

#include "base/bytes.h"
#include "tokenizer/vocabulary.h"

enum {
    /* The longest in SentencePiece's own tables has 33 bytes. */
    MAX_REPLACEMENT_BYTES = 64,
    /* transformers looks up a grapheme cluster as a whole only if it is shorter than this. */
    LONG_CLUSTER_BYTES = 6
};

static void add_text(wm_builder *out, wm_text text)
{
    wm_builder_add(out, text.data, text.size);
}

/* ---- SentencePiece's charsmap ---- */

static wm_text replacements_of(wm_text charsmap)
{
    return wm_text_between(charsmap, 4 + (size_t)wm_load32(charsmap.data), charsmap.size);
}

bool wm_charsmap_is_sound(wm_text charsmap)
{
    if (charsmap.size < 4 || wm_load32(charsmap.data) >= charsmap.size - 4) {
        return false;
    }
    wm_text replacements = replacements_of(charsmap);
    size_t length = 0;
    for (size_t i = 0; i < replacements.size && length <= MAX_REPLACEMENT_BYTES; i++) {
        length = replacements.data[i] ? length + 1 : 0;
    }
    return !length && wm_utf8_valid(replacements.data, replacements.size);
}

/* Beyond the trie, a unit that matches no byte and points to no replacement. */
static uint32_t unit_at(wm_text charsmap, uint32_t node)
{
    bool exists = node < wm_load32(charsmap.data) / 4;
    return exists ? wm_load32(charsmap.data + 4 + 4 * (size_t)node) : UINT32_MAX;
}

static uint32_t children_offset(uint32_t unit)
{
    return (unit >> 10) << (unit & 0x200 ? 8 : 0);
}

/* The replacement for the shortest prefix of `key` that has one, or NULL. */
static const char *find_replacement(wm_text charsmap, wm_text key)
{
    const uint32_t label = 0x800000FF;
    const uint32_t has_leaf = 0x100;
    const uint32_t value = 0x7FFFFFFF;
    uint32_t node = children_offset(unit_at(charsmap, 0));
    for (size_t i = 0; i < key.size && key.data[i]; i++) {
        node ^= (uint8_t)key.data[i];
        uint32_t unit = unit_at(charsmap, node);
        if ((unit & label) != (uint8_t)key.data[i]) {
            return NULL;
        }
        node ^= children_offset(unit);
        if (unit & has_leaf) {
            wm_text replacements = replacements_of(charsmap);
            uint32_t offset = unit_at(charsmap, node) & value;
            return offset < replacements.size ? replacements.data + offset : NULL;
        }
    }
    return NULL;
}

/* Grapheme_Cluster_Break is Extend, ZWJ or SpacingMark. */
static bool extends_cluster(uint32_t code)
{
    static const wm_code_range others[] = {{0xE33, 0xE33},     {0xEB3, 0xEB3},
                                           {0x200C, 0x200D},   {0xFF9E, 0xFF9F},
                                           {0x1F3FB, 0x1F3FF}, {0xE0020, 0xE007F}};
    static const wm_code_range marks_apart[] = {
        {0x102B, 0x102C}, {0x1038, 0x1038}, {0x1062, 0x1064}, {0x1067, 0x106D},
        {0x1083, 0x1083}, {0x1087, 0x108C}, {0x108F, 0x108F}, {0x109A, 0x109C},
        {0x1A61, 0x1A61}, {0x1A63, 0x1A64}, {0xAA7B, 0xAA7B}, {0xAA7D, 0xAA7D}};
    if (wm_unicode_properties(code) & WM_UNICODE_MARK) {
        return !wm_in_ranges(code, marks_apart, COUNT_OF(marks_apart));
    }
    return wm_in_ranges(code, others, COUNT_OF(others));
}

static bool is_prepended(uint32_t code)
{
    static const wm_code_range signs[] = {{0x600, 0x605}, {0x6DD, 0x6DD}, {0x70F, 0x70F},
                                          {0x890, 0x891}, {0x8E2, 0x8E2}, {0xD4E, 0xD4E}};
    return wm_in_ranges(code, signs, COUNT_OF(signs));
}

static bool stands_alone(uint32_t code)
{
    uint32_t controls = WM_UNICODE_CONTROL | WM_UNICODE_FORMAT | WM_UNICODE_LINE_OR_PARAGRAPH;
    return wm_unicode_properties(code) & controls && !extends_cluster(code) && !is_prepended(code);
}

/* The rules of Unicode Standard Annex 29, without those that make only long clusters: for Hangul,
 * flags, emoji sequences and conjuncts. */
static bool share_cluster(uint32_t before, uint32_t after)
{
    if (before == '\r' && after == '\n') {
        return true;
    }
    return (extends_cluster(after) || is_prepended(before)) && !stands_alone(before) &&
           !stands_alone(after);
}

static size_t cluster_end(wm_text text, size_t at)
{
    uint32_t before = wm_next_character(text, &at);
    for (size_t next = at; at < text.size; at = next) {
        uint32_t after = wm_next_character(text, &next);
        if (!share_cluster(before, after)) {
            break;
        }
        before = after;
    }
    return at;
}

static void map_cluster(wm_text charsmap, wm_text cluster, wm_builder *out)
{
    const char *whole =
        cluster.size < LONG_CLUSTER_BYTES ? find_replacement(charsmap, cluster) : NULL;
    if (whole) {
        wm_builder_string(out, whole);
        return;
    }
    for (size_t start = 0, end = 0; start < cluster.size; start = end) {
        wm_next_character(cluster, &end);
        wm_text character = wm_text_between(cluster, start, end);
        const char *replacement = find_replacement(charsmap, character);
        add_text(out, replacement ? wm_text_of(replacement) : character);
    }
}

static void apply_charsmap(wm_text charsmap, wm_text text, wm_builder *out)
{
    for (size_t start = 0, end = 0; start < text.size; start = end) {
        end = cluster_end(text, start);
        map_cluster(charsmap, wm_text_between(text, start, end), out);
    }
}

/* ---- BERT's steps, which take a character at a time ---- */

typedef void (*character_fn)(wm_builder *out, uint32_t code);

static void add_cleaned(wm_builder *out, uint32_t code)
{
    uint32_t properties = wm_unicode_properties(code);
    bool is_layout = code == '\t' || code == '\n' || code == '\r';
    bool is_control = !is_layout && properties & (WM_UNICODE_CONTROL | WM_UNICODE_FORMAT |
                                                  WM_UNICODE_PRIVATE_USE);
    if (!is_control && code != WM_REPLACEMENT_CHARACTER) {
        wm_add_character(out, properties & WM_UNICODE_SPACE ? ' ' : code);
    }
}

static void add_padded(wm_builder *out, uint32_t code)
{
    /* transformers' list, which is not quite the Han script. */
    static const wm_code_range chinese[] = {
        {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
        {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
    const char *padding = wm_in_ranges(code, chinese, COUNT_OF(chinese)) ? " " : "";
    wm_builder_string(out, padding);
    wm_add_character(out, code);
    wm_builder_string(out, padding);
}

static void add_unless_accent(wm_builder *out, uint32_t code)
{
    if (!(wm_unicode_properties(code) & WM_UNICODE_NONSPACING_MARK)) {
        wm_add_character(out, code);
    }
}

static void map_characters(wm_text text, character_fn add, wm_builder *out)
{
    for (size_t at = 0; at < text.size;) {
        add(out, wm_next_character(text, &at));
    }
}

/* ---- Spaces ---- */

/* Replaces each run of from `least` to `most` spaces. */
static void replace_spaces(wm_text text, size_t least, size_t most, wm_text with, wm_builder *out)
{
    for (size_t at = 0; at < text.size;) {
        size_t run = 0;
        while (run < most && at + run < text.size && text.data[at + run] == ' ') {
            run++;
        }
        add_text(out, run >= least ? with : wm_text_between(text, at, at + 1));
        at += run >= least ? run : 1;
    }
}

static void replace_first_mark(wm_text text, wm_text with, wm_builder *out)
{
    if (wm_text_starts(text, WM_SPACE_MARK)) {
        add_text(out, with);
        text = wm_text_between(text, strlen(WM_SPACE_MARK), text.size);
    }
    add_text(out, text);
}

void wm_apply_normaliser(const wm_normaliser *self, wm_text text, wm_builder *out)
{
    switch (self->kind) {
    case WM_NORMALISE_NFD:
        wm_add_normalised(out, text, WM_FORM_NFD);
        break;
    case WM_NORMALISE_NFC:
        wm_add_normalised(out, text, WM_FORM_NFC);
        break;
    case WM_NORMALISE_NFKC:
        wm_add_normalised(out, text, WM_FORM_NFKC);
        break;
    case WM_NORMALISE_CLEAN:
        map_characters(text, add_cleaned, out);
        break;
    case WM_NORMALISE_PAD_CHINESE:
        map_characters(text, add_padded, out);
        break;
    case WM_NORMALISE_DROP_ACCENTS:
        map_characters(text, add_unless_accent, out);
        break;
    case WM_NORMALISE_LOWER_CASE:
        map_characters(text, wm_add_lower_case, out);
        break;
    case WM_NORMALISE_STRIP_LEFT:
        add_text(out, wm_text_between(text, wm_skip_spaces(text, 0), text.size));
        break;
    case WM_NORMALISE_STRIP_RIGHT:
        add_text(out, wm_text_between(text, 0, wm_skip_spaces_back(text, text.size)));
        break;
    case WM_NORMALISE_PREPEND:
        add_text(out, self->text);
        add_text(out, text);
        break;
    case WM_NORMALISE_REPLACE_SPACES:
        replace_spaces(text, 1, 1, self->text, out);
        break;
    case WM_NORMALISE_REPLACE_RUNS:
        replace_spaces(text, 2, SIZE_MAX, self->text, out);
        break;
    case WM_NORMALISE_REPLACE_FIRST_MARK:
        replace_first_mark(text, self->text, out);
        break;
    case WM_NORMALISE_CHARSMAP:
        apply_charsmap(self->text, text, out);
        break;
    }
}
