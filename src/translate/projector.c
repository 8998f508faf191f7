/* The steps of a projector's translation: settings, tensors, keys and card. */
#include "translate/projector.h"

#include "family/mapping.h"
#include "scheme/scheme.h"
#include "translate/card.h"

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
                    draft->files.items[0], projector->name);
    }
    TRY(wm_catalog_index(draft, error));
    return wm_dequantize(draft, error);
}

wm_status wm_translate_projector(const wm_translation *text, wm_catalog *draft, wm_error *error)
{
    wm_projector_config config;
    TRY(keep_tower(text->projector, draft, error));
    TRY(wm_read_projector_config(&config, text->projector, &text->config, draft, error));
    TRY(wm_map_to_gguf(&config.sections[WM_SECTION_TOWER], draft, error));
    for (size_t i = 0; i < WM_SECTION_COUNT; i++) {
        TRY(wm_config_keys(&config.sections[i], &draft->metadata, error));
    }
    TRY(wm_write_card_keys(draft, draft->settings, text->config.whole, error));
    return wm_put_member(draft->arena, &draft->metadata, "general.type",
                         wm_string_value(wm_text_of("mmproj")), error);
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
        return wm_dtypes[tensor->dtype].class == WM_CLASS_BLOCKS ? WM_DTYPE_F16 : WM_DTYPE_BF16;
    }
}

wm_dtype wm_projector_dtype(const wm_projector *projector, const wm_tensor *tensor, wm_dtype asked)
{
    const char *name = tensor->name;
    wm_dtype dtype = asked ? asked : own_precision(tensor);
    if (tensor->rank < 2 || wm_starts_with(name, "v.position_embd.") ||
        (projector->always_f32 && wm_globs_match(projector->always_f32, name))) {
        return WM_DTYPE_F32;
    }
    /* ggml's convolutions take only these two. */
    if (wm_globs_match(GLOBS("v.patch_embd.*", "mm.patch_merger.*"), name)) {
        return dtype == WM_DTYPE_F16 ? WM_DTYPE_F16 : WM_DTYPE_F32;
    }
    if (tensor->shape[tensor->rank - 1] % wm_dtypes[dtype].block_values ||
        (projector->always_f16 && wm_globs_match(projector->always_f16, name))) {
        return WM_DTYPE_F16;
    }
    return dtype;
}
