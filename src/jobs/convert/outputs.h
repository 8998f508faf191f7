/* A route ends in outputs: catalogs that are laid out as files, of which nothing is written yet. */
#ifndef WM_CONVERT_OUTPUTS_H
#define WM_CONVERT_OUTPUTS_H

#include "convert/passes.h"
#include "gguf/back.h"
#include "gguf/translate.h"
#include "output/file.h"

typedef struct wm_output {
    const char *path;         /* of a file or a folder */
    const char *weights_path; /* before any shard number */
    wm_catalog catalog;
    wm_quantising quantising;
    wm_output_files files;
    struct wm_staging *staging; /* for another runtime; otherwise NULL */
    bool is_folder;
    bool is_companion;      /* a projector or a drafter */
    bool is_in_place;       /* it is the source's folder */
    bool replaces_pipeline; /* it overwrites an older pipeline, or a component of one */
} wm_output;

/* In the order in which their files are to appear. */
typedef VECTOR(wm_output *) wm_outputs;

/* Appends an output with its own copy of the draft. With a `weights_name` it is a folder. */
wm_status wm_add_output(const wm_catalog *draft, const char *path, const char *weights_name,
                        wm_outputs *outputs, wm_output **output, wm_error *error);
/* The same for one variant, whose dtypes it chooses and whose files it lays out. */
wm_status wm_add_variant(const wm_request *request, const wm_catalog *draft, const char *path,
                         wm_quantising quantising, wm_outputs *outputs, wm_error *error);
/* Appends an output for each of the request's variants. */
wm_status wm_add_variants(const wm_request *request, const wm_catalog *draft,
                          wm_quantising quantising, wm_outputs *outputs, wm_error *error);
/* Appends an output for each component of a pipeline, and last one for its index. */
wm_status wm_add_pipeline(const wm_request *request, wm_catalog *draft, wm_outputs *outputs,
                          wm_error *error);
/* Appends a GGUF of a diffusion model for each of the request's variants. */
wm_status wm_add_denoisers(const wm_request *request, wm_catalog *draft, wm_outputs *outputs,
                           wm_error *error);
/* With --mmproj, appends the projector of a translated model. Without, notes that it is left out.
 */
wm_status wm_add_projector(const wm_request *request, const wm_translation *text,
                           wm_outputs *outputs, wm_error *error);

/* Takes a GGUF's MTP layers out of the draft, unless they stay inside. The drafter is empty unless
 * they are to be written apart. */
wm_status wm_separate_drafter(const wm_request *request, wm_catalog *draft, wm_catalog *drafter,
                              wm_error *error);
/* Appends a drafter's output for each of the variants', which are the first. */
wm_status wm_add_drafters(const wm_request *request, const wm_catalog *drafter, wm_outputs *outputs,
                          wm_error *error);

/* ---- An output's files ---- */

/* Appends its tensors as they lie in its written files, which have no names yet. */
wm_status wm_list_written(const wm_output *output, wm_catalog *written, wm_error *error);
/* Its tensors, as safetensors. */
wm_status wm_lay_out_weights(const wm_request *request, wm_output *output, wm_error *error);
/* The source's config and tokenizer. `handled` names the other files that need no diagnostic. */
wm_status wm_lay_out_sidecars(const wm_request *request, wm_output *output,
                              const wm_strings *handled, wm_error *error);
/* In their place, those that were made from a GGUF's keys. */
wm_status wm_lay_out_generated(const wm_request *request, wm_output *output,
                               const wm_generated_files *generated, wm_error *error);
/* One file of that folder, if it is there. */
wm_status wm_lay_out_copy(wm_output *output, const wm_settings *place, const char *name,
                          wm_error *error);

#endif
