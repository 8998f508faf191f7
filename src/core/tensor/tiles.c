/* The arithmetic between a tensor's bytes and its regions. */
#include "tensor/tiles.h"

#include "base/checked.h"
#include "tensor/reader.h"

static wm_tiling finish(const wm_tensor *tensor, uint64_t extent, uint64_t unit_bytes,
                        uint64_t per_tile)
{
    uint64_t per_line = wm_divide_up(extent, per_tile);
    return (wm_tiling){extent, unit_bytes, per_tile, per_line,
                       tensor->bytes ? tensor->bytes / (unit_bytes * extent) * per_line : 0};
}

static uint64_t units_within(uint64_t unit_bytes, uint64_t bytes)
{
    uint64_t count = 1;
    while (2 * count * unit_bytes <= bytes) {
        count *= 2;
    }
    return count;
}

/* In blocks along the last axis. */
static uint64_t extent_of(const wm_tensor *tensor, size_t axis)
{
    return (uint64_t)tensor->shape[axis] /
           (axis + 1 == tensor->rank ? wm_dtypes[tensor->dtype].block_values : 1);
}

wm_tiling wm_tile_by_rows(const wm_tensor *tensor, uint64_t tile_bytes)
{
    uint64_t unit_bytes = wm_dtypes[tensor->dtype].block_bytes;
    uint64_t extent = tensor->bytes / unit_bytes;
    if (tensor->rank && tensor->bytes) {
        size_t axis = tensor->rank - 1U;
        for (; axis > 0 && unit_bytes * extent_of(tensor, axis) <= tile_bytes; axis--) {
            unit_bytes *= extent_of(tensor, axis);
        }
        extent = extent_of(tensor, axis);
    }
    /* A power of two keeps the blocks and groups of the tensor's inputs whole. */
    return finish(tensor, extent, unit_bytes, units_within(unit_bytes, tile_bytes));
}

wm_tiling wm_tile_evenly(const wm_tensor *tensor, uint64_t values)
{
    const wm_dtype_info *type = &wm_dtypes[tensor->dtype];
    return finish(tensor, tensor->bytes / type->block_bytes, type->block_bytes,
                  values / type->block_values);
}

uint64_t wm_even_values(const wm_tensor *tensor, const wm_tensor *partner, uint64_t bytes)
{
    const wm_dtype_info *type = &wm_dtypes[tensor->dtype];
    uint64_t values = units_within(type->block_bytes, bytes) * type->block_values;
    return partner ? wm_min(values, wm_even_values(partner, NULL, bytes)) : values;
}

uint64_t wm_tile_offset(wm_tiling tiling, uint64_t number)
{
    uint64_t line = number / tiling.per_line;
    return (line * tiling.extent + number % tiling.per_line * tiling.per_tile) * tiling.unit_bytes;
}

size_t wm_tile_size(wm_tiling tiling, uint64_t offset)
{
    uint64_t left = tiling.extent - offset / tiling.unit_bytes % tiling.extent;
    return (size_t)(wm_min(tiling.per_tile, left) * tiling.unit_bytes);
}

uint64_t wm_region_at(const wm_tensor *tensor, uint64_t offset, uint64_t size, wm_region *region)
{
    uint64_t unit_bytes = wm_dtypes[tensor->dtype].block_bytes;
    wm_region_whole(region, tensor);
    if (!tensor->rank) {
        return unit_bytes;
    }
    size_t axis = tensor->rank - 1U;
    for (; axis > 0 && offset % (unit_bytes * extent_of(tensor, axis)) == 0 &&
           unit_bytes * extent_of(tensor, axis) <= size;
         axis--) {
        unit_bytes *= extent_of(tensor, axis);
    }
    uint64_t position = offset / unit_bytes;
    uint64_t extent = extent_of(tensor, axis);
    uint64_t count = wm_min(size / unit_bytes, extent - position % extent);
    uint64_t per_unit = (uint64_t)tensor->shape[axis] / extent;
    region->axes[axis].start = (int64_t)(position % extent * per_unit);
    region->axes[axis].count = (int64_t)(count * per_unit);
    position /= extent;
    for (size_t i = axis; i-- > 0; position /= (uint64_t)tensor->shape[i]) {
        region->axes[i] = (wm_axis){(int64_t)(position % (uint64_t)tensor->shape[i]), 1, 1, 0};
    }
    return count * unit_bytes;
}

wm_status wm_fill_bytes(const wm_tensor *tensor, uint64_t offset, size_t size, uint8_t *out,
                        wm_worker *worker)
{
    if (wm_tensor_is_plain(tensor)) {
        TRY(wm_worker_read(worker, tensor->source, (wm_runs){tensor->offset + offset, 0, size, 1},
                           out));
        return wm_source_check(tensor->source, worker->error);
    }
    for (uint64_t done = 0; done < size;) {
        wm_region region;
        uint64_t bytes = wm_region_at(tensor, offset + done, size - done, &region);
        wm_region_pack(&region, tensor->dtype, out + done);
        TRY(wm_fill(tensor, &region, worker));
        done += bytes;
    }
    return WM_STATUS_OK;
}
