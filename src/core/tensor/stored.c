/* Tensors that are strides over a flat range of bytes: those of a source, or those of a vector that
 * has been reshaped. Runs that lie close together are coalesced into one read and gathered in
 * memory. The rest go straight to the output. */
#include "base/bytes.h"
#include "base/checked.h"
#include "tensor/fill.h"
#include "tensor/strided.h"

enum {
    SHORT_RUN = 4096,
    MIN_ROWS = 64 /* that are transposed at once, so that whole cache lines are written */
};

typedef struct gather {
    const wm_tensor *tensor;
    wm_source *source; /* NULL for a reshaped vector */
    wm_worker *worker;
    int64_t run;
    int64_t gap;
} gather;

/* Packs `count` runs of `size` bytes, which lie `stride` apart. */
static wm_status fetch(const gather *self, int64_t offset, int64_t stride, int64_t size,
                       int64_t count, uint8_t *out)
{
    if (self->source) {
        wm_runs runs = {(uint64_t)offset, (uint64_t)stride, (size_t)size, (size_t)count};
        return wm_worker_read(self->worker, self->source, runs, out);
    }
    int64_t width = wm_dtypes[self->tensor->dtype].block_bytes;
    wm_region line;
    line.rank = 1;
    for (int64_t i = 0; i < count; i++) {
        line.out = out + i * size;
        line.axes[0] = (wm_axis){(offset + i * stride) / width, size / width, 1, width};
        TRY(wm_fill(self->tensor->detail, &line, self->worker));
    }
    return WM_STATUS_OK;
}

static bool is_dense(const gather *self, const wm_copy_loop *loops, size_t count)
{
    int64_t span = self->run;
    for (size_t i = count; i-- > 0;) {
        if (loops[i].from - span > self->gap) {
            return false;
        }
        span += (loops[i].count - 1) * loops[i].from;
    }
    return true;
}

/* Fetches the items of the outer loop into scratch, `pitch` bytes apart, and gathers from there. At
 * their own stride, that is one fetch. */
static wm_status fetch_and_gather(const gather *self, wm_copy_loop *loops, size_t count,
                                  int64_t pitch, int64_t offset, uint8_t *out)
{
    int64_t stride = loops[0].from;
    loops[0].from = pitch;
    int64_t span = wm_strided_span(loops, count, self->run);
    int64_t fetches = pitch == stride ? 1 : loops[0].count;
    size_t used = self->worker->used;
    uint8_t *bytes;
    TRY(wm_worker_alloc(self->worker, (uint64_t)span, &bytes));
    TRY(fetch(self, offset, stride, span - (fetches - 1) * pitch, fetches, bytes));
    wm_strided_run(loops, count, self->run, bytes, out);
    self->worker->used = used;
    return WM_STATUS_OK;
}

static wm_status gather_loops(const gather *self, wm_copy_loop *loops, size_t count, int64_t offset,
                              uint8_t *out);

/* Goes along the second loop, `max` items at a time, with the others inside it. */
static wm_status gather_across(const gather *self, const wm_copy_loop *loops, size_t count,
                               int64_t max, int64_t offset, uint8_t *out)
{
    wm_copy_loop inner[WM_RANK_MAX];
    memcpy(inner, loops, count * sizeof *loops);
    size_t dropped = max == 1;
    inner[dropped] = loops[0];
    for (int64_t done = 0; done < loops[1].count; done += max) {
        if (!dropped) {
            inner[1].count = (int64_t)wm_min((uint64_t)max, (uint64_t)(loops[1].count - done));
        }
        TRY(gather_loops(self, inner + dropped, count - dropped, offset + done * loops[1].from,
                         out + done * loops[1].to));
    }
    return WM_STATUS_OK;
}

static wm_status gather_loops(const gather *self, wm_copy_loop *loops, size_t count, int64_t offset,
                              uint8_t *out)
{
    if (count == 0) {
        return fetch(self, offset, 0, self->run, 1, out);
    }
    wm_copy_loop outer = loops[0];
    int64_t item = wm_strided_span(loops + 1, count - 1, self->run);
    bool dense = is_dense(self, loops, count);
    if (count == 1 && !dense && outer.to == self->run) {
        return fetch(self, offset, outer.from, self->run, outer.count, out);
    }
    bool transposes = count > 1 && outer.to == self->run;
    int64_t budget = (int64_t)(transposes ? wm_worker_transpose_budget(self->worker)
                                          : wm_worker_budget(self->worker));
    bool is_compact = is_dense(self, loops + 1, count - 1);
    int64_t longest = budget / MIN_ROWS;
    if (transposes && longest > self->gap + self->run && (item > longest || !is_compact)) {
        if (count > 2) {
            return gather_across(self, loops, count, 1, offset, out);
        }
        if (is_compact) {
            return gather_across(self, loops, count, (longest - self->run) / loops[1].from + 1,
                                 offset, out);
        }
    }

    /* Short items are gathered several at a time, however far apart they lie. */
    int64_t pitch = dense ? outer.from : item;
    int64_t batch = 1;
    if (item <= budget && (dense || (is_compact && (transposes || item <= SHORT_RUN)))) {
        batch = pitch ? (budget - item) / pitch + 1 : outer.count;
    }
    wm_status status = WM_STATUS_OK;
    for (int64_t done = 0; !status && done < outer.count; done += batch) {
        int64_t from = offset + done * outer.from;
        uint8_t *to = out + done * outer.to;
        loops[0].count = (int64_t)wm_min((uint64_t)batch, (uint64_t)(outer.count - done));
        status = batch > 1 ? fetch_and_gather(self, loops, count, pitch, from, to)
                           : gather_loops(self, loops + 1, count - 1, from, to);
        loops[0] = outer;
    }
    return status;
}

static void row_major_strides(const wm_tensor *tensor, int64_t *strides)
{
    const wm_dtype_info *type = &wm_dtypes[tensor->dtype];
    /* Unsigned, because the strides of an empty tensor can wrap. They are never used. */
    uint64_t stride = type->block_bytes;
    for (size_t i = tensor->rank; i-- > 0;) {
        strides[i] = (int64_t)stride;
        stride *= (uint64_t)tensor->shape[i] / (i + 1 == tensor->rank ? type->block_values : 1);
    }
}

void wm_stored_strides(const wm_tensor *tensor, int64_t *strides)
{
    if (tensor->kind == &wm_stored_kind && tensor->detail) {
        memcpy(strides, tensor->detail, tensor->rank * sizeof *strides);
    } else {
        row_major_strides(tensor, strides);
    }
}

wm_status wm_stored_set_strides(wm_arena *arena, wm_tensor *tensor, const int64_t *strides,
                                wm_error *error)
{
    int64_t kept[WM_RANK_MAX];
    row_major_strides(tensor, kept);
    bool row_major = true;
    /* Of the axes that move through the source: the first, the last, and the one with the smallest
     * stride. */
    size_t first = tensor->rank;
    size_t last = 0;
    size_t innermost = 0;
    int64_t least = INT64_MAX;
    for (size_t i = 0; i < tensor->rank && tensor->bytes; i++) {
        /* The stride along an axis of one item means nothing, and files hold anything there. */
        if (tensor->shape[i] <=
            (i + 1 == tensor->rank ? wm_dtypes[tensor->dtype].block_values : 1)) {
            continue;
        }
        row_major = row_major && strides[i] == kept[i];
        kept[i] = strides[i];
        int64_t distance = strides[i] < 0 ? -strides[i] : strides[i];
        if (!distance) {
            continue;
        }
        first = i < first ? i : first;
        last = i;
        if (distance <= least) {
            least = distance;
            innermost = i;
        }
    }
    tensor->transposed = innermost == last ? 0 : WM_RUN_VALUES_LOG2;
    tensor->flags &= (uint8_t)~WM_TENSOR_REVERSED;
    if (innermost == first && first + 1 < last) {
        tensor->flags |= WM_TENSOR_REVERSED;
    }
    tensor->detail = row_major ? NULL : wm_arena_copy(arena, kept, tensor->rank * sizeof *kept);
    TRY_ALLOC(row_major || tensor->detail, error);
    return WM_STATUS_OK;
}

/* The bytes of its source that a stored tensor lies within. */
static wm_range extent_of(const wm_tensor *tensor, const int64_t *strides)
{
    const wm_dtype_info *type = &wm_dtypes[tensor->dtype];
    wm_range extent = {tensor->offset, tensor->offset + type->block_bytes};
    for (size_t i = 0; i < tensor->rank; i++) {
        int64_t unit = i + 1 == tensor->rank ? type->block_values : 1;
        int64_t reach = (tensor->shape[i] / unit - 1) * strides[i];
        if (reach < 0) {
            extent.start += (uint64_t)reach;
        } else {
            extent.end += (uint64_t)reach;
        }
    }
    return extent;
}

static wm_status fill_strided(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    const wm_dtype_info *type = &wm_dtypes[tensor->dtype];
    int64_t strides[WM_RANK_MAX];
    wm_stored_strides(tensor, strides);
    wm_strided_copy walk;
    wm_strided_start(&walk, type->block_bytes, region->out);
    for (size_t i = 0; i < tensor->rank; i++) {
        const wm_axis *axis = &region->axes[i];
        int64_t unit = i + 1 == tensor->rank ? type->block_values : 1;
        walk.from += axis->start / unit * strides[i];
        wm_strided_add(&walk, axis->count / unit, axis->step * strides[i], axis->stride);
    }
    wm_strided_coalesce(&walk);
    uint64_t start = tensor->offset + (uint64_t)walk.from;
    wm_source *source = tensor->source;
    bool is_stored = tensor->kind == &wm_stored_kind;
    if (is_stored && worker->spool && wm_source_rereads_slowly(source)) {
        wm_range wanted = {start,
                           start + (uint64_t)wm_strided_span(walk.loops, walk.count, walk.run)};
        TRY(wm_spool_fetch(worker->spool, &source, extent_of(tensor, strides), wanted,
                           worker->error));
    }
    gather self = {tensor, is_stored ? source : NULL, worker, walk.run,
                   source ? (int64_t)source->gap : 0};
    return gather_loops(&self, walk.loops, walk.count, (int64_t)start, walk.to);
}

static wm_status fill_stored(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    TRY(fill_strided(tensor, region, worker));
    return wm_source_check(tensor->source, worker->error);
}

const wm_tensor_kind wm_stored_kind = {.fill = fill_stored};

wm_status wm_make_reshape(wm_arena *arena, const wm_tensor *vector, const int64_t *shape,
                          size_t rank, wm_tensor **view, wm_error *error)
{
    static const wm_tensor_kind kind = {.fill = fill_strided};
    TRY(wm_tensor_derive(arena, vector, &kind, vector->dtype, shape, rank, view, error));
    (*view)->detail = vector;
    return WM_STATUS_OK;
}

wm_status wm_make_reinterpreted(wm_arena *arena, const wm_tensor *base, wm_dtype dtype,
                                const int64_t *shape, size_t rank, wm_tensor **result,
                                wm_error *error)
{
    if (dtype == base->dtype && rank == base->rank &&
        (!rank || memcmp(shape, base->shape, rank * sizeof *shape) == 0)) {
        return wm_make_copy(arena, base, result, error);
    }
    if (!wm_tensor_is_plain(base) || !dtype) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "%.200s is not stored as one run of little-endian bytes of a known dtype. "
                    "Convert the model to safetensors first.",
                    base->name);
    }
    TRY(wm_tensor_derive(arena, base, &wm_stored_kind, dtype, shape, rank, result, error));
    (*result)->offset = base->offset;
    if ((*result)->bytes != base->bytes) {
        return FAIL(error, WM_ERR_FORMAT,
                    "%.200s has %" PRIu64 " bytes, and should be %s %s. Download the model again.",
                    base->name, base->bytes, wm_dtypes[dtype].name,
                    wm_format_shape(shape, rank).text);
    }
    return WM_STATUS_OK;
}

wm_status wm_make_stored_like(wm_arena *arena, const wm_tensor *like, wm_source *source,
                              uint64_t offset, wm_tensor **stored, wm_error *error)
{
    const wm_tensor model = {
        .owner = like->owner, .name = like->name, .name_size = like->name_size, .source = source};
    TRY(wm_tensor_derive(arena, &model, &wm_stored_kind, like->dtype, like->shape, like->rank,
                         stored, error));
    (*stored)->offset = offset;
    return WM_STATUS_OK;
}

wm_status wm_make_vector(wm_arena *arena, wm_owner *owner, const char *name, wm_source *source,
                         wm_dtype dtype, wm_tensor **vector, wm_error *error)
{
    const wm_tensor model = {.owner = owner,
                             .name = name,
                             .name_size = (uint32_t)strlen(name),
                             .source = source,
                             .flags = source->is_remote ? WM_TENSOR_REMOTE : 0};
    int64_t count = (int64_t)(source->size / wm_dtypes[dtype].block_bytes);
    return wm_tensor_derive(arena, &model, &wm_stored_kind, dtype, &count, 1, vector, error);
}

wm_status wm_make_constant(wm_arena *arena, wm_owner *owner, const char *name, const void *values,
                           int64_t count, wm_tensor **vector, wm_error *error)
{
    wm_source *source = wm_memory_source(arena, name, values, 4 * (size_t)count);
    TRY_ALLOC(source, error);
    return wm_make_vector(arena, owner, name, source, WM_DTYPE_F32, vector, error);
}

wm_status wm_make_floats(wm_arena *arena, wm_owner *owner, const char *name, const float *values,
                         int64_t count, wm_tensor **vector, wm_error *error)
{
    uint8_t *bytes = wm_arena_array(arena, (uint64_t)count, sizeof *values);
    TRY_ALLOC(bytes, error);
    for (size_t i = 0; i < (size_t)count; i++) {
        wm_store_float(bytes + i * sizeof *values, values[i]);
    }
    return wm_make_constant(arena, owner, name, bytes, count, vector, error);
}
