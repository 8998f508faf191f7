/* Checks that a file's tensors are contiguous, for the formats that give each an offset. */
#include "base/checked.h"
#include "base/sort.h"
#include "format/format.h"

static int compare_ranges(const void *left, const void *right, const void *context)
{
    (void)context;
    const wm_tensor *a = left;
    const wm_tensor *b = right;
    if (a->offset != b->offset) {
        return a->offset < b->offset ? -1 : 1;
    }
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

wm_status wm_check_ranges(wm_catalog *catalog, const wm_source *source, uint64_t alignment,
                          uint64_t *end, wm_error *error)
{
    const char *file = source->name;
    size_t count = catalog->entries.count;
    const void **sorted = ARENA_ARRAY(catalog->arena, const void *, 2 * (uint64_t)count);
    TRY_ALLOC(sorted, error);
    for (size_t i = 0; i < count; i++) {
        sorted[i] = catalog->entries.items[i].tensor;
    }
    wm_sort(sorted, count, sorted + count, compare_ranges, NULL);

    const wm_tensor *previous = NULL;
    const wm_tensor *tied = NULL;
    uint64_t unused = 0;
    for (size_t i = 0; i < count; i++) {
        wm_tensor *tensor = (wm_tensor *)sorted[i];
        if (tensor->offset >= *end) {
            unused += tensor->offset - wm_min(tensor->offset, wm_round_up(*end, alignment));
            *end = tensor->offset + tensor->bytes;
            previous = tensor;
        } else if (previous && tensor->bytes && compare_ranges(previous, tensor, NULL) == 0) {
            tensor->tied_to = previous;
            tied = tied ? tied : tensor;
        } else if (previous && tensor->bytes) {
            return FAIL(error, WM_ERR_FORMAT,
                        "%s makes %.200s overlap %.200s. The file is damaged: download it again.",
                        file, tensor->name, previous->name);
        }
    }
    if (tied) {
        TRY(wm_catalog_diagnose(catalog, WM_CODE_DUPLICATE_ENTRY, error,
                                "%s gives %.200s the same bytes as %.200s", file, tied->name,
                                tied->tied_to->name));
    }
    if (unused) {
        TRY(wm_catalog_diagnose(catalog, WM_CODE_STRAY_BYTES, error,
                                "%s has %s between tensors that none uses", file,
                                wm_format_size(unused).text));
    }
    return WM_STATUS_OK;
}

wm_status wm_check_end(wm_catalog *catalog, const wm_source *source, uint64_t alignment,
                       uint64_t end, wm_error *error)
{
    if (end < source->size && wm_round_up(end, alignment) < source->size) {
        return wm_catalog_diagnose(catalog, WM_CODE_STRAY_BYTES, error,
                                   "%s has %s after its last tensor", source->name,
                                   wm_format_size(source->size - end).text);
    }
    return wm_catalog_check_length(catalog, source, end, error);
}
