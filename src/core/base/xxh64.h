/* XXH64, as the xxHash specification defines it. It catches accidents, not forgeries. */
#ifndef WM_BASE_XXH64_H
#define WM_BASE_XXH64_H

#include <stddef.h>
#include <stdint.h>

uint64_t wm_xxh64(const void *data, size_t size, uint64_t seed);

#endif
