/* The forward pass: the embeddings, each layer's residual form, and the head. */
#include <math.h>

#include "eval/pass.h"

static bool is_encoder(const wm_pass *self)
{
    return self->network->config.family->flags & WM_FAMILY_ENCODER;
}

/* ---- Embeddings ---- */

/* Adds a row of the table to each token: that of its position, or else the first. */
static void add_rows(wm_pass *self, const char *table, bool is_by_position, wm_activations x)
{
    size_t depth = self->depth;
    wm_activations found = wm_new_activations(self, x.panels, x.width);
    int32_t *rows = wm_scratch(self, x.panels * WM_PANEL, sizeof *rows);
    for (size_t token = 0; rows && token < x.panels * WM_PANEL; token++) {
        size_t position = wm_position_of(self->batch, token);
        bool is_padding = position >= wm_sequence_at(self->batch, token / WM_PANEL).length;
        rows[token] = is_by_position && !is_padding ? (int32_t)position : 0;
    }
    wm_look_up(self, table, x.width, 0, rows, found);
    wm_add_scaled(self, x, found, 1);
    self->depth = depth;
}

static void embed(wm_pass *self, wm_activations x)
{
    wm_look_up(self, "token_embd", x.width, 0, self->batch->tokens.items, x);
    wm_scale_by(self, x, self->hp->embedding_scale);
    if (self->hp->normalises_embeddings) {
        wm_unit_norm(self, x, x.width, self->hp->norm_eps);
    }
    if (wm_has_weights(self, "position_embd")) {
        add_rows(self, "position_embd", true, x);
    }
    if (self->hp->token_type_count) {
        add_rows(self, "token_types", false, x);
    }
    if (is_encoder(self) && wm_has_weights(self, "token_embd_norm")) {
        wm_norm(self, "token_embd_norm", x, x.width);
    }
}

/* Gemma 4 gives each layer an embedding of its own for the token, mixed with a projection of the
 * usual one. Their tensors lie outside the layers. */
static wm_activations embed_for_layer(wm_pass *self, wm_activations embedded)
{
    const wm_layer_hparams *layer = self->layer;
    size_t size = self->hp->per_layer_size;
    size_t all = size * self->hp->layer_count;
    size_t first = size * self->layer_number;
    wm_activations projected = wm_new_activations(self, embedded.panels, size);
    wm_activations own = wm_new_activations(self, embedded.panels, size);
    self->layer = NULL;
    wm_apply_matrix(self, (wm_matrix_part){"per_layer_model_proj", all, first, 0, 0}, embedded,
                    projected);
    wm_scale_by(self, projected, 1 / sqrt((double)embedded.width));
    wm_norm(self, "per_layer_proj_norm", projected, size);
    wm_look_up(self, "per_layer_token_embd", all, first, self->batch->tokens.items, own);
    wm_add_scaled(self, projected, own, sqrt((double)size));
    wm_scale_by(self, projected, sqrt(0.5));
    self->layer = layer;
    return projected;
}

static void add_layer_embedding(wm_pass *self, wm_activations x, wm_activations embedded)
{
    wm_activations gate = wm_linear(self, "inp_gate", self->hp->per_layer_size, x);
    wm_apply_gate(self, gate, embed_for_layer(self, embedded), self->hp->activation);
    wm_activations change = wm_linear(self, "proj", x.width, gate);
    wm_norm(self, "post_norm", change, x.width);
    wm_add_scaled(self, x, change, 1);
}

/* ---- A layer ---- */

static wm_activations run_attention_and_mamba2(wm_pass *self, wm_activations x)
{
    wm_activations sum = wm_run_attention(self, x);
    /* Only one of the two may make up for the error in the residual stream. */
    self->residual = (wm_activations){0};
    wm_add_scaled(self, sum, wm_run_mamba2(self, x), 1);
    return sum;
}

static wm_activations run_mixer(wm_pass *self, wm_activations x, wm_activations residual)
{
    (void)residual;
    switch (self->layer->mixer) {
    case WM_MIXER_LATENT_ATTENTION:
        return wm_run_latent_attention(self, x);
    case WM_MIXER_ATTENTION_AND_MAMBA2:
        return run_attention_and_mamba2(self, x);
    case WM_MIXER_DELTA_NET:
        return wm_run_delta_net(self, x);
    case WM_MIXER_MAMBA2:
        return wm_run_mamba2(self, x);
    case WM_MIXER_SHORT_CONV:
        return wm_run_short_conv(self, x);
    default:
        return wm_run_attention(self, x);
    }
}

static wm_activations run_cross_attention(wm_pass *self, wm_activations x, wm_activations residual)
{
    (void)residual;
    return wm_run_cross_attention(self, x);
}

typedef wm_activations (*block_fn)(wm_pass *self, wm_activations x, wm_activations residual);

/* x += output_norm(block(input_norm(source))), where either norm may be NULL. */
static void add_block(wm_pass *self, wm_activations x, wm_activations source,
                      const char *input_norm, block_fn block, const char *output_norm)
{
    size_t depth = self->depth;
    self->residual = output_norm ? (wm_activations){0} : x;
    wm_activations change =
        block(self, input_norm ? wm_normed(self, input_norm, source) : source, source);
    if (output_norm && self->hp->output_norm_eps != 0) {
        wm_unit_norm(self, change, x.width, self->hp->output_norm_eps);
        wm_affine(self, change, wm_load_weight(self, output_norm, x.width), NULL, x.width);
    } else if (output_norm) {
        wm_norm(self, output_norm, change, x.width);
    }
    wm_add_scaled(self, x, change, self->hp->residual_scale);
    self->depth = depth;
}

static void run_pre_norm_layer(wm_pass *self, wm_activations x)
{
    /* An encoder's first layer may rely on the norm of the embeddings. */
    bool is_normed = is_encoder(self) && !self->layer_number && !wm_has_weights(self, "attn_norm");
    const char *second_norm =
        wm_has_weights(self, "post_attention_norm") ? "post_attention_norm" : "ffn_norm";
    if (self->layer->mixer == WM_MIXER_NONE) {
        second_norm = "attn_norm";
    } else {
        add_block(self, x, x, is_normed ? NULL : "attn_norm", run_mixer, NULL);
    }
    if (self->encoded.width) {
        add_block(self, x, x, "cross_attn_norm", run_cross_attention, NULL);
    }
    if (self->layer->ffn != WM_FFN_NONE) {
        add_block(self, x, x, second_norm, wm_run_feed_forward, NULL);
    }
}

static void run_layer(wm_pass *self, wm_activations x)
{
    wm_activations input;
    switch (self->hp->residual) {
    case WM_RESIDUAL_PRE_NORM:
        run_pre_norm_layer(self, x);
        break;
    case WM_RESIDUAL_SANDWICH:
        add_block(self, x, x, "attn_norm", run_mixer, "post_attention_norm");
        add_block(self, x, x, "ffn_norm", wm_run_feed_forward, "post_ffw_norm");
        break;
    case WM_RESIDUAL_OUTPUT_NORM:
        add_block(self, x, x, NULL, run_mixer, "post_attention_norm");
        add_block(self, x, x, NULL, wm_run_feed_forward, "post_ffw_norm");
        break;
    case WM_RESIDUAL_POST_NORM:
        add_block(self, x, x, NULL, run_mixer, NULL);
        wm_norm(self, "attn_output_norm", x, x.width);
        add_block(self, x, x, NULL, wm_run_feed_forward, NULL);
        wm_norm(self, "layer_output_norm", x, x.width);
        break;
    case WM_RESIDUAL_PARALLEL:
        input = wm_copy_of(self, x);
        add_block(self, x, input, "attn_norm", run_mixer, NULL);
        add_block(self, x, input, "ffn_norm", wm_run_feed_forward, NULL);
        break;
    case WM_RESIDUAL_PARALLEL_ONE_NORM:
        input = wm_normed(self, "attn_norm", x);
        add_block(self, x, input, NULL, run_mixer, NULL);
        add_block(self, x, input, NULL, wm_run_feed_forward, NULL);
        break;
    }
}

/* ---- All layers ---- */

/* So small that sums of a few such products cannot overflow. */
static bool is_modest(uint32_t count, uint32_t size)
{
    return count && size && (uint64_t)count * size < 1 << 26;
}

/* Whether the sizes of a layer agree with each other. Its tensors' shapes are checked later. */
static bool can_run(const wm_hparams *hp, const wm_layer_hparams *layer)
{
    const wm_ssm_hparams *ssm = &hp->ssm;
    bool has_heads =
        is_modest(hp->head_count, layer->head_dim) && is_modest(hp->head_count, layer->value_dim);
    bool can_attend = has_heads && layer->kv_head_count &&
                      hp->head_count % layer->kv_head_count == 0 &&
                      (!hp->gates_attention || layer->value_dim == layer->head_dim);
    bool can_scan = is_modest(ssm->group_count, ssm->state_size) &&
                    is_modest(ssm->head_count, ssm->head_dim) &&
                    ssm->head_count % ssm->group_count == 0 &&
                    ssm->head_count * ssm->head_dim == ssm->inner_size;
    if (hp->moe.used_count > hp->moe.expert_count && hp->has_experts) {
        return false;
    }
    switch (layer->mixer) {
    case WM_MIXER_ATTENTION:
        return can_attend;
    case WM_MIXER_LATENT_ATTENTION:
        return has_heads && is_modest(1, hp->mla.kv_lora_rank) &&
               (!layer->has_indexer || is_modest(hp->indexer.head_count, hp->indexer.head_dim)) &&
               (uint64_t)hp->mla.nope_dims + hp->rope.dims == layer->head_dim;
    case WM_MIXER_ATTENTION_AND_MAMBA2:
        return can_attend && can_scan;
    case WM_MIXER_DELTA_NET:
    case WM_MIXER_MAMBA2:
        return can_scan;
    default:
        return layer->mixer != WM_MIXER_UNKNOWN;
    }
}

static void prepare_layers(wm_pass *self)
{
    const wm_hparams *hp = self->hp;
    bool has_keys[2] = {false, false};
    if (!hp->layer_count || !hp->vocab_size) {
        self->status =
            FAIL(self->error, WM_ERR_FORMAT, "%s gives no layers or no tokens. Correct it.",
                 self->network->config.file);
    }
    for (uint32_t i = 0; !self->status && i < hp->layer_count; i++) {
        const wm_layer_hparams *layer = &hp->layers[i];
        size_t kind = layer->mask == WM_MASK_SLIDING;
        if (!can_run(hp, layer) || (layer->shares_kv && !has_keys[kind])) {
            self->status = FAIL(self->error, WM_ERR_UNSUPPORTED,
                                "%s gives layer %u a type or sizes that weightmap cannot run. "
                                "Compare the weights with 'weightmap diff'.",
                                self->network->config.file, i);
        }
        has_keys[kind] = true;
        if (layer->shares_kv && !self->kept_keys[kind].width) {
            size_t panels = self->batch->panels.count;
            size_t heads = layer->kv_head_count;
            self->kept_keys[kind] = wm_new_activations(self, panels, heads * layer->head_dim);
            self->kept_values[kind] = wm_new_activations(self, panels, heads * layer->value_dim);
        }
    }
}

static void run_whole_layer(wm_pass *self, wm_activations x, wm_activations embedded)
{
    size_t depth = self->depth;
    run_layer(self, x);
    if (self->hp->per_layer_size) {
        add_layer_embedding(self, x, embedded);
    }
    if (wm_has_weights(self, "layer_output_scale")) {
        wm_affine(self, x, wm_load_weight(self, "layer_output_scale", 1), NULL, 1);
    }
    self->depth = depth;
}

static void end_layer(wm_pass *self)
{
    const wm_network *network = self->network;
    wm_activations hidden = self->hidden;
    wm_layer_state state = {++self->layers_done,
                            {{hidden.data, hidden.panels * hidden.width * sizeof(wm_lanes)},
                             {self->activations.data, wm_bytes_in_use(self)}}};
    if (!self->status && network->after_layer && self->layers_done >= network->skipped_layers) {
        self->status = network->after_layer(network->context, &state, self->error);
    }
}

static void run_stack(wm_pass *self, const char *stack, uint32_t count, wm_activations x)
{
    const wm_hparams *hp = self->hp;
    embed(self, x);
    wm_activations embedded = hp->per_layer_size ? wm_copy_of(self, x) : x;
    self->stack = stack;
    for (self->layer_number = 0; !self->status && self->layer_number < count;
         self->layer_number++) {
        self->layer = &hp->layers[self->encoded.width ? 0 : self->layer_number];
        if (self->layers_done >= self->network->skipped_layers) {
            run_whole_layer(self, x, embedded);
        }
        end_layer(self);
    }
    self->layer = NULL;
}

static void run_one_stack(wm_pass *self, wm_activations x)
{
    self->is_causal = self->hp->is_causal;
    run_stack(self, "blk", self->hp->layer_count, x);
    if (self->hp->residual != WM_RESIDUAL_POST_NORM) {
        /* LFM2's final norm has the name of an encoder's first. */
        bool is_renamed = !is_encoder(self) && wm_has_weights(self, "token_embd_norm");
        wm_norm(self, is_renamed ? "token_embd_norm" : "output_norm", x, x.width);
    }
}

static void run_encoder(wm_pass *self, wm_activations x)
{
    run_stack(self, "enc.blk", self->hp->layer_count, x);
    wm_norm(self, "enc.output_norm", x, x.width);
}

static void run_encoder_and_decoder(wm_pass *self, wm_activations x)
{
    wm_activations encoded = wm_new_activations(self, x.panels, x.width);
    run_encoder(self, encoded);
    self->encoded = encoded;
    self->is_causal = true;
    run_stack(self, "dec.blk", self->hp->decoder_layer_count, x);
    wm_norm(self, "dec.output_norm", x, x.width);
}

static wm_pass begin_pass(wm_network *network, const wm_token_batch *batch, wm_error *error)
{
    return (wm_pass){.network = network,
                     .hp = &network->config.hparams,
                     .batch = batch,
                     .streams = batch->streams,
                     .error = error};
}

wm_status wm_forward(wm_network *self, const wm_token_batch *batch, wm_arena *arena,
                     wm_activations *hidden, wm_error *error)
{
    wm_pass pass = begin_pass(self, batch, error);
    wm_arena scratch = {0};
    size_t panels = batch->panels.count;
    TRY_ALLOC(
        wm_allocate_activations(arena, panels, pass.hp->hidden_size, hidden) &&
            wm_allocate_activations(&scratch, panels, (size_t)self->peak_width, &pass.activations),
        error);
    pass.hidden = *hidden;
    prepare_layers(&pass);
    if (pass.hp->decoder_layer_count) {
        run_encoder_and_decoder(&pass, *hidden);
    } else if (pass.hp->names_stacks) {
        run_encoder(&pass, *hidden);
    } else {
        run_one_stack(&pass, *hidden);
    }
    wm_arena_free(&scratch);
    return wm_end_pass(&pass);
}

wm_status wm_compute_logits(wm_network *self, const wm_token_batch *batch, wm_activations hidden,
                            size_t first, wm_activations logits, wm_error *error)
{
    const wm_hparams *hp = &self->config.hparams;
    wm_pass pass = begin_pass(self, batch, error);
    const char *head = wm_has_weights(&pass, "output") ? "output" : "token_embd";
    wm_apply_matrix(&pass, (wm_matrix_part){head, hp->vocab_size, first, 0, 0}, hidden, logits);
    wm_scale_by(&pass, logits, hp->logit_divisor != 0 ? 1 / hp->logit_divisor : hp->logit_scale);
    wm_apply_soft_cap(&pass, logits, hp->logit_softcap);
    return wm_end_pass(&pass);
}
