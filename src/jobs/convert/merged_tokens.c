/* An adapter may bring a tokenizer, or part of one, and embedding rows for new tokens. This puts
 * that tokenizer into a merged GGUF, and checks that any output has a token for each new row. */
#include "adapter/adapter.h"
#include "catalog/sidecar.h"
#include "convert/passes.h"
#include "gguf/card.h"
#include "gguf/merged_card.h"
#include "gguf/sampling.h"
#include "gguf/translate.h"
#include "tokenizer/tokenizer.h"

#define SAVE_TOKENIZER "Save the tokenizer that it was trained with beside it"

/* ---- A GGUF as the base ---- */

/* The items are NULL if the draft has no such array. */
static wm_status load_array(const wm_catalog *draft, const char *key, wm_value *array,
                            wm_error *error)
{
    const wm_value *found = wm_member_value(&draft->metadata, key);
    const wm_value *items;
    *array = wm_array_value(NULL, 0);
    if (wm_value_type_of(found) == WM_VALUE_ARRAY) {
        TRY(wm_value_items(found, &items, error));
        *array = wm_array_value(items, found->count);
    }
    return WM_STATUS_OK;
}

static wm_status put_id(wm_catalog *draft, wm_special special, uint64_t id, wm_error *error)
{
    return wm_put_member(draft->arena, &draft->metadata, wm_specials[special].key, wm_u32_value(id),
                         error);
}

/* A GGUF has keys for three stop tokens: EOS, EOT and EOM. */
static wm_status add_stop(wm_catalog *draft, const wm_value *id, size_t token_count,
                          wm_error *error)
{
    static const wm_special stopping[] = {WM_SPECIAL_EOM, WM_SPECIAL_EOT, WM_SPECIAL_EOS};
    wm_special unused = WM_SPECIAL_COUNT;
    if (wm_value_type_of(id) != WM_VALUE_INT) {
        return WM_STATUS_OK;
    }
    for (size_t i = 0; i < COUNT_OF(stopping); i++) {
        const wm_value *key = wm_member_value(&draft->metadata, wm_specials[stopping[i]].key);
        if (key && wm_value_int(key) == id->as.integer) {
            return WM_STATUS_OK;
        }
        unused = key ? unused : stopping[i];
    }
    if (unused != WM_SPECIAL_COUNT && id->as.large < token_count) {
        return put_id(draft, unused, id->as.large, error);
    }
    return wm_catalog_diagnose(draft, WM_CODE_STOP_TOKENS, error,
                               "the adapter stops at the token %" PRId64
                               ", for which the GGUF has no key left, or no text",
                               id->as.integer);
}

static wm_status carry_end_token(wm_catalog *draft, const wm_settings *place,
                                 const wm_value *tokens, wm_error *error)
{
    const wm_value *config;
    TRY(wm_sidecar_json(place, draft->arena, "tokenizer_config.json", &config, error));
    const wm_value *token = wm_value_find(config, "eos_token");
    const char *text =
        wm_value_string(wm_value_string(token) ? token : wm_value_find(token, "content"));
    if (!text) {
        return WM_STATUS_OK;
    }
    const wm_value *key = wm_member_value(&draft->metadata, wm_specials[WM_SPECIAL_EOS].key);
    wm_value before = key ? *key : (wm_value){0};
    for (size_t id = 0; id < tokens->count; id++) {
        const char *other = wm_value_string(&tokens->as.items[id]);
        if (other && strcmp(other, text) == 0) {
            TRY(put_id(draft, WM_SPECIAL_EOS, id, error));
            return add_stop(draft, &before, tokens->count, error);
        }
    }
    return wm_catalog_diagnose(
        draft, WM_CODE_MISSING_TOKENS, error,
        "the adapter in %s ends a text with %.100s, which the base lacks. " SAVE_TOKENIZER,
        place->folder, text);
}

/* The base keeps its tokens, and gets the adapter's templates, stop tokens and sampling keys. */
static wm_status carry_settings(wm_catalog *draft, const wm_settings *place, wm_error *error)
{
    const wm_value *generation;
    wm_value tokens;
    TRY(load_array(draft, "tokenizer.ggml.tokens", &tokens, error));
    TRY(wm_replace_chat_templates(draft, place, error));
    TRY(carry_end_token(draft, place, &tokens, error));
    TRY(wm_sidecar_settings(place, draft->arena, "generation_config.json", &generation, error));
    const wm_value *stops = wm_value_find(generation, "eos_token_id");
    TRY(add_stop(draft, stops, tokens.count, error));
    for (size_t i = 0; wm_value_type_of(stops) == WM_VALUE_ARRAY && i < stops->count; i++) {
        TRY(add_stop(draft, &stops->as.items[i], tokens.count, error));
    }
    return wm_write_sampling_keys(draft, generation, error);
}

wm_status wm_carry_tokenizer(const wm_request *request, wm_catalog *draft, wm_error *error)
{
    const wm_overlay *overlay = draft->settings->overlay;
    if (!overlay || !request->path || !wm_format_has(draft, WM_FORMAT_GGUF_KEYS)) {
        return WM_STATUS_OK;
    }
    if (request->container == WM_CONTAINER_GGUF && wm_has_merged_card(draft)) {
        TRY(wm_replace_card_keys(draft, error));
    }
    wm_settings place = {0};
    wm_source *generation = NULL;
    if (overlay->tokenizer) {
        place = *overlay->tokenizer;
        place.owner = draft->settings->owner;
        TRY(wm_sidecar_open(&place, draft->arena, "generation_config.json", &generation, error));
    }
    if (generation) {
        wm_remove_members(&draft->metadata, GLOBS("general.sampling.*"));
    }
    if (overlay->has_tokens) {
        return wm_replace_tokenizer(&(wm_translation){.draft = draft,
                                                      .source_metadata = &request->model->metadata,
                                                      .options = &request->options,
                                                      .error = error});
    }
    if (wm_find_member(&overlay->config, "vocab_size")) {
        return FAIL(error, WM_ERR_INCOMPLETE,
                    "an adapter resizes the vocabulary of %s, and has no tokenizer. " SAVE_TOKENIZER
                    ".",
                    draft->files.items[0]);
    }
    return overlay->tokenizer ? carry_settings(draft, &place, error) : WM_STATUS_OK;
}

/* ---- Trained rows ---- */

static bool is_filler(const wm_value *tokens, int64_t id)
{
    const char *text = (uint64_t)id < tokens->count ? wm_value_string(&tokens->as.items[id]) : NULL;
    return text && wm_glob_matches("[[]PAD[0-9]*]", text);
}

/* A trained row that has no token, or -1. A vocabulary that came with its tokenizer may have grown
 * by padding, to a multiple of eight at least. */
static int64_t find_unnamed_row(const wm_adapter_merge *merge, const wm_value *tokens)
{
    for (size_t i = 0; i < merge->overlay.trained_rows.count; i++) {
        if (is_filler(tokens, merge->overlay.trained_rows.items[i])) {
            return merge->overlay.trained_rows.items[i];
        }
    }
    bool may_be_padding = merge->overlay.has_tokens && tokens->count % 8 == 0;
    if (merge->overlay.first_new_row && !may_be_padding &&
        is_filler(tokens, merge->overlay.first_new_row)) {
        return merge->overlay.first_new_row;
    }
    return -1;
}

wm_status wm_check_trained_tokens(const wm_request *request, wm_catalog *draft, wm_error *error)
{
    const wm_adapter_merge *merge = wm_adapter_merge_of(draft->settings);
    if (!merge || !merge->adapter ||
        !(merge->overlay.first_new_row || merge->overlay.trained_rows.count)) {
        return WM_STATUS_OK;
    }
    wm_value tokens;
    TRY(load_array(draft, "tokenizer.ggml.tokens", &tokens, error));
    int64_t row = find_unnamed_row(merge, &tokens);
    if (request->container == WM_CONTAINER_FOLDER && merge->overlay.first_new_row &&
        !merge->overlay.has_tokens) {
        row = merge->overlay.first_new_row;
    }
    if (row < 0) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(draft, WM_CODE_MISSING_TOKENS, error,
                               "%s has a row for the token %" PRId64
                               ", and no tokenizer says which that is. " SAVE_TOKENIZER,
                               merge->adapter->catalog.files.items[0], row);
}
