/* What a model is: one row for each family, which every command reads. A row gives the settings
 * and their defaults, the GGUF keys, the tensors in their order of execution, and the cache.
 * It runs in both directions, from transformers' form to llama.cpp's and back.
 *
 * Wherever a row needs a number or a condition it has a formula over the settings; formula.h has
 * their grammar. Every list ends with an empty item. The rows are in known/, and
 * docs/architecture.md walks through one. */
#ifndef WM_FAMILY_FAMILY_H
#define WM_FAMILY_FAMILY_H

#include "catalog/ledger.h"

typedef struct wm_config wm_config;

/* ---- Tensors ---- */

typedef enum wm_step_kind {
    WM_STEP_END,
    WM_STEP_TRANSPOSE,
    WM_STEP_REARRANGE,
    WM_STEP_TAKE,
    WM_STEP_PUT,
    WM_STEP_AFFINE,
    WM_STEP_NEGATIVE_EXP
} wm_step_kind;

/* One change on the way to GGUF. Each has an inverse. known/notation.h tells what they do. */
typedef struct wm_step {
    wm_step_kind kind;
    int axis; /* a negative one counts from the end */
    const char *first;
    const char *second;
} wm_step;

enum {
    /* Another spelling of a source. It is read, and never written. */
    WM_RULE_VARIANT = 1 << 0,
    /* Another spelling of a target, which some GGUFs have. */
    WM_RULE_BACK_ONLY = 1 << 1,
    /* The source's name does not begin with the family's root. */
    WM_RULE_OUTSIDE = 1 << 2,
    /* It may be tied to the embedding. */
    WM_RULE_HEAD = 1 << 3,
    /* For a head: llama.cpp uses the embedding, and loads no file that has a head as well. */
    WM_RULE_ALWAYS_TIED = 1 << 4,
    /* For a head: llama.cpp needs one, even if it repeats the embedding. */
    WM_RULE_NEVER_TIED = 1 << 5,
    /* For a variant: it is a quantiser's or MLX's, and transformers does not load it. */
    WM_RULE_FOREIGN = 1 << 6
};

/* In a name, '#' is the layer, and a final '*' is "weight", or "bias" where the part has those.
 * In a source, '@' is the expert: all are stacked along a new first axis before the steps. */
typedef struct wm_rule {
    const char *source;
    const char *target;
    const char *shape; /* of the source's weight: formulas, with commas between */
    const wm_step *steps;
    unsigned flags;
} wm_rule;

/* Some rules, as one family uses them. The formulas may be NULL. */
typedef struct wm_rule_group {
    const wm_rule *rules;
    const char *when;   /* whether a layer has these tensors; by default each does */
    const char *bias;   /* whether they have biases; by default llama.cpp has no place for any */
    const char *layers; /* how many there are; by default num_hidden_layers */
    unsigned flags;     /* for each of the rules */
} wm_rule_group;

/* ---- Settings ---- */

/* Gives a value to a setting that has none. A name that begins with '$' is not transformers', and
 * is neither read from a config nor shown in one. */
typedef struct wm_definition {
    const char *name;
    const char *formula; /* if it mentions `layer` outside any function, the value is a list */
} wm_definition;

enum {
    WM_KEY_MAY_BE_ZERO = 1 << 0,
    WM_KEY_BY_LAYER = 1 << 1, /* an array, with an item for each layer */
    WM_KEY_LIST = 1 << 2,     /* an array, which the formula gives whole */
    WM_KEY_REPLACES = 1 << 3  /* any key of that name in the family's other traits is void */
};

/* A GGUF key, after the architecture's name. Where the formula is just a setting, the way back
 * takes that setting from the key. */
typedef struct wm_key {
    const char *name;
    const char *formula;
    wm_dtype dtype;   /* WM_DTYPE_UNKNOWN for a string */
    const char *when; /* NULL: always */
    unsigned flags;
} wm_key;

/* What must hold for llama.cpp to give transformers' answers. If it does not, the message is the
 * config's name and the words, in which each {formula} is replaced by its value. */
typedef struct wm_check {
    const char *formula;
    wm_code code;
    const char *words;
    bool is_recorded; /* the GGUF has all that is needed, and it is llama.cpp that departs */
} wm_check;

/* Where `when` holds, llama.cpp gives transformers' answers only for so many tokens. The message
 * begins as a check's does. */
typedef struct wm_context_limit {
    const char *when;
    const char *tokens;
    const char *words;
} wm_context_limit;

/* The names that a config may use for a setting. An earlier one wins; the last is written. */
typedef struct wm_spelling {
    const char *setting;
    const char *names[3];
} wm_spelling;

/* What several families can have in common, apart from tensors. Any member may be NULL. */
typedef struct wm_trait {
    /* JSON: settings, and what transformers assumes where a config is silent. Only those that are
     * named here, in `fixed` or in `derived` are read. The members of the rotary parameters are
     * "rope_scaling.NAME", and "$rope_parameters" stands in for a config that has none. */
    const char *defaults;
    /* JSON: settings that llama.cpp has no key for, each with the values that it suits. */
    const char *fixed;
    const wm_spelling *spellings;
    const wm_definition *derived;   /* where a config has null, or is silent with no default */
    const wm_definition *recovered; /* from a GGUF, before any default */
    /* On the way back, these replace the values that go with the GGUF's rescaled weights. */
    const wm_definition *unfolded;
    const wm_key *keys;
    const wm_check *checks;
    const wm_context_limit *limits;
    const char *const *harmless; /* globs: settings, and GGUF keys, that change no answer */

    /* For what no table can say. */
    wm_status (*read)(wm_config *config, wm_error *error); /* of a config.json, before `derived` */
    wm_status (*add_tensors)(const wm_config *config, wm_catalog *draft, wm_error *error);
    wm_status (*recover)(wm_config *config, wm_error *error); /* after `recovered` */
    const char *const *added;                                 /* in a GGUF, and no source's */
} wm_trait;

/* ---- Families ---- */

enum {
    WM_FAMILY_ENCODER = 1 << 0,        /* it gives embeddings, and generates no text */
    WM_FAMILY_OWN_TOKENIZER = 1 << 1,  /* transformers uses tokenizer_class, whatever files name */
    WM_FAMILY_LATENT_CACHE = 1 << 2,   /* it caches one compressed vector for each token */
    WM_FAMILY_SENSITIVE_HEAD = 1 << 3, /* llama-quantize's mixes treat it apart */
    WM_FAMILY_SHARED_TOKENIZER = 1 << 4, /* that may lie in the folder above */
    WM_FAMILY_ROPE_BY_TYPE = 1 << 5,     /* only rope_parameters reach its sliding layers */
    WM_FAMILY_HAS_70B = 1 << 6,          /* llama.cpp takes eighty layers for that size */
    WM_FAMILY_SCALED_TOKENS = 1 << 7,    /* embeddings are multiplied by the root of their width */
    WM_FAMILY_MERGED_PIECES = 1 << 8,    /* llama.cpp runs its SentencePiece by the merges */
    WM_FAMILY_ENDS_UNWINDOWED = 1 << 9,  /* in transformers its last layer never slides */
    WM_FAMILY_PROJECTOR = 1 << 10        /* it stands for a section of one: see projector.h */
};

/* The cache of a family that says nothing else. Any value but a number leaves it unknown. */
#define WM_USUAL_CACHE \
    "num_key_value_heads[layer] * (head_dim + (@attention.value_length ?? head_dim))"

typedef struct wm_family {
    const char *model_type;      /* as config.json has it */
    const char *const *wrappers; /* globs: the model types that have it as their text_config */
    /* Of a wrapper that has a row of its own: the model type that gives the same answers to text.
     * Its text_config may name that, and the way back does. */
    const char *text_type;
    const char *marker; /* a setting: only a config that has it on is this row's */
    const char *gguf_name;
    /* Architectures that llama.cpp has in its place: the first whose formula holds is written. */
    const wm_definition *other_gguf_names;
    const char *gguf_when;       /* tells it from the plainest family of that gguf_name */
    const char *class_name;      /* in transformers, for the way back */
    const char *classifier_name; /* the same, for a model that has $labels */
    const char *tokenizer_class; /* NULL for the generic one */
    const char *root;            /* what transformers puts before the rules' sources */
    unsigned flags;
    const char *defaults; /* as a trait's, and before those */
    const wm_trait *const *traits;
    const wm_rule_group *parts;   /* NULL for a family that can be planned for, but not converted */
    const char *const *buffers;   /* globs: tensors that are worked out afresh, or never used */
    const char *const *left_out;  /* globs: tensors of something that the GGUF does not run */
    const char *const *unadapted; /* globs: where llama.cpp ignores an adapter, or aborts */
    const char *cached;           /* values for each token in a layer; NULL: the usual */
    const char *window; /* the most tokens that a layer keeps; NULL: as layer_types says */
    const char *state;  /* values that a recurrent layer keeps, whatever the context */
} wm_family;

/* Ends with NULL. */
extern const wm_family *const wm_families[];
/* What is read of a GGUF whose architecture is unknown. */
extern const wm_family wm_unknown_family;

/* The first that has this model type, or a wrapper of it. NULL if there is none. */
const wm_family *wm_find_family(const char *model_type);

#endif
