/* Gives each tensor of a GGUF transformers' name and form. */
#include "base/checked.h"
#include "family/hooks.h"
#include "family/needed_keys.h"
#include "gguf/mapper.h"

enum {
    MAX_EXPERTS = 1 << 16
};

/* llama.cpp's converter may fuse some matrices of a layer. Each is a slice along an axis. */
typedef struct fusion {
    const char *part;
    const char *whole;
    size_t axis;
    const char *start;
    const char *count;
    const char *total;
} fusion;

#define QUERIES "num_attention_heads * gated_head_dim"
#define KEYS "num_key_value_heads * head_dim"
#define QKV QUERIES " + 2 * " KEYS
#define GATED_CHANNELS "ssm_channels + ssm_inner_size"

#define DOWN_AND_INJECT(block)                                                              \
    {"blk.#.hc_" block "_down.*", "blk.#.hc_" block "_down_inject.*", 0, "0", "hc_lowrank", \
     "hc_lowrank + hc_count"},                                                              \
    {                                                                                       \
        "blk.#.hc_" block "_inject.*", "blk.#.hc_" block "_down_inject.*", 0, "hc_lowrank", \
            "hc_count", "hc_lowrank + hc_count"                                             \
    }

static const fusion fusions[] = {
    DOWN_AND_INJECT("attn"),
    DOWN_AND_INJECT("ffn"),
    {"blk.#.attn_qkv.*", "blk.#.attn_qkv_gate.*", 0, "0", "ssm_channels", GATED_CHANNELS},
    {"blk.#.attn_gate.*", "blk.#.attn_qkv_gate.*", 0, "ssm_channels", "ssm_inner_size",
     GATED_CHANNELS},
    {"blk.#.ssm_beta.*", "blk.#.ssm_beta_alpha.*", 0, "0", "ssm_heads", "2 * ssm_heads"},
    {"blk.#.ssm_alpha.*", "blk.#.ssm_beta_alpha.*", 0, "ssm_heads", "ssm_heads", "2 * ssm_heads"},
    {"blk.#.attn_q.*", "blk.#.attn_qkv.*", 0, "0", QUERIES, QKV},
    {"blk.#.attn_k.*", "blk.#.attn_qkv.*", 0, QUERIES, KEYS, QKV},
    {"blk.#.attn_v.*", "blk.#.attn_qkv.*", 0, QUERIES " + " KEYS, KEYS, QKV},
    {"blk.#.ffn_gate_exps.weight", "blk.#.ffn_gate_up_exps.weight", 1, "0", "expert_size",
     "2 * expert_size"},
    {"blk.#.ffn_up_exps.weight", "blk.#.ffn_gate_up_exps.weight", 1, "expert_size", "expert_size",
     "2 * expert_size"},
};

static wm_status cut_from(wm_mapper *self, const wm_site *site, const fusion *row,
                          const wm_tensor *whole, wm_tensor **part)
{
    wm_scope at = wm_scope_at(self->config, site->layer);
    int64_t start;
    int64_t count;
    int64_t total;
    TRY(wm_size_of(&at, wm_text_of(row->start), &start, self->error));
    TRY(wm_size_of(&at, wm_text_of(row->count), &count, self->error));
    TRY(wm_size_of(&at, wm_text_of(row->total), &total, self->error));
    if (whole->rank <= row->axis || whole->shape[row->axis] != total) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%.200s of %s has the shape %s, and by its keys it has %" PRId64
                    " rows. Correct those.",
                    whole->name, wm_tensor_place(self->draft, whole),
                    wm_format_shape(whole->shape, whole->rank).text, total);
    }
    wm_slice slices[2] = {{WM_SLICE_RANGE, 0, whole->shape[0], 1}};
    slices[row->axis] = (wm_slice){WM_SLICE_RANGE, start, start + count, 1};
    return wm_make_slice(self->draft->arena, whole, slices, row->axis + 1, part, self->error);
}

/* Sets *input to the site's tensor, by itself or from a fused one, or to NULL. */
static wm_status claim(wm_mapper *self, const wm_site *site, wm_tensor **input)
{
    wm_short_name name = wm_target_at(site);
    *input = wm_claim_input(self, name.text);
    for (size_t i = 0; !*input && !(site->flags & WM_RULE_BACK_ONLY) && i < COUNT_OF(fusions);
         i++) {
        const fusion *row = &fusions[i];
        if (!wm_name_fits(row->part, name.text)) {
            continue;
        }
        const wm_tensor *whole =
            wm_claim_input(self, wm_expand_name(row->whole, site->layer, 0, site->is_bias).text);
        if (whole) {
            return cut_from(self, site, row, whole, input);
        }
    }
    return WM_STATUS_OK;
}

static wm_status apply(wm_mapper *self, const wm_site *site)
{
    wm_tensor *input = NULL;
    if (!site->is_bias || wm_expects_bias(self, site)) {
        TRY(claim(self, site, &input));
    }
    if (input) {
        return wm_add_piece(self, site, input);
    }
    return WM_STATUS_OK;
}

/* transformers makes a missing bias zero, which is how llama.cpp runs without it. */
static wm_status require(wm_mapper *self, const wm_site *site)
{
    bool is_there;
    if (site->is_bias || site->flags & (WM_RULE_HEAD | WM_RULE_BACK_ONLY | WM_RULE_OPTIONAL)) {
        return WM_STATUS_OK;
    }
    TRY(wm_has_piece(self, site, &is_there));
    if (is_there) {
        return WM_STATUS_OK;
    }
    return FAIL(self->error, WM_ERR_INCOMPLETE,
                "%s has no %s, which transformers needs as %s. Convert the whole model, or leave "
                "out --target.",
                wm_catalog_title(self->draft), wm_target_at(site).text, wm_source_at(site, 0).text);
}

static wm_status report_unclaimed(wm_mapper *self)
{
    const wm_family *family = self->config->family;
    const wm_ledger_rule ledger_rules[] = {
        {wm_globs_or_none(family->left_out), WM_CODE_LEFT_OUT,
         "which transformers does not run: left out"},
        {GLOBS(WM_OLLAMA_TOWERS), WM_CODE_LEFT_OUT, "which the text model does not run: left out"},
        {NULL, WM_CODE_UNMAPPED_TENSOR,
         "which no rule maps to transformers' names. Leave out --target to keep llama.cpp's."}};
    for (const wm_trait *const *trait = family->traits; *trait; trait++) {
        for (size_t i = 0; (*trait)->added && i < self->draft->entries.count; i++) {
            self->is_claimed[i] |=
                wm_globs_match((*trait)->added, self->draft->entries.items[i].tensor->name);
        }
    }
    wm_ledger ledger;
    const char *beyond; /* unused: it is reported with the other unclaimed tensors */
    TRY(wm_drop_mtp_layers(self, &beyond));
    TRY(wm_enter_unclaimed(self, &ledger));
    return wm_ledger_report_unused(&ledger, ledger_rules, self->error);
}

static wm_status emit(wm_mapper *self, const wm_site *site, uint64_t expert,
                      const wm_tensor *tensor)
{
    const char *root = site->flags & WM_RULE_OUTSIDE ? NULL : self->config->family->root;
    const char *name = wm_arena_format(self->draft->arena, "%s%s", root ? root : "",
                                       wm_source_at(site, expert).text);
    TRY_ALLOC(name, self->error);
    TRY(wm_check_shape(self, site, tensor));
    return wm_emit(self, tensor, name);
}

static wm_status emit_experts(wm_mapper *self, const wm_site *site, const wm_tensor *stack)
{
    int64_t count = self->config->hparams.moe.expert_count;
    if (stack->rank < 2 || stack->shape[0] != count || !stack->bytes) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%.200s has the shape %s, and %s has %" PRId64 " experts. Correct that key.",
                    stack->name, wm_format_shape(stack->shape, stack->rank).text,
                    self->config->file, count);
    }
    TRY(wm_catalog_limit(self->draft, WM_LIMIT_TENSORS,
                         self->result.entries.count + (uint64_t)count, self->config->file,
                         self->error));
    for (int64_t i = 0; i < count; i++) {
        wm_tensor *expert;
        TRY(wm_make_slice(self->draft->arena, stack,
                          &(wm_slice){.kind = WM_SLICE_INDEX, .start = i}, 1, &expert,
                          self->error));
        TRY(emit(self, site, (uint64_t)i, expert));
    }
    return WM_STATUS_OK;
}

static wm_status emit_all(wm_mapper *self)
{
    for (size_t i = 0; i < self->outputs.count; i++) {
        const wm_site *site = &self->outputs.items[i].site;
        wm_tensor *tensor;
        TRY(wm_join_pieces(self, &self->outputs.items[i], &tensor));
        if (wm_is_for_each_expert(site->rule)) {
            TRY(emit_experts(self, site, tensor));
        } else {
            TRY(emit(self, site, 0, tensor));
        }
    }
    return wm_mapper_finish(self);
}

wm_status wm_map_from_gguf(const wm_config *config, wm_catalog *draft, wm_error *error)
{
    wm_mapper self = {.config = config, .draft = draft, .error = error, .is_backwards = true};
    /* A GGUF may count an MTP layer that it lacks. */
    self.mtp_layers =
        config->family->mtp_parts && config->hparams.mtp_block_count &&
        wm_layer_has_tensor(config, "blk.#.nextn.eh_proj.weight", config->hparams.layer_count);
    TRY(wm_mapper_start(&self));
    TRY(wm_each_site(&self, apply));
    TRY(report_unclaimed(&self));
    TRY(wm_each_site(&self, require));
    for (const wm_trait *const *trait = config->family->traits; *trait; trait++) {
        if ((*trait)->restore_tensors) {
            TRY((*trait)->restore_tensors(config, &self.result, error));
        }
    }
    return emit_all(&self);
}

/* ---- To the variants that have given names ---- */

static wm_status apply_if_named(wm_mapper *self, const wm_site *site)
{
    const wm_tensor *input = wm_find_input(self, wm_target_at(site).text);
    bool is_stack = input && input->rank && wm_is_for_each_expert(site->rule);
    uint64_t count = is_stack ? wm_min((uint64_t)input->shape[0], MAX_EXPERTS) : 1;
    bool is_variant = site->flags & WM_RULE_VARIANT && !(site->flags & WM_RULE_SHARDS);
    for (uint64_t i = 0; input && is_variant && i < count; i++) {
        wm_short_name name = wm_source_at(site, i);
        if (wm_name_set_has(self->variant_names, wm_text_of(name.text))) {
            return apply(self, site);
        }
    }
    return WM_STATUS_OK;
}

static wm_status apply_if_left(wm_mapper *self, const wm_site *site)
{
    size_t input = wm_name_set_find(&self->input_names, wm_text_of(wm_target_at(site).text));
    if (site->flags & WM_RULE_VARIANT || input == WM_TABLE_ABSENT ||
        self->is_claimed_by_variant[input]) {
        return WM_STATUS_OK;
    }
    return apply(self, site);
}

wm_status wm_map_to_variants(const wm_config *config, const wm_name_set *names, wm_catalog *draft,
                             wm_error *error)
{
    wm_mapper self = {.config = config,
                      .draft = draft,
                      .error = error,
                      .is_backwards = true,
                      .variant_names = names};
    TRY(wm_mapper_start(&self));
    TRY(wm_each_site(&self, apply_if_named));
    self.is_claimed_by_variant = wm_arena_copy(draft->arena, self.is_claimed, draft->entries.count);
    TRY_ALLOC(self.is_claimed_by_variant, error);
    TRY(wm_each_site(&self, apply_if_left));
    return emit_all(&self);
}
