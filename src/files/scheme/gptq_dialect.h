/* Quantisers give the same shapes different meanings, and only the config identifies which. */
#ifndef WM_SCHEME_GPTQ_DIALECT_H
#define WM_SCHEME_GPTQ_DIALECT_H

#include "scheme/group.h"
#include "tensor/packed.h"

/* Given the bits and GPTQ or AWQ from the shapes, determines how the zero points are stored, or
 * refuses an unknown packing. */
wm_status wm_resolve_gptq_dialect(wm_grouping *grouping, const wm_group *group, wm_packed *packed);

#endif
