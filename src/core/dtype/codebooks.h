/* The codebooks of ggml's IQ types, which are constants of the GGUF format. An entry lists the
 * levels of its values, first value in the lowest bits: eight of 2 bits, or for IQ3 four of 3. */
#ifndef WM_DTYPE_CODEBOOKS_H
#define WM_DTYPE_CODEBOOKS_H

#include <stdint.h>

extern const uint16_t wm_iq1_codebook[2048];
extern const uint16_t wm_iq2_xxs_codebook[256];
extern const uint16_t wm_iq2_xs_codebook[512];
extern const uint16_t wm_iq2_s_codebook[1024];
extern const uint16_t wm_iq3_xxs_codebook[256];
extern const uint16_t wm_iq3_s_codebook[512];

#endif
