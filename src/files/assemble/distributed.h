/* Distributed checkpoints: the files that the ranks of a training run leave, joined into a model.
 */
#ifndef WM_ASSEMBLE_DISTRIBUTED_H
#define WM_ASSEMBLE_DISTRIBUTED_H

#include "assemble/claimant.h"
#include "assemble/parts.h"
#include "format/pieces.h"
#include "format/zero.h"

#define WM_ACCELERATE_FOLDER "pytorch_model_fsdp_0"

/* ---- Common code: distributed.c ---- */

/* Reads the number in a name such as "model_rank_03.pt". */
typedef struct wm_ranked_name {
    wm_text before;
    wm_text digits;
    const char *after;
    uint64_t rank;
} wm_ranked_name;
bool wm_parse_ranked(const char *name, wm_ranked_name *ranked);

/* A message that lists the missing parts by rank and file; or NULL if there are none. */
wm_status wm_name_missing_ranks(const wm_catalog *catalog, const char *folder,
                                const wm_parts *parts, const char **message, wm_error *error);
/* As wm_parts_gather(), but names a missing file by its rank. */
wm_status wm_gather_ranks(wm_catalog *catalog, const char *folder, const wm_parts *parts,
                          wm_error *error);
/* A trainer saves the config and the tokenizer beside the subfolder that has the ranks' files. */
wm_status wm_use_trainers_sidecars(wm_catalog *catalog, const char *folder, wm_error *error);
/* The last step, once the catalog has its files and its tensors. */
wm_status wm_finish_distributed(wm_catalog *catalog, const char *folder, const char *format,
                                wm_error *error);

/* ---- Checks that all ranks saved the same training step: same_step.c ---- */

/* Whether a name is that of a step counter, which must be equal on all ranks. */
bool wm_is_step_counter(const char *name);
wm_status wm_refuse_mixed_steps(wm_catalog *catalog, const char *what, const char *file,
                                const char *other_file, wm_error *error);
/* Compares the counters in the parts' metadata. */
wm_status wm_check_step_counters(wm_catalog *catalog, const wm_parts *parts, wm_error *error);

/* Set the catalog, and zero the rest. */
typedef struct wm_replicas {
    wm_catalog *catalog;
    wm_strings buffers;       /* those that differ between ranks */
    size_t reads_without_crc; /* replicas compared without a CRC */
    bool has_mixed_steps;     /* and that was allowed */
} wm_replicas;

/* Compares two pieces that cover the same region of a tensor. */
wm_status wm_check_replica(wm_replicas *self, const wm_piece *first, const wm_piece *other,
                           wm_error *error);
wm_status wm_report_buffers(const wm_replicas *self, const char *place, wm_error *error);

/* ---- pieces.c ---- */

/* Adds a tensor for each name among the pieces, which must cover it exactly. Of replicated pieces,
 * the first is used. */
wm_status wm_join_rank_pieces(wm_catalog *catalog, const char *folder, const wm_pieces *pieces,
                              wm_error *error);
/* Gathers the parts, which have been read into `files`, and joins their pieces. */
wm_status wm_join_ranks(wm_catalog *catalog, const char *folder, const wm_parts *parts,
                        const wm_rank_file *files, wm_error *error);

/* ---- A torch.save file for each rank: rank_files.c ---- */

extern const wm_claimant wm_rank_files_claimant;
/* Joins a file with those of the other ranks, if its name has a rank and it holds shards. */
wm_status wm_join_rank_files(wm_catalog *catalog, const wm_folder *folder, wm_source *source,
                             const char *name, bool *is_joined, wm_error *error);

/* ---- DeepSpeed: zero.c ---- */

#define WM_ZERO_STEP_PREFIX "global_step"
#define WM_ZERO_RANK_FILES "*zero_pp_rank_*_states.pt"

/* The folder of one step. */
extern const wm_claimant wm_zero_claimant;
wm_status wm_open_zero(wm_catalog *catalog, const char *folder, wm_error *error);
/* The step's folder that the file "latest" names, or NULL if there is no such file. */
wm_status wm_find_latest_step(const wm_catalog *catalog, const wm_folder *folder, const char **path,
                              wm_error *error);

/* ---- ZeRO's parameters, rebuilt from its ranks' flat partitions: zero_join.c ---- */

typedef struct wm_zero_files {
    const char *place; /* for messages */
    bool is_stage_3;
    wm_zero_model *models;         /* one for each rank in stage 3, and otherwise one */
    wm_zero_optimizer *optimizers; /* one for each rank; NULL if there is only the module */
} wm_zero_files;

/* Adds the model's tensors to the catalog, in the order of its state dict. */
wm_status wm_zero_join(wm_catalog *catalog, const wm_zero_files *files, wm_error *error);

#endif
