/* Unpacks integers from words. GPTQ and AWQ hold the weight transposed, so the words are transposed
 * while they are still packed, which is a fraction of the bytes. */
#include "tensor/packed.h"

#include <math.h>

#include "base/bytes.h"
#include "base/checked.h"
#include "dtype/minifloat.h"
#include "tensor/fill.h"
#include "tensor/repack.h"

/* This many values fill whole words at any bit width. */
enum {
    RUN = 32
};

static void rectangle(wm_region *region, int64_t row, int64_t rows, int64_t column, int64_t columns)
{
    region->rank = 2;
    region->axes[0] = (wm_axis){row, rows, 1, 0};
    region->axes[1] = (wm_axis){column, columns, 1, 0};
}

static int64_t words_for(const wm_packed *self, int64_t values)
{
    return (values * self->bits + 31) / 32;
}

static bool has_float_zeros(const wm_packed *self)
{
    return self->packing == WM_PACKING_GPTQ_EARLY || self->packing == WM_PACKING_MLX;
}

static uint64_t cover_packed(const wm_tensor *tensor, wm_region *region)
{
    const wm_packed *self = tensor->detail;
    int64_t together = self->packing == WM_PACKING_PAIRS ? 2 : 1;
    wm_axis_align(&region->axes[0], self->by_rows ? together : RUN, tensor->shape[0]);
    wm_axis_align(&region->axes[1], RUN, tensor->shape[1]);
    int64_t outputs = region->axes[0].count;
    int64_t inputs = region->axes[1].count;
    /* With act-order (desc_act), any input may be in any group. */
    int64_t groups = self->groups ? self->scales->shape[0] : inputs / self->group_size + 2;
    return (uint64_t)(4 * words_for(self, inputs) * outputs + 13 * inputs +
                      groups * (9 * outputs + 12 + (self->by_rows ? RUN : 0)));
}

/* Value i of a stream of bits. */
static inline uint32_t from_stream(const uint8_t *words, unsigned bits, size_t i)
{
    const uint8_t *word = words + i * bits / 32 * 4;
    unsigned shift = (unsigned)(i * bits % 32);
    uint32_t value = wm_load32(word) >> shift;
    if (shift + bits > 32) {
        value |= wm_load32(word + 4) << (32 - shift);
    }
    return value & ((1U << bits) - 1);
}

static inline uint32_t from_awq(const uint8_t *words, size_t i)
{
    return wm_load32(words + i / 8 * 4) >> (i % 2 * 16 + i % 8 / 2 * 4) & 15;
}

/* The group of each input, counted from the first that any of them is in. */
typedef struct group_list {
    int32_t *of_input;
    int64_t first;
    int64_t count;
    bool is_even; /* the inputs of each run are in one group */
} group_list;

static wm_status list_groups(const wm_packed *self, const wm_axis *inputs, wm_worker *worker,
                             group_list *list)
{
    uint8_t *memory;
    TRY(wm_worker_alloc(worker, 4 * (uint64_t)inputs->count, &memory));
    wm_region stored;
    stored.rank = 1;
    stored.axes[0] = *inputs;
    size_t width = self->groups ? wm_dtypes[self->groups->dtype].block_bytes : 0;
    if (self->groups) {
        TRY(wm_fill_scratch(self->groups, &stored, worker));
    }
    *list = (group_list){(int32_t *)(void *)memory, INT64_MAX, 0, true};
    int64_t last = 0;
    for (int64_t k = 0; k < inputs->count; k++) {
        int64_t group =
            width ? wm_sign_extend(wm_load_le(stored.out + (size_t)k * width, width), width)
                  : (inputs->start + k) / self->group_size;
        if (group < 0 || group >= self->scales->shape[0]) {
            return FAIL(worker->error, WM_ERR_FORMAT,
                        "the g_idx of %.200s names group %" PRId64 " of %" PRId64
                        ". Download the model again.",
                        self->words->name, group, self->scales->shape[0]);
        }
        list->of_input[k] = (int32_t)group;
        list->is_even = list->is_even && group == list->of_input[k - k % RUN];
        list->first = group < list->first ? group : list->first;
        last = group > last ? group : last;
    }
    list->count = last - list->first + 1;
    return WM_STATUS_OK;
}

/* The zero points of these groups and outputs, as F32. */
static wm_status load_zeros(const wm_packed *self, const group_list *groups, const wm_axis *outputs,
                            wm_worker *worker, uint8_t **zeros)
{
    wm_region stored;
    if (has_float_zeros(self)) {
        rectangle(&stored, groups->first, groups->count, outputs->start, outputs->count);
        TRY(wm_fill_scratch(self->zeros, &stored, worker));
        *zeros = stored.out;
        return WM_STATUS_OK;
    }
    size_t count = (size_t)(groups->count * outputs->count);
    TRY(wm_worker_alloc(worker, 4 * (uint64_t)count, zeros));
    if (!self->zeros) {
        for (size_t i = 0; i < count; i++) {
            wm_store_float(*zeros + 4 * i, (float)(1U << (self->bits - 1)));
        }
        return WM_STATUS_OK;
    }
    int64_t skipped = outputs->start % RUN;
    rectangle(&stored, groups->first, groups->count, words_for(self, outputs->start - skipped),
              words_for(self, skipped + outputs->count));
    TRY(wm_fill_scratch(self->zeros, &stored, worker));
    /* A zero point of 0, minus one, was stored as all ones, so the sum wraps. */
    uint32_t addend = self->packing == WM_PACKING_GPTQ_V1;
    uint8_t *out = *zeros;
    for (int64_t group = 0; group < groups->count; group++) {
        uint8_t *row = stored.out + group * stored.axes[0].stride;
        /* A run of 3-bit values has three words, so the region starts with the first addend. */
        for (size_t i = 0; self->zero_addends && i < (size_t)stored.axes[1].count; i++) {
            wm_store_le(row + 4 * i, 4, wm_load32(row + 4 * i) + self->zero_addends[i % 3]);
        }
        for (size_t n = (size_t)skipped; n < (size_t)(skipped + outputs->count); n++, out += 4) {
            uint32_t zero = self->packing == WM_PACKING_AWQ ? from_awq(row, n)
                                                            : from_stream(row, self->bits, n);
            wm_store_float(out, (float)((zero + addend) & ((1U << self->bits) - 1)));
        }
    }
    return WM_STATUS_OK;
}

/* The words of these inputs and outputs, transposed so that neighbours along the inputs are
 * adjacent. */
static wm_status load_words(const wm_packed *self, const wm_axis *inputs, const wm_axis *outputs,
                            wm_worker *worker, wm_region *words)
{
    int64_t width = wm_dtypes[self->words->dtype].block_bytes;
    if (self->packing == WM_PACKING_PAIRS) {
        rectangle(words, inputs->start, inputs->count, outputs->start / 2, outputs->count / 2);
    } else if (self->packing == WM_PACKING_AWQ) {
        rectangle(words, inputs->start, inputs->count, words_for(self, outputs->start),
                  words_for(self, outputs->count));
    } else {
        rectangle(words, words_for(self, inputs->start), words_for(self, inputs->count),
                  outputs->start, outputs->count);
    }
    words->axes[0].stride = width;
    words->axes[1].stride = width * words->axes[0].count;
    TRY(wm_worker_alloc(worker, (uint64_t)width * wm_region_values(words), &words->out));
    return wm_fill(self->words, words, worker);
}

/* The integers of one output. `codes` has room up to a multiple of RUN. */
static void unpack_row(const wm_packed *self, const wm_region *words, size_t n, size_t count,
                       uint8_t *restrict codes)
{
    bool is_awq = self->packing == WM_PACKING_AWQ;
    bool is_paired = self->packing == WM_PACKING_PAIRS;
    size_t row = is_awq ? n / 8 : is_paired ? n / 2 : n;
    const uint8_t *restrict in = words->out + row * (size_t)words->axes[1].stride;
    unsigned bits = self->bits;
    if (is_awq) {
        for (size_t k = 0; k < count; k++) {
            codes[k] = (uint8_t)from_awq(in + 4 * k, n % 8);
        }
    } else if (is_paired) {
        /* Flipping the sign bit adds 8, which is the zero point. */
        for (size_t k = 0; k < count; k++) {
            codes[k] = (uint8_t)((in[k] >> (n % 2 * 4) & 15) ^ 8);
        }
    } else if (bits == 4) {
        for (size_t i = 0; i < (count + 1) / 2; i++) {
            codes[2 * i] = in[i] & 15;
            codes[2 * i + 1] = in[i] >> 4;
        }
    } else if (bits == 8) {
        memcpy(codes, in, count);
    } else {
        for (size_t k = 0; k < count; k++) {
            codes[k] = (uint8_t)from_stream(in, bits, k);
        }
    }
}

static void scale_row(const wm_kernels *kernels, const group_list *groups,
                      const wm_scaling *scalings, const uint8_t *restrict codes, size_t count,
                      uint8_t *restrict out)
{
    const int32_t *group = groups->of_input;
    size_t k = 0;
    for (size_t end = 0; groups->is_even && k + RUN <= count; k = end) {
        while (end + RUN <= count && group[end] == group[k]) {
            end += RUN;
        }
        kernels->scale_codes(codes + k, end - k, &scalings[group[k] - groups->first], out + 4 * k);
    }
    for (; k < count; k++) {
        wm_store_float(out + 4 * k, wm_scale_code(scalings[group[k] - groups->first], codes[k]));
    }
}

static inline wm_scaling scaling_of(const wm_packed *self, float scale, float zero)
{
    if (!has_float_zeros(self)) {
        return (wm_scaling){scale, zero, 0};
    }
    return (wm_scaling){scale, 0, self->packing == WM_PACKING_MLX ? -zero : zero};
}

static wm_status fill_packed(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    const wm_packed *self = tensor->detail;
    const wm_axis *outputs = &region->axes[0];
    const wm_axis *inputs = &region->axes[1];
    group_list groups;
    uint8_t *zeros;
    uint8_t *codes;
    uint8_t *memory;
    wm_region scales;
    wm_region words;
    TRY(list_groups(self, inputs, worker, &groups));
    TRY(load_zeros(self, &groups, outputs, worker, &zeros));
    rectangle(&scales, groups.first, groups.count, outputs->start, outputs->count);
    TRY(wm_fill_scratch(self->scales, &scales, worker));
    TRY(load_words(self, inputs, outputs, worker, &words));
    TRY(wm_worker_alloc(worker, (uint64_t)inputs->count + RUN, &codes));
    TRY(wm_worker_alloc(worker, (uint64_t)groups.count * sizeof(wm_scaling), &memory));

    wm_scaling *scalings = (wm_scaling *)(void *)memory;
    size_t count = (size_t)inputs->count;
    for (size_t n = 0; n < (size_t)outputs->count; n++) {
        for (size_t group = 0; group < (size_t)groups.count; group++) {
            size_t at = 4 * (group * (size_t)outputs->count + n);
            scalings[group] =
                scaling_of(self, wm_load_float(scales.out + at), wm_load_float(zeros + at));
        }
        unpack_row(self, &words, n, count, codes);
        scale_row(worker->kernels, &groups, scalings, codes, count,
                  region->out + (int64_t)n * outputs->stride);
    }
    return WM_STATUS_OK;
}

/* ---- As Q4_0: a block is an F16 scale, and 16 bytes of which byte i has codes i and i + 16 ----
 */

enum {
    Q4_0_BYTES = 2 + RUN / 2
};

static wm_status fill_blocks(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    const wm_packed *self = tensor->detail;
    const wm_axis *outputs = &region->axes[0];
    const wm_axis *inputs = &region->axes[1];
    group_list groups;
    wm_region scales;
    wm_region words;
    uint8_t *codes;
    TRY(list_groups(self, inputs, worker, &groups));
    rectangle(&scales, groups.first, groups.count, outputs->start, outputs->count);
    TRY(wm_fill_scratch(self->scales, &scales, worker));
    TRY(load_words(self, inputs, outputs, worker, &words));
    TRY(wm_worker_alloc(worker, (uint64_t)inputs->count + RUN, &codes));
    for (int64_t n = 0; n < outputs->count; n++) {
        uint8_t *block = region->out + n * outputs->stride;
        unpack_row(self, &words, (size_t)n, (size_t)inputs->count, codes);
        for (int64_t k = 0; k < inputs->count; k += RUN, block += Q4_0_BYTES) {
            int64_t at = (groups.of_input[k] - groups.first) * outputs->count + n;
            memcpy(block, scales.out + 2 * at, 2);
            for (int64_t i = 0; i < RUN / 2; i++) {
                block[2 + i] = (uint8_t)(codes[k + i] | codes[k + i + RUN / 2] << 4);
            }
        }
    }
    return WM_STATUS_OK;
}

typedef struct inspection {
    const wm_packed *packed;
    uint64_t seen;
    uint64_t group; /* of the current run */
    uint64_t rounded;
} inspection;

static bool stays_in_runs(void *context, const void *data, size_t size)
{
    inspection *self = context;
    size_t width = wm_dtypes[self->packed->groups->dtype].block_bytes;
    for (size_t at = 0; at < size; at += width, self->seen++) {
        uint64_t group = wm_load_le((const uint8_t *)data + at, width);
        if (self->seen % RUN && group != self->group) {
            return false;
        }
        self->group = group;
    }
    return true;
}

static bool has_middle_zeros(void *context, const void *data, size_t size)
{
    const wm_packed *packed = ((const inspection *)context)->packed;
    uint32_t wanted = packed->packing == WM_PACKING_GPTQ_V1 ? 0x77777777 : 0x88888888;
    /* At 4 bits, the three addends are the same. */
    uint32_t addend = packed->zero_addends ? packed->zero_addends[0] : 0;
    for (size_t at = 0; at < size; at += 4) {
        if (wm_load32((const uint8_t *)data + at) + addend != wanted) {
            return false;
        }
    }
    return true;
}

static bool fits_f16(void *context, const void *data, size_t size)
{
    inspection *self = context;
    for (size_t at = 0; at < size; at += 4) {
        float scale = wm_load_float((const uint8_t *)data + at);
        bool fits = true;
        uint32_t code = wm_minifloat_encode(MINIFLOAT_F16, scale, &fits);
        if (!fits || !isfinite(scale)) {
            return false;
        }
        self->rounded += wm_minifloat_decode(MINIFLOAT_F16, code) != scale;
    }
    return true;
}

/* WM_ERR_CANCELLED if the layer has no Q4_0 form. The smallest tensor comes first. */
static wm_status inspect(inspection *self, wm_error *error)
{
    const wm_packed *packed = self->packed;
    if (packed->groups) {
        TRY(wm_tensor_stream(packed->groups, stays_in_runs, self, NULL, error));
    }
    if (packed->zeros) {
        TRY(wm_tensor_stream(packed->zeros, has_middle_zeros, self, NULL, error));
    }
    return wm_tensor_stream(packed->scales, fits_f16, self, NULL, error);
}

static wm_status repack_packed(wm_repacking *repacking, const wm_tensor *tensor, wm_tensor **blocks)
{
    static const wm_tensor_kind kind = {
        .fill = fill_blocks, .cover = cover_packed, .takes_row_stride = true};
    const wm_packed *packed = tensor->detail;
    wm_error *error = repacking->error;
    if (packed->bits != 4 || has_float_zeros(packed) || packed->inputs % RUN ||
        (!packed->groups && packed->group_size % RUN)) {
        return WM_STATUS_OK;
    }
    inspection found = {.packed = packed};
    wm_status status = inspect(&found, error);
    if (status) {
        return status == WM_ERR_CANCELLED ? WM_STATUS_OK : status;
    }
    repacking->rounded += found.rounded;
    wm_tensor *scales;
    wm_packed *self = wm_arena_copy(repacking->arena, packed, sizeof *packed);
    TRY_ALLOC(self, error);
    TRY(wm_make_cast(repacking->arena, packed->scales, WM_DTYPE_F16, 0, &scales, error));
    self->scales = scales;
    TRY(wm_tensor_derive(repacking->arena, tensor, &kind, WM_DTYPE_Q4_0, tensor->shape, 2, blocks,
                         error));
    (*blocks)->detail = self;
    return WM_STATUS_OK;
}

/* Makes a member F32 if it is of floats, and puts its outputs last. */
static wm_status prepare(wm_arena *arena, bool by_rows, bool of_floats, const wm_tensor **member,
                         wm_error *error)
{
    wm_tensor *made;
    if (*member && by_rows) {
        TRY(wm_make_transpose(arena, *member, (uint8_t[]){1, 0}, &made, error));
        *member = made;
    }
    if (*member && of_floats) {
        TRY(wm_make_cast(arena, *member, WM_DTYPE_F32, 0, &made, error));
        *member = made;
    }
    return WM_STATUS_OK;
}

wm_status wm_make_unpacked(wm_arena *arena, const wm_packed *packed, wm_tensor **weight,
                           wm_error *error)
{
    static const wm_tensor_kind kind = {.fill = fill_packed,
                                        .cover = cover_packed,
                                        .repack = repack_packed,
                                        .takes_row_stride = true};
    wm_packed *self = wm_arena_copy(arena, packed, sizeof *packed);
    TRY_ALLOC(self, error);
    TRY(prepare(arena, self->by_rows, false, &self->words, error));
    TRY(prepare(arena, self->by_rows, true, &self->scales, error));
    TRY(prepare(arena, self->by_rows, has_float_zeros(self), &self->zeros, error));
    TRY(wm_tensor_derive(arena, packed->words, &kind, WM_DTYPE_F32,
                         (int64_t[]){self->scales->shape[1], self->inputs}, 2, weight, error));
    (*weight)->detail = self;
    (*weight)->flags |= WM_TENSOR_COMPUTED;
    wm_tensor_add_input(*weight, packed->scales);
    if (packed->zeros) {
        wm_tensor_add_input(*weight, packed->zeros);
    }
    /* A GPTQ word holds about eight values of one row. */
    bool packs_rows = self->packing == WM_PACKING_AWQ || self->packing == WM_PACKING_PAIRS;
    (*weight)->transposed = self->by_rows ? 0 : WM_RUN_VALUES_LOG2 - (packs_rows ? 0 : 3);
    return WM_STATUS_OK;
}
