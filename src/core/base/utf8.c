/* UTF-8, one character at a time. */
#include "base/utf8.h"

static bool is_surrogate(uint32_t code)
{
    return code >= 0xD800 && code <= 0xDFFF;
}

size_t wm_utf8_decode(const char *text, size_t size, uint32_t *code)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *bytes = (const uint8_t *)text;
    *code = bytes[0];
    if (bytes[0] < 0x80) {
        return 1;
    }
    size_t length = bytes[0] >= 0xF0 ? 4 : bytes[0] >= 0xE0 ? 3 : 2;
    if (bytes[0] < 0xC0 || bytes[0] > 0xF4 || length > size) {
        return 0;
    }
    *code &= 0x7FU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80) {
            return 0;
        }
        *code = *code << 6 | (bytes[i] & 0x3F);
    }
    return *code < least[length] || *code > 0x10FFFF || is_surrogate(*code) ? 0 : length;
}

size_t wm_utf8_encode(uint32_t code, char *out)
{
    if (code < 0x80) {
        out[0] = (char)code;
        return 1;
    }
    if (is_surrogate(code) || code > 0x10FFFF) {
        code = WM_REPLACEMENT_CHARACTER;
    }
    size_t length = code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (size_t i = length - 1; i > 0; i--) {
        out[i] = (char)(0x80 | (code & 0x3F));
        code >>= 6;
    }
    out[0] = (char)(0xF00U >> length | code);
    return length;
}

bool wm_utf8_valid(const char *text, size_t size)
{
    for (size_t at = 0; at < size;) {
        uint32_t code;
        size_t length = wm_utf8_decode(text + at, size - at, &code);
        if (!length) {
            return false;
        }
        at += length;
    }
    return true;
}

uint32_t wm_utf16_pair(uint32_t high, uint32_t low)
{
    if (high >> 10 != 0xD800 >> 10 || low >> 10 != 0xDC00 >> 10) {
        return 0;
    }
    return 0x10000 + ((high & 0x3FF) << 10 | (low & 0x3FF));
}
