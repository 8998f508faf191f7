/* Slices and transposes. Both map each axis of the view to an axis of its base. A view of a
 * stored tensor is just other strides, so it stays a stored tensor and can be borrowed. */
#include "tensor/fill.h"
#include "tensor/repack.h"

enum {
    NO_AXIS = UINT8_MAX
};

typedef struct view_map {
    const wm_tensor *base;
    size_t rank;
    int64_t shape[WM_RANK_MAX];
    uint8_t axis[WM_RANK_MAX];   /* by the view's axis: the base's, or NO_AXIS */
    int64_t step[WM_RANK_MAX];   /* by the view's axis */
    int64_t origin[WM_RANK_MAX]; /* by the base's axis: where the view's first value is */
} view_map;

static wm_status fill_view(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    const view_map *map = tensor->detail;
    wm_region inner;
    inner.out = region->out;
    inner.rank = map->base->rank;
    for (size_t i = 0; i < inner.rank; i++) {
        inner.axes[i] = (wm_axis){map->origin[i], 1, 1, 0};
    }
    for (size_t i = 0; i < region->rank; i++) {
        if (map->axis[i] == NO_AXIS) {
            continue;
        }
        wm_axis axis = region->axes[i];
        axis.start = map->origin[map->axis[i]] + axis.start * map->step[i];
        axis.step = axis.count > 1 ? axis.step * map->step[i] : 1;
        if (axis.step < 0) {
            inner.out += (axis.count - 1) * axis.stride;
            axis = (wm_axis){axis.start + (axis.count - 1) * axis.step, axis.count, -axis.step,
                             -axis.stride};
        }
        inner.axes[map->axis[i]] = axis;
    }
    return wm_fill(map->base, &inner, worker);
}

static wm_status check_blocks(const view_map *map, wm_error *error)
{
    const wm_tensor *base = map->base;
    int64_t block = wm_dtypes[base->dtype].block_values;
    if (base->dtype == WM_DTYPE_UNKNOWN) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "%s has the unknown dtype %s, so it can only be read whole", base->name,
                    wm_tensor_dtype_name(base));
    }
    if (block == 1) {
        return WM_STATUS_OK;
    }
    size_t last = map->rank - 1;
    if (wm_tensor_is_ragged(base) || !map->rank || map->axis[last] != base->rank - 1 ||
        map->step[last] != 1 || map->shape[last] % block || map->origin[base->rank - 1] % block) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "%s is %s, in blocks of %" PRId64
                    " values, and this would cut through them. Cast it first, as with --dtype f32.",
                    base->name, wm_tensor_dtype_name(base), block);
    }
    return WM_STATUS_OK;
}

static wm_status fold_into_strides(wm_arena *arena, const view_map *map, wm_tensor *view,
                                   wm_error *error)
{
    const wm_tensor *base = map->base;
    view->flags = base->flags;
    view->offset = base->offset;
    if (!view->bytes) {
        return WM_STATUS_OK;
    }
    int64_t base_strides[WM_RANK_MAX];
    wm_stored_strides(base, base_strides);
    for (size_t i = 0; i < base->rank; i++) {
        int64_t unit = i + 1 == base->rank ? wm_dtypes[base->dtype].block_values : 1;
        view->offset += (uint64_t)(map->origin[i] / unit * base_strides[i]);
    }
    int64_t strides[WM_RANK_MAX];
    for (size_t i = 0; i < map->rank; i++) {
        strides[i] = map->axis[i] == NO_AXIS ? 0 : base_strides[map->axis[i]] * map->step[i];
    }
    return wm_stored_set_strides(arena, view, strides, error);
}

static wm_status repack_view(wm_repacking *repacking, const wm_tensor *tensor, wm_tensor **blocks);

static wm_status make_view(wm_arena *arena, const view_map *map, wm_tensor **view, wm_error *error)
{
    static const wm_tensor_kind view_kind = {.fill = fill_view, .repack = repack_view};
    const wm_tensor *base = map->base;
    bool stored = base->kind == &wm_stored_kind;
    TRY(check_blocks(map, error));
    TRY(wm_tensor_derive(arena, base, stored ? &wm_stored_kind : &view_kind, base->dtype,
                         map->shape, map->rank, view, error));
    if (stored) {
        return fold_into_strides(arena, map, *view, error);
    }
    (*view)->detail = wm_arena_copy(arena, map, sizeof *map);
    TRY_ALLOC((*view)->detail, error);
    return WM_STATUS_OK;
}

static wm_status repack_view(wm_repacking *repacking, const wm_tensor *tensor, wm_tensor **blocks)
{
    view_map map = *(const view_map *)tensor->detail;
    TRY(wm_as_q4_0(repacking, map.base, blocks));
    if (!*blocks) {
        return WM_STATUS_OK;
    }
    map.base = *blocks;
    return wm_repacked_unless_cut(make_view(repacking->arena, &map, blocks, repacking->error),
                                  blocks);
}

static void add_axis(view_map *map, size_t base_axis, int64_t count, int64_t step)
{
    map->axis[map->rank] = (uint8_t)base_axis;
    map->shape[map->rank] = count;
    map->step[map->rank++] = step;
}

wm_status wm_make_transpose(wm_arena *arena, const wm_tensor *base, const uint8_t *order,
                            wm_tensor **view, wm_error *error)
{
    view_map map = {.base = base};
    for (size_t i = 0; i < base->rank; i++) {
        add_axis(&map, order[i], base->shape[order[i]], 1);
    }
    TRY(make_view(arena, &map, view, error));
    if (base->kind != &wm_stored_kind && base->rank && order[base->rank - 1] != base->rank - 1) {
        bool is_reversed = base->rank > 2 && order[0] == base->rank - 1;
        (*view)->flags |= is_reversed ? WM_TENSOR_REVERSED : 0;
        (*view)->transposed = WM_RUN_VALUES_LOG2;
    }
    return WM_STATUS_OK;
}

/* Counts a negative position from the end, and clips it as Python does. */
static int64_t clip(int64_t position, int64_t omitted, int64_t extent, int64_t step)
{
    if (position == WM_SLICE_OMITTED) {
        return omitted;
    }
    int64_t low = step < 0 ? -1 : 0;
    position += position < 0 ? extent : 0;
    return position < low ? low : position > extent + low ? extent + low : position;
}

static wm_status add_range(view_map *map, size_t axis, const wm_slice *slice, wm_error *error)
{
    int64_t extent = map->base->shape[axis];
    int64_t step = slice->step == WM_SLICE_OMITTED ? 1 : slice->step;
    if (step == 0) {
        return FAIL(error, WM_ERR_ARGUMENT, "a slice's step cannot be zero");
    }
    int64_t start = clip(slice->start, step < 0 ? extent - 1 : 0, extent, step);
    int64_t stop = clip(slice->stop, step < 0 ? -1 : extent, extent, step);
    int64_t length = step < 0 ? start - stop : stop - start;
    int64_t count = length > 0 ? (length - 1) / (step < 0 ? -step : step) + 1 : 0;
    map->origin[axis] = count ? start : 0;
    add_axis(map, axis, count, count > 1 ? step : 1);
    return WM_STATUS_OK;
}

static wm_status add_index(view_map *map, size_t axis, int64_t index, wm_error *error)
{
    const wm_tensor *base = map->base;
    if (index < -base->shape[axis] || index >= base->shape[axis]) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "index %" PRId64 " is outside axis %zu of %s, whose shape is %s", index, axis,
                    base->name, wm_format_shape(base->shape, base->rank).text);
    }
    map->origin[axis] = index < 0 ? index + base->shape[axis] : index;
    return WM_STATUS_OK;
}

/* Validates the subscripts together, and gives the number of axes that none of them names. */
static wm_status count_unnamed(const wm_tensor *base, const wm_slice *slices, size_t count,
                               size_t *unnamed, wm_error *error)
{
    size_t kinds[WM_SLICE_NEW_AXIS + 1] = {0};
    for (size_t i = 0; i < count; i++) {
        if (slices[i].kind < 0 || slices[i].kind > WM_SLICE_NEW_AXIS) {
            return FAIL(error, WM_ERR_ARGUMENT, "subscript %zu is of no known kind", i);
        }
        kinds[slices[i].kind]++;
    }
    size_t named = kinds[WM_SLICE_RANGE] + kinds[WM_SLICE_INDEX];
    if (named > base->rank) {
        return FAIL(error, WM_ERR_ARGUMENT, "%zu subscripts are too many for %s, whose shape is %s",
                    named, base->name, wm_format_shape(base->shape, base->rank).text);
    }
    if (kinds[WM_SLICE_ELLIPSIS] > 1) {
        return FAIL(error, WM_ERR_ARGUMENT, "a slice can have only one '...'");
    }
    if (base->rank - kinds[WM_SLICE_INDEX] + kinds[WM_SLICE_NEW_AXIS] > WM_RANK_MAX) {
        return FAIL(error, WM_ERR_ARGUMENT, "a slice can have at most %d axes", WM_RANK_MAX);
    }
    *unnamed = base->rank - named;
    return WM_STATUS_OK;
}

wm_status wm_make_slice(wm_arena *arena, const wm_tensor *base, const wm_slice *slices,
                        size_t count, wm_tensor **view, wm_error *error)
{
    size_t unnamed;
    TRY(count_unnamed(base, slices, count, &unnamed, error));
    view_map map = {.base = base};
    size_t axis = 0;
    for (size_t i = 0; i <= count; i++) {
        if (i == count || slices[i].kind == WM_SLICE_ELLIPSIS) {
            for (; unnamed > 0; unnamed--, axis++) {
                add_axis(&map, axis, base->shape[axis], 1);
            }
        } else if (slices[i].kind == WM_SLICE_NEW_AXIS) {
            add_axis(&map, NO_AXIS, 1, 1);
        } else if (slices[i].kind == WM_SLICE_INDEX) {
            TRY(add_index(&map, axis++, slices[i].start, error));
        } else {
            TRY(add_range(&map, axis++, &slices[i], error));
        }
    }
    bool whole = map.rank == base->rank;
    for (size_t i = 0; whole && i < map.rank; i++) {
        whole = map.axis[i] == i && map.step[i] == 1 && map.shape[i] == base->shape[i];
    }
    return whole ? wm_make_copy(arena, base, view, error) : make_view(arena, &map, view, error);
}
