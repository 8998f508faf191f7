/* The steps of a translation: config, tensors, keys, card and vocabulary. */
#include "gguf/translate.h"

#include "catalog/layer_name.h"
#include "catalog/model.h"
#include "catalog/sidecar.h"
#include "family/names.h"
#include "gguf/card.h"
#include "gguf/heads.h"
#include "gguf/mapping.h"
#include "gguf/pooling.h"
#include "gguf/sampling.h"
#include "scheme/scheme.h"
#include "tokenizer/tokenizer.h"

#define SUPPRESSED "tokenizer.ggml.suppress_tokens"

static wm_status read_config(wm_translation *self)
{
    const wm_convert_options *options = self->options;
    const wm_member overrides[] = {
        {"rms_norm_eps", wm_float_value(options->norm_eps)},
        {"layer_norm_eps", wm_float_value(options->norm_eps)},
        {"rope_theta", wm_float_value(options->rope_base)},
    };
    wm_config *config = &self->config;
    *config = (wm_config){.arena = self->draft->arena,
                          .catalog = self->draft,
                          .metadata = self->source_metadata,
                          .asked_context = options->context_length,
                          .trusts_ties = self->trusts_ties,
                          .keeps_mtp = self->keeps_mtp};
    for (size_t i = 0; i < COUNT_OF(overrides); i++) {
        if (wm_value_float(&overrides[i].value) > 0) {
            TRY_ALLOC(VECTOR_PUSH(config->arena, &config->overrides, overrides[i]), self->error);
        }
    }
    TRY(wm_read_config(config, self->error));
    TRY(wm_require_family(config, self->error));
    if (self->layers) {
        wm_keep_first_layers(config, self->layers);
    }
    if (options->rope_base > 0 && config->hparams.rope.freq_base == 0) {
        TRY(wm_catalog_diagnose(self->draft, WM_CODE_IDLE_OPTION, self->error,
                                "%s has no rotary positions, so --rope-base changes nothing",
                                config->family->model_type));
    }
    return wm_check_config(config, self->draft, self->error);
}

static bool is_in_tower(const wm_translation *self, const char *name)
{
    return wm_globs_match(self->projector->tensors, name);
}

static bool is_optimizer_state(const wm_translation *self, const char *name)
{
    (void)self;
    return wm_optimizer_key_size(name) != 0;
}

/* Moves the chosen tensors from the draft to a new ledger. */
static wm_status set_aside(const wm_translation *self,
                           bool (*is_chosen)(const wm_translation *, const char *),
                           wm_ledger *ledger)
{
    wm_catalog *draft = self->draft;
    size_t kept = 0;
    *ledger = (wm_ledger){.catalog = draft, .place = wm_catalog_title(draft)};
    for (size_t i = 0; i < draft->entries.count; i++) {
        const char *name = draft->entries.items[i].tensor->name;
        if (is_chosen(self, name)) {
            TRY(wm_ledger_enter(ledger, name, self->error));
        } else {
            draft->entries.items[kept++] = draft->entries.items[i];
        }
    }
    if (kept == draft->entries.count) {
        return WM_STATUS_OK;
    }
    draft->entries.count = kept;
    return wm_catalog_index(draft, self->error);
}

static wm_status leave_optimizer_out(const wm_translation *self)
{
    static const wm_ledger_rule rules[] = {
        {NULL, WM_CODE_OPTIMIZER_STATE, "which is an optimizer's state: left out"}};
    wm_ledger ledger;
    TRY(set_aside(self, is_optimizer_state, &ledger));
    return wm_ledger_report_unused(&ledger, rules, self->error);
}

static wm_status translate_tensors(wm_translation *self, wm_pooling pooling)
{
    wm_catalog *draft = self->draft;
    wm_config *config = &self->config;
    const char *class = wm_class_of(config->whole);
    config->hparams.is_headless =
        pooling || (class && wm_ends_with(class, "Model") && !strstr(class, "Head"));
    if (self->projector) {
        TRY(set_aside(self, is_in_tower, &self->tower));
    }
    TRY(wm_add_zero_logit(config, draft, self->error));
    TRY(wm_map_to_gguf(config, draft, self->error));
    if (class && wm_ends_with(class, "CausalLM") && config->family->flags & WM_FAMILY_ENCODER) {
        return wm_catalog_diagnose(draft, WM_CODE_EMBEDDINGS_ONLY, self->error,
                                   "%s is of a %.100s, and with its settings llama.cpp gives only "
                                   "embeddings",
                                   config->file, class);
    }
    if (!class || !(wm_ends_with(class, "Classification") || wm_ends_with(class, "Answering")) ||
        wm_catalog_any_matches(draft, "cls.*")) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        draft, WM_CODE_MISSING_HEAD, self->error,
        "%s is of a %.100s, and the output lacks its head, so it does not give "
        "that model's scores",
        config->file, class);
}

static wm_status translate_weights(wm_translation *self, bool finds_projector)
{
    wm_catalog *draft = self->draft;
    bool vocabulary_only = self->options->flags & WM_CONVERT_VOCAB_ONLY;
    wm_pooling pooling = WM_POOLING_NONE;
    if (!vocabulary_only) {
        TRY(leave_optimizer_out(self));
        TRY(wm_dequantize(draft, self->error));
        TRY(wm_require_usual_tensors(draft, self->source_metadata, self->error));
    }
    TRY(read_config(self));
    if (finds_projector) {
        self->projector = wm_find_projector(&self->config);
    }
    if (self->config.source == WM_CONFIG_JSON) {
        TRY(wm_read_pooling(&self->config, draft, &pooling, self->error));
    }
    if (pooling && self->config.family->flags & WM_FAMILY_ONLY_LOGITS) {
        TRY(wm_catalog_diagnose(draft, WM_CODE_WILL_NOT_LOAD, self->error,
                                "%s is of a model with pooling, and llama.cpp gives no embeddings "
                                "for the architecture %s",
                                self->config.file, self->config.family->gguf_name));
    }
    if (vocabulary_only) {
        draft->entries.count = 0;
        TRY(wm_catalog_index(draft, self->error));
    } else {
        TRY(translate_tensors(self, pooling));
    }
    draft->metadata = (wm_members){0};
    TRY(wm_config_keys(&self->config, &draft->metadata, self->error));
    if (!pooling) {
        return WM_STATUS_OK;
    }
    const char *key =
        wm_arena_format(draft->arena, "%s.pooling_type", wm_config_architecture(&self->config));
    TRY_ALLOC(key, self->error);
    return wm_put_member(draft->arena, &draft->metadata, key, wm_u32_value(pooling), self->error);
}

wm_status wm_translate_weights(wm_translation *self)
{
    return translate_weights(self, false);
}

/* llama-server substitutes a query and a document into the "rerank" template. The family's default
 * is used if the chat template contains the same task text. */
static wm_status add_reranking_template(const wm_translation *self, wm_vocabulary *vocabulary)
{
    const wm_reranker *reranker = self->config.family->reranker;
    wm_value templates = wm_object_value(&vocabulary->templates);
    const char *chat = wm_find_string(&templates, WM_DEFAULT_TEMPLATE);
    if (!reranker || !self->config.hparams.labels || wm_value_find(&templates, "rerank")) {
        return WM_STATUS_OK;
    }
    if (chat && strstr(chat, reranker->task)) {
        return wm_put_member(self->draft->arena, &vocabulary->templates, "rerank",
                             wm_name_value(reranker->prompt), self->error);
    }
    return wm_catalog_diagnose(
        self->draft, WM_CODE_PROMPT_NEEDED, self->error,
        "llama-server will put nothing between a query and a document; if the "
        "model needs a prompt, give one that has {query} and {document} with "
        "--set-file tokenizer.chat_template.rerank=FILE");
}

/* Whether llama.cpp will run the draft as a decoder that continues a prompt. */
static bool continues_text(const wm_translation *self)
{
    const wm_members *keys = &self->draft->metadata;
    for (size_t i = 0; i < keys->count; i++) {
        if (wm_ends_with(keys->items[i].key, ".decoder_start_token_id") ||
            (wm_ends_with(keys->items[i].key, ".pooling_type") &&
             wm_value_uint(&keys->items[i].value))) {
            return false;
        }
    }
    return !(self->config.family->flags & WM_FAMILY_ENCODER) && !self->config.hparams.is_headless;
}

static wm_status translate_vocabulary(wm_translation *self, const wm_value *settings)
{
    const wm_hparams *hp = &self->config.hparams;
    wm_catalog *draft = self->draft;
    const wm_family *family = self->config.family;
    const char *elsewhere = self->options->vocab_folder;
    wm_settings place = *draft->settings;
    wm_tokenizer_request request = {
        .place = &place,
        .is_from_meta = family->flags & WM_FAMILY_SHARED_TOKENIZER && !elsewhere,
        .usual_class = elsewhere ? NULL : family->tokenizer_class,
        .insists = family->flags & WM_FAMILY_OWN_TOKENIZER && !elsewhere,
        .prefers_merges = family->flags & WM_FAMILY_MERGED_PIECES,
        .config = settings,
        .stops = wm_find_token_setting(settings, "eos_token_id"),
        .stops_file = family->flags & WM_FAMILY_ENCODER ? NULL : "config.json",
        .continues_text = continues_text(self),
        .rows = hp->token_count ? hp->token_count : hp->vocab_size};
    const wm_value *generation;
    if (self->config.source == WM_CONFIG_GGUF) {
        place = *place.overlay->tokenizer;
        place.owner = draft->settings->owner;
    }
    TRY(wm_sidecar_settings(&place, draft->arena, "generation_config.json", &generation,
                            self->error));
    if (generation && request.stops_file) {
        request.stops = wm_value_find(generation, "eos_token_id");
        request.stops_file = "generation_config.json";
        TRY(wm_write_sampling_keys(draft, generation, self->error));
    }
    if (elsewhere) {
        place.store = wm_local_store();
        place.folder = elsewhere;
    } else if (wm_format_has(draft, WM_FORMAT_LEGACY_HEADER) &&
               !(place.overlay && place.overlay->has_tokens)) {
        request.legacy = self->source_metadata;
    }
    wm_vocabulary vocabulary;
    wm_vocabulary_init(&vocabulary, draft, self->error);
    TRY(wm_read_tokenizer(&vocabulary, &request));
    TRY(add_reranking_template(self, &vocabulary));
    return wm_write_tokenizer_keys(&vocabulary);
}

wm_status wm_translate(wm_translation *self)
{
    wm_value settings;
    TRY(translate_weights(self, true));
    TRY(wm_config_object(&self->config, &settings, self->error));
    TRY(wm_write_card_keys(self->draft, self->draft->settings, &settings, self->error));
    return translate_vocabulary(self, &settings);
}

wm_status wm_replace_tokenizer(wm_translation *self)
{
    static const wm_special stopping[] = {WM_SPECIAL_EOS, WM_SPECIAL_EOT, WM_SPECIAL_EOM};
    wm_catalog *draft = self->draft;
    wm_value stops[COUNT_OF(stopping)];
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(stopping); i++) {
        const wm_value *id = wm_value_find(self->source_metadata, wm_specials[stopping[i]].key);
        if (id) {
            stops[count++] = *id;
        }
    }
    wm_remove_members(&draft->metadata, GLOBS("tokenizer.*"));
    self->config =
        (wm_config){.arena = draft->arena, .catalog = draft, .metadata = self->source_metadata};
    TRY(wm_read_config(&self->config, self->error));
    TRY(wm_require_family(&self->config, self->error));
    const wm_value *rows = wm_member_value(&draft->settings->overlay->config, "vocab_size");
    if (rows) {
        wm_resize_vocabulary(&self->config, wm_value_uint(rows));
    }
    wm_member setting = {"eos_token_id", wm_array_value(stops, count)};
    wm_value settings = wm_object_value(&(wm_members){&setting, 1, 1});
    TRY(translate_vocabulary(self, &settings));
    /* The suppressed tokens come from generation_config.json, which few adapters have. */
    const wm_value *suppressed = wm_value_find(self->source_metadata, SUPPRESSED);
    if (!suppressed || wm_find_member(&draft->metadata, SUPPRESSED)) {
        return WM_STATUS_OK;
    }
    return wm_catalog_add_metadata(draft, SUPPRESSED, *suppressed, self->error);
}

wm_status wm_model_encoder(const wm_model *model, wm_arena *arena, const wm_encoder **encoder,
                           wm_error *error)
{
    wm_catalog draft = wm_catalog_draft(&model->catalog, arena);
    wm_settings place = model->settings;
    bool has_adapters_tokens = place.overlay && place.overlay->has_tokens;
    if (!draft.files.count) {
        return FAIL(error, WM_ERR_INCOMPLETE,
                    "a model that was built in memory has no tokenizer. Write it beside one.");
    }
    if (wm_format_has(&draft, WM_FORMAT_GGUF_KEYS)) {
        if (!has_adapters_tokens) {
            return wm_encoder_from_keys(&draft, &model->metadata, encoder, error);
        }
        place = *place.overlay->tokenizer;
        place.owner = model->settings.owner;
    }
    wm_config config;
    TRY(wm_config_of(model, arena, &config, error));
    wm_tokenizer_request request = {.place = &place, .config = config.whole};
    if (config.family) {
        request.is_from_meta = config.family->flags & WM_FAMILY_SHARED_TOKENIZER;
        request.usual_class = config.family->tokenizer_class;
        request.insists = config.family->flags & WM_FAMILY_OWN_TOKENIZER;
    }
    if (wm_format_has(&draft, WM_FORMAT_LEGACY_HEADER) && !has_adapters_tokens) {
        request.legacy = &model->metadata;
    }
    return wm_encoder_from_files(&draft, &request, encoder, error);
}
