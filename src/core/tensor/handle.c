/* The public calls that make views, which keep their model alive. */
#include "base/arguments.h"
#include "io/inputs.h"
#include "tensor/adapted.h"

static wm_owner *owner_for_view_of(const wm_tensor *tensor)
{
    wm_owner *owner = wm_owner_new(sizeof *owner);
    if (!owner) {
        return NULL;
    }
    owner->inputs = tensor->owner->inputs;
    owner->threads = tensor->owner->threads;
    owner->wording = tensor->owner->wording;
    owner->may_map = tensor->owner->may_map;
    owner->is_direct = tensor->owner->is_direct;
    if (!wm_owner_hold(&owner->arena, tensor->owner)) {
        wm_owner_release(owner);
        return NULL;
    }
    return owner;
}

static wm_status hand_over(wm_owner *owner, wm_status status, wm_tensor **view, wm_error *error)
{
    if (status) {
        wm_reword_error(status, error, owner->wording);
        wm_owner_release(owner);
        *view = NULL;
    } else {
        (*view)->owner = owner;
    }
    return status;
}

/* A view of a rounded sum is made of the sum and then rounded, so that it can be cast in one step.
 */
static wm_status round_like(const wm_tensor *tensor, wm_owner *owner, wm_status status,
                            wm_tensor **view, wm_error *error)
{
    if (!status && wm_before_rounding(tensor) != tensor) {
        status = wm_make_rounded(&owner->arena, *view, tensor->dtype, view, error);
    }
    return hand_over(owner, status, view, error);
}

wm_status wm_tensor_slice(const wm_tensor *tensor, const wm_slice *slices, size_t count,
                          wm_tensor **view, wm_error *error)
{
    REQUIRE(view, "the place for the view", error);
    *view = NULL;
    REQUIRE(tensor, "the tensor", error);
    REQUIRE(slices || !count, "the slices", error);
    wm_owner *owner = owner_for_view_of(tensor);
    TRY_ALLOC(owner, error);
    wm_status status =
        wm_make_slice(&owner->arena, wm_before_rounding(tensor), slices, count, view, error);
    return round_like(tensor, owner, status, view, error);
}

wm_status wm_tensor_transpose(const wm_tensor *tensor, wm_tensor **view, wm_error *error)
{
    REQUIRE(view, "the place for the view", error);
    *view = NULL;
    REQUIRE(tensor, "the tensor", error);
    uint8_t order[WM_RANK_MAX];
    for (size_t i = 0; i < tensor->rank; i++) {
        order[i] = (uint8_t)(tensor->rank - 1 - i);
    }
    wm_owner *owner = owner_for_view_of(tensor);
    TRY_ALLOC(owner, error);
    wm_status status =
        wm_make_transpose(&owner->arena, wm_before_rounding(tensor), order, view, error);
    return round_like(tensor, owner, status, view, error);
}

wm_status wm_tensor_cast(const wm_tensor *tensor, wm_dtype dtype, uint32_t flags, wm_tensor **view,
                         wm_error *error)
{
    REQUIRE(view, "the place for the view", error);
    *view = NULL;
    REQUIRE(tensor, "the tensor", error);
    if (!wm_dtype_name(dtype) || (flags & ~(uint32_t)WM_CAST_SATURATE)) {
        return FAIL(error, WM_ERR_ARGUMENT, "unknown dtype or flag for a cast");
    }
    wm_owner *owner = owner_for_view_of(tensor);
    TRY_ALLOC(owner, error);
    wm_status status =
        wm_make_cast(&owner->arena, wm_before_rounding(tensor), dtype, flags, view, error);
    return hand_over(owner, status, view, error);
}

static wm_status make_sum(wm_owner *owner, const wm_term *terms, size_t count, wm_tensor **view,
                          wm_error *error)
{
    /* The guard must know the files of every term. */
    wm_input_list files = {0};
    owner->inputs = wm_inputs_new(&owner->arena);
    TRY_ALLOC(owner->inputs, error);
    for (size_t i = 0; i < count; i++) {
        wm_owner *other = terms[i].tensor->owner;
        TRY_ALLOC(wm_owner_hold(&owner->arena, other), error);
        TRY(wm_inputs_list(other->inputs, &owner->arena, &files, error));
    }
    for (size_t i = 0; i < files.count; i++) {
        TRY(wm_inputs_mark(owner->inputs, files.items[i].path, files.items[i].flags, error));
    }
    return wm_make_sum(&owner->arena, terms, count, view, error);
}

wm_status wm_tensor_sum(const wm_term *terms, size_t count, wm_tensor **view, wm_error *error)
{
    REQUIRE(view, "the place for the view", error);
    *view = NULL;
    REQUIRE(terms && count, "a term", error);
    for (size_t i = 0; i < count; i++) {
        REQUIRE(terms[i].tensor, "each term's tensor", error);
    }
    wm_owner *owner = owner_for_view_of(terms[0].tensor);
    TRY_ALLOC(owner, error);
    return hand_over(owner, make_sum(owner, terms, count, view, error), view, error);
}

void wm_tensor_release(wm_tensor *view)
{
    if (view) {
        wm_owner_release(view->owner);
    }
}
