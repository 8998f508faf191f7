/* The passes that routes are made of. Each edits the descriptions in a draft of the model's
 * catalog, so every error that can be foreseen comes before any data is written. A pass that the
 * request gives nothing to do leaves the draft alone. */
#ifndef WM_CONVERT_PASSES_H
#define WM_CONVERT_PASSES_H

#include "convert/request.h"
#include "quantise/calibration.h"

/* ---- Tensors and their names ---- */

/* Fills the draft with copies of the `selected` tensors, after --only, --drop and --rename. */
wm_status wm_select_tensors(const wm_request *request, const bool *selected, wm_catalog *draft,
                            wm_error *error);
/* Warns if a runnable GGUF has lost tensors, since its keys still describe the whole model. */
wm_status wm_note_partial_gguf(const wm_request *request, wm_catalog *draft, wm_error *error);
/* Uses the unrounded F32 sums of merged tensors, if their types are to be chosen. */
wm_status wm_skip_rounding(const wm_request *request, wm_catalog *draft, wm_error *error);
/* Folds a GGUF's separate scales into its matrices, unless they are copied as they are. */
wm_status wm_fold_scales(const wm_request *request, wm_catalog *draft, bool *has_folded,
                         wm_error *error);
/* Refuses a truncated model if transformers would give its last layer another type. */
wm_status wm_check_last_layer(const wm_request *request, const wm_catalog *draft, wm_error *error);
/* Gives a folder's tensors the names that its config.json calls for, or refuses. */
wm_status wm_fit_names_to_config(const wm_request *request, wm_catalog *draft, wm_error *error);

/* ---- Metadata ---- */

/* Carries the model's metadata over to the draft, less what the conversion makes stale. */
wm_status wm_carry_metadata(const wm_request *request, wm_catalog *draft, wm_error *error);
/* A part of that, for a merged GGUF: uses the adapter's tokenizer. */
wm_status wm_carry_tokenizer(const wm_request *request, wm_catalog *draft, wm_error *error);
/* Refuses embedding rows that an adapter has trained, if the tokenizer lacks their tokens. */
wm_status wm_check_trained_tokens(const wm_request *request, wm_catalog *draft, wm_error *error);
/* Updates a GGUF's keys for a model truncated to its first layers. */
wm_status wm_shorten_metadata(const wm_request *request, wm_catalog *draft, wm_error *error);
/* Applies --set and --unset, and adds a share's keys. */
wm_status wm_edit_metadata(const wm_request *request, wm_catalog *draft, wm_error *error);
/* The value that a change gives to a GGUF key. `old` is the one that it has, or NULL. */
wm_status wm_typed_value(const wm_request *request, const wm_catalog *draft, const wm_pair *change,
                         const wm_value *old, wm_value *value, wm_error *error);
/* Reads a GGUF's final keys as llama.cpp's loader would. One that is not meant to run passes. */
wm_status wm_check_loadable(const wm_request *request, const char *path, wm_catalog *draft,
                            wm_error *error);

/* Edits a config and those nested in it, which the draft's arena owns. */
wm_status wm_correct_config(const wm_request *request, wm_catalog *draft, wm_value *config,
                            wm_error *error);
/* Removes quantization_config and the like from a mutable object and those nested in it. */
void wm_remove_quantisation(wm_value *config);
/* NULL for a dtype that transformers loads no model in. */
const char *wm_torch_dtype_name(wm_dtype dtype);

/* ---- Dtypes ---- */

/* How one variant is quantised. Zero if it is not. */
typedef struct wm_quantising {
    const wm_mix *mix;
    uint64_t budget;               /* bytes for its tensors */
    const wm_catalog *other_types; /* from --types-from */
    const wm_tensor **importances; /* from --imatrix, by position in the sorted draft */
    wm_calibration *calibration;   /* in their place: the estimate, or --calibrate */
    float *factors; /* a result: by position, what a matrix is stored enlarged by, or 0; or NULL */
    const wm_mix *nearest_mix; /* a result, for a budget */
    size_t forced_count;       /* a result: tensors whose row length forced a fallback type */
} wm_quantising;

wm_calibration_options wm_calibration_wanted(const wm_request *request);
/* Sorts the draft, opens the files that --types-from and --imatrix name, and prepares any
 * calibration. */
wm_status wm_prepare_quantising(const wm_request *request, wm_catalog *draft,
                                wm_quantising *quantising, wm_error *error);
/* Once an output has its dtypes: sets `calibration` to NULL if that rounds none of its tensors, and
 * otherwise records it in the keys. */
wm_status wm_settle_calibration(wm_catalog *catalog, wm_quantising *quantising, wm_error *error);
/* For tensors that keep their forms: refuses a cast that would give a wrong model. */
wm_status wm_check_cast(const wm_request *request, wm_catalog *draft, bool has_folded,
                        wm_error *error);
/* Gives each tensor the dtype that is asked for, or one that the container has. */
wm_status wm_choose_dtypes(const wm_request *request, wm_catalog *draft, wm_quantising *quantising,
                           wm_error *error);
/* Parts of that, for merged tensors. The first sets their defaults. The second refuses dtypes that
 * would lose the adapters, and sets *is_widened if some that were quantised are now floats. */
void wm_default_merged_types(const wm_request *request, const wm_catalog *draft, wm_dtype *dtypes);
wm_status wm_check_merged_types(const wm_request *request, wm_catalog *draft,
                                const wm_dtype *dtypes, bool *is_widened, wm_error *error);
/* Another part: sets the factors of the matrices that are to be NVFP4, and appends their scales. It
 * reads them for that, unless nothing is to be written. */
wm_status wm_add_tensor_scales(const wm_request *request, wm_catalog *draft, const wm_dtype *dtypes,
                               wm_quantising *quantising, wm_error *error);
/* A power of two that takes a matrix's largest value to between 512 and 1,024. NVFP4 reaches 2,688,
 * which leaves room for error feedback. */
wm_status wm_choose_factor(const wm_request *request, wm_arena *arena, const wm_tensor *matrix,
                           float *factor, wm_error *error);
/* Sets general.file_type, unless `mix` is NULL, and general.quantization_version. */
wm_status wm_put_type_keys(wm_catalog *draft, const wm_mix *mix, bool has_blocks, wm_error *error);
/* The dtype that transformers is to load a GGUF's tensors in. */
wm_dtype wm_loading_dtype(const wm_request *request, const wm_catalog *draft);

static inline uint32_t wm_cast_flags(const wm_request *request)
{
    return request->options.flags & WM_CONVERT_SATURATE ? WM_CAST_SATURATE : 0;
}

#endif
