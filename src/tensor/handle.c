/* The handles that callers hold beyond a model's life: views and borrows. */
#include <stdlib.h>

#include "tensor/tensor.h"

static wm_owner *owner_for_view_of(const wm_tensor *tensor)
{
    wm_owner *owner = wm_owner_new(sizeof *owner);
    if (!owner) {
        return NULL;
    }
    owner->threads = tensor->owner->threads;
    owner->may_map = tensor->owner->may_map;
    if (!wm_owner_hold(&owner->arena, tensor->owner)) {
        wm_owner_release(owner);
        return NULL;
    }
    return owner;
}

static wm_status hand_over(wm_owner *owner, wm_status status, wm_tensor **view)
{
    if (status) {
        wm_owner_release(owner);
        *view = NULL;
    } else {
        (*view)->owner = owner;
    }
    return status;
}

wm_status wm_tensor_slice(const wm_tensor *tensor, const wm_slice *slices, size_t count,
                          wm_tensor **view, wm_error *error)
{
    *view = NULL;
    wm_owner *owner = owner_for_view_of(tensor);
    TRY_ALLOC(owner, error);
    return hand_over(owner, wm_make_slice(&owner->arena, tensor, slices, count, view, error), view);
}

wm_status wm_tensor_cast(const wm_tensor *tensor, wm_dtype dtype, uint32_t flags, wm_tensor **view,
                         wm_error *error)
{
    *view = NULL;
    wm_owner *owner = owner_for_view_of(tensor);
    TRY_ALLOC(owner, error);
    return hand_over(owner, wm_make_cast(&owner->arena, tensor, dtype, flags, view, error), view);
}

void wm_tensor_release(wm_tensor *view)
{
    if (view) {
        wm_owner_release(view->owner);
    }
}

struct wm_borrow {
    wm_mapping *mapping;
    uint8_t *data;
};

wm_status wm_tensor_borrow(const wm_tensor *tensor, uint32_t flags, wm_borrow **borrow,
                           wm_error *error)
{
    *borrow = NULL;
    if (flags & ~(uint32_t)WM_BORROW_WRITABLE) {
        return FAIL(error, WM_ERR_ARGUMENT, "unknown flag for a borrow");
    }
    if (!tensor->owner->may_map) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "%s cannot be borrowed with mapping turned off. Read it instead.",
                    tensor->name);
    }
    if (!wm_tensor_is_plain(tensor)) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "%s is not one run of bytes in a file. Read it instead.", tensor->name);
    }
    wm_borrow *made = malloc(sizeof *made);
    TRY_ALLOC(made, error);
    /* An empty tensor needs no mapping, but callers like an address. */
    *made = (wm_borrow){NULL, (uint8_t *)made};
    wm_status status = WM_STATUS_OK;
    if (tensor->bytes) {
        status = wm_source_map(tensor->source, tensor->offset, tensor->bytes,
                               flags & WM_BORROW_WRITABLE, &made->mapping, &made->data, error);
    }
    if (status) {
        free(made);
        return status;
    }
    *borrow = made;
    return WM_STATUS_OK;
}

void *wm_borrow_data(const wm_borrow *borrow)
{
    return borrow->data;
}

void wm_borrow_release(wm_borrow *borrow)
{
    if (borrow) {
        wm_mapping_release(borrow->mapping);
        free(borrow);
    }
}
