/* A conversion edits a draft of the model's catalog, step by step. Each step only changes
 * descriptions, so every error that can be foreseen comes before any data is written. */
#ifndef WM_CONVERT_CONVERSION_H
#define WM_CONVERT_CONVERSION_H

#include "catalog/report.h"
#include "gguf/back.h"
#include "gguf/translate.h"
#include "output/file.h"
#include "quantise/mix.h"
#include "tensor/quantised.h"

typedef enum wm_output_kind {
    WM_OUTPUT_SAFETENSORS,
    WM_OUTPUT_FOLDER,
    WM_OUTPUT_GGUF
} wm_output_kind;

/* In an output's name, this is replaced by the mix's name or by the size. */
#define WM_MIX_MARK "{quant}"

typedef struct wm_named_mix {
    const char *name; /* as the caller wrote it */
    const wm_mix *mix;
} wm_named_mix;

typedef struct wm_job {
    const wm_model *model;
    wm_convert_options options;
    wm_error *error;
    wm_output_kind target;
    const char *output;       /* NULL in a preview */
    const char *weights_path; /* before any shard number */
    bool translates;          /* to llama.cpp's names and forms */
    bool is_in_place;         /* the output is the source's folder */
    bool is_dequantised;      /* the draft has float weights in place of quantised ones */
    bool quantises;           /* some option chooses a GGUF's types */
    VECTOR(wm_named_mix) mixes;
    const wm_mix *mix;             /* of this output, or NULL */
    uint64_t budget;               /* bytes for its tensors, or 0 */
    const wm_catalog *other_types; /* or NULL */
    wm_guide *guides;              /* by position in the sorted draft; NULL without importance */
    size_t forced_count;           /* of tensors whose row length forced a fallback type */
    uint64_t first_layers;         /* N, if just layers 0 to N - 1 of a longer model are kept */
    const bool *share;             /* for a split: by position in the model, the tensors to write */
    wm_members marks;              /* for a split: the metadata that identifies the share */
    struct wm_job *projector;      /* the mmproj output, laid out; or NULL */
    VECTOR(struct wm_job *) components; /* of a pipeline, laid out */
    bool replaces_pipeline; /* the output overwrites an older pipeline, or a component of one */
    wm_strings accounted;   /* files beside the source that a pipeline's steps have handled */
    wm_catalog draft;
    wm_generated_files generated_files; /* from GGUF to transformers: the generated sidecar files */
    wm_output_files files;
} wm_job;

/* Takes every step up to the writing of one output. The job has its model, its error and an empty
 * draft. */
wm_status wm_lay_out(wm_job *job, const char *output, const wm_convert_options *options);
/* Puts the files and the warnings of some jobs in a report. */
void wm_report_jobs(wm_report *report, wm_job *const *jobs, size_t count, bool written);
/* The tensors of a conversion to GGUF, as a model that lives as long as `arena`. Without a `quant`
 * or a `size`, which here counts the tensors alone, they keep their precision. */
wm_status wm_preview_gguf(wm_arena *arena, const wm_model *model, const wm_convert_options *options,
                          const wm_model **preview, wm_error *error);

/* ---- The steps ---- */

/* The steps that all of a job's outputs share: the draft gets its tensors, not yet cast. */
wm_status wm_describe_source(wm_job *job);
/* The rest: the draft becomes what one output will hold. It plans no file. */
wm_status wm_describe_output(wm_job *job);
/* Checks the options that choose types, and finds the mixes. */
wm_status wm_check_quantising(wm_job *job);
/* Sorts the draft, and opens the files that those options name. */
wm_status wm_prepare_quantising(wm_job *job);
/* Whether the importance in `guides` is to be estimated, not read from a file. */
bool wm_estimates_importance(const wm_job *job);
/* An output's types, for the report. */
wm_value wm_describe_types(wm_report *report, const wm_job *job);
/* Casts or quantises a tensor to a dtype, as the job's options say. `guide` may be NULL. */
wm_status wm_encode_tensor(const wm_job *job, wm_arena *arena, const wm_tensor *tensor,
                           wm_dtype dtype, const wm_guide *guide, wm_tensor **result);
/* Sets general.file_type and general.quantization_version. `mix` may be NULL. */
wm_status wm_put_type_keys(wm_catalog *draft, const wm_mix *mix, bool has_blocks, wm_error *error);
/* For a job with an `mmproj`: checks that option. */
wm_status wm_check_projector(const wm_job *job);
/* After the text model's translation: lays out the projector, or warns that it is left out. */
wm_status wm_lay_out_projector(wm_job *job, const wm_translation *text);
/* Checks the option `base`, or that it is not needed. */
wm_status wm_check_adapter(wm_job *job);
/* Uses the unrounded F32 sums of merged tensors, if their types are to be chosen. */
wm_status wm_skip_rounding(wm_job *job);
/* For a merged GGUF whose metadata has been carried over: uses the adapter's tokenizer. */
wm_status wm_carry_tokenizer(wm_job *job);
/* For a job with the target "transformers": checks its options. */
wm_status wm_check_to_transformers(const wm_job *job);
/* For such a job, every step after the selection. The caller's changes are to the GGUF's keys. */
wm_status wm_describe_to_transformers(wm_job *job);
/* For a folder without that target: warns if it gets llama.cpp's names. */
wm_status wm_note_gguf_names(wm_job *job);
/* Tells from the output's name what to write, and where the weights go. */
wm_status wm_choose_target(wm_job *job, const char *output);
/* Fills the draft with copies of the tensors that are wanted, under their new names. */
wm_status wm_select_tensors(wm_job *job);
/* Gives each tensor of the draft the dtype that is asked for, or one that the format has. */
wm_status wm_choose_dtypes(wm_job *job);
/* Carries the model's metadata over to the draft. */
wm_status wm_carry_metadata(wm_job *job);
/* Slices tensors that hold data for every layer down to the first layers. */
wm_status wm_shorten_tensors(wm_job *job);
/* Refuses a truncated model if transformers would give its last layer another type. */
wm_status wm_check_last_layer(const wm_job *job);
/* Updates a GGUF's keys for a model truncated to its first layers. */
wm_status wm_shorten_metadata(wm_job *job);
/* Applies the caller's changes to the metadata. */
wm_status wm_edit_metadata(wm_job *job);
/* The value that a change gives to a GGUF key. `old` is the one that it has, or NULL. */
wm_status wm_typed_value(const wm_job *job, const wm_pair *change, const wm_value *old,
                         wm_value *value);
/* NULL for a dtype that transformers loads no model in. */
const char *wm_torch_dtype_name(wm_dtype dtype);
/* Removes quantization_config and the like from a mutable object and those nested in it. */
void wm_remove_quantisation(wm_value *config);
/* Edits a config and those nested in it, which the draft's arena owns. */
wm_status wm_correct_config(wm_job *job, wm_value *config);
/* For a folder: gives the tensors the names that its config.json calls for, or refuses. */
wm_status wm_fit_names_to_config(wm_job *job);
/* Lays out the config and tokenizer files that go into an output folder. */
wm_status wm_lay_out_sidecars(wm_job *job);
/* Lays out a copy of one file beside the source, if that is there. */
wm_status wm_lay_out_copy(wm_job *job, const char *name);
/* For a source that is a pipeline: refuses what cannot be made of it. */
wm_status wm_check_pipeline(const wm_job *job);
bool wm_writes_pipeline(const wm_job *job);
/* For such a job, every step after the source's. */
wm_status wm_lay_out_pipeline(wm_job *job);
/* Claims the files that are not kept, and marks for removal what an older output would leave
 * behind. */
wm_status wm_claim_output(wm_job *job, wm_guard *guard, const wm_overwrite_policy *policy);
/* Claims the files of some outputs of `source`, and of its projector, and unless this is a dry run
 * writes them. They are committed together. */
wm_status wm_deliver(const wm_job *source, wm_job *const *jobs, size_t count, wm_report *report);
/* Claims, writes and reports the files of several jobs. Each is committed once finished, so that a
 * second run can resume. `options` reports the overall progress. */
wm_status wm_deliver_resumably(wm_job *const *jobs, size_t count, wm_guard *guard,
                               const wm_overwrite_policy *policy, const wm_read_options *options,
                               wm_report *report, wm_error *error);

#endif
