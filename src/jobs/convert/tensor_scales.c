/* NVFP4's blocks have scales of E4M3, and those of most weights would be subnormal. So a matrix is
 * stored much enlarged, beside a NAME.scale that llama.cpp multiplies its result by. */
#include <math.h>
#include <stdio.h>

#include "base/bytes.h"
#include "convert/passes.h"
#include "family/config.h"
#include "family/names.h"
#include "os/parallel.h"
#include "tensor/reader.h"

/* llama.cpp loads a scale for these. */
static const char *const scalable[] = {
    "blk.*.attn_[qkv].weight",    "blk.*.attn_qkv.weight",      "blk.*.attn_gate.weight",
    "blk.*.attn_output.weight",   "blk.*.ffn_gate.weight",      "blk.*.ffn_up.weight",
    "blk.*.ffn_down.weight",      "blk.*.ffn_gate_exps.weight", "blk.*.ffn_up_exps.weight",
    "blk.*.ffn_down_exps.weight", "blk.*.ffn_*_shexp.weight",   "blk.*.ssm_in.weight",
    "blk.*.ssm_out.weight",       "blk.*.ssm_alpha.weight",     "blk.*.ssm_beta.weight"};

static wm_status find_largest(void *context, const wm_tile *tile, wm_error *error)
{
    float *largest = (float *)context + tile->worker;
    float found = *largest;
    (void)error;
    for (size_t at = 0; at < tile->size; at += 4) {
        float size = fabsf(wm_load_float(tile->data + at));
        found = size > found ? size : found;
    }
    *largest = found;
    return WM_STATUS_OK;
}

wm_status wm_choose_factor(const wm_request *request, wm_arena *arena, const wm_tensor *matrix,
                           float *factor, wm_error *error)
{
    float largest[WM_THREADS_MAX] = {0};
    wm_tensor *floats;
    if (request->path && !(request->options.flags & WM_CONVERT_DRY_RUN)) {
        wm_read_options options = {.struct_size = sizeof options,
                                   .threads = request->options.threads};
        TRY(wm_make_cast(arena, matrix, WM_DTYPE_F32, 0, &floats, error));
        TRY(wm_read_tiles(&(wm_read_request){.tensor = floats}, 1, find_largest, largest, &options,
                          error));
    }
    for (size_t i = 1; i < WM_THREADS_MAX; i++) {
        largest[0] = fmaxf(largest[0], largest[i]);
    }
    int exponent;
    frexpf(fminf(fmaxf(largest[0], 0x1p-60F), 0x1p60F), &exponent);
    *factor = ldexpf(1, 10 - exponent);
    return WM_STATUS_OK;
}

/* With a value for each matrix of a stack. */
static wm_status append_scale(wm_catalog *draft, const wm_tensor *matrix, float scale,
                              wm_error *error)
{
    int64_t count = matrix->rank == 3 ? matrix->shape[0] : 1;
    uint8_t *values = ARENA_ARRAY(draft->arena, uint8_t, 4 * (uint64_t)count);
    const char *name = wm_arena_format(draft->arena, "%.*sscale",
                                       (int)(matrix->name_size - strlen("weight")), matrix->name);
    TRY_ALLOC(values && name, error);
    for (int64_t i = 0; i < count; i++) {
        wm_store_le(values + 4 * i, 4, wm_float_bits(scale));
    }
    wm_tensor *vector;
    TRY(wm_make_constant(draft->arena, matrix->owner, name, values, count, &vector, error));
    return wm_catalog_append(draft, vector, error);
}

/* In most families llama.cpp loads scales and ignores some. With a bias, its builds disagree. */
static bool takes_scale(const wm_config *config, const wm_catalog *draft, const wm_tensor *matrix)
{
    wm_short_name bias;
    snprintf(bias.text, sizeof bias.text, "%.*sbias", (int)(matrix->name_size - strlen("weight")),
             matrix->name);
    return config->family && config->family->flags & WM_FAMILY_TENSOR_SCALES &&
           wm_any_glob_matches(scalable, COUNT_OF(scalable), matrix->name) &&
           !wm_catalog_named(draft, bias.text);
}

static wm_status note_unscaled(wm_catalog *draft, const wm_strings *unscaled, wm_error *error)
{
    return wm_catalog_diagnose(draft, WM_CODE_UNSCALED_NVFP4, error,
                               "llama.cpp would not apply a scale to %s, so NVFP4 loses more there "
                               "than it should. Use IQ4_NL, which has the same size and needs none",
                               wm_format_names(unscaled, 2).text);
}

wm_status wm_add_tensor_scales(const wm_request *request, wm_catalog *draft, const wm_dtype *dtypes,
                               wm_quantising *quantising, wm_error *error)
{
    size_t count = draft->entries.count;
    wm_config config = {0};
    wm_strings unscaled = {0};
    for (size_t i = 0; i < count; i++) {
        const wm_tensor *matrix = draft->entries.items[i].tensor;
        if (dtypes[i] != WM_DTYPE_NVFP4 || matrix->dtype == WM_DTYPE_NVFP4) {
            continue;
        }
        if (!quantising->factors && !unscaled.count) {
            TRY(wm_config_of_keys(draft, &config, error));
        }
        if (!takes_scale(&config, draft, matrix)) {
            TRY_ALLOC(VECTOR_PUSH(draft->arena, &unscaled, matrix->name), error);
            continue;
        }
        if (!quantising->factors) {
            quantising->factors = ARENA_ARRAY(draft->arena, float, count);
            TRY_ALLOC(quantising->factors, error);
        }
        TRY(wm_choose_factor(request, draft->arena, matrix, &quantising->factors[i], error));
    }
    for (size_t i = 0; quantising->factors && i < count; i++) {
        if (quantising->factors[i] != 0) {
            TRY(append_scale(draft, draft->entries.items[i].tensor, 1 / quantising->factors[i],
                             error));
        }
    }
    return unscaled.count ? note_unscaled(draft, &unscaled, error) : WM_STATUS_OK;
}
