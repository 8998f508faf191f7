/* State shared by both directions of a mapping. For each rule, a mapping claims the input that it
 * names, applies its steps, and adds the resulting piece to its output. Finally each output's
 * pieces are concatenated. */
#ifndef WM_GGUF_MAPPER_H
#define WM_GGUF_MAPPER_H

#include "family/names.h"
#include "gguf/mapping.h"
#include "gguf/steps.h"

#define WM_EMBEDDING_NAME "token_embd.weight"

/* A rule, for one layer's weight or bias. */
typedef struct wm_site {
    const wm_rule_group *part;
    const wm_rule *rule;
    unsigned flags; /* the rule's and the part's */
    uint64_t layer;
    bool is_bias;
    uint64_t mtp_layer; /* for an MTP layer, its number among those */
} wm_site;

/* The bare name that the site's tensor has in transformers' form. */
wm_short_name wm_source_at(const wm_site *site, uint64_t expert);
wm_short_name wm_target_at(const wm_site *site);

typedef struct wm_mapped_output {
    wm_site site; /* of the first piece */
    VECTOR(wm_mapped_tensor) pieces;
} wm_mapped_output;

/* Set the fields above the blank line, and zero the rest. */
typedef struct wm_mapper {
    const wm_config *config;
    wm_catalog *draft;
    wm_error *error;
    bool is_backwards;
    bool is_lenient;          /* what llama.cpp would not load is kept */
    uint32_t mtp_layers;      /* that are mapped too */
    wm_ledger *unused_biases; /* these three are for mapping to GGUF */
    wm_ledger *absent_biases;
    wm_ledger *unplaced_biases;
    const wm_name_set *variant_names; /* from GGUF: the names for which variants are written */

    wm_name_set input_names; /* in the order of the draft's entries */
    bool *is_claimed;
    const bool *is_claimed_by_variant; /* by input: whether a variant has claimed it */
    NAME_MAP(wm_mapped_output) outputs;
    wm_short_name first_missing;
    wm_catalog result;
} wm_mapper;

typedef wm_status (*wm_site_fn)(wm_mapper *self, const wm_site *site);

wm_status wm_mapper_start(wm_mapper *self);
/* Visits each rule in each layer that has it: for the weight, and then for any bias. */
wm_status wm_each_site(wm_mapper *self, wm_site_fn visit);
/* The last part of that, in the MTP layers. */
wm_status wm_each_mtp_site(wm_mapper *self, wm_site_fn visit);
/* Whether the config gives the site's part biases. */
bool wm_expects_bias(const wm_mapper *self, const wm_site *site);

/* NULL if there is none. */
wm_tensor *wm_find_input(const wm_mapper *self, const char *bare_name);
wm_tensor *wm_claim_input(wm_mapper *self, const char *bare_name);
/* Records the full names of the unclaimed inputs in a new ledger. */
wm_status wm_enter_unclaimed(const wm_mapper *self, wm_ledger *ledger);
/* Leaves out what is unclaimed of the MTP layers after the last layer. *beyond is the first
 * unclaimed tensor of a still later layer, or NULL. */
wm_status wm_drop_mtp_layers(wm_mapper *self, const char **beyond);
/* `tensor` has transformers' form. */
wm_status wm_check_shape(const wm_mapper *self, const wm_site *site, const wm_tensor *tensor);

wm_status wm_add_piece(wm_mapper *self, const wm_site *site, wm_tensor *input);
/* Whether the site's output has the piece that it would give. */
wm_status wm_has_piece(const wm_mapper *self, const wm_site *site, bool *has);
/* Tensors of different dtypes are joined as F32. The axis may be WM_NEW_STACK. The list may be
 * changed. */
wm_status wm_join_tensors(const wm_mapper *self, const wm_tensor **tensors, size_t count,
                          size_t axis, wm_tensor **joined);
wm_status wm_join_pieces(const wm_mapper *self, wm_mapped_output *output, wm_tensor **joined);

wm_status wm_emit(wm_mapper *self, const wm_tensor *tensor, const char *name);
/* Replaces the draft's tensors with those emitted. */
wm_status wm_mapper_finish(wm_mapper *self);

#endif
