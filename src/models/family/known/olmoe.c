/* OLMoE. */
#include "family/known/experts.h"

static void check_attention(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, !wm_get(check->config, "clip_qkv"), WM_CODE_OTHER_ANSWERS,
               "has a clip_qkv, which llama.cpp lacks for this architecture");
    wm_require(check, hp->usual.kv_head_count == hp->head_count, WM_CODE_WILL_NOT_LOAD,
               "has fewer num_key_value_heads than heads, which llama.cpp cannot load for this "
               "architecture");
}

static const wm_trait olmoe = {
    .defaults = JSON({"clip_qkv": null}),
    .fixed = JSON({"norm_topk_prob": [false], "attention_bias": [false]}),
    .aliases = ALIASES({"num_local_experts", {"num_local_experts", "num_experts"}}),
    .check = check_attention,
};

const wm_family wm_olmoe = {
    .model_type = "olmoe",
    .gguf_name = "olmoe",
    .class_name = "OlmoeForCausalLM",
    .tokenizer_class = "GPTNeoXTokenizer",
    .root = "model.",
    .hparams = HPARAMS(.qk_norm = WM_QK_NORM_ALL_HEADS),
    .defaults = JSON({
        "num_hidden_layers": 16, "max_position_embeddings": 4096, "hidden_size": 2048,
        "intermediate_size": 2048, "num_attention_heads": 16, "vocab_size": 50304,
        "rms_norm_eps": 1e-5, "num_local_experts": 64, "num_experts_per_tok": 8
    }),
    .traits = TRAITS(ROTARY_DECODER, &wm_silu, &wm_rope_scaling, &wm_experts,
                     &wm_square_attention, &olmoe),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {wm_qkv_rules},
                   {wm_all_heads_qk_norm_rules},
                   {wm_attention_output_rules},
                   {wm_expert_rules},
                   {wm_final_norm_rules},
                   {wm_head_rules, .flags = WM_RULE_NEVER_TIED}),
};
