/* Base64: four digits for each three bytes. */
#include "syntax/base64.h"

#include "base/checked.h"

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

bool wm_base64_decode(wm_builder *out, wm_text text)
{
    while (wm_text_ends(text, "=")) {
        text.size--;
    }
    uint32_t bits = 0;
    for (size_t i = 0; i < text.size; i++) {
        const char *digit = memchr(digits, text.data[i], sizeof digits - 1);
        if (!digit) {
            return false;
        }
        bits = (bits & 63) << 6 | (uint32_t)(digit - digits);
        if (i % 4) {
            wm_builder_add(out, &(uint8_t){(uint8_t)(bits >> (6 - 2 * (i % 4)) & 0xFF)}, 1);
        }
    }
    return text.size % 4 != 1;
}

void wm_base64_encode(wm_builder *out, wm_text bytes)
{
    for (size_t at = 0; at < bytes.size; at += 3) {
        uint8_t in[3] = {0};
        size_t count = (size_t)wm_min(sizeof in, bytes.size - at);
        memcpy(in, bytes.data + at, count);
        uint32_t bits = (uint32_t)in[0] << 16 | (uint32_t)in[1] << 8 | in[2];
        char group[] = "====";
        for (size_t i = 0; i <= count; i++) {
            group[i] = digits[bits >> (18 - 6 * i) & 63];
        }
        wm_builder_string(out, group);
    }
}
