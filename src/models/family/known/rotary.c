/* RoPE, and the kinds of RoPE scaling that llama.cpp has keys for. */
#include "family/known/common.h"

/* Some of Ollama's files have another key. Without either, llama.cpp assumes this base. */
#define USUAL_BASE {"rope_theta", "@rope.global.freq_base ?? 10000.0"}

const wm_trait wm_rope = {
    .defaults = JSON({"rope_theta": 1e4, "partial_rotary_factor": null}),
    .recovered = DEFINITIONS(USUAL_BASE),
    .keys = KEYS({"rope.dimension_count", "(head_dim)", U32},
                 {"rope.freq_base", "rope_theta", F32}),
    .checks = CHECKS({"(partial_rotary_factor ?? 1) == 1", WM_CODE_CONFLICTING_SETTINGS,
                      "has a partial_rotary_factor, which this family does not follow: as in "
                      "transformers, all of each head is rotated"}),
    .harmless = GLOBS("rope_scaling", "rope_parameters"),
};

const wm_trait wm_partial_rope = {
    .defaults = JSON({"rope_theta": 1e4, "partial_rotary_factor": 1.0}),
    .derived = DEFINITIONS({"$rotated", "round(head_dim * partial_rotary_factor - 0.4999)"}),
    .recovered = DEFINITIONS(USUAL_BASE,
                             {"partial_rotary_factor",
                              "$rotated ? 1.0 * $rotated / (head_dim ?? hidden_size / "
                              "num_attention_heads) : 1.0"}),
    .keys = KEYS({"rope.dimension_count", "$rotated", U32}, {"rope.freq_base", "rope_theta", F32}),
    .checks = CHECKS({"$rotated > 0 && $rotated % 2 == 0", WM_CODE_UNSUPPORTED_SETTING,
                      "has a partial_rotary_factor that rotates {$rotated} of a head's {head_dim} "
                      "values, and llama.cpp needs one or more whole pairs"}),
    .harmless = GLOBS("rope_scaling", "rope_parameters"),
};

#define BETA_FAST "(rope_scaling.beta_fast || 32)"
#define BETA_SLOW "(rope_scaling.beta_slow || 1)"

/* YaRN also scales attention, by its attention factor. llama.cpp computes $usual_attention_factor
 * itself, and multiplies that by attn_factor. */
const wm_trait wm_rope_scaling = {
    .defaults = JSON({
        "original_max_position_embeddings": null,
        "rope_scaling.rope_type": "default",
        "rope_scaling.factor": null,
        "rope_scaling.original_max_position_embeddings": null,
        "rope_scaling.attention_factor": null,
        "rope_scaling.mscale": null,
        "rope_scaling.mscale_all_dim": null,
        "rope_scaling.beta_fast": null,
        "rope_scaling.beta_slow": null,
        "rope_scaling.truncate": null,
        "rope_scaling.finetuned": null
    }),
    .derived = DEFINITIONS(
        {"$is_yarn", "rope_scaling.rope_type == 'yarn'"},
        {"$is_stretched", "$is_yarn || rope_scaling.rope_type == 'linear'"},
        {"$original_context", "original_max_position_embeddings ?? "
                              "rope_scaling.original_max_position_embeddings ?? "
                              "max_position_embeddings"},
        {"rope_scaling.factor",
         "$is_yarn ? 1.0 * max_position_embeddings / $original_context : null"},
        {"$yarn_slope", "$is_yarn && rope_scaling.factor > 1 ? 0.1 * log(rope_scaling.factor) : 0"},
        {"$usual_attention_factor", "1.0 + $yarn_slope"},
        {"$attention_factor",
         "!$is_yarn ? 1.0 : rope_scaling.attention_factor ?? "
         "(rope_scaling.mscale && rope_scaling.mscale_all_dim ? (1.0 + rope_scaling.mscale * "
         "$yarn_slope) / (1.0 + rope_scaling.mscale_all_dim * $yarn_slope) : "
         "$usual_attention_factor)"}),
    .recovered = DEFINITIONS(
        {"$factor", "@rope.scaling.type == 'none' ? null : "
                    "(@rope.scaling.factor ?? @rope.scale_linear) || null"},
        {"rope_scaling.factor", "$factor"},
        {"rope_scaling.rope_type", "!$factor ? null : @rope.scaling.type ?? 'linear'"},
        {"rope_scaling.original_max_position_embeddings",
         "rope_scaling.rope_type == 'yarn' ? @rope.scaling.original_context_length ?? $context"
         " : null"},
        {"rope_scaling.attention_factor",
         "rope_scaling.rope_type == 'yarn' && @rope.scaling.attn_factor ? "
         "@rope.scaling.attn_factor * (1 + 0.1 * log($factor)) : null"},
        {"rope_scaling.beta_fast", "$factor ? @rope.scaling.yarn_beta_fast : null"},
        {"rope_scaling.beta_slow", "$factor ? @rope.scaling.yarn_beta_slow : null"},
        {"rope_scaling.truncate",
         "$factor ? @rope.scaling.yarn_truncate ?? @rope.scaling.truncate : null"}),
    .keys = KEYS({"rope.scaling.type", "(rope_scaling.rope_type)", TEXT, "$is_stretched"},
                 {"rope.scaling.factor", "(rope_scaling.factor)", F32, "$is_stretched"},
                 {"rope.scaling.original_context_length", "($original_context)", U32, "$is_yarn"},
                 {"rope.scaling.yarn_beta_fast", "(rope_scaling.beta_fast)", F32,
                  "$is_yarn && rope_scaling.beta_fast"},
                 {"rope.scaling.yarn_beta_slow", "(rope_scaling.beta_slow)", F32,
                  "$is_yarn && rope_scaling.beta_slow"},
                 {"rope.scaling.yarn_truncate", "(rope_scaling.truncate)", FLAG,
                  "$is_yarn && rope_scaling.truncate != null"},
                 {"rope.scaling.attn_factor", "$attention_factor / $usual_attention_factor", F32,
                  "$attention_factor != $usual_attention_factor || "
                  "(@rope.scaling.attn_factor && !$own_rope)"}),
    .checks = CHECKS(
        {"$is_stretched || $own_rope || rope_scaling.rope_type == 'default' || "
         "rope_scaling.rope_type == 'dynamic'",
         WM_CODE_OTHER_ANSWERS,
         "has {rope_scaling.rope_type} rope scaling, which llama.cpp does not have for this "
         "family"},
        {"!$is_yarn || $reads_betas || (" BETA_FAST " == 32 && " BETA_SLOW " == 1)",
         WM_CODE_OTHER_ANSWERS,
         "has yarn rope scaling with a beta_fast or beta_slow that llama.cpp does not read from a "
         "file. It answers rightly only if it is run with --yarn-beta-fast {" BETA_FAST "} "
         "--yarn-beta-slow {" BETA_SLOW "}",
         .is_recorded = true},
        {"!$is_yarn || $may_truncate || rope_scaling.truncate != false", WM_CODE_OTHER_ANSWERS,
         "has yarn rope scaling with truncate = false, and llama.cpp always truncates",
         .is_recorded = true},
        {"$attention_factor == $usual_attention_factor || !rope_local_base_freq || $spares_sliding",
         WM_CODE_OTHER_ANSWERS,
         "has yarn rope scaling with an attention_factor or mscale of its own, which llama.cpp "
         "would apply to the sliding layers too"}),
    .limits = LIMITS({"rope_scaling.rope_type == 'dynamic'", "max_position_embeddings",
                      "has dynamic rope scaling, which llama.cpp lacks"}),
    /* Not yarn_attn_factor: converters put either of two settings there, and transformers reads
     * only one of them. */
    .harmless = GLOBS("rope.scaling.truncate", "rope.scaling.yarn_log_multiplier",
                      "rope.scaling.finetuned", "rope.scale_linear"),
};
