/* The steps of a projector's translation: settings, tensors, keys and card. */
#include "gguf/projector.h"

#include "gguf/card.h"
#include "gguf/mapper.h"
#include "scheme/scheme.h"

static wm_status keep_tower(const wm_projector *projector, wm_catalog *draft, wm_error *error)
{
    size_t kept = 0;
    for (size_t i = 0; i < draft->entries.count; i++) {
        if (wm_globs_match(projector->tensors, draft->entries.items[i].tensor->name)) {
            draft->entries.items[kept++] = draft->entries.items[i];
        }
    }
    draft->entries.count = kept;
    if (!kept) {
        return FAIL(error, WM_ERR_INCOMPLETE,
                    "%s has none of the tensors of %s. Convert the whole model, or leave out "
                    "--mmproj.",
                    wm_catalog_title(draft), projector->name);
    }
    TRY(wm_catalog_index(draft, error));
    return wm_dequantize(draft, error);
}

static wm_status add_token_row(const wm_translation *text, wm_catalog *draft, wm_error *error)
{
    const wm_projector *projector = text->projector;
    const wm_value *tokens = wm_member_value(&text->draft->metadata, "tokenizer.ggml.tokens");
    const wm_tensor *embedding = wm_catalog_named(text->draft, WM_EMBEDDING_NAME);
    wm_value wanted = wm_name_value(projector->token);
    for (size_t id = 0; id < wm_value_count(tokens); id++) {
        if (wm_values_equal(wm_value_item(tokens, id, NULL), &wanted)) {
            wm_slice slice = {.kind = WM_SLICE_INDEX, .start = (int64_t)id};
            wm_tensor *row;
            TRY(wm_make_slice(draft->arena, embedding, &slice, 1, &row, error));
            TRY(wm_tensor_rename(draft->arena, row, wm_text_of(projector->token_tensor), error));
            row->tied_to = NULL;
            TRY(wm_catalog_append(draft, row, error));
            return wm_catalog_sort(draft, error);
        }
    }
    return FAIL(error, WM_ERR_INCOMPLETE,
                "the tokenizer of %s has no %s, which %s needs. Name the model's own with "
                "--vocab-dir, or leave out --mmproj.",
                wm_catalog_title(draft), projector->token, projector->name);
}

wm_status wm_translate_projector(const wm_translation *text, wm_catalog *draft, wm_error *error)
{
    wm_projector_config config;
    TRY(keep_tower(text->projector, draft, error));
    TRY(wm_read_projector_config(&config, text->projector, &text->config, draft, error));
    TRY(wm_map_to_gguf(&config.sections[WM_SECTION_TOWER], draft, error));
    if (text->projector->token) {
        TRY(add_token_row(text, draft, error));
    }
    for (size_t i = 0; i < WM_SECTION_COUNT; i++) {
        TRY(wm_config_keys(&config.sections[i], &draft->metadata, error));
    }
    TRY(wm_write_card_keys(draft, draft->settings, text->config.whole, error));
    return wm_put_member(draft->arena, &draft->metadata, "general.type", wm_name_value("mmproj"),
                         error);
}

static wm_dtype own_precision(const wm_tensor *tensor)
{
    if (tensor->flags & WM_TENSOR_DEQUANTISED) {
        return WM_DTYPE_F16;
    }
    switch (tensor->dtype) {
    case WM_DTYPE_F64:
    case WM_DTYPE_F32:
        return WM_DTYPE_F32;
    case WM_DTYPE_F16:
        return WM_DTYPE_F16;
    default:
        return wm_is_blocks(tensor->dtype) ? WM_DTYPE_F16 : WM_DTYPE_BF16;
    }
}

wm_dtype wm_projector_dtype(const wm_projector *projector, const wm_tensor *tensor, wm_dtype asked)
{
    const char *name = tensor->name;
    wm_dtype dtype = asked ? asked : own_precision(tensor);
    if (tensor->rank < 2 || wm_starts_with(name, "v.position_embd.") ||
        wm_globs_match(projector->always_f32, name)) {
        return WM_DTYPE_F32;
    }
    /* ggml's convolutions take only F16 and F32. */
    if (wm_globs_match(GLOBS("v.patch_embd.*", "mm.patch_merger.*"), name)) {
        return dtype == WM_DTYPE_F16 ? WM_DTYPE_F16 : WM_DTYPE_F32;
    }
    if (tensor->rank == 4 && dtype == WM_DTYPE_BF16) {
        return WM_DTYPE_F32;
    }
    if (tensor->shape[tensor->rank - 1] % wm_dtypes[dtype].block_values ||
        wm_globs_match(projector->always_f16, name)) {
        return WM_DTYPE_F16;
    }
    return dtype;
}
