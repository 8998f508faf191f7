/* A model's config: from config.json, from Meta's params.json, from a legacy GGML header or from a
 * GGUF's keys. Each is read into settings under transformers' names, and those into typed
 * hyper-parameters. */
#ifndef WM_FAMILY_CONFIG_H
#define WM_FAMILY_CONFIG_H

#include "family/family.h"

typedef enum wm_config_source {
    WM_CONFIG_NONE,
    WM_CONFIG_JSON,
    WM_CONFIG_PARAMS, /* or a legacy header */
    WM_CONFIG_GGUF
} wm_config_source;

typedef enum wm_config_use {
    WM_USE_LLAMA_CPP,
    WM_USE_READING, /* for a standard view */
    WM_USE_RUNNING  /* by eval/ */
} wm_config_use;

struct wm_config {
    /* The caller sets these, and zeroes the rest. */
    wm_arena *arena;
    const wm_catalog *catalog; /* indexed */
    const wm_value *metadata;
    bool is_gguf;           /* the metadata is a GGUF's, whatever the catalog was read from */
    wm_members overrides;   /* replace the model's values, where the family has such a setting */
    uint64_t asked_context; /* replaces the model's context length, unless it is zero */
    wm_config_use use;
    bool trusts_ties; /* a stored head that is tied counts as a copy, unread */
    bool keeps_mtp;   /* a mapping to GGUF takes an MTP layer along, if the weights have one */

    wm_config_source source;
    const char *file;
    const char *name;        /* the model type or architecture that it gives, or NULL */
    const wm_family *family; /* NULL if that is unknown */
    const wm_value *whole;   /* the file's object, or NULL */
    const wm_value *given;   /* the same, or inside a wrapper the text model's */
    wm_members settings;     /* all that the family has, with their defaults */
    wm_hparams hparams;
    wm_strings taken_keys;         /* the GGUF's keys that the traits' functions have read */
    wm_members overridden;         /* the model's own values, where an override differs */
    wm_diagnostics diagnostics;    /* for a job that depends on every setting */
    const wm_error *problem;       /* the first setting that was unusable, or NULL */
    const char *missing_scale_key; /* would say what scale the GGUF has folded in; or NULL */
    bool has_unusable_number;
    bool is_out_of_memory;
};

static inline bool wm_is_projector(const wm_config *self)
{
    return self->family && self->family->flags & WM_FAMILY_PROJECTOR;
}

/* The first of a config.json's "architectures", or NULL. */
static inline const char *wm_class_of(const wm_value *config)
{
    const wm_value *names = wm_value_find(config, "architectures");
    bool is_listed = wm_value_type_of(names) == WM_VALUE_ARRAY && names->count;
    return is_listed ? wm_value_string(&names->as.items[0]) : NULL;
}

/* Whether the model's tensors can be mapped to llama.cpp's. */
static inline bool wm_has_rules(const wm_config *config)
{
    return config->family && config->family->parts && !config->problem;
}

/* Succeeds even if the model has no config, or is of an unknown family. */
wm_status wm_read_config(wm_config *self, wm_error *error);
/* The same for an opened model, which reads its config once and keeps it. The caller gets a copy
 * that allocates in `arena`, and lasts no longer than the model. */
wm_status wm_config_of(const wm_model *model, wm_arena *arena, wm_config *config, wm_error *error);
/* The same for the GGUF keys that a draft has at present. */
wm_status wm_config_of_keys(const wm_catalog *draft, wm_config *config, wm_error *error);

/* A key of the GGUF that the config came from, after the architecture's name; or NULL. */
const wm_value *wm_config_key(const wm_config *self, const char *key);
/* For a model whose embedding has that many rows, whatever the config says. */
void wm_resize_vocabulary(wm_config *self, uint64_t rows);
/* For a model that is truncated to its first layers. */
void wm_keep_first_layers(wm_config *self, uint64_t count);

wm_scope wm_scope_at(const wm_config *self, uint64_t layer);
/* The number of layers for which the condition holds. */
uint32_t wm_count_layers(const wm_config *self, wm_condition holds);
/* The first of those, or the number of all layers. */
uint32_t wm_first_layer(const wm_config *self, wm_condition holds);
bool wm_attends(const wm_scope *at);
bool wm_recurs(const wm_scope *at);
bool wm_slides(const wm_scope *at);
bool wm_has_full_attention(const wm_scope *at);

/* All settings as one object: those in the file, overlaid by the family's resolved values. */
wm_status wm_config_object(const wm_config *self, wm_value *object, wm_error *error);
/* For a known family: what its config.json would hold, once the weights have transformers' form. */
wm_status wm_config_document(const wm_config *self, wm_members *members, wm_error *error);

/* What to do about a config that cannot be followed, as a sentence. */
const char *wm_config_remedy(const wm_config *self);
/* Fails unless the family can be converted. */
wm_status wm_require_family(const wm_config *self, wm_error *error);
/* Before a conversion to GGUF: refuses or warns of each setting that llama.cpp would not follow,
 * and limits the context to the length up to which it matches transformers. */
wm_status wm_check_config(wm_config *self, wm_catalog *draft, wm_error *error);
/* llama.cpp's name for the model. */
const char *wm_config_architecture(const wm_config *self);
/* Appends the architecture and its keys. */
wm_status wm_config_keys(const wm_config *self, wm_members *keys, wm_error *error);
/* Before a conversion from GGUF: refuses or warns of each key that the settings do not carry. */
wm_status wm_check_keys(const wm_config *self, wm_catalog *draft, wm_error *error);

#endif
