/* Multi-token prediction (MTP): layers after the last, which draft tokens for speculative decoding.
 * One projects the next token's embedding and the final hidden state into an ordinary block. */
#ifndef WM_FAMILY_KNOWN_MTP_H
#define WM_FAMILY_KNOWN_MTP_H

#include "family/known/common.h"

/* num_nextn_predict_layers. A GGUF counts such layers among its blocks, so this goes before
 * wm_sizes. */
extern const wm_trait wm_mtp;

#define EH_PROJ_SHAPE "hidden_size, 2 * hidden_size"

/* What such a layer has beyond its block, under DeepSeek-V3's names. */
extern const wm_rule wm_mtp_rules[];

#endif
