/* Completes the hyper-parameters that the bindings have begun, and answers questions on layers. */
#include "base/checked.h"
#include "family/reading.h"

void wm_start_hparams(wm_config *self)
{
    const wm_hparams *fixed = wm_tables_of(self)->hparams;
    self->hparams = fixed ? *fixed : (wm_hparams){0};
    self->hparams.is_causal = true;
}

wm_activation wm_activation_named(const char *name)
{
    static const struct {
        const char *name;
        wm_activation activation;
    } known[] = {
        {"silu", WM_SILU},
        {"swish", WM_SILU},
        {"swiglu", WM_SILU},
        {"gelu", WM_GELU},
        {"gelu_new", WM_GELU_TANH},
        {"gelu_fast", WM_GELU_TANH},
        {"gelu_pytorch_tanh", WM_GELU_TANH},
        {"quick_gelu", WM_QUICK_GELU},
        {"relu", WM_RELU},
        {"relu2", WM_RELU_SQUARED},
    };
    for (size_t i = 0; name && i < COUNT_OF(known); i++) {
        if (strcmp(known[i].name, name) == 0) {
            return known[i].activation;
        }
    }
    return WM_UNKNOWN_ACTIVATION;
}

/* A family has at most one of these settings. */
static void read_activation(const wm_config *self, wm_hparams *hp)
{
    const char *const *name =
        GLOBS("hidden_act", "hidden_activation", "activation_function", "mlp_hidden_act");
    for (; *name; name++) {
        if (wm_get(self, *name)) {
            hp->activation = wm_activation_named(wm_value_string(wm_get(self, *name)));
        }
    }
}

/* Unless a config says otherwise, the heads divide the hidden size, and each has its own keys. */
static void derive_heads(wm_config *self, wm_hparams *hp)
{
    if (wm_is_nullable(self, "num_key_value_heads")) {
        wm_assume_size(self, "num_key_value_heads", hp->head_count);
    } else {
        hp->usual.kv_head_count = hp->head_count;
    }
    if (wm_is_nullable(self, "head_dim")) {
        wm_assume_size(self, "head_dim", wm_head_dim(hp));
    } else if (!wm_has_setting(self, "head_dim")) {
        hp->usual.head_dim = wm_head_dim(hp);
    }
}

static void make_layers(wm_config *self, wm_hparams *hp)
{
    if (hp->layer_count > WM_MAX_LAYERS) {
        wm_config_fail(self, WM_ERR_FORMAT,
                       "%s gives %u layers, and weightmap's limit for a model family is %d. "
                       "Correct it, or pass --container-only.",
                       self->file, hp->layer_count, WM_MAX_LAYERS);
        hp->layer_count = 0;
    } else if (!hp->layer_count) {
        wm_reject(self, "num_hidden_layers");
    }
    hp->layers = ARENA_ARRAY(self->arena, wm_layer_hparams, hp->layer_count);
    if (!hp->layers) {
        self->is_out_of_memory = true;
        hp->layer_count = 0;
    }
    hp->stored_layer_count = hp->layer_count;
    hp->has_experts = hp->moe.expert_count > 0;
    hp->mtp_layer = (wm_layer_hparams){.mixer = hp->usual.mixer,
                                       .ffn = hp->has_experts ? WM_FFN_EXPERTS : WM_FFN_DENSE,
                                       .kv_head_count = hp->usual.kv_head_count};
    const char *name =
        wm_get(self, "num_key_value_heads") ? "num_key_value_heads" : "num_attention_heads";
    for (uint32_t i = 0; i < hp->layer_count; i++) {
        wm_layer_hparams *layer = &hp->layers[i];
        layer->mixer = hp->usual.mixer;
        layer->ffn =
            hp->has_experts && i >= hp->moe.leading_dense_count ? WM_FFN_EXPERTS : WM_FFN_DENSE;
        layer->kv_head_count =
            wm_count_in(self, wm_item_of(self, wm_get(self, name), i, name), name);
    }
}

static void inherit(uint32_t *size, uint32_t usual)
{
    if (!*size) {
        *size = usual;
    }
}

static void inherit_sizes(wm_layer_hparams *layer, const wm_layer_hparams *usual)
{
    inherit(&layer->head_dim, usual->head_dim);
    inherit(&layer->value_dim, usual->value_dim);
    inherit(&layer->intermediate_size, usual->intermediate_size);
}

/* Gives each layer the usual sizes, where no trait has given it others. */
static void finish_layers(wm_hparams *hp)
{
    inherit(&hp->usual.value_dim, hp->usual.head_dim);
    for (uint32_t i = 0; hp->layers && i < hp->layer_count; i++) {
        wm_layer_hparams *layer = &hp->layers[i];
        inherit_sizes(layer, &hp->usual);
        layer->skips_rope |=
            hp->rope.is_only_in_windows && hp->window && layer->mask == WM_MASK_FULL;
    }
    inherit_sizes(&hp->mtp_layer, &hp->usual);
}

void wm_read_hparams(wm_config *self)
{
    const wm_family *family = wm_tables_of(self);
    wm_hparams *hp = &self->hparams;
    bool has_layers = wm_has_setting(self, "num_hidden_layers");
    if (has_layers) {
        derive_heads(self, hp);
    }
    for (const wm_trait *const *trait = family->traits; *trait; trait++) {
        if ((*trait)->derive) {
            (*trait)->derive(self);
        }
    }
    if (has_layers) {
        make_layers(self, hp);
    }
    read_activation(self, hp);
    hp->context_length = hp->trained_context;
    if (self->asked_context) {
        hp->context_length = self->asked_context <= UINT32_MAX ? (uint32_t)self->asked_context : 0;
    }
    hp->is_causal = hp->is_causal && !(family->flags & WM_FAMILY_ENCODER);
    if (!wm_get(self, "moe_intermediate_size")) {
        inherit(&hp->moe.expert_size, hp->usual.intermediate_size);
    }
    for (const wm_trait *const *trait = family->traits; *trait; trait++) {
        if ((*trait)->read) {
            (*trait)->read(self, hp);
        }
    }
    hp->exceeds_window = hp->window && hp->window < hp->context_length;
    finish_layers(hp);
}

void wm_resize_vocabulary(wm_config *self, uint64_t rows)
{
    self->hparams.vocab_size = rows <= UINT32_MAX ? (uint32_t)rows : 0;
}

void wm_keep_first_layers(wm_config *self, uint64_t count)
{
    wm_hparams *hp = &self->hparams;
    hp->layer_count = (uint32_t)wm_min(hp->layer_count, count);
    hp->decoder_layer_count = (uint32_t)wm_min(hp->decoder_layer_count, count);
}

/* ---- Layers ---- */

wm_scope wm_scope_at(const wm_config *self, uint64_t layer)
{
    const wm_hparams *hp = &self->hparams;
    wm_scope at = {self, hp, &hp->usual, (uint32_t)layer};
    if (layer < wm_block_count(hp)) {
        at.layer = layer < hp->layer_count ? &hp->layers[layer] : &hp->mtp_layer;
    }
    return at;
}

uint32_t wm_count_layers(const wm_config *self, wm_condition holds)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < self->hparams.layer_count; i++) {
        wm_scope at = wm_scope_at(self, i);
        count += holds(&at);
    }
    return count;
}

uint32_t wm_first_layer(const wm_config *self, wm_condition holds)
{
    wm_scope at = wm_scope_at(self, 0);
    while (at.number < self->hparams.layer_count && !holds(&at)) {
        at = wm_scope_at(self, at.number + 1);
    }
    return at.number;
}

bool wm_attends(const wm_scope *at)
{
    return at->layer->mixer <= WM_MIXER_ATTENTION_AND_MAMBA2;
}

bool wm_recurs(const wm_scope *at)
{
    return at->layer->mixer >= WM_MIXER_ATTENTION_AND_MAMBA2 &&
           at->layer->mixer <= WM_MIXER_SHORT_CONV;
}

bool wm_slides(const wm_scope *at)
{
    return at->layer->mask == WM_MASK_SLIDING;
}

bool wm_has_full_attention(const wm_scope *at)
{
    return wm_attends(at) && at->layer->mask == WM_MASK_FULL;
}
