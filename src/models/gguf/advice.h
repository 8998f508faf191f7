/* What to do about tensors that no rule maps. */
#ifndef WM_GGUF_ADVICE_H
#define WM_GGUF_ADVICE_H

#include "gguf/mapper.h"

/* The start of a remedy, to go before "or ...": empty if there is none, and NULL if memory ran out.
 * `missing` is the bare name of a tensor that the model lacks, or empty. */
const char *wm_advise_on_unmapped(const wm_mapper *self, const wm_tensor *unmapped,
                                  const char *missing);

#endif
