/* UTF-8, one character at a time. */
#ifndef WM_BASE_UTF8_H
#define WM_BASE_UTF8_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    WM_REPLACEMENT_CHARACTER = 0xFFFD
};

/* The length of the character at `text`, or 0 if it is malformed or cut short. */
size_t wm_utf8_decode(const char *text, size_t size, uint32_t *code);

/* Writes one to four bytes. A lone surrogate becomes the replacement character. */
size_t wm_utf8_encode(uint32_t code, char *out);

bool wm_utf8_valid(const char *text, size_t size);

/* The character of a UTF-16 surrogate pair, or 0 if the two units are not one. */
uint32_t wm_utf16_pair(uint32_t high, uint32_t low);

#endif
