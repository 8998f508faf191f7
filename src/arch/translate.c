/* Turns a model into a GGUF that llama.cpp runs: settings, tensors, keys and vocabulary. */
#include "arch/architecture.h"
#include "model/sidecar.h"
#include "scheme/scheme.h"
#include "translate/card.h"
#include "translate/sampling.h"
#include "tokenizer/tokenizer.h"

/* llama.cpp would refuse these shapes with an error that points nowhere. */
static wm_status check_shape(const wm_translation *self, const char *name, size_t axis,
                             const char *setting, const char *per_item)
{
    const wm_tensor *tensor = wm_catalog_find(self->draft, wm_text_of(name));
    uint64_t wanted = wm_value_uint(wm_setting(self, setting)) *
                      (per_item ? wm_value_uint(wm_setting(self, per_item)) : 1);
    if (!tensor || (tensor->rank == 2 && (uint64_t)tensor->shape[axis] == wanted)) {
        return WM_STATUS_OK;
    }
    return FAIL(self->error, WM_ERR_FORMAT,
                "%s would have shape %s, which does not fit the %s in the config of %s. Check that "
                "the config belongs to these weights.",
                name, wm_shape_words(tensor->shape, tensor->rank).text, setting,
                self->draft->files.items[0]);
}

wm_status wm_translate_weights(wm_translation *self, uint64_t layers)
{
    wm_catalog *draft = self->draft;
    bool vocabulary_only = self->options->flags & WM_CONVERT_VOCAB_ONLY;
    TRY(vocabulary_only ? WM_STATUS_OK : wm_dequantize(draft, self->error));
    TRY(wm_read_settings(self));
    TRY(layers ? wm_set_setting(self, "num_hidden_layers", wm_uint_value(layers)) : WM_STATUS_OK);
    if (!vocabulary_only) {
        TRY(wm_translate_tensors(self));
        TRY(check_shape(self, "token_embd.weight", 1, "hidden_size", NULL));
        TRY(check_shape(self, "blk.0.attn_q.weight", 0, "num_attention_heads", "head_dim"));
        TRY(check_shape(self, "blk.0.attn_k.weight", 0, "num_key_value_heads", "head_dim"));
        TRY(check_shape(self, "blk.0.ffn_up.weight", 0, "intermediate_size", NULL));
        TRY(wm_set_setting(
            self, "vocab_size",
            wm_int_value(wm_catalog_find(draft, wm_text_of("token_embd.weight"))->shape[0])));
    }
    draft->metadata = (wm_members){0};
    TRY(wm_translate_keys(self));
    draft->entries.count = vocabulary_only ? 0 : draft->entries.count;
    return WM_STATUS_OK;
}

static wm_status translate_vocabulary(wm_translation *self)
{
    wm_catalog *draft = self->draft;
    wm_settings place = *draft->settings;
    wm_tokenizer_request request = {
        .place = &place,
        .is_from_meta = self->architecture == &wm_meta_llama && !self->options->vocab_folder,
        .config = &self->config,
        .stops = wm_setting(self, "eos_token_id"),
        .stops_file = strcmp(self->architecture->name, "bert") == 0 ? NULL : "config.json",
        .rows = wm_value_uint(wm_setting(self, "vocab_size"))};
    const wm_value *generation;
    TRY(wm_sidecar_settings(&place, draft->arena, "generation_config.json", &generation,
                            self->error));
    if (generation && request.stops_file) {
        request.stops = wm_value_find(generation, "eos_token_id");
        request.stops_file = "generation_config.json";
        TRY(wm_write_sampling_keys(draft, generation, self->error));
    }
    if (self->options->vocab_folder) {
        place.store = wm_local_store();
        place.folder = self->options->vocab_folder;
    } else if (strcmp(draft->format, "ggml") == 0) {
        request.legacy = self->source_metadata;
    }
    wm_vocabulary vocabulary;
    wm_vocabulary_init(&vocabulary, draft, self->error);
    TRY(wm_read_tokenizer(&vocabulary, &request));
    return wm_write_tokenizer_keys(&vocabulary);
}

wm_status wm_translate(wm_catalog *draft, const wm_value *source_metadata,
                       const wm_convert_options *options, uint64_t layers, wm_error *error)
{
    wm_translation self = {
        .draft = draft, .source_metadata = source_metadata, .options = options, .error = error};
    TRY(wm_translate_weights(&self, layers));
    TRY(wm_write_card_keys(draft, draft->settings, &self.config, error));
    TRY(translate_vocabulary(&self));
    return wm_catalog_index(draft, error);
}
