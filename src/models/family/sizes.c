/* The named sizes, and their sums and products. */
#include "family/sizes.h"

#include "base/checked.h"
#include "family/hooks.h"
#include "family/roles.h"

typedef struct named_size {
    const char *name;
    uint64_t size;
    bool may_be_zero;
} named_size;

/* Has no name if there is none such. */
static named_size find_size(const wm_scope *at, wm_text name)
{
    const wm_hparams *hp = at->hp;
    const wm_layer_hparams *layer = at->layer;
    const named_size sizes[] = {
        {"hidden_size", hp->hidden_size, false},
        {"expert_size", hp->moe.expert_size, false},
        {"intermediate_size", layer->intermediate_size, false},
        {"num_attention_heads", layer->head_count ? layer->head_count : hp->head_count, false},
        {"num_key_value_heads", layer->kv_head_count, false},
        {"head_dim", layer->head_dim, false},
        {"half_head_dim", layer->head_dim / 2, false},
        {"rotary_dim", hp->rope.dims, false},
        {"unrotated_dim", layer->head_dim - wm_min(hp->rope.dims, layer->head_dim), true},
        {"gated_head_dim", (uint64_t)layer->head_dim * (hp->gates_attention ? 2 : 1), false},
        {"vocab_size", hp->vocab_size, false},
        {"unpadded_vocab_size", hp->token_count, false},
        {"num_hidden_layers", hp->layer_count, false},
        {"num_stored_layers", hp->stored_layer_count, false},
        {"num_decoder_layers", hp->decoder_layer_count, false},
        {"num_deepstack_layers", hp->deepstack_count, true},
        {"num_local_experts", hp->moe.expert_count, false},
        {"shared_expert_size", hp->moe.shared_size, false},
        {"expert_input_size", hp->moe.latent_size ? hp->moe.latent_size : hp->hidden_size, false},
        {"q_lora_rank", hp->mla.q_lora_rank, false},
        {"kv_lora_rank", hp->mla.kv_lora_rank, false},
        {"qk_nope_head_dim", hp->mla.nope_dims, false},
        {"qk_rope_head_dim", hp->rope.dims, true},
        {"index_n_heads", hp->indexer.head_count, false},
        {"index_head_dim", hp->indexer.head_dim, false},
        {"index_kpool", hp->indexer.pool_size, false},
        {"o_groups", hp->mla.output_groups, false},
        {"o_lora_rank", hp->mla.o_lora_rank, false},
        {"heads_per_group", wm_quotient(hp->head_count, hp->mla.output_groups), false},
        {"compress_ratio", layer->compress_ratio, false},
        {"num_experts_per_tok", hp->moe.used_count, false},
        {"v_head_dim", layer->value_dim, false},
        {"d_rel", hp->relative.size, false},
        {"rel_extent", layer->mask == WM_MASK_FULL ? hp->relative.extent : hp->window, false},
        {"hc_count", hp->hyper.count, false},
        {"hc_lowrank", hp->hyper.rank, false},
        {"ngram_rows", hp->ngram.row_count, false},
        {"ngram_head_dim", hp->ngram.head_dim, false},
        {"ple_conv_kernel_size", hp->ngram.conv_kernel, false},
        {"conv_kernel", hp->ssm.conv_kernel, false},
        {"ssm_state_size", hp->ssm.state_size, false},
        {"ssm_groups", hp->ssm.group_count, false},
        {"ssm_heads", hp->ssm.head_count, false},
        {"ssm_head_dim", hp->ssm.head_dim, false},
        {"ssm_inner_size", hp->ssm.inner_size, false},
        {"ssm_group_size", wm_quotient(hp->ssm.inner_size, hp->ssm.group_count), false},
        {"ssm_channels", wm_ssm_channels(&hp->ssm), false},
        {"hidden_size_per_layer_input", hp->per_layer_size, false},
        {"vocab_size_per_layer_input", hp->per_layer_vocab_size, false},
        {"max_position_embeddings", hp->trained_context, false},
        {"context_length", hp->context_length, false},
        {"first_position", hp->first_position, true},
        {"type_vocab_size", hp->token_type_count, false},
        {"relative_attention_num_buckets", hp->relative_bucket_count, false},
        {"num_labels", hp->label_count, false},
        {"dense_size", hp->dense_size, false},
        {"patch_size", hp->vision.patch_size, false},
        {"num_positions", hp->vision.position_count, false},
        {"merge_size", hp->vision.merge_size, false},
        {"projector_size", hp->vision.projector_size, false},
        {"text_hidden_size", hp->vision.text_size, false},
    };
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        if (*sizes[i].name == *name.data && wm_text_is(name, sizes[i].name)) {
            return sizes[i];
        }
    }
    return (named_size){0};
}

static wm_status read_factor(const wm_scope *at, wm_text word, uint64_t *factor, wm_error *error)
{
    const char *digits = word.data;
    if (wm_parse_digits(&digits, factor) && digits == word.data + word.size) {
        return WM_STATUS_OK;
    }
    named_size found = find_size(at, word);
    if (!found.name) {
        return FAIL(error, WM_ERR_ARGUMENT, "a rule has the unknown size '%.*s'", TEXT_ARGS(word));
    }
    if (!found.size && !found.may_be_zero) {
        return wm_fail_setting(at->config, found.name, error);
    }
    *factor = found.size;
    return WM_STATUS_OK;
}

wm_status wm_size_of(const wm_scope *at, wm_text text, int64_t *size, wm_error *error)
{
    const char *end = text.data + text.size;
    uint64_t sum = 0;
    uint64_t product = 1;
    bool fits = true;
    for (const char *next = text.data; next < end;) {
        wm_text word = {next, (size_t)wm_min(strcspn(next, " "), (uint64_t)(end - next))};
        uint64_t factor;
        TRY(read_factor(at, word, &factor, error));
        fits = fits && wm_multiply(product, factor, &product);
        next += word.size;
        if (next == end || wm_starts_with(next, " + ")) {
            fits = fits && wm_add(sum, product, &sum);
            product = 1;
        } else if (!wm_starts_with(next, " * ")) {
            return FAIL(error, WM_ERR_ARGUMENT, "a rule has '%s' in a size", next);
        }
        next += next < end ? strlen(" + ") : 0;
    }
    if (!fits || sum > INT32_MAX) {
        return FAIL(error, WM_ERR_FORMAT, "%s gives no usable %.*s. Correct it.", at->config->file,
                    TEXT_ARGS(text));
    }
    *size = (int64_t)sum;
    return WM_STATUS_OK;
}

wm_status wm_shape_of(const wm_scope *at, const wm_rule *rule, bool is_bias, int64_t *shape,
                      size_t *rank, wm_error *error)
{
    const char *next = rule->shape;
    for (*rank = 0; *next && *rank < WM_RANK_MAX; next += strspn(next, ", ")) {
        wm_text size = {next, strcspn(next, ",")};
        TRY(wm_size_of(at, size, &shape[(*rank)++], error));
        next += size.size;
    }
    /* A bias has a value for each output. */
    if (is_bias && *rank > 1) {
        shape[0] = shape[wm_rule_transposes(rule) ? *rank - 1 : 0];
        *rank = 1;
    }
    return WM_STATUS_OK;
}

wm_status wm_fail_shape(const wm_config *config, const wm_tensor *tensor, wm_error *error)
{
    return FAIL(error, WM_ERR_FORMAT,
                "%.200s has the shape %s, which does not fit the sizes in %s. Check that the "
                "config belongs to these weights.",
                tensor->name, wm_format_shape(tensor->shape, tensor->rank).text, config->file);
}
