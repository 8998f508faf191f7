/* SHA-256 (FIPS 180-4), for holding a download against its published digest. */
#ifndef WM_BASE_SHA256_H
#define WM_BASE_SHA256_H

#include <stddef.h>
#include <stdint.h>

enum {
    WM_SHA256_DIGITS = 64
};

typedef struct wm_sha256 {
    uint32_t state[8];
    uint8_t block[64];
    uint64_t size;
} wm_sha256;

void wm_sha256_start(wm_sha256 *self);
void wm_sha256_add(wm_sha256 *self, const void *data, size_t size);
/* Gives lower-case hexadecimal, with a terminator. */
void wm_sha256_finish(wm_sha256 *self, char *digits);

#endif
