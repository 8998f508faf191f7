/* Asks a recipe for its Q4_0 form. */
#include "tensor/repack.h"

#include "tensor/fill.h"

wm_status wm_as_q4_0(wm_repacking *repacking, const wm_tensor *tensor, wm_tensor **blocks)
{
    *blocks = NULL;
    if (!tensor->kind->repack || tensor->dtype != WM_DTYPE_F32 || !tensor->bytes) {
        return WM_STATUS_OK;
    }
    TRY(tensor->kind->repack(repacking, tensor, blocks));
    if (*blocks) {
        (*blocks)->name = tensor->name;
        (*blocks)->name_size = tensor->name_size;
    }
    return WM_STATUS_OK;
}

wm_status wm_repacked_unless_cut(wm_status status, wm_tensor **blocks)
{
    if (!status || status == WM_ERR_MEMORY) {
        return status;
    }
    *blocks = NULL;
    return WM_STATUS_OK;
}
