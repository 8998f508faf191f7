#include "check/token_ids.h"

#include "gguf/translate.h"

wm_status wm_find_encoder(const wm_model *model, wm_arena *arena, const wm_encoder **encoder,
                          wm_error *error)
{
    wm_error problem;
    wm_status status = wm_model_encoder(model, arena, encoder, &problem);
    if (status == WM_ERR_INCOMPLETE || status == WM_ERR_UNSUPPORTED) {
        *encoder = NULL;
        return WM_STATUS_OK;
    }
    return wm_pass_on(status, &problem, error);
}

wm_status wm_try_to_encode(const wm_model *model, wm_text text, wm_arena *arena, wm_token_ids *ids,
                           wm_error *error)
{
    wm_arena scratch = {0};
    const wm_encoder *encoder;
    *ids = (wm_token_ids){0};
    wm_status status = wm_find_encoder(model, &scratch, &encoder, error);
    if (!status && encoder) {
        status = wm_encode_text(encoder, text, arena, ids, error);
    }
    wm_arena_free(&scratch);
    return status;
}

wm_status wm_ids_agree(const wm_token_ids *ids, const wm_token_ids *other, size_t vocab_size,
                       wm_arena *arena, bool *agree, wm_error *error)
{
    uint32_t *unmatched = ARENA_ARRAY(arena, uint32_t, vocab_size);
    TRY_ALLOC(unmatched, error);
    for (size_t i = 0; i < ids->count; i++) {
        unmatched[(size_t)ids->items[i] % vocab_size]++;
    }
    size_t shared = 0;
    for (size_t i = 0; i < other->count; i++) {
        uint32_t *left = &unmatched[(size_t)other->items[i] % vocab_size];
        shared += *left != 0;
        *left -= *left != 0;
    }
    *agree = shared + ids->count / 4 + 1 >= ids->count;
    return WM_STATUS_OK;
}
