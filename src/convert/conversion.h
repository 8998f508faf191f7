/* A conversion edits a draft of the model's catalog, step by step. Each step only changes
 * descriptions, so every error that can be foreseen comes before any data is written. */
#ifndef WM_CONVERT_CONVERSION_H
#define WM_CONVERT_CONVERSION_H

#include "arch/mix.h"
#include "model/model.h"
#include "output/file.h"

typedef enum wm_target {
    WM_TARGET_SAFETENSORS,
    WM_TARGET_FOLDER,
    WM_TARGET_GGUF
} wm_target;

typedef struct wm_job {
    const wm_model *model;
    wm_convert_options options;
    wm_error *error;
    wm_target target;
    const char *output;
    const char *weights_path; /* before any shard number */
    bool translates;          /* to llama.cpp's names and forms */
    const wm_mix *mix;
    uint64_t first_layers; /* N, if just layers 0 to N - 1 of a longer model are kept */
    wm_catalog draft;
    wm_output_files files;
} wm_job;

/* Fills the draft with copies of the tensors that are wanted, under their new names. */
wm_status wm_select_tensors(wm_job *job);
/* Gives each tensor of the draft the dtype that is asked for, or one that the format has. */
wm_status wm_choose_dtypes(wm_job *job);
/* Carries the model's metadata over to the draft. */
wm_status wm_carry_metadata(wm_job *job);
/* Applies the caller's changes. */
wm_status wm_edit_metadata(wm_job *job);
/* Replaces the value of a key, or adds it. */
wm_status wm_put_member(wm_arena *arena, wm_members *members, const char *key, wm_value value,
                        wm_error *error);
void wm_remove_member(wm_members *members, const char *key);
/* Lays out the config and tokenizer files that go into an output folder. */
wm_status wm_lay_out_sidecars(wm_job *job);
/* Writes the files, and removes those of an older output that they do not replace. */
wm_status wm_deliver(wm_job *job);

#endif
