/* Tensors whose stored bytes need a change in place: another byte order, or flipped signs. */
#include "base/bytes.h"
#include "tensor/fill.h"

typedef struct edit {
    const wm_tensor *base;
    bool swap;
    bool flip_real;
    bool flip_imaginary;
} edit;

static uint64_t cover_edit(const wm_tensor *tensor, wm_region *region)
{
    (void)tensor;
    (void)region;
    return 0;
}

static wm_status fill_edit(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    const edit *self = tensor->detail;
    const wm_dtype_info *type = &wm_dtypes[tensor->dtype];
    TRY(wm_fill(self->base, region, worker));
    const uint8_t *end = region->out + wm_region_bytes(region, tensor->dtype);
    for (uint8_t *block = region->out; block < end; block += type->block_bytes) {
        uint8_t *word = block + type->words.at;
        for (size_t i = 0; i < type->words.count; i++, word += type->words.width) {
            if (self->swap) {
                wm_reverse_bytes(word, type->words.width);
            }
            if (i ? self->flip_imaginary : self->flip_real) {
                word[type->words.width - 1] ^= 0x80;
            }
        }
    }
    return WM_STATUS_OK;
}

static wm_status apply(wm_arena *arena, wm_tensor *tensor, edit change, wm_error *error)
{
    static const wm_tensor_kind kind = {.fill = fill_edit, .cover = cover_edit};
    change.base = wm_arena_copy(arena, tensor, sizeof *tensor);
    const edit *detail = wm_arena_copy(arena, &change, sizeof change);
    TRY_ALLOC(change.base && detail, error);
    tensor->kind = &kind;
    tensor->detail = detail;
    return WM_STATUS_OK;
}

wm_status wm_swap_in_place(wm_arena *arena, wm_tensor *tensor, wm_error *error)
{
    if (wm_dtypes[tensor->dtype].words.width > 1) {
        return apply(arena, tensor, (edit){.swap = true}, error);
    }
    return WM_STATUS_OK;
}

wm_status wm_negate_in_place(wm_arena *arena, wm_tensor *tensor, bool real, bool imaginary,
                             wm_error *error)
{
    const wm_dtype_info *type = &wm_dtypes[tensor->dtype];
    if ((type->class != WM_CLASS_FLOAT && type->class != WM_CLASS_COMPLEX) ||
        type->words.width < 2) {
        return FAIL(
            error, WM_ERR_UNSUPPORTED,
            "%s holds %.200s as a negated view of %s. Call resolve_neg() on it and save it again.",
            tensor->source->name, tensor->name, wm_tensor_dtype_name(tensor));
    }
    return apply(arena, tensor, (edit){.flip_real = real, .flip_imaginary = imaginary}, error);
}
