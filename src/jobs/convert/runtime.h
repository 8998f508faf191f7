/* Quantised safetensors for other runtimes than llama.cpp: MLX, and those that read
 * compressed-tensors.
 *
 * Rounding works on llama.cpp's form of a model. So the matrices are first staged in that form, as
 * groups in a scratch file. The family's rules then take them back to the source's names, and each
 * is split into the tensors that the runtime wants. */
#ifndef WM_CONVERT_RUNTIME_H
#define WM_CONVERT_RUNTIME_H

#include "convert/outputs.h"
#include "output/writer.h"

/* ---- runtimes.c ---- */

/* A field of a group's block, which becomes a tensor. */
typedef struct wm_group_field {
    const char *name; /* in the place of "weight" */
    size_t size;      /* in bytes; 0 for all the rest */
    wm_dtype dtype;   /* BF16 stands for the model's dtype */
} wm_group_field;

typedef struct wm_runtime_quant {
    const char *name;
    wm_dtype dtypes[4]; /* the first whose groups fit the model's rows is used */
    const wm_group_field *fields;
    /* Above zero if a layer's matrices are stored enlarged, by this times wm_choose_factor(). */
    float enlargement;
    /* Appends the tensors that go with a matrix's fields; or NULL. */
    wm_status (*add_tensors)(wm_catalog *catalog, const wm_tensor *matrix, float factor,
                             wm_dtype floats, wm_error *error);
    const char *settings; /* JSON for config.json, in which GROUP stands for the size of one */
} wm_runtime_quant;

typedef struct wm_runtime {
    const char *name;   /* as --target has it */
    const char *loader; /* the library that judges it */
    unsigned flag;      /* for wm_runs_in() */
    bool is_mlx; /* it quantises the embedding and the head, stacks experts, and runs only text */
    const wm_runtime_quant *quants;
} wm_runtime;

/* NULL if that target, which may be NULL, is no such runtime. */
const wm_runtime *wm_find_runtime(const char *target);
wm_status wm_find_runtime_quant(const wm_runtime *runtime, const char *name,
                                const wm_runtime_quant **quant, wm_error *error);
wm_status wm_check_runtime_options(const wm_request *request, wm_error *error);
/* Appends the tensors that stand for a matrix of groups. */
wm_status wm_append_fields(const wm_runtime_quant *quant, wm_catalog *catalog,
                           const wm_tensor *matrix, float factor, wm_dtype floats, wm_error *error);

/* ---- runtime_model.c ---- */

/* The caller sets the first three. */
typedef struct wm_runtime_model {
    const wm_request *request;
    wm_catalog *draft; /* the text model, under the runtime's names */
    wm_error *error;

    wm_config config;
    wm_catalog rest;     /* towers and the like, which are copied */
    wm_catalog standard; /* the draft in llama.cpp's form */
    wm_dtype floats;     /* that the model is loaded in */
} wm_runtime_model;

/* Refuses a model that the runtime does not run, and accounts for every tensor. */
wm_status wm_prepare_runtime_model(wm_runtime_model *self);
/* These two map a catalog that is like the draft to llama.cpp's form, and its matrices back. */
wm_status wm_map_forth(wm_runtime_model *self, const wm_catalog *own, wm_catalog *standard);
wm_status wm_map_back(const wm_runtime_model *self, const wm_catalog *standard, wm_catalog *own);
/* In the result of that, the counterpart of one of the draft's tensors; or NULL. */
wm_tensor *wm_find_mapped_back(const wm_runtime_model *self, const wm_catalog *own,
                               const wm_tensor *tensor);

/* ---- runtime_outputs.c ---- */

wm_status wm_add_runtime_outputs(wm_runtime_model *model, wm_outputs *outputs);

/* ---- runtime_config.c ---- */

/* For an output that is staged. The config's object is replaced. */
wm_status wm_add_runtime_settings(const wm_request *request, wm_output *output, wm_value *config,
                                  wm_error *error);

/* ---- staging.c ---- */

typedef struct wm_staging {
    wm_source source; /* of the scratch file, once that is written */
    wm_source *opened;
    wm_output_files files; /* that one */
    const wm_runtime_quant *quant;
    wm_dtype dtype;
    const wm_config *config;
    wm_catalog as_run;   /* the output's model in llama.cpp's form, to be measured */
    wm_catalog as_named; /* the same under the output's names, before it is split */
} wm_staging;

/* For a staging that has its `quant`. Each matrix of groups in `standard` gets a place in the
 * scratch file, and is replaced by what will be there. */
wm_status wm_lay_out_staging(wm_staging *self, const char *path, wm_catalog *standard,
                             wm_error *error);
/* Writes what calibration has left of the scratch files, and opens them for as long as `scratch`
 * lives. */
wm_status wm_write_stagings(const wm_outputs *outputs, wm_writer *writer, wm_arena *scratch,
                            wm_error *error);
void wm_remove_stagings(const wm_outputs *outputs);

#endif
