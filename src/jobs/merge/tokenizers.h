/* A merge has its leader's tokenizer. This tells whether that suits another of its models. */
#ifndef WM_MERGE_TOKENIZERS_H
#define WM_MERGE_TOKENIZERS_H

#include "merge/operand.h"

/* Refuses another vocabulary or other added tokens. A lost chat template is a warning. */
wm_status wm_compare_tokenizers(const wm_operand *other, const wm_operand *leader,
                                wm_catalog *merged, wm_error *error);

#endif
