/* Each runtime's kinds of quantisation, and the tensors that it has for a matrix. */
#include "family/runtimes.h"
#include "base/bytes.h"
#include "convert/runtime.h"

#define JSON(...) #__VA_ARGS__

/* ---- Tensors ---- */

/* `last` takes the place of "weight" in the matrix's name. */
static wm_status append_beside(wm_catalog *catalog, const wm_tensor *matrix, const char *last,
                               const wm_tensor *tensor, wm_error *error)
{
    const char *name = wm_arena_format(
        catalog->arena, "%.*s%s", (int)(matrix->name_size - strlen("weight")), matrix->name, last);
    TRY_ALLOC(name, error);
    return wm_catalog_append_as(catalog, tensor, name, error);
}

static wm_status append_number(wm_catalog *catalog, const wm_tensor *matrix, const char *last,
                               float number, wm_dtype dtype, wm_error *error)
{
    wm_tensor *vector;
    TRY(wm_make_floats(catalog->arena, matrix->owner, matrix->name, &number, 1, &vector, error));
    TRY(wm_make_cast(catalog->arena, vector, dtype, 0, &vector, error));
    return append_beside(catalog, matrix, last, vector, error);
}

static wm_status add_shape(wm_catalog *catalog, const wm_tensor *matrix, float factor,
                           wm_dtype floats, wm_error *error)
{
    (void)factor;
    (void)floats;
    uint8_t *bytes = ARENA_ARRAY(catalog->arena, uint8_t, 16);
    wm_source *source = wm_decoded_source(catalog->arena, matrix->name, bytes, 16);
    wm_tensor *vector;
    TRY_ALLOC(bytes && source, error);
    wm_store_le(bytes, 8, (uint64_t)matrix->shape[0]);
    wm_store_le(bytes + 8, 8, (uint64_t)matrix->shape[1]);
    TRY(wm_make_vector(catalog->arena, matrix->owner, matrix->name, source, WM_DTYPE_I64, &vector,
                       error));
    return append_beside(catalog, matrix, "weight_shape", vector, error);
}

static wm_status add_scale(wm_catalog *catalog, const wm_tensor *matrix, float factor,
                           wm_dtype floats, wm_error *error)
{
    return append_number(catalog, matrix, "weight_scale", 1 / factor, floats, error);
}

static wm_status add_global_scale(wm_catalog *catalog, const wm_tensor *matrix, float factor,
                                  wm_dtype floats, wm_error *error)
{
    (void)floats;
    return append_number(catalog, matrix, "weight_global_scale", factor, WM_DTYPE_F32, error);
}

wm_status wm_append_fields(const wm_runtime_quant *quant, wm_catalog *catalog,
                           const wm_tensor *matrix, float factor, wm_dtype floats, wm_error *error)
{
    size_t offset = 0;
    for (const wm_group_field *field = quant->fields; field->name; offset += field++->size) {
        size_t size = field->size ? field->size : wm_dtypes[matrix->dtype].block_bytes - offset;
        wm_tensor *tensor;
        TRY(wm_make_field(catalog->arena, matrix, offset, size, field->dtype, &tensor, error));
        if (field->dtype == WM_DTYPE_BF16) {
            TRY(wm_make_cast(catalog->arena, tensor, floats, 0, &tensor, error));
        }
        TRY(append_beside(catalog, matrix, field->name, tensor, error));
    }
    return quant->add_tensors ? quant->add_tensors(catalog, matrix, factor, floats, error)
                              : WM_STATUS_OK;
}

/* ---- The table ---- */

static const wm_group_field affine[] = {
    {"scales", 2, WM_DTYPE_BF16}, {"biases", 2, WM_DTYPE_BF16}, {"weight", 0, WM_DTYPE_U32}, {0}};
static const wm_group_field packed_integers[] = {
    {"weight_scale", 2, WM_DTYPE_BF16}, {"weight_packed", 0, WM_DTYPE_I32}, {0}};
static const wm_group_field packed_floats[] = {
    {"weight_scale", 2, WM_DTYPE_F8_E4M3}, {"weight_packed", 0, WM_DTYPE_U8}, {0}};
static const wm_group_field plain_floats[] = {{"weight", 0, WM_DTYPE_F8_E4M3}, {0}};

/* clang-format off */
#define AFFINE(bits) \
    {"int" #bits, {WM_DTYPE_INT##bits}, affine, 0, NULL, \
     "{\"group_size\": GROUP, \"bits\": " #bits ", \"mode\": \"affine\"}"}
#define COMPRESSED(format, ...) JSON({ \
    "quant_method": "compressed-tensors", "format": format, "quantization_status": "compressed", \
    "config_groups": {"group_0": {"targets": ["Linear"], "format": format, \
                                  "weights": {"symmetric": true, "dynamic": false, __VA_ARGS__}}}})

static const wm_runtime_quant for_mlx[] = {
    AFFINE(2), AFFINE(3), AFFINE(4), AFFINE(5), AFFINE(6), AFFINE(8), {0}};

static const wm_runtime_quant compressed[] = {
    {"w4a16", {WM_DTYPE_W4_G128, WM_DTYPE_W4_G64, WM_DTYPE_W4_G32}, packed_integers, 0, add_shape,
     COMPRESSED("pack-quantized", "type": "int", "num_bits": 4, "strategy": "group",
                "group_size": GROUP)},
    {"fp8", {WM_DTYPE_FP8}, plain_floats, 0.25F, add_scale,
     COMPRESSED("float-quantized", "type": "float", "num_bits": 8, "strategy": "tensor")},
    {"nvfp4", {WM_DTYPE_FP4_G16}, packed_floats, 1, add_global_scale,
     COMPRESSED("nvfp4-pack-quantized", "type": "float", "num_bits": 4, "strategy": "tensor_group",
                "group_size": 16, "scale_dtype": "torch.float8_e4m3fn")},
    {0}};
/* clang-format on */

static const wm_runtime runtimes[] = {
    {"mlx", "mlx-lm", WM_RUNS_IN_MLX, true, for_mlx},
    {"compressed-tensors", "transformers", WM_RUNS_COMPRESSED, false, compressed},
};

const wm_runtime *wm_find_runtime(const char *target)
{
    for (size_t i = 0; target && i < COUNT_OF(runtimes); i++) {
        if (strcmp(target, runtimes[i].name) == 0) {
            return &runtimes[i];
        }
    }
    return NULL;
}

wm_status wm_find_runtime_quant(const wm_runtime *runtime, const char *name,
                                const wm_runtime_quant **quant, wm_error *error)
{
    for (*quant = runtime->quants; name && (*quant)->name; ++*quant) {
        if (wm_equal_ignoring_case(name, (*quant)->name)) {
            return WM_STATUS_OK;
        }
    }
    return FAIL(error, WM_ERR_ARGUMENT, "with --target %s, give --quant one of %s", runtime->name,
                runtime->is_mlx ? "int2, int3, int4, int5, int6 and int8" : "w4a16, fp8 and nvfp4");
}

/* ---- Options ---- */

wm_status wm_check_runtime_options(const wm_request *request, wm_error *error)
{
    const char *misfit = wm_option_for_llama_cpp(&request->options);
    const wm_runtime_quant *quant;
    if (misfit) {
        return FAIL(error, WM_ERR_ARGUMENT, "--target %s takes no %s. Leave it out.",
                    request->runtime->name, misfit);
    }
    return request->options.quant ? WM_STATUS_OK
                                  : wm_find_runtime_quant(request->runtime, NULL, &quant, error);
}
