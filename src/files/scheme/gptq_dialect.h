/* Quantisers give the same shapes different meanings, and only the config says whose they are. */
#ifndef WM_SCHEME_GPTQ_DIALECT_H
#define WM_SCHEME_GPTQ_DIALECT_H

#include "scheme/group.h"
#include "tensor/packed.h"

/* The shapes have given the bits, and have told GPTQ from AWQ. This settles how the zero points
 * are stored, or refuses a packing that is not known. */
wm_status wm_settle_gptq_dialect(wm_grouping *grouping, const wm_group *group, wm_packed *packed);

#endif
