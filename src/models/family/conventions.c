/* The names, by model. */
#include "family/conventions.h"

const char *const wm_embedding_names[] = {
    "*embed_tokens.weight",    "*wte.weight",      "token_embd.weight",     "*shared.weight",
    "*word_embeddings.weight", "*embed_in.weight", "tok_embeddings.weight", NULL};
const char *const wm_head_names[] = {"*lm_head.weight*",
                                     "*lm_head.decoder.weight",
                                     "*lm_head.qweight",
                                     "output.weight",
                                     "*embed_out.*",
                                     "head.weight",
                                     "*output_layer.*",
                                     "*predictions.decoder.weight",
                                     "*proj_out.*",
                                     "vocab_projector.weight",
                                     NULL};
const char *const wm_head_modules[] = {"lm_head.*",      "embed_out.*",  "cls.*", "vocab_*",
                                       "decoder.weight", "decoder.bias", NULL};
const char *const wm_recomputed_tensors[] = {"*rotary_emb*.inv_freq", "*rope.freqs",
                                             "*.position_ids", "*.token_type_ids", NULL};
const wm_pair wm_tower_rotary_modules[] = {
    {"visual.blocks", "visual.rotary_emb"},
    {"visual.blocks", "visual.rotary_pos_emb"},
    {"vision_tower.layers", "vision_tower.rotary_emb"},
    {"vision_tower.encoder.layers", "vision_tower.encoder.rotary_emb"},
    {"vision_tower.transformer.layers", "vision_tower.rotary_emb"},
    {"vision_tower.transformer.layers", "vision_tower.patch_positional_embedding"},
    {"vision_model.model.layers", "vision_model.rotary_emb"},
    {"vision_model.model.layers", "vision_model.rotary_embedding"},
    {0}};

const char *wm_head_module(const wm_catalog *catalog)
{
    static const wm_pair signs[] = {{"cls.predictions.*", "cls"},
                                    {"vocab_projector.*", "vocab_projector"},
                                    {"decoder.bias", "decoder"},
                                    {"model.encoder.conv1.weight", "proj_out"}};
    for (size_t i = 0; i < COUNT_OF(signs); i++) {
        if (wm_catalog_any_matches(catalog, signs[i].key)) {
            return signs[i].value;
        }
    }
    return WM_USUAL_HEAD;
}

const wm_pair *wm_loading_rename(const char *class, const char *name)
{
    /* The first row that fits counts. */
    static const struct {
        const char *class; /* a glob */
        wm_pair change;
    } renames[] = {
        {"GPTNeoXFor*", {"embed_out", "lm_head"}},
        {"DeepseekV4For*", {"head", "lm_head"}},
        {"DeepseekV4For*", {"embed", "model.embed_tokens"}},
        {"DeepseekV4For*", {"hc_head_", "model.hc_head.hc_"}},
        {"DeepseekV4For*", {"layers.", "model.layers."}},
        {"DeepseekV4For*", {"norm", "model.norm"}},
        {"Inkling2For*", {"model.llm.unembed", "lm_head"}},
        {"Inkling2ForCausalLM", {"model.llm.embed_norm", "model.embed_tokens.embed_norm"}},
        {"Inkling2ForCausalLM", {"model.llm.embed", "model.embed_tokens"}},
        {"Inkling2ForCausalLM", {"model.llm.attn_res", "model.final_input"}},
        {"Inkling2ForCausalLM", {"model.llm.", "model."}},
        {"Inkling2For*", {"model.llm.embed_norm", "model.language_model.embed_tokens.embed_norm"}},
        {"Inkling2For*", {"model.llm.embed", "model.language_model.embed_tokens"}},
        {"Inkling2For*", {"model.llm.attn_res", "model.language_model.final_input"}},
        {"Inkling2For*", {"model.llm.", "model.language_model."}},
        {"NomicBertModel", {"encoder.layers.", "layers."}},
        {"NemotronHFor*", {"backbone.", "model."}},
        {"Qwen2*VLFor*", {"visual.", "model.visual."}},
        {"Qwen2*VLFor*", {"model.visual.", "model.visual."}},
        {"Qwen2*VLFor*", {"model.language_model.", "model.language_model."}},
        {"Qwen2*VLFor*", {"model.", "model.language_model."}},
        {"Kimi_K25For*", {"language_model.model.blocks.", "model.language_model.layers."}},
        {"Kimi_K25For*", {"vision_tower.encoder.blocks.", "model.vision_tower.layers."}},
        {"Kimi_K25For*", {"vision_tower.encoder.", "model.vision_tower."}},
        {"Kimi_K25For*", {"mm_projector", "model.mm_projector"}},
        {"*ForConditionalGeneration", {"language_model.model.", "model.language_model."}},
        {"*ForConditionalGeneration", {"language_model.lm_head", "lm_head"}},
        {"*ForConditionalGeneration", {"vision_tower.vision_model.", "model.vision_tower."}},
        {"*ForConditionalGeneration", {"vision_tower.", "model.vision_tower."}},
        {"*ForConditionalGeneration", {"multi_modal_projector", "model.multi_modal_projector"}},
    };
    for (size_t i = 0; class && i < COUNT_OF(renames); i++) {
        if (wm_glob_matches(renames[i].class, class) &&
            wm_starts_with(name, renames[i].change.key)) {
            return &renames[i].change;
        }
    }
    return NULL;
}

bool wm_is_outside_base(wm_text module)
{
    return wm_text_is(module, WM_USUAL_HEAD) || wm_text_is(module, WM_LOGITS_BIAS);
}

bool wm_mentions_rope(const wm_value *settings)
{
    static const char *const keys[] = {"rope_parameters", "rope_theta", "rotary_emb_base",
                                       "rotary_dim"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (wm_value_type_of(wm_value_find(settings, keys[i])) != WM_VALUE_NULL) {
            return true;
        }
    }
    return false;
}

bool wm_heeds_mistral_regex(const char *model_type)
{
    return wm_globs_match(GLOBS("mistral", "mistral3", "ministral", "pixtral", "voxtral"),
                          model_type);
}

bool wm_is_expert_stack(const char *parameter)
{
    return wm_globs_match(GLOBS("gate_up_proj", "down_proj"), parameter);
}

bool wm_unsloth_grouped_experts(const char *model_type)
{
    static const char *const families[] = {
        "deepseek_v3", "ernie4_5*moe*", "gemma4*",   "glm4_moe*",  "gpt_oss",       "lfm2_moe",
        "mixtral",     "qwen3_5_moe*",  "qwen3_moe", "qwen3_next", "qwen3_vl_moe*", NULL};
    return wm_globs_match(families, model_type);
}

const char *wm_expert_matrix_name(const char *module, const char *matrix)
{
    static const wm_pair numbered[] = {{"gate_proj.weight", "w1.weight"},
                                       {"down_proj.weight", "w2.weight"},
                                       {"up_proj.weight", "w3.weight"}};
    for (size_t i = 0; strstr(module, ".block_sparse_moe.") && i < COUNT_OF(numbered); i++) {
        if (strcmp(matrix, numbered[i].key) == 0) {
            return numbered[i].value;
        }
    }
    return matrix;
}

bool wm_is_early_norm(const wm_value *config, const char *name)
{
    return wm_glob_matches("*encoder.layer_norm.*", name) &&
           !wm_find_flag(config, "do_stable_layer_norm", true);
}

bool wm_stacks_alternate(const char *stack, const char *next)
{
    return wm_ends_with(stack, "mid_block.attentions") && wm_ends_with(next, "mid_block.resnets");
}
