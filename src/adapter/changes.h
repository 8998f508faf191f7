/* An adapter, as what it does to each tensor. This is shared among the files of this folder. */
#ifndef WM_ADAPTER_CHANGES_H
#define WM_ADAPTER_CHANGES_H

#include "family/config.h"
#include "family/names.h"
#include "model/model.h"
#include "tensor/product.h"

#define WM_OWN_BASE "Use the model that the adapter was trained on."

typedef enum wm_factor_form {
    WM_FORM_LINEAR,    /* B A, or for some layers its transpose */
    WM_FORM_EMBEDDING, /* the transpose of B A */
    WM_FORM_PARAMETER  /* B A; for a stack, every matrix's factors are packed into those two */
} wm_factor_form;

/* Its parts apply in this order. Any tensor may be NULL. */
typedef struct wm_change {
    const char *name; /* of the tensor, as the adapter spells it */
    const wm_tensor *replacement;
    bool was_trained; /* the replacement was; otherwise it is what training began with */
    const wm_tensor *rows;
    const wm_value *row_numbers; /* those that the rows replace */
    const wm_tensor *a;
    const wm_tensor *b;
    wm_factor_form form;
    int64_t rank;
    double scale;
    const wm_tensor *magnitudes; /* DoRA's */
    const wm_tensor *addend;     /* to a bias, times the scale */
    bool is_done;
} wm_change;

typedef enum wm_stack_order {
    WM_STACK_UNKNOWN,
    WM_STACK_AS_STORED, /* B A has the shape of the stored matrix */
    WM_STACK_TRANSPOSED
} wm_stack_order;

typedef struct wm_adapter {
    wm_catalog *catalog; /* of the job: it has the memory, and gets the warnings */
    wm_error *error;
    const wm_catalog *file;
    const char *name;
    double scale; /* the caller's */

    const char *architecture; /* of a GGUF, whose names are then llama.cpp's; or NULL */
    const wm_value *config;   /* PEFT's, or NULL */
    double alpha;
    bool is_transposed;   /* its config's word on the layers */
    bool keeps_ends_tied; /* it does to the head what it does to the embedding */
    wm_stack_order stack_order;
    wm_name_set names;
    VECTOR(wm_change) changes;
} wm_adapter;

/* ---- Reading. The fields before the gap are set, and the rest are zero. ---- */

wm_status wm_read_peft(wm_adapter *self);
wm_status wm_read_gguf_adapter(wm_adapter *self);

/* Reads and checks adapter_config.json. */
wm_status wm_read_peft_config(wm_adapter *self);
/* Gives a change the rank and the scale that the config has for a module or a parameter. */
wm_status wm_scale_change(const wm_adapter *self, const char *key, wm_change *change);

/* ---- Fitting ---- */

/* Finds a catalog's tensors by another spelling of their names. */
typedef struct wm_finder {
    wm_catalog *catalog;
    const wm_family *family; /* or NULL */
    wm_name_set keys;
    VECTOR(size_t) positions;
} wm_finder;

wm_status wm_finder_start(wm_finder *self, wm_error *error);
/* NULL if no tensor has such a name, or if several do. */
wm_entry *wm_finder_find(const wm_finder *self, const char *name);
/* Appends a copy of a tensor to the catalog, under that name. */
wm_status wm_finder_add(wm_finder *self, const wm_tensor *tensor, const char *name,
                        wm_error *error);

/* Learns the adapter's stack_order from any stack that is not square. */
void wm_study_stacks(wm_adapter *self, const wm_finder *base);
/* The factors whose product has the shape of the weight, or for filters its first axis and then
 * all the others as one. *is_transposed tells that the weight's rows are the layer's inputs. */
wm_status wm_fit_factors(const wm_adapter *self, const wm_change *change, const wm_family *family,
                         const wm_tensor *weight, wm_product *product, bool *is_transposed);
/* Whether F32 holds all of its values. */
bool wm_sums_in_f32(const wm_tensor *tensor);
/* What the change makes of a weight, before any rounding. `original` is that weight as it was
 * before any adapter. */
wm_status wm_apply_change(const wm_adapter *self, const wm_change *change, const wm_family *family,
                          const wm_tensor *original, wm_tensor **weight);

/* ---- A base that spells its tensors otherwise ---- */

/* The two meet under llama.cpp's names. */
typedef struct wm_bridge {
    wm_config base;
    wm_config other;         /* for Meta's params: the same model, read from its GGUF's keys */
    wm_config *common;       /* one of the two */
    wm_value keys;           /* that `other` is read from */
    const wm_family *family; /* of `common`; NULL if it has no rules */
} wm_bridge;

/* It must then stay where it is. */
wm_status wm_bridge_start(wm_bridge *self, wm_arena *arena, const wm_model *base, wm_error *error);
/* Each of these changes a draft: from the base's spelling to llama.cpp's, from that to the one of
 * the changes that are not done, and from llama.cpp's back to the base's. */
wm_status wm_bridge_from_base(wm_bridge *self, wm_catalog *draft, wm_error *error);
wm_status wm_bridge_to_adapter(wm_bridge *self, const wm_adapter *adapter, wm_catalog *draft);
wm_status wm_bridge_to_base(wm_bridge *self, wm_catalog *draft, wm_error *error);

/* An indexed draft with the catalog's tensors. */
wm_status wm_copy_catalog(wm_arena *arena, const wm_catalog *catalog, wm_catalog *draft,
                          wm_error *error);
/* Refuses the changes that are not done, or warns of those to something that a GGUF leaves out. */
wm_status wm_settle_changes(const wm_adapter *self, const wm_bridge *bridge, bool is_for_gguf);

/* ---- The embedding and the head ---- */

typedef struct wm_ends {
    wm_short_name embedding; /* "" if there is none */
    wm_short_name head;
    bool are_tied;
} wm_ends;

/* Their names are as transformers has them. */
wm_ends wm_find_ends(const wm_bridge *bridge, const wm_finder *base);
/* NULL if the adapter does nothing to that tensor. */
wm_change *wm_find_change(const wm_adapter *self, const wm_family *family, const char *name);

#endif
