/* The tokens of a merged model. */
#ifndef WM_CONVERT_MERGED_TOKENS_H
#define WM_CONVERT_MERGED_TOKENS_H

#include "convert/conversion.h"

/* Once the draft has its metadata: refuses trained rows whose tokens the tokenizer lacks. */
wm_status wm_check_trained_tokens(wm_job *job);

#endif
