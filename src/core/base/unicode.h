/* Unicode's character properties, lower case and normalisation forms. */
#ifndef WM_BASE_UNICODE_H
#define WM_BASE_UNICODE_H

#include "base/text.h"
#include "base/utf8.h"
#include "base/vector.h"

/* A character's properties are a mask. Each general category has the bit of its position here. */
#define WM_UNICODE_CATEGORIES "LuLlLtLmLoMnMcMeNdNlNoPcPdPsPePiPfPoSmScSkSoZsZlZpCcCfCsCoCn"
#define WM_UNICODE_LETTER (0x1FU << 0)
#define WM_UNICODE_MARK (0x7U << 5)
#define WM_UNICODE_NONSPACING_MARK (1U << 5)
#define WM_UNICODE_DIGIT (1U << 8)
#define WM_UNICODE_LETTER_NUMBER (1U << 9)
#define WM_UNICODE_CONNECTOR (1U << 11)
#define WM_UNICODE_SEPARATOR (0x7U << 22)
#define WM_UNICODE_LINE_OR_PARAGRAPH (0x3U << 23)
#define WM_UNICODE_CONTROL (1U << 25)
#define WM_UNICODE_FORMAT (1U << 26)
#define WM_UNICODE_PRIVATE_USE (1U << 28)
/* Two more: White_Space, and the Han script. */
#define WM_UNICODE_SPACE (1U << 30)
#define WM_UNICODE_HAN (1U << 31)

typedef struct wm_code_range {
    uint32_t first;
    uint32_t last;
} wm_code_range;

typedef enum wm_normal_form {
    WM_FORM_NFD,
    WM_FORM_NFC,
    WM_FORM_NFKC
} wm_normal_form;

uint32_t wm_unicode_properties(uint32_t code);
bool wm_in_ranges(uint32_t code, const wm_code_range *ranges, size_t count);
/* Whether \w matches it, by Unicode Technical Standard 18. */
bool wm_is_word_character(uint32_t code);

/* Each appends to `out`. Lower case takes no account of context, so a final sigma is not one. */
void wm_add_character(wm_builder *out, uint32_t code);
void wm_add_lower_case(wm_builder *out, uint32_t code);
void wm_add_normalised(wm_builder *out, wm_text text, wm_normal_form form);

/* Moves past the character at *at. A malformed byte counts as the replacement character. */
static inline uint32_t wm_next_character(wm_text text, size_t *at)
{
    uint32_t code = (uint8_t)text.data[*at];
    size_t size = code < 0x80 ? 1 : wm_utf8_decode(text.data + *at, text.size - *at, &code);
    *at += size ? size : 1;
    return size ? code : WM_REPLACEMENT_CHARACTER;
}

/* Moves back over the character before *at. */
static inline uint32_t wm_previous_character(wm_text text, size_t *at)
{
    do {
        --*at;
    } while (*at && (text.data[*at] & 0xC0) == 0x80);
    return wm_next_character(text, &(size_t){*at});
}

/* The bytes from `start` up to `end`. */
static inline wm_text wm_text_between(wm_text text, size_t start, size_t end)
{
    return (wm_text){text.data + start, end - start};
}

/* Where the white space that begins at `at` ends, and where that which ends at `at` begins. */
size_t wm_skip_spaces(wm_text text, size_t at);
size_t wm_skip_spaces_back(wm_text text, size_t at);

#endif
