/* The rules map every family to llama.cpp's names, so one table of those gives every role. */
#include "family/roles.h"

const char *const wm_role_names[WM_ROLE_COUNT] = {
    [WM_ROLE_OTHER] = "other",
    [WM_ROLE_EMBEDDING] = "embedding",
    [WM_ROLE_ATTENTION] = "attention",
    [WM_ROLE_RECURRENT] = "recurrent",
    [WM_ROLE_FEED_FORWARD] = "feed-forward",
    [WM_ROLE_EXPERT] = "expert",
    [WM_ROLE_ROUTER] = "router",
    [WM_ROLE_NORM] = "norm",
    [WM_ROLE_HEAD] = "head",
    [WM_ROLE_CONVOLUTION] = "convolution",
};

/* Matched against the last two segments of a name. The first match wins. */
static const struct {
    const char *glob;
    wm_purpose purpose;
} purposes[] = {
    {"*norm*", {WM_ROLE_NORM, WM_MATRIX_OTHER}},
    {"token_embd.*", {WM_ROLE_EMBEDDING, WM_MATRIX_TOKENS}},
    {"per_layer_token_embd.*", {WM_ROLE_EMBEDDING, WM_MATRIX_TOKENS}},
    {"*_embd.*", {WM_ROLE_EMBEDDING, WM_MATRIX_OTHER}},
    {"token_types.*", {WM_ROLE_EMBEDDING, WM_MATRIX_OTHER}},
    {"*attn_q.*", {WM_ROLE_ATTENTION, WM_MATRIX_QUERY}},
    {"*attn_k.*", {WM_ROLE_ATTENTION, WM_MATRIX_KEY}},
    {"*attn_v.*", {WM_ROLE_ATTENTION, WM_MATRIX_VALUE}},
    {"*attn_qkv.*", {WM_ROLE_ATTENTION, WM_MATRIX_VALUE}},
    {"*attn_qkv_gate.*", {WM_ROLE_ATTENTION, WM_MATRIX_VALUE}},
    {"*attn_kv_b.*", {WM_ROLE_ATTENTION, WM_MATRIX_VALUE}},
    {"*attn_output.*", {WM_ROLE_ATTENTION, WM_MATRIX_OUTPUT}},
    {"*attn_*", {WM_ROLE_ATTENTION, WM_MATRIX_OTHER}},
    {"ffn_gate_inp*", {WM_ROLE_ROUTER, WM_MATRIX_OTHER}},
    {"exp_probs_b.*", {WM_ROLE_ROUTER, WM_MATRIX_OTHER}},
    {"ffn_gate*_exps.*", {WM_ROLE_EXPERT, WM_MATRIX_GATE}},
    {"ffn_up_exps.*", {WM_ROLE_EXPERT, WM_MATRIX_UP}},
    {"ffn_down_exps.*", {WM_ROLE_EXPERT, WM_MATRIX_DOWN}},
    {"ffn_gate*", {WM_ROLE_FEED_FORWARD, WM_MATRIX_GATE}},
    {"*ffn_up*", {WM_ROLE_FEED_FORWARD, WM_MATRIX_UP}},
    {"*ffn_down*", {WM_ROLE_FEED_FORWARD, WM_MATRIX_DOWN}},
    {"ffn_*", {WM_ROLE_FEED_FORWARD, WM_MATRIX_OTHER}},
};

/* Matched against the whole name. */
static const char *const recurrent[] = {"*.ssm_*", "*.shortconv.*", "*.time_mix_*", NULL};

wm_purpose wm_standard_purpose(const char *name)
{
    if (wm_starts_with(name, "output.")) {
        return (wm_purpose){WM_ROLE_HEAD, WM_MATRIX_LOGITS};
    }
    if (wm_starts_with(name, "cls.")) {
        return (wm_purpose){WM_ROLE_HEAD, WM_MATRIX_OTHER};
    }
    const char *tail = name;
    for (const char *dot = strchr(name, '.'); dot && strchr(dot + 1, '.');
         dot = strchr(tail, '.')) {
        tail = dot + 1;
    }
    for (size_t i = 0; i < COUNT_OF(purposes); i++) {
        if (wm_glob_matches(purposes[i].glob, tail)) {
            return purposes[i].purpose;
        }
    }
    return (wm_purpose){wm_globs_match(recurrent, name) ? WM_ROLE_RECURRENT : WM_ROLE_OTHER,
                        WM_MATRIX_OTHER};
}

static wm_role guess(const char *name)
{
    const struct {
        const char *const *globs;
        wm_role role;
    } conventions[] = {
        {GLOBS("*[Nn]orm*", "ln_*", "*.ln_*", "*.ln[0-9.]*", "*.bn[0-9.]*", "bn[0-9.]*",
               "*.downsample.1.*"),
         WM_ROLE_NORM},
        {GLOBS("*router*", "*mlp.gate.*", "*moe.gate.*"), WM_ROLE_ROUTER},
        {GLOBS("*.experts.*"), WM_ROLE_EXPERT},
        {GLOBS("*mamba*", "*linear_attn*", "*lstm*", "*rnn*"), WM_ROLE_RECURRENT},
        {GLOBS("*attn*", "*[Aa]ttention*"), WM_ROLE_ATTENTION},
        {GLOBS("*head.*", "*classifier*", "*predict*", "score.*", "*embed_out.*", "proj_out.*"),
         WM_ROLE_HEAD},
        {GLOBS("*mlp*", "*ffn*", "*.ff.*", "*feed_forward*", "*[Dd]ense*", "*.fc[12].*"),
         WM_ROLE_FEED_FORWARD},
        {GLOBS("*emb*", "*wte.*", "*wpe.*", "*shared.weight"), WM_ROLE_EMBEDDING},
        {GLOBS("*conv*", "*.downsample.*", "*input_projection.*"), WM_ROLE_CONVOLUTION},
    };
    for (size_t i = 0; i < COUNT_OF(conventions); i++) {
        if (wm_globs_match(conventions[i].globs, name)) {
            return conventions[i].role;
        }
    }
    return WM_ROLE_OTHER;
}

const wm_rule *wm_rule_for(const wm_family *family, const char *name)
{
    wm_short_name bare = wm_bare_name(family, name);
    FOR_EACH_RULE (family->parts) {
        if (wm_name_fits(rule->source, bare.text)) {
            return rule;
        }
    }
    return NULL;
}

wm_short_name wm_source_name(const wm_family *family, const char *target)
{
    FOR_EACH_RULE (family->parts) {
        if (wm_name_fits(rule->target, target)) {
            return wm_expand_name(rule->source, 0, 0, false);
        }
    }
    return (wm_short_name){""};
}

bool wm_rule_transposes(const wm_rule *rule)
{
    bool transposes = false;
    for (const wm_step *step = rule->steps; step && step->kind; step++) {
        transposes ^= step->kind == WM_STEP_TRANSPOSE;
    }
    return transposes;
}

wm_role wm_role_of(const wm_family *family, const char *name)
{
    const wm_rule *rule = family ? wm_rule_for(family, name) : NULL;
    wm_role role = wm_standard_purpose(rule ? rule->target : name).role;
    return role || rule ? role : guess(name);
}
