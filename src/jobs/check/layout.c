/* Sorts a file's tensors by their offsets, and fills the gaps. */
#include "check/layout.h"

#include "base/sort.h"

typedef struct placed {
    wm_tensor tensor; /* in the file itself; the survey's may be in an archive member */
    size_t position;
} placed;

wm_status wm_layout_add(const wm_survey *survey, wm_layout *layout, const wm_tensor *tensor,
                        size_t position)
{
    TRY_ALLOC(VECTOR_PUSH(survey->arena, &layout->tensors, tensor) &&
                  VECTOR_PUSH(survey->arena, &layout->positions, position),
              survey->error);
    return WM_STATUS_OK;
}

static wm_status add_gap(const wm_survey *survey, wm_layout *layout, const wm_tensor *whole,
                         uint64_t start, uint64_t end)
{
    if (start == end) {
        return WM_STATUS_OK;
    }
    wm_tensor *gap;
    TRY(wm_make_rows(survey->arena, whole, (int64_t)start, (int64_t)end, &gap, survey->error));
    gap->dtype = WM_DTYPE_UNKNOWN;
    gap->detail = "bytes";
    return wm_layout_add(survey, layout, gap, WM_NO_TENSOR);
}

static int compare_offsets(const void *left, const void *right, const void *context)
{
    (void)context;
    uint64_t a = ((const placed *)left)->tensor.offset;
    uint64_t b = ((const placed *)right)->tensor.offset;
    return (a > b) - (a < b);
}

wm_status wm_lay_out_file(const wm_survey *survey, wm_source *file, wm_layout *layout)
{
    VECTOR(const void *) found = {0};
    for (size_t i = 0; i < survey->count; i++) {
        const wm_tensor *tensor = survey->tensors[i];
        int64_t offset;
        /* If its offset cannot be found, reading the tensor will report why. */
        if (tensor->bytes && tensor->source && wm_source_file(tensor->source) == file &&
            !wm_tensor_offset(tensor, &offset, NULL) && offset >= 0) {
            placed *copy = wm_arena_copy(survey->arena, &(placed){*tensor, i}, sizeof *copy);
            TRY_ALLOC(copy && VECTOR_PUSH(survey->arena, &found, copy), survey->error);
            copy->tensor.source = file;
            copy->tensor.offset = (uint64_t)offset;
        }
    }
    const void **spare = ARENA_ARRAY(survey->arena, const void *, found.count);
    TRY_ALLOC(spare, survey->error);
    wm_sort(found.items, found.count, spare, compare_offsets, NULL);

    wm_tensor *whole;
    TRY(wm_make_vector(survey->arena, survey->model->settings.owner, file->name, file, WM_DTYPE_U8,
                       &whole, survey->error));
    uint64_t reached = 0;
    for (size_t i = 0; i < found.count; i++) {
        const placed *next = found.items[i];
        /* One that shares bytes with another is left out. */
        if (next->tensor.offset >= reached) {
            TRY(add_gap(survey, layout, whole, reached, next->tensor.offset));
            TRY(wm_layout_add(survey, layout, &next->tensor, next->position));
            reached = next->tensor.offset + next->tensor.bytes;
        }
    }
    return add_gap(survey, layout, whole, reached, file->size);
}
