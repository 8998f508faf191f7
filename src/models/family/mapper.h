/* What the two directions of a mapping share. A mapping goes through the rules, claims the input
 * that each one names, takes its steps, and files the piece under the name of its output. In the
 * end the pieces of each output are joined. */
#ifndef WM_FAMILY_MAPPER_H
#define WM_FAMILY_MAPPER_H

#include "family/mapping.h"
#include "family/names.h"
#include "family/steps.h"

#define WM_EMBEDDING_NAME "token_embd.weight"

/* A rule, for one layer's weight or bias. */
typedef struct wm_site {
    const wm_rule_group *part;
    const wm_rule *rule;
    unsigned flags; /* the rule's and the part's */
    uint64_t layer;
    bool is_bias;
} wm_site;

typedef struct wm_output {
    wm_site site; /* of the first piece */
    VECTOR(wm_mapped_tensor) pieces;
} wm_output;

/* Set the fields before the gap, and zero the rest. */
typedef struct wm_mapper {
    const wm_config *config;
    wm_catalog *draft;
    wm_error *error;
    bool is_backwards;
    bool is_lenient;          /* what llama.cpp would not load is kept */
    wm_ledger *unused_biases; /* these three are for the way to GGUF */
    wm_ledger *absent_biases;
    wm_ledger *unplaced_biases;
    const wm_name_set *spelling; /* on the way back: the names for which variants are written */

    wm_name_set input_names; /* in the order of the draft's entries */
    bool *is_claimed;
    const bool *is_spoken_for; /* by a variant */
    wm_name_set output_names;
    VECTOR(wm_output) outputs;
    wm_short_name first_missing;
    wm_catalog result;
} wm_mapper;

typedef wm_status (*wm_site_fn)(wm_mapper *self, const wm_site *site);

wm_status wm_mapper_start(wm_mapper *self);
/* Visits each rule in each layer that has it: for the weight, and then for any bias. */
wm_status wm_each_site(wm_mapper *self, wm_site_fn visit);
wm_scope wm_scope_at(const wm_mapper *self, const wm_site *site);
/* Whether the config gives the site's part biases. */
wm_status wm_expects_bias(const wm_mapper *self, const wm_site *site, bool *expects);

/* NULL if there is none. */
wm_tensor *wm_find_input(const wm_mapper *self, const char *bare_name);
wm_tensor *wm_claim_input(wm_mapper *self, const char *bare_name);
/* Enters the full names of those that nothing has claimed. */
wm_status wm_enter_unclaimed(const wm_mapper *self, wm_ledger *ledger);
/* After its last layer a model may have as many as `setting` says that only draft tokens ahead.
 * *beyond is the first unclaimed tensor of a still later layer, or NULL. */
wm_status wm_leave_drafting_layers_out(wm_mapper *self, const char *setting, const char **beyond);
/* `tensor` has transformers' form. */
wm_status wm_check_shape(const wm_mapper *self, const wm_site *site, const wm_tensor *tensor);

wm_status wm_file_piece(wm_mapper *self, const wm_site *site, wm_tensor *input);
/* Whether the site's output has the piece that it would give. */
wm_status wm_has_piece(const wm_mapper *self, const wm_site *site, bool *has);
/* Tensors of different dtypes are joined as F32. The axis may be WM_NEW_STACK. The list may be
 * changed. */
wm_status wm_join_tensors(const wm_mapper *self, const wm_tensor **tensors, size_t count,
                          size_t axis, wm_tensor **joined);
wm_status wm_join_pieces(const wm_mapper *self, wm_output *output, wm_tensor **joined);

wm_status wm_emit(wm_mapper *self, const wm_tensor *tensor, const char *name);
/* Gives the draft what was emitted. */
wm_status wm_mapper_finish(wm_mapper *self);

#endif
