/* Zero-copy access to a tensor's bytes, through a memory mapping of its file. */
#include <stdlib.h>

#include "base/arguments.h"
#include "base/checked.h"
#include "tensor/tensor.h"

struct wm_borrow {
    wm_mapping *mapping;
    uint8_t *data;
};

static bool can_borrow(const wm_tensor *tensor)
{
    return tensor->owner->may_map && wm_tensor_is_plain(tensor);
}

/* Tensors that follow each other in a file share a mapping, since a process may hold only so many.
 * They never overlap, so a write to one does not show in another. */
static size_t run_length(const wm_tensor *const *tensors, size_t count)
{
    size_t length = 1;
    for (; length < count; length++) {
        const wm_tensor *before = tensors[length - 1];
        const wm_tensor *next = tensors[length];
        if (!can_borrow(next) || next->source != before->source ||
            next->offset - (before->offset + before->bytes) > 64 * KIB) {
            break;
        }
    }
    return length;
}

static wm_status borrow_run(const wm_tensor *const *tensors, size_t count, uint32_t flags,
                            wm_borrow **borrows, wm_error *error)
{
    uint64_t start = tensors[0]->offset;
    uint64_t size = tensors[count - 1]->offset + tensors[count - 1]->bytes - start;
    wm_mapping *mapping = NULL;
    uint8_t *data = NULL;
    if (size) {
        TRY(wm_source_map(tensors[0]->source, start, size, flags & WM_BORROW_WRITABLE, &mapping,
                          &data, error));
    }
    size_t made = 0;
    for (; made < count && (borrows[made] = malloc(sizeof(wm_borrow))) != NULL; made++) {
        /* Empty tensors need no mapping, but callers like an address. */
        *borrows[made] = (wm_borrow){mapping, data ? data + (tensors[made]->offset - start)
                                                   : (uint8_t *)borrows[made]};
        if (mapping) {
            atomic_fetch_add(&mapping->references, 1);
        }
    }
    wm_mapping_release(mapping);
    TRY_ALLOC(made == count, error);
    return WM_STATUS_OK;
}

wm_status wm_borrow_batch(const wm_tensor *const *tensors, size_t count, uint32_t flags,
                          wm_borrow **borrows, wm_error *error)
{
    REQUIRE(borrows || !count, "the place for the borrows", error);
    for (size_t i = 0; i < count; i++) {
        borrows[i] = NULL;
    }
    for (size_t i = 0; i < count; i++) {
        REQUIRE(tensors && tensors[i], "a tensor", error);
    }
    wm_status status = flags & ~(uint32_t)WM_BORROW_WRITABLE
                           ? FAIL(error, WM_ERR_ARGUMENT, "unknown flag for a borrow")
                           : WM_STATUS_OK;
    for (size_t at = 0, length = 1; !status && at < count; at += length) {
        length = 1;
        if (!can_borrow(tensors[at])) {
            continue;
        }
        wm_error problem;
        length = run_length(tensors + at, count - at);
        status = borrow_run(tensors + at, length, flags, borrows + at, &problem);
        status = status && status != WM_ERR_UNSUPPORTED ? FAIL(error, status, "%s", problem.message)
                                                        : WM_STATUS_OK;
    }
    for (size_t i = 0; status && i < count; i++) {
        wm_borrow_release(borrows[i]);
        borrows[i] = NULL;
    }
    return status;
}

void *wm_borrow_data(const wm_borrow *borrow)
{
    return borrow ? borrow->data : NULL;
}

void wm_borrow_release(wm_borrow *borrow)
{
    if (borrow) {
        wm_mapping_release(borrow->mapping);
        free(borrow);
    }
}
