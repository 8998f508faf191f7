/* SHA-256 (FIPS 180-4), for checking a download against its published digest, and its HMAC (RFC
 * 2104), for signing requests. */
#ifndef WM_BASE_SHA256_H
#define WM_BASE_SHA256_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    WM_SHA256_BLOCK = 64,
    WM_SHA256_DIGITS = 64
};

extern const uint32_t wm_sha256_round_constants[64];

typedef void (*wm_sha256_fn)(uint32_t *state, const uint8_t *blocks, size_t count);
void wm_sha256_compress(uint32_t *state, const uint8_t *blocks, size_t count);

typedef struct wm_sha256 {
    wm_sha256_fn compress; /* wm_sha256_compress, or a faster kernel */
    uint32_t state[8];
    uint8_t block[WM_SHA256_BLOCK];
    uint64_t size;
} wm_sha256;

void wm_sha256_start(wm_sha256 *self);
void wm_sha256_add(wm_sha256 *self, const void *data, size_t size);
/* Gives lower-case hexadecimal, with a terminator. */
void wm_sha256_finish(wm_sha256 *self, char *digits);

typedef struct wm_digest {
    uint8_t bytes[WM_SHA256_DIGITS / 2];
} wm_digest;

wm_digest wm_sha256_of(const void *data, size_t size);
wm_digest wm_hmac_sha256(const void *key, size_t key_size, const void *data, size_t size);
/* Lower-case hexadecimal, with a terminator. */
void wm_digest_to_hex(wm_digest digest, char *digits);

/* To receive a stream of bytes, with the state as the context. */
static inline bool wm_sha256_receive(void *state, const void *data, size_t size)
{
    wm_sha256_add(state, data, size);
    return true;
}

#endif
