/* The family table: one row for each model family, which every command reads. A row gives the
 * settings and their defaults, the GGUF keys, the tensors in execution order, and the KV cache. It
 * maps in both directions between transformers' form and llama.cpp's. Its numbers and conditions
 * are formulas over the settings; formula.h has their grammar. Every list ends with an empty item.
 * The rows are in known/, and docs/architecture.md walks through one. */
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

/* One invertible transformation towards GGUF. known/notation.h describes each kind. */
typedef struct wm_step {
    wm_step_kind kind;
    int axis; /* a negative one counts from the end */
    const char *first;
    const char *second;
} wm_step;

enum {
    /* An alternative name or layout of a source. It is read, and never written. */
    WM_RULE_VARIANT = 1 << 0,
    /* An alternative name or layout of a target, which some GGUFs have. */
    WM_RULE_BACK_ONLY = 1 << 1,
    /* The source's name does not begin with the family's root. */
    WM_RULE_OUTSIDE = 1 << 2,
    /* The LM head, which may be tied to the embedding. */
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
    WM_KEY_REPLACES = 1 << 3  /* overrides any key of that name in the family's other traits */
};

/* A GGUF key, after the architecture's name. Where the formula is just a setting, conversion from
 * GGUF takes that setting from the key. */
typedef struct wm_key {
    const char *name;
    const char *formula;
    wm_dtype dtype;   /* WM_DTYPE_UNKNOWN for a string */
    const char *when; /* NULL: always */
    unsigned flags;
} wm_key;

/* A condition for llama.cpp to match transformers' output. If it fails, the diagnostic is the
 * config's name and then `message`, with each {formula} replaced by its value. */
typedef struct wm_check {
    const char *formula;
    wm_code code;
    const char *message;
    bool is_recorded; /* the GGUF records the setting, but llama.cpp does not follow it */
} wm_check;

/* Where `when` holds, llama.cpp matches transformers only up to `tokens` tokens. The message is
 * formed as a check's is. */
typedef struct wm_context_limit {
    const char *when;
    const char *tokens;
    const char *message;
} wm_context_limit;

/* The names that a config may use for a setting. An earlier one wins; the last is written. */
typedef struct wm_setting_aliases {
    const char *setting;
    const char *names[3];
} wm_setting_aliases;

/* What several families can have in common, apart from tensors. Any member may be NULL. */
typedef struct wm_trait {
    /* JSON: settings, and what transformers assumes where a config omits them. Only those that are
     * named here, in `fixed` or in `derived` are read. The members of the rotary parameters are
     * "rope_scaling.NAME", and "$rope_parameters" is the default for a config that has none. */
    const char *defaults;
    /* JSON: settings that llama.cpp has no key for, each with the values that it runs correctly. */
    const char *fixed;
    const wm_setting_aliases *aliases;
    const wm_definition *derived;   /* for a setting that is null, or absent with no default */
    const wm_definition *recovered; /* from a GGUF, before any default */
    /* From GGUF, these restore the settings that were folded into rescaled weights. */
    const wm_definition *unfolded;
    const wm_key *keys;
    const wm_check *checks;
    const wm_context_limit *limits;
    const char *const *harmless; /* globs: settings and GGUF keys that do not affect the output */

    /* Hooks, for what the tables cannot express. */
    wm_status (*read)(wm_config *config, wm_error *error); /* of a config.json, before `derived` */
    wm_status (*add_tensors)(const wm_config *config, wm_catalog *draft, wm_error *error);
    wm_status (*recover)(wm_config *config, wm_error *error); /* after `recovered` */
    const char *const *added; /* tensors that a GGUF has and the source does not */
} wm_trait;

/* ---- Families ---- */

enum {
    WM_FAMILY_ENCODER = 1 << 0,          /* it gives embeddings, and generates no text */
    WM_FAMILY_OWN_TOKENIZER = 1 << 1,    /* transformers always uses tokenizer_class */
    WM_FAMILY_LATENT_CACHE = 1 << 2,     /* MLA: one compressed vector for each token */
    WM_FAMILY_SENSITIVE_HEAD = 1 << 3,   /* llama-quantize special-cases its output tensor */
    WM_FAMILY_SHARED_TOKENIZER = 1 << 4, /* the tokenizer may be in the parent folder */
    WM_FAMILY_ROPE_BY_TYPE = 1 << 5,     /* its sliding layers read only rope_parameters */
    WM_FAMILY_HAS_70B = 1 << 6,          /* llama.cpp treats 80 layers as the 70B model */
    WM_FAMILY_SCALED_TOKENS = 1 << 7,    /* embeddings are scaled by sqrt(hidden_size) */
    WM_FAMILY_MERGED_PIECES = 1 << 8,    /* llama.cpp runs its SentencePiece as BPE merges */
    WM_FAMILY_ENDS_UNWINDOWED = 1 << 9,  /* transformers' last layer has full attention */
    WM_FAMILY_PROJECTOR = 1 << 10        /* a section of a projector: see projector.h */
};

/* The default KV cache values per token in a layer. A result that is no number means unknown. */
#define WM_DEFAULT_CACHE \
    "num_key_value_heads[layer] * (head_dim + (@attention.value_length ?? head_dim))"

typedef struct wm_family {
    const char *model_type;      /* as config.json has it */
    const char *const *wrappers; /* globs: the model types that have it as their text_config */
    /* For a wrapper with its own row: the model type that is equivalent on text. Its text_config
     * may name that type, and conversion from GGUF writes it. */
    const char *text_type;
    const char *marker; /* a setting that must be true for a config to match this row */
    const char *gguf_name;
    /* Alternatives to gguf_name: the first whose formula holds is written. */
    const wm_definition *other_gguf_names;
    const char *gguf_when;       /* a formula that tells it from other families of that gguf_name */
    const char *class_name;      /* transformers' class, for conversion from GGUF */
    const char *classifier_name; /* the same, for a model that has $labels */
    const char *tokenizer_class; /* NULL for the generic one */
    const char *root;            /* what transformers puts before the rules' sources */
    unsigned flags;
    const char *defaults; /* as a trait's, and before those */
    const wm_trait *const *traits;
    const wm_rule_group *parts;   /* NULL for a family that can be planned for, but not converted */
    const char *const *buffers;   /* globs: tensors that are recomputed, or never used */
    const char *const *left_out;  /* globs: tensors of something that the GGUF does not run */
    const char *const *unadapted; /* globs: where llama.cpp ignores an adapter, or aborts */
    const char *cached;           /* KV cache values per token in a layer; NULL: the default */
    const char *window;           /* a layer's sliding window; NULL: as layer_types says */
    const char *state;            /* values that a recurrent layer keeps, whatever the context */
} wm_family;

/* Ends with NULL. */
extern const wm_family *const wm_families[];
/* What is read of a GGUF whose architecture is unknown. */
extern const wm_family wm_unknown_family;

/* The first that has this model type, or a wrapper of it. NULL if there is none. */
const wm_family *wm_find_family(const char *model_type);

#endif
