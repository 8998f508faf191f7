/* A conversion's options, checked and resolved once. Nothing changes a request after that. */
#ifndef WM_CONVERT_REQUEST_H
#define WM_CONVERT_REQUEST_H

#include "catalog/model.h"
#include "quantise/mix.h"

/* In an output's name, this is replaced by the mix's name or by the size. */
#define WM_MIX_MARK "{quant}"

typedef enum wm_container {
    WM_CONTAINER_SAFETENSORS,
    WM_CONTAINER_FOLDER,
    WM_CONTAINER_GGUF
} wm_container;

/* routes.c has the passes of each. */
typedef enum wm_conversion_route {
    WM_ROUTE_COPY,            /* the tensors keep their names and forms */
    WM_ROUTE_TO_GGUF,         /* they get llama.cpp's */
    WM_ROUTE_TO_TRANSFORMERS, /* a GGUF's get transformers' */
    WM_ROUTE_TO_RUNTIME,      /* they are quantised for MLX or as compressed-tensors */
    WM_ROUTE_DENOISER,        /* a diffusion model's, as a GGUF */
    WM_ROUTE_ADAPTER,         /* a LoRA adapter alone, as a GGUF */
    WM_ROUTE_PIPELINE         /* a diffusers pipeline, with a folder for each component */
} wm_conversion_route;

/* Where a GGUF's MTP layers go. */
typedef enum wm_mtp_place {
    WM_MTP_USUAL,
    WM_MTP_INSIDE,
    WM_MTP_APART,
    WM_MTP_NONE
} wm_mtp_place;

/* One of the outputs of a model that differ only in their dtypes. */
typedef struct wm_variant {
    const char *path;
    const wm_mix *mix; /* or NULL */
    /* In place of a mix, one of these may limit the size. */
    uint64_t size;
    const wm_mix *as_large_as;
    const struct wm_runtime_quant *quant; /* in place of all those, for a runtime */
} wm_variant;

/* One node's part of a split, which takes the route of a copy. */
typedef struct wm_share {
    const bool *tensors; /* by position in the model */
    wm_members metadata; /* that identifies the share */
} wm_share;

typedef struct wm_request {
    const wm_model *model;
    const char *path;            /* NULL in a preview */
    wm_convert_options options;  /* as given: the fields below stand for the types and imatrix */
    const wm_share *share;       /* or NULL */
    const double *sensitivities; /* measured for --size, by position in the sorted draft; or NULL */
    bool may_lack_projector;     /* --mmproj then applies only if it can */
    wm_conversion_route route;
    const struct wm_runtime *runtime;   /* on the route to one; otherwise NULL */
    const struct wm_denoiser *denoiser; /* that the model has, or NULL */
    wm_container container;
    const char *weights_name;  /* in a folder; otherwise NULL */
    const bool *selected;      /* by position in the model: --layers or the share. NULL: all */
    uint64_t first_layers;     /* N, if just layers 0 to N - 1 of a longer model are kept */
    wm_dtype dtype;            /* for every float tensor, or unknown */
    bool quantises;            /* some option chooses a GGUF's types */
    bool has_sizes;            /* --size does */
    bool estimates_importance; /* by running the model */
    bool calibrates;           /* the same, in full */
    const char *imatrix;       /* the location of a file, or NULL */
    wm_mtp_place mtp;
    VECTOR(wm_variant) variants; /* at least one */
} wm_request;

/* Completes a request that has its first six fields. The draft, which is still empty, gets the
 * diagnostics. */
wm_status wm_resolve_request(wm_request *request, wm_catalog *draft, wm_error *error);

/* The first option given that only a language model's GGUF has a use for, or NULL. */
const char *wm_option_for_llama_cpp(const wm_convert_options *options);

/* ---- Its steps that have files of their own ---- */

/* Sets `container`, from the path. */
wm_status wm_resolve_container(wm_request *request, wm_catalog *draft, wm_error *error);
/* Sets `selected` and `first_layers`, from --layers. */
wm_status wm_resolve_layers(wm_request *request, wm_catalog *draft, wm_error *error);
/* Refuses an adapter that would be lost, or applied twice. */
wm_status wm_check_adapter(const wm_request *request, wm_catalog *draft, wm_error *error);

#endif
