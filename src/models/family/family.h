/* The family table: one row for each model family, which every command reads. A row gives the
 * settings and their defaults, the GGUF keys, and the tensors in execution order. It maps in both
 * directions between transformers' form and llama.cpp's. Every list ends with an empty item. The
 * rows are in known/, and docs/architecture.md walks through one. */
#ifndef WM_FAMILY_FAMILY_H
#define WM_FAMILY_FAMILY_H

#include "catalog/ledger.h"
#include "family/hparams.h"

typedef struct wm_config wm_config;

/* One layer of a model. Outside the layers it is the first. */
typedef struct wm_scope {
    const wm_config *config;
    const wm_hparams *hp;
    const wm_layer_hparams *layer;
    uint32_t number;
} wm_scope;

typedef bool (*wm_condition)(const wm_scope *at);

/* ---- Tensors ---- */

typedef enum wm_step_kind {
    WM_STEP_END,
    WM_STEP_TRANSPOSE,
    WM_STEP_REARRANGE,
    WM_STEP_TAKE,
    WM_STEP_PUT,
    WM_STEP_PAD,
    WM_STEP_REVERSE,
    WM_STEP_NARROW,
    WM_STEP_AFFINE,
    WM_STEP_NEGATIVE_EXP
} wm_step_kind;

/* One invertible transformation towards GGUF. known/notation.h describes each kind. */
typedef struct wm_step {
    wm_step_kind kind;
    int axis; /* a negative one counts from the end */
    const char *first;
    const char *second;
    double addend;
    double (*factor)(const wm_hparams *hp); /* NULL for 1 */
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
    WM_RULE_FOREIGN = 1 << 6,
    /* llama.cpp runs the model without it. */
    WM_RULE_OPTIONAL = 1 << 7,
    /* For a variant: its '@' numbers shards, which follow each other along the first axis. */
    WM_RULE_SHARDS = 1 << 8,
    /* For a variant: mlx-lm has the tensor so. */
    WM_RULE_MLX = 1 << 9
};

/* In a name, '#' is the layer, and a final '*' is "weight", or "bias" where the part has those.
 * In a source, '@' is the expert: all are stacked along a new first axis before the steps.
 * '<' is the number of the layer before. */
typedef struct wm_rule {
    const char *source;
    const char *target;
    /* Of the source's weight: sizes as in sizes.h, with commas between. Only a projector's may be
     * NULL, where no setting gives it. */
    const char *shape;
    const wm_step *steps;
    unsigned flags;
} wm_rule;

static inline bool wm_is_for_each_expert(const wm_rule *rule)
{
    return strchr(rule->source, '@') && !(rule->flags & WM_RULE_SHARDS);
}

typedef enum wm_bias {
    WM_BIAS_UNSUPPORTED, /* llama.cpp has no place for one */
    WM_BIAS_NEVER,
    WM_BIAS_ALWAYS,
    WM_BIAS_ATTENTION, /* as attention_bias says */
    WM_BIAS_MLP        /* as mlp_bias says */
} wm_bias;

/* Some rules, as one family uses them. */
typedef struct wm_rule_group {
    const wm_rule *rules;
    wm_condition when; /* whether a layer has these tensors; by default each does */
    wm_bias bias;
    const char *layers; /* a size: how many there are; by default num_hidden_layers */
    unsigned flags;     /* for each of the rules */
    /* For an MTP layer: stands for the "layers.#." of a source, and its '#' counts from the first
     * such layer. */
    const char *prefix;
} wm_rule_group;

/* Declares `part` and `rule` for a loop over each rule of some parts, which may be NULL. */
#define FOR_EACH_RULE(parts)                                               \
    for (const wm_rule_group *part = (parts); part && part->rules; part++) \
        for (const wm_rule *rule = part->rules; rule->source; rule++)

/* ---- Settings ---- */

typedef enum wm_hparam_type {
    WM_HPARAM_NONE,
    WM_HPARAM_COUNT,
    WM_HPARAM_REAL,
    WM_HPARAM_FLAG
} wm_hparam_type;

/* A member of wm_hparams. */
typedef struct wm_hparam {
    wm_hparam_type type;
    size_t offset;
} wm_hparam;

enum {
    WM_KEY_OPTIONAL = 1 << 0, /* it is left out where the field is zero */
    WM_KEY_MAY_BE_ZERO = 1 << 1,
    WM_KEY_REPLACES = 1 << 2,  /* the family's other traits neither write nor read that key */
    WM_KEY_READ_BACK = 1 << 3, /* from a GGUF it gives the field, though no setting holds it */
    WM_LENIENT = 1 << 4 /* a setting that is no count, such as a list, leaves the field zero */
};

/* Ties together a setting of config.json, a hyper-parameter, and a GGUF key after the
 * architecture's name. Any of the three may be absent. The field follows the setting, and the key
 * is written from the field, or without one by the trait's `write`. From a GGUF, the key gives the
 * setting. */
typedef struct wm_binding {
    const char *setting;
    wm_hparam field;
    const char *key;
    unsigned flags;
    wm_condition when; /* whether the key is written; by default it is */
} wm_binding;

/* The names that a config may use for a setting. An earlier one wins; the last is written. */
typedef struct wm_setting_aliases {
    const char *setting;
    const char *names[3];
} wm_setting_aliases;

typedef struct wm_checker wm_checker;
typedef struct wm_key_writer wm_key_writer;

/* What several families can have in common, apart from tensors. Any member may be NULL. */
typedef struct wm_trait {
    /* JSON: settings, and what transformers assumes where a config omits them. Only those that are
     * named here, in `fixed` or in `nullable` are read. The members of the rotary parameters are
     * "rope_scaling.NAME". */
    const char *defaults;
    /* JSON: settings that llama.cpp has no key for, each with the values that it runs correctly. */
    const char *fixed;
    const char *const *nullable; /* settings for which an explicit null does not take the default */
    const wm_setting_aliases *aliases;
    const wm_binding *bindings;
    const char *const *harmless; /* globs: settings and GGUF keys that do not affect the output */

    /* Reading, in this order. hooks.h has what these functions call. */
    void (*recover)(wm_config *config); /* settings from a GGUF's keys */
    wm_status (*recover_added)(wm_config *config, wm_error *error); /* and from `added` */
    void (*derive)(wm_config *config);                              /* settings that others imply */
    void (*read)(wm_config *config, wm_hparams *hp); /* the rest, once the layers exist */

    /* Converting to GGUF. */
    void (*check)(wm_checker *check, const wm_hparams *hp);
    void (*write)(wm_key_writer *keys, const wm_hparams *hp);
    wm_status (*add_tensors)(const wm_config *config, wm_catalog *draft, wm_error *error);
    const char *const *added; /* globs: tensors that a GGUF has and the source does not */

    /* Converting from GGUF: adds the tensors that transformers has in place of keys. */
    wm_status (*restore_tensors)(const wm_config *config, wm_catalog *draft, wm_error *error);
} wm_trait;

/* ---- Families ---- */

enum {
    WM_FAMILY_ENCODER = 1 << 0,           /* it gives embeddings, and generates no text */
    WM_FAMILY_OWN_TOKENIZER = 1 << 1,     /* transformers always uses tokenizer_class */
    WM_FAMILY_UNKNOWN_CACHE = 1 << 2,     /* the hyper-parameters do not give its cache */
    WM_FAMILY_SENSITIVE_HEAD = 1 << 3,    /* llama-quantize special-cases its output tensor */
    WM_FAMILY_SHARED_TOKENIZER = 1 << 4,  /* the tokenizer may be in the parent folder */
    WM_FAMILY_ROPE_BY_TYPE = 1 << 5,      /* its sliding layers read only rope_parameters */
    WM_FAMILY_HAS_70B = 1 << 6,           /* llama.cpp treats 80 layers as the 70B model */
    WM_FAMILY_NO_SPACE_PREFIX = 1 << 7,   /* its SentencePiece puts no space before a text */
    WM_FAMILY_MERGED_PIECES = 1 << 8,     /* llama.cpp runs its SentencePiece as BPE merges */
    WM_FAMILY_ENDS_UNWINDOWED = 1 << 9,   /* transformers' last layer has full attention */
    WM_FAMILY_PROJECTOR = 1 << 10,        /* a section of a projector: see projector.h */
    WM_FAMILY_READS_YARN = 1 << 11,       /* llama.cpp reads YaRN's betas and log multiplier */
    WM_FAMILY_UNTRUNCATED_YARN = 1 << 12, /* as published; llama.cpp truncates all the same */
    WM_FAMILY_UNSCALED_WINDOWS = 1 << 13, /* llama.cpp spares its sliding layers attn_factor */
    WM_FAMILY_OPTIONAL_STATE = 1 << 14,   /* llama.cpp runs this hybrid with no recurrent layer */
    WM_FAMILY_TENSOR_SCALES = 1 << 15,    /* llama.cpp applies each matrix's NAME.scale */
    WM_FAMILY_MTP_APART = 1 << 16,        /* b9222 loads no file that has its MTP layer inside */
    WM_FAMILY_ALWAYS_WRAPPED = 1 << 17,   /* in transformers only its first wrapper has a head */
    WM_FAMILY_BY_CLASS = 1 << 18,         /* a config matches this row only if it names the class */
    WM_FAMILY_ONLY_LOGITS = 1 << 19       /* llama.cpp's graph gives no embeddings */
};

/* llama.cpp scores a pair by a softmax at the last token of the prompt, which has {query} and
 * {document}. It is the prompt of models whose chat template has the task's text. */
typedef struct wm_reranker {
    const char *task;
    const char *prompt;
} wm_reranker;

typedef struct wm_family {
    const char *model_type;      /* as config.json has it */
    const char *const *wrappers; /* globs: the model types that have it as their text_config */
    /* For a wrapper with its own row: the model type that is equivalent on text. Its text_config
     * may name that type, and conversion from GGUF writes it. */
    const char *text_type;
    const char *marker; /* a setting that must be true for a config to match this row */
    const char *gguf_name;
    const char *const *other_gguf_names;
    const char *(*choose_gguf_name)(const wm_config *config); /* one of those, or NULL */
    bool (*claims_gguf)(const wm_config *config); /* tells it from other families of its name */
    const char *class_name;                       /* transformers', for conversion from GGUF */
    const char *classifier_name;                  /* the same, for a model that has labels */
    const char *tokenizer_class;                  /* NULL for the generic one */
    const char *root;         /* what transformers puts before the rules' sources */
    const char *saved_layers; /* another name that it saves their "layers." under, or NULL */
    unsigned flags;
    const wm_hparams *hparams;   /* what holds whatever the config says; NULL if all is zero */
    const char *defaults;        /* as a trait's, and before those */
    const char *rope_parameters; /* JSON: the default for a config with no rotary settings */
    const wm_trait *const *traits;
    const wm_rule_group *parts; /* NULL for a family that can be planned for, but not converted */
    const wm_rule_group *mtp_parts; /* of an MTP layer, where llama.cpp drafts with one */
    const char *const *buffers;     /* globs: tensors that are recomputed, or never used */
    const char *const *left_out;    /* globs: tensors of something that the GGUF does not run */
    const char *const *unadapted;   /* globs: where llama.cpp ignores an adapter, or aborts */
    const char *const *unquantised; /* globs: matrices that llama-quantize's mixes leave alone */
    const char *const *sensitive;   /* globs: those that they give Q8_0 */
    const char *unrunnable;         /* names the blocks that eval/ lacks, if there are any */
    const wm_reranker *reranker;
} wm_family;

/* Ends with NULL. */
extern const wm_family *const wm_families[];
/* What is read of a GGUF whose architecture is unknown. */
extern const wm_family wm_unknown_family;

/* The type of the field that any family binds to a GGUF key, after the architecture's name. */
wm_hparam_type wm_type_of_key(const char *key);
/* The first that has this model type, or a wrapper of it. NULL if there is none. */
const wm_family *wm_find_family(const char *model_type);
/* Whether some family that llama.cpp has under that name has the flag. */
bool wm_architecture_has(const char *gguf_name, unsigned flag);

#endif
