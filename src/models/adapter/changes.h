/* An adapter as a list of changes, one for each tensor. Private to this folder. */
#ifndef WM_ADAPTER_CHANGES_H
#define WM_ADAPTER_CHANGES_H

#include "adapter/adapter.h"
#include "adapter/patterns.h"
#include "family/config.h"
#include "family/names.h"
#include "tensor/product.h"

#define WM_PEFT_ROOT "base_model.model."
#define WM_SAVE_AGAIN "Save or download it again."
#define WM_UNKNOWN_SETTING                                                                   \
    "which is not known, and may change what the adapter does. Merge it with the tool that " \
    "trained it."

typedef enum wm_factor_form {
    WM_FORM_LINEAR,    /* B A, or for some layers its transpose */
    WM_FORM_EMBEDDING, /* the transpose of B A */
    WM_FORM_PARAMETER  /* B A; for stacked experts, A and B pack every expert's factors */
} wm_factor_form;

/* The change to one tensor. Its parts apply in this order, and any may be NULL. */
typedef struct wm_change {
    const char *name; /* of the tensor, as the adapter names it */
    const wm_tensor *replacement;
    const wm_tensor *rows;
    const wm_value *row_numbers; /* those that the rows replace */
    const wm_tensor *a;
    const wm_tensor *b;
    int64_t rank;
    double scale;
    const wm_tensor *magnitudes; /* DoRA's */
    const wm_tensor *addend;     /* scaled, and added to a bias */
    wm_factor_form form;
    bool was_trained; /* the replacement was trained, and is not a copy of the initial weight */
    bool is_done;
} wm_change;

typedef enum wm_stack_order {
    WM_STACK_UNKNOWN,
    WM_STACK_AS_STORED, /* B A has the shape of the stored matrix */
    WM_STACK_TRANSPOSED
} wm_stack_order;

typedef struct wm_adapter {
    wm_catalog *catalog; /* the job's: it owns the arena, and gets the warnings */
    wm_error *error;
    const wm_catalog *file;
    const char *name;
    double scale; /* the caller's */

    const char *architecture; /* of a GGUF, whose names are then llama.cpp's; or NULL */
    const wm_value *config;   /* PEFT's or mlx-lm's, or NULL */
    const char *config_file;
    bool is_mlx;
    bool is_dora;
    double alpha;
    bool is_transposed;   /* the config's fan_in_fan_out */
    bool keeps_head_tied; /* the LM head gets the same change as the embedding */
    wm_targets modules;
    wm_targets excluded;
    wm_targets parameters;
    wm_name_set parameter_names; /* the last segments of those */
    wm_patterns ranks;
    wm_patterns alphas;
    wm_stack_order stack_order;
    NAME_MAP(wm_change) changes;

    /* wm_check_base() sets these. */
    const char *base_name;  /* as the adapter has it, or NULL */
    const char *model_type; /* of the base, or NULL */
    const char *advice;     /* for errors where adapter and base do not match */
} wm_adapter;

/* ---- Reading ---- */

/* Set the fields from `catalog` to `scale`, and zero the rest. `self` must not move afterwards. */
wm_status wm_read_adapter(wm_adapter *self);
/* Leaves the config NULL if there is none. */
wm_status wm_find_adapter_config(wm_adapter *self);

/* Each reader records the tensors that it does not recognise in `unknown`. */
wm_status wm_read_peft(wm_adapter *self, wm_ledger *unknown);
wm_status wm_read_mlx(wm_adapter *self, wm_ledger *unknown);

/* Finds or adds the change to a tensor. The pointer is valid until the next call. */
wm_status wm_change_for(wm_adapter *self, const char *name, wm_change **change);
/* Sets a part of a change, which must not have it yet. */
wm_status wm_put_part(const wm_adapter *self, const wm_tensor **place, const wm_tensor *tensor);
wm_status wm_check_adapter_settings(const wm_adapter *self, const wm_value *settings,
                                    const wm_ledger_rule *rules);
/* A module's rank, alpha or scale from the patterns, or else `usual`. `what` names it in errors. */
wm_status wm_module_setting(const wm_adapter *self, const wm_patterns *patterns,
                            const wm_value *usual, const char *what, const char *module,
                            double *number);

wm_status wm_read_peft_config(wm_adapter *self);
/* Gives a change the rank and the scale that the config has for a module or a parameter. */
wm_status wm_scale_change(const wm_adapter *self, const char *key, wm_change *change);
/* Whether a tensor is in one of modules_to_save. */
bool wm_is_saved_whole(const wm_adapter *self, const char *name);
/* Whether PEFT would have saved something for a tensor of the base. Where the config leaves that
 * open, it goes by whether the adapter has that tensor in other layers. */
bool wm_peft_declares(const wm_adapter *self, const char *name, bool is_matrix,
                      bool is_in_other_layers);
bool wm_mlx_declares(const wm_adapter *self, uint64_t layer, uint64_t depth);
/* Whether B has each expert's columns side by side, where PEFT interleaves them. */
wm_status wm_is_grouped_by_expert(const wm_adapter *self, const wm_change *change,
                                  bool *is_grouped);
/* Gives each expert a change of its own, unless the base has MLX's stacks too. */
wm_status wm_unstack_mlx_experts(wm_adapter *self, const wm_catalog *base);
/* For the state dict of a whole PeftModel: moves the adapter's tensors to an empty draft, and
 * restores the base's names on the rest. */
wm_status wm_split_peft_model(wm_catalog *model, wm_catalog *adapter, wm_error *error);

/* ---- Matching changes to the base's tensors ---- */

/* Finds a catalog's tensors by name, ignoring the prefixes that wrappers add. */
typedef struct wm_finder {
    wm_catalog *catalog;
    const wm_family *family; /* or NULL */
    NAME_MAP(size_t) positions;
} wm_finder;

/* The name without the prefixes that differ between model classes. */
wm_short_name wm_lookup_key(const wm_family *family, const char *name);
wm_status wm_finder_start(wm_finder *self, wm_error *error);
/* NULL if no tensor has such a name, or if several do. */
wm_entry *wm_finder_find(const wm_finder *self, const char *name);
/* Appends a copy of a tensor to the catalog, under that name. */
wm_status wm_finder_add(wm_finder *self, const wm_tensor *tensor, const char *name,
                        wm_error *error);

/* Infers the adapter's stack_order from stacked experts whose matrices are not square. */
void wm_infer_stack_order(wm_adapter *self, const wm_finder *base);
/* The factors whose product has the weight's shape; for a convolution, flattened after the first
 * axis. *is_transposed is set if the weight's rows are the layer's inputs. */
wm_status wm_fit_factors(const wm_adapter *self, const wm_change *change, const wm_family *family,
                         const wm_tensor *weight, wm_product *product, bool *is_transposed);
/* Whether F32 represents all of the tensor's values. */
bool wm_fits_in_f32(const wm_tensor *tensor);
/* Applies a change to a weight, without rounding. `original` is the weight before any adapter. */
wm_status wm_apply_change(const wm_adapter *self, const wm_change *change, const wm_family *family,
                          const wm_tensor *original, wm_tensor **weight);

/* ---- A base whose tensor names differ from the adapter's ---- */

/* Maps between the base's names and the adapter's, through llama.cpp's. */
typedef struct wm_bridge {
    wm_config base;
    wm_config other;         /* for Meta's params: the same model, read from its GGUF's keys */
    wm_config *common;       /* one of the two */
    wm_value keys;           /* that `other` is read from */
    const wm_family *family; /* of `common`; NULL if it has no rules */
} wm_bridge;

/* `self` must not move afterwards. */
wm_status wm_bridge_start(wm_bridge *self, wm_arena *arena, const wm_model *base, wm_error *error);
/* These map a draft: from the base's names to llama.cpp's, from those to the names of the changes
 * not yet applied, and from llama.cpp's back to the base's. */
wm_status wm_bridge_from_base(wm_bridge *self, wm_catalog *draft, wm_error *error);
wm_status wm_bridge_to_adapter(wm_bridge *self, const wm_adapter *adapter, wm_catalog *draft);
wm_status wm_bridge_to_base(wm_bridge *self, wm_catalog *draft, wm_error *error);

/* An indexed draft with the catalog's tensors. */
wm_status wm_copy_catalog(wm_arena *arena, const wm_catalog *catalog, wm_catalog *draft,
                          wm_error *error);

/* ---- Validation ---- */

/* Refuses a base that is known not to be the one that the adapter was trained on. */
wm_status wm_check_base(wm_adapter *self, const wm_bridge *bridge);
/* Refuses an adapter that lacks a tensor its config declares. `base` has the adapter's names. */
wm_status wm_check_coverage(const wm_adapter *adapter, const wm_bridge *bridge,
                            const wm_finder *base);
/* Refuses changes that were not applied, except those to tensors that the model does not run. */
wm_status wm_check_unapplied_changes(const wm_adapter *self, const wm_bridge *bridge,
                                     bool is_for_gguf);

/* ---- The embedding and the LM head ---- */

typedef struct wm_embeddings {
    wm_short_name embedding; /* "" if there is none */
    wm_short_name head;
    bool are_tied;
    bool are_always_tied; /* in llama.cpp */
} wm_embeddings;

/* Gives transformers' names for the two. */
wm_embeddings wm_find_embeddings(const wm_bridge *bridge, const wm_finder *base);
/* NULL if the adapter does nothing to that tensor. */
wm_change *wm_find_change(const wm_adapter *self, const wm_family *family, const char *name);

#endif
