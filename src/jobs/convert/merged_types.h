/* The types in which merged tensors are written. */
#ifndef WM_CONVERT_MERGED_TYPES_H
#define WM_CONVERT_MERGED_TYPES_H

#include "convert/conversion.h"

/* Sets each merged tensor's default dtype. `dtypes` has an item for each tensor of the draft. */
void wm_default_merged_types(const wm_job *job, wm_dtype *dtypes);
/* Refuses dtypes that would lose what the adapters change. Sets *is_widened if some tensors that
 * were quantised in the base are now floats. */
wm_status wm_check_merged_types(wm_job *job, const wm_dtype *dtypes, bool *is_widened);

#endif
