/* RoPE frequency factors: a GGUF tensor with a divisor for each frequency. */
#ifndef WM_FAMILY_KNOWN_DIVISORS_H
#define WM_FAMILY_KNOWN_DIVISORS_H

#include "family/hooks.h"

#define WM_DIVISORS "rope_freqs.weight"

enum {
    WM_MAX_FREQUENCIES = 1024
};

typedef struct wm_divisors {
    int64_t count;
    float items[WM_MAX_FREQUENCIES];
} wm_divisors;

/* The name is not copied. */
wm_status wm_add_divisors(wm_catalog *draft, const char *name, const wm_divisors *divisors,
                          wm_error *error);
/* The count is 0 if the tensor is absent, too long, or not F32. */
wm_status wm_read_divisors(const wm_config *config, const char *name, wm_divisors *divisors,
                           wm_error *error);
/* For a GGUF whose tensor of that name is absent, or fits no settings. */
void wm_refuse_divisors(wm_config *config, const char *name);

#endif
