/* Which format claims a folder. */
#ifndef WM_OPEN_CLAIM_H
#define WM_OPEN_CLAIM_H

#include "assemble/claimant.h"

/* torch.distributed.checkpoint, and a trainer's checkpoint that has one in accelerate's subfolder.
 */
extern const wm_claimant wm_dcp_claimant;
extern const wm_claimant wm_accelerate_claimant;
/* The output of DCP's HuggingFaceStorageWriter. */
extern const wm_claimant wm_safetensors_ranks_claimant;
extern const wm_claimant wm_pipeline_claimant;
/* A folder whose only weights are ONNX files, or in a format that is refused by name. */
extern const wm_claimant wm_onnx_claimant;
extern const wm_claimant wm_unread_claimant;

/* Opens a folder as if no format had claimed it. */
wm_status wm_open_weight_files(wm_catalog *catalog, const wm_folder *folder, wm_error *error);

/* NULL if the folder is to be opened by its weight files. */
const wm_claimant *wm_claim_of_folder(const wm_folder *folder);
/* NULL if the name is no marker. */
const wm_claimant *wm_claim_of_marker(const char *name);

#endif
