/* SHA-256 in plain C. */
#include "base/sha256.h"

#include <stdio.h>
#include <string.h>

#include "base/checked.h"

const uint32_t wm_sha256_round_constants[64] = {
    0x428A2F98, 0x71374491, 0xB5C0FBCF, 0xE9B5DBA5, 0x3956C25B, 0x59F111F1, 0x923F82A4, 0xAB1C5ED5,
    0xD807AA98, 0x12835B01, 0x243185BE, 0x550C7DC3, 0x72BE5D74, 0x80DEB1FE, 0x9BDC06A7, 0xC19BF174,
    0xE49B69C1, 0xEFBE4786, 0x0FC19DC6, 0x240CA1CC, 0x2DE92C6F, 0x4A7484AA, 0x5CB0A9DC, 0x76F988DA,
    0x983E5152, 0xA831C66D, 0xB00327C8, 0xBF597FC7, 0xC6E00BF3, 0xD5A79147, 0x06CA6351, 0x14292967,
    0x27B70A85, 0x2E1B2138, 0x4D2C6DFC, 0x53380D13, 0x650A7354, 0x766A0ABB, 0x81C2C92E, 0x92722C85,
    0xA2BFE8A1, 0xA81A664B, 0xC24B8B70, 0xC76C51A3, 0xD192E819, 0xD6990624, 0xF40E3585, 0x106AA070,
    0x19A4C116, 0x1E376C08, 0x2748774C, 0x34B0BCB5, 0x391C0CB3, 0x4ED8AA4A, 0x5B9CCA4F, 0x682E6FF3,
    0x748F82EE, 0x78A5636F, 0x84C87814, 0x8CC70208, 0x90BEFFFA, 0xA4506CEB, 0xBEF9A3F7, 0xC67178F2};

static uint32_t rotate(uint32_t word, unsigned bits)
{
    return word >> bits | word << (32 - bits);
}

/* The working words stay in place, and each round takes them one position further on. */
static inline void one_round(uint32_t *v, unsigned turn, uint32_t input)
{
    uint32_t a = v[(8 - turn) % 8];
    uint32_t b = v[(9 - turn) % 8];
    uint32_t c = v[(10 - turn) % 8];
    uint32_t e = v[(12 - turn) % 8];
    uint32_t choice = (e & v[(13 - turn) % 8]) ^ (~e & v[(14 - turn) % 8]);
    uint32_t sum =
        v[(15 - turn) % 8] + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + choice + input;
    v[(11 - turn) % 8] += sum;
    v[(15 - turn) % 8] =
        sum + (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) | (c & (a | b)));
}

static void compress(uint32_t *state, const uint8_t *block)
{
    uint32_t w[64];
    for (size_t i = 0; i < 16; i++, block += 4) {
        w[i] = (uint32_t)block[0] << 24 | (uint32_t)block[1] << 16 | (uint32_t)block[2] << 8 |
               block[3];
    }
    for (size_t i = 16; i < 64; i++) {
        w[i] = w[i - 16] + (rotate(w[i - 15], 7) ^ rotate(w[i - 15], 18) ^ w[i - 15] >> 3) +
               w[i - 7] + (rotate(w[i - 2], 17) ^ rotate(w[i - 2], 19) ^ w[i - 2] >> 10);
    }
    uint32_t v[8];
    memcpy(v, state, sizeof v);
    for (size_t i = 0; i < 64; i += 8) {
        for (unsigned turn = 0; turn < 8; turn++) {
            one_round(v, turn, wm_sha256_round_constants[i + turn] + w[i + turn]);
        }
    }
    for (size_t i = 0; i < 8; i++) {
        state[i] += v[i];
    }
}

void wm_sha256_compress(uint32_t *state, const uint8_t *blocks, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        compress(state, blocks + i * WM_SHA256_BLOCK);
    }
}

void wm_sha256_start(wm_sha256 *self)
{
    *self = (wm_sha256){.compress = wm_sha256_compress,
                        .state = {0x6A09E667, 0xBB67AE85, 0x3C6EF372, 0xA54FF53A, 0x510E527F,
                                  0x9B05688C, 0x1F83D9AB, 0x5BE0CD19}};
}

void wm_sha256_add(wm_sha256 *self, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        size_t held = (size_t)(self->size % sizeof self->block);
        size_t taken = (size_t)wm_min(sizeof self->block - held, size - done);
        if (taken == sizeof self->block) {
            taken = (size - done) / taken * taken;
            self->compress(self->state, (const uint8_t *)data + done, taken / sizeof self->block);
        } else {
            memcpy(self->block + held, (const uint8_t *)data + done, taken);
            if (held + taken == sizeof self->block) {
                self->compress(self->state, self->block, 1);
            }
        }
        self->size += taken;
        done += taken;
    }
}

static wm_digest finish(wm_sha256 *self)
{
    uint64_t bits = 8 * self->size;
    wm_sha256_add(self, "\x80", 1);
    while (self->size % sizeof self->block != 56) {
        wm_sha256_add(self, "", 1);
    }
    for (int shift = 56; shift >= 0; shift -= 8) {
        wm_sha256_add(self, &(uint8_t){(uint8_t)(bits >> shift)}, 1);
    }
    wm_digest digest;
    for (size_t i = 0; i < sizeof digest.bytes; i++) {
        digest.bytes[i] = (uint8_t)(self->state[i / 4] >> (24 - 8 * (i % 4)));
    }
    return digest;
}

void wm_digest_to_hex(wm_digest digest, char *digits)
{
    for (size_t i = 0; i < sizeof digest.bytes; i++) {
        snprintf(digits + 2 * i, 3, "%02x", digest.bytes[i]);
    }
}

void wm_sha256_finish(wm_sha256 *self, char *digits)
{
    wm_digest_to_hex(finish(self), digits);
}

wm_digest wm_sha256_of(const void *data, size_t size)
{
    wm_sha256 hash;
    wm_sha256_start(&hash);
    wm_sha256_add(&hash, data, size);
    return finish(&hash);
}

/* Hashes one block of the key, with each byte masked, and then the data. */
static wm_digest hash_keyed(const uint8_t *key, size_t key_size, uint8_t mask, const void *data,
                            size_t size)
{
    wm_sha256 hash;
    wm_sha256_start(&hash);
    for (size_t i = 0; i < sizeof hash.block; i++) {
        uint8_t byte = i < key_size ? key[i] ^ mask : mask;
        wm_sha256_add(&hash, &byte, 1);
    }
    wm_sha256_add(&hash, data, size);
    return finish(&hash);
}

wm_digest wm_hmac_sha256(const void *key, size_t key_size, const void *data, size_t size)
{
    wm_digest shortened;
    if (key_size > WM_SHA256_BLOCK) {
        shortened = wm_sha256_of(key, key_size);
        key = shortened.bytes;
        key_size = sizeof shortened.bytes;
    }
    wm_digest inner = hash_keyed(key, key_size, 0x36, data, size);
    return hash_keyed(key, key_size, 0x5C, inner.bytes, sizeof inner.bytes);
}
