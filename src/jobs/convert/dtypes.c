/* The dtype that each tensor is written in. */
#include "convert/passes.h"
#include "dtype/convert.h"
#include "family/roles.h"
#include "format/ggml_types.h"
#include "quantise/choice.h"
#include "scheme/group.h"
#include "scheme/scheme.h"
#include "tensor/quantised.h"
#include "tensor/repack.h"

/* The nearest dtype that the output format has; WM_DTYPE_UNKNOWN if there is none. */
static wm_dtype available(const wm_request *request, const wm_catalog *draft, wm_dtype dtype)
{
    if (request->container != WM_CONTAINER_GGUF) {
        return wm_dtypes[dtype].in_safetensors ? dtype
               : wm_is_real(dtype)             ? WM_DTYPE_F32
                                               : WM_DTYPE_UNKNOWN;
    }
    /* Only recent llama.cpp builds load FP8, so it is kept only from a GGUF source. */
    bool is_new = dtype == WM_DTYPE_F8_E4M3 && !wm_format_has(draft, WM_FORMAT_GGUF_KEYS);
    if (wm_ggml_number(dtype) != WM_GGML_NO_NUMBER && !is_new) {
        return dtype;
    }
    switch (dtype) {
    case WM_DTYPE_BOOL:
        return WM_DTYPE_I8;
    case WM_DTYPE_U8:
        return WM_DTYPE_I16;
    case WM_DTYPE_U16:
        return WM_DTYPE_I32;
    case WM_DTYPE_U32:
        return WM_DTYPE_I64;
    case WM_DTYPE_Q4_2:
    case WM_DTYPE_Q4_3:
        return WM_DTYPE_F16;
    default:
        return wm_is_float(dtype) ? WM_DTYPE_BF16 : wm_successor_of(dtype);
    }
}

static wm_dtype wanted(const wm_request *request, const wm_tensor *tensor)
{
    if (request->dtype && wm_is_real(tensor->dtype)) {
        return request->dtype;
    }
    if (request->route == WM_ROUTE_TO_TRANSFORMERS && wm_is_blocks(tensor->dtype)) {
        return WM_DTYPE_F32;
    }
    if (request->route != WM_ROUTE_TO_GGUF || !wm_is_float(tensor->dtype)) {
        return tensor->dtype;
    }
    if (!wm_may_quantise(tensor) || tensor->dtype == WM_DTYPE_F64) {
        return WM_DTYPE_F32;
    }
    /* A dequantised weight never had more precision than F16. */
    return tensor->flags & WM_TENSOR_DEQUANTISED ? WM_DTYPE_F16 : tensor->dtype;
}

/* transformers loads every tensor in the config's dtype. A GGUF with 16-bit matrices has F32
 * vectors only because llama.cpp needs them. Dequantised blocks need F32. */
wm_dtype wm_loading_dtype(const wm_request *request, const wm_catalog *draft)
{
    if (request->dtype) {
        return request->dtype;
    }
    uint64_t values[WM_DTYPE_COUNT] = {0};
    for (size_t i = 0; i < draft->entries.count; i++) {
        const wm_tensor *tensor = draft->entries.items[i].tensor;
        if (wm_is_blocks(tensor->dtype)) {
            return WM_DTYPE_F32;
        }
        values[tensor->dtype] += wm_tensor_value_count(tensor);
    }
    if (values[WM_DTYPE_F16] > values[WM_DTYPE_F32] && !values[WM_DTYPE_BF16]) {
        return WM_DTYPE_F16;
    }
    if (values[WM_DTYPE_BF16] > values[WM_DTYPE_F32] && !values[WM_DTYPE_F16]) {
        return WM_DTYPE_BF16;
    }
    return WM_DTYPE_F32;
}

/* llama.cpp scales and rotates some matrices of a GGUF at run time. A copy keeps those scales and
 * rotations; any other output needs plain weights. */
wm_status wm_fold_scales(const wm_request *request, wm_catalog *draft, bool *has_folded,
                         wm_error *error)
{
    *has_folded = false;
    if (!wm_format_has(draft, WM_FORMAT_GGUF_KEYS) ||
        wm_catalog_has_flag(draft, WM_OPEN_DEQUANTIZE)) {
        return WM_STATUS_OK;
    }
    if (request->container != WM_CONTAINER_GGUF) {
        TRY(wm_require_unrotated(draft, error));
    } else if (!request->quantises) {
        return WM_STATUS_OK;
    }
    return wm_fold_ggml_scales(draft, has_folded, error);
}

typedef struct changes {
    bool substituted[WM_DTYPE_COUNT];
    bool requantised;
    bool is_widened;                 /* merged tensors are floats, where the base had blocks */
    size_t repacked;                 /* tensors repacked as Q4_0 with their integers unchanged */
    size_t inexact;                  /* those of them with a scale that F16 does not hold */
    size_t reencoded;                /* dequantised tensors that were requantised to Q4_0 */
    uint64_t values[WM_DTYPE_COUNT]; /* written in each dtype */
} changes;

static wm_status note_change(wm_catalog *draft, changes *seen, wm_dtype from, wm_dtype asked,
                             wm_dtype to, wm_error *error)
{
    bool repacked = to == wm_successor_of(from);
    if (repacked && wm_dtypes[from].block_bytes != wm_dtypes[to].block_bytes &&
        !seen->substituted[from]) {
        seen->substituted[from] = true;
        return wm_catalog_diagnose(
            draft, WM_CODE_REPACKED, error,
            "%s is repacked as %s: its integers are kept, and its F32 scales are rounded to F16",
            wm_dtypes[from].name, wm_dtypes[to].name);
    }
    if (!repacked && asked != to && !seen->substituted[asked]) {
        seen->substituted[asked] = true;
        return wm_catalog_diagnose(
            draft, WM_CODE_TYPE_CHANGED, error,
            "the output format has no %s, so those tensors are written as %s",
            wm_dtypes[asked].name, wm_dtypes[to].name);
    }
    if (!repacked && from != to && wm_is_blocks(from) && wm_is_blocks(to) && !seen->requantised) {
        seen->requantised = true;
        return wm_catalog_diagnose(draft, WM_CODE_REQUANTISED, error,
                                   "quantising weights that are already quantised loses more than "
                                   "starting from 16 bits would");
    }
    return WM_STATUS_OK;
}

/* Sets *blocks to NULL unless the tensor can be repacked as `dtype` with the same integers. */
static wm_status repack(wm_catalog *draft, changes *seen, const wm_tensor *tensor, wm_dtype dtype,
                        wm_tensor **blocks, wm_error *error)
{
    *blocks = NULL;
    if (dtype != WM_DTYPE_Q4_0 || !(tensor->flags & WM_TENSOR_DEQUANTISED)) {
        return WM_STATUS_OK;
    }
    wm_repacking repacking = {.arena = draft->arena, .error = error};
    TRY(wm_as_q4_0(&repacking, tensor, blocks));
    seen->repacked += *blocks != NULL;
    seen->inexact += *blocks && repacking.rounded;
    seen->reencoded += !*blocks;
    return WM_STATUS_OK;
}

static wm_status note_repacking(wm_catalog *draft, const changes *seen, wm_error *error)
{
    if (seen->repacked > seen->inexact) {
        TRY(wm_catalog_diagnose(
            draft, WM_CODE_REPACKED, error,
            "symmetric 4-bit groups are repacked as Q4_0 with no further loss, in "
            "%zu of the tensors",
            seen->repacked - seen->inexact));
    }
    if (seen->inexact) {
        TRY(wm_catalog_diagnose(
            draft, WM_CODE_REPACKED, error,
            "symmetric 4-bit groups are repacked as Q4_0 with their integers kept "
            "and some scales rounded to F16, in %zu of the tensors",
            seen->inexact));
    }
    if (!seen->reencoded) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        draft, WM_CODE_REQUANTISED, error,
        "quantised weights are rounded again for Q4_0, in %zu of the tensors; "
        "only symmetric 4-bit groups of whole blocks can be repacked",
        seen->reencoded);
}

static wm_status recast(const wm_request *request, wm_catalog *draft, changes *seen,
                        size_t position, wm_dtype asked, const wm_quantising *quantising,
                        wm_error *error)
{
    wm_entry *entry = &draft->entries.items[position];
    wm_arena *arena = draft->arena;
    const wm_tensor *tensor = entry->tensor;
    bool same_format =
        wm_format_has(draft, request->container == WM_CONTAINER_GGUF ? WM_FORMAT_GGUF_KEYS
                                                                     : WM_FORMAT_NAMED_DTYPES);
    if (!asked && same_format) {
        return WM_STATUS_OK;
    }
    wm_dtype dtype = available(request, draft, asked);
    if (!dtype) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "%.200s is %s, which the output format cannot hold. Leave it out with --drop.",
                    tensor->name, wm_tensor_dtype_name(tensor));
    }
    TRY(note_change(draft, seen, tensor->dtype, asked, dtype, error));
    seen->values[dtype] += wm_tensor_value_count(tensor);
    wm_tensor *blocks;
    TRY(repack(draft, seen, tensor, dtype, &blocks, error));
    if (blocks) {
        entry->tensor = blocks;
        return WM_STATUS_OK;
    }
    if (quantising->factors && quantising->factors[position] != 0) {
        wm_function enlarging = {WM_FUNCTION_AFFINE, quantising->factors[position], 0};
        TRY(wm_make_mapped(arena, tensor, enlarging, &entry->tensor, error));
        tensor = entry->tensor;
    }
    /* A tensor that keeps its dtype stays the same object, so the writer sees that it is shared. */
    bool searches = quantising->importances || quantising->calibration;
    if (dtype != tensor->dtype && searches && wm_is_blocks(dtype)) {
        const wm_tensor *importance =
            quantising->importances ? quantising->importances[position] : NULL;
        TRY(wm_make_quantised(arena, tensor, dtype, importance, &entry->tensor, error));
    } else if (dtype != tensor->dtype) {
        TRY(wm_make_cast(arena, tensor, dtype, wm_cast_flags(request), &entry->tensor, error));
    }
    if (request->container != WM_CONTAINER_GGUF || !wm_tensor_is_ragged(entry->tensor)) {
        return WM_STATUS_OK;
    }
    /* Such a tensor came from ComfyUI, and the key with its real shape is carried over. */
    int64_t block = wm_dtypes[dtype].block_values;
    return wm_make_reinterpreted(arena, entry->tensor, dtype,
                                 (int64_t[]){(int64_t)wm_tensor_value_count(tensor) / block, block},
                                 2, &entry->tensor, error);
}

wm_status wm_put_type_keys(wm_catalog *draft, const wm_mix *mix, bool has_blocks, wm_error *error)
{
    if (mix) {
        TRY(wm_put_member(draft->arena, &draft->metadata, "general.file_type",
                          wm_u32_value(mix->file_type), error));
    }
    if (has_blocks) {
        return wm_put_member(draft->arena, &draft->metadata, "general.quantization_version",
                             wm_u32_value(2), error);
    }
    return WM_STATUS_OK;
}

static wm_status describe_in_keys(const wm_request *request, wm_catalog *draft, const changes *seen,
                                  const wm_mix *mix, wm_error *error)
{
    wm_dtype commonest = WM_DTYPE_F32;
    bool quantised = false;
    for (wm_dtype dtype = 0; dtype < WM_DTYPE_COUNT; dtype++) {
        commonest = seen->values[dtype] > seen->values[commonest] ? dtype : commonest;
        quantised = quantised || (seen->values[dtype] && wm_is_blocks(dtype));
    }
    if (!mix && (request->route == WM_ROUTE_TO_GGUF || request->quantises || seen->is_widened)) {
        mix = wm_mix_of(commonest);
    }
    return wm_put_type_keys(draft, mix, quantised, error);
}

/* Casting quantised weights and their scales separately gives a model that loads but is wrong. */
static wm_status check_no_groups(const wm_request *request, const wm_catalog *draft,
                                 wm_error *error)
{
    uint64_t logical;
    TRY(wm_model_count_parameters(request->model, &logical, error));
    logical += wm_model_count_buffers(request->model);
    for (size_t i = 0; i < request->model->catalog.entries.count; i++) {
        const wm_tensor *tensor = request->model->catalog.entries.items[i].tensor;
        logical -= tensor->tied_to ? 0 : wm_tensor_value_count(tensor);
    }
    if (logical) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "%s has quantised weights with their scales beside them, which cannot be "
                    "cast one by one. Add --dequantize.",
                    draft->files.items[0]);
    }
    return wm_check_float_codes(&request->model->catalog, draft->arena, error);
}

/* Loaders of 8-bit floats expect a scale for each matrix, and norms in 16 bits. A file with no norm
 * is taken for plain tensors, not a model. */
static wm_status check_narrow_floats(const wm_request *request, wm_catalog *draft, wm_error *error)
{
    for (size_t i = 0; wm_is_narrow_float(request->dtype) && i < draft->entries.count; i++) {
        const wm_tensor *tensor = draft->entries.items[i].tensor;
        if (wm_is_real(tensor->dtype) && tensor->dtype != request->dtype &&
            wm_role_of(NULL, tensor->name) == WM_ROLE_NORM) {
            return wm_catalog_diagnose(
                draft, WM_CODE_UNSCALED_FP8, error,
                "--dtype would cast all of %s to %s with no scales, even norms such as %.200s, and "
                "it would give other answers. For 8 bits, write a .gguf with --quant q8_0",
                draft->files.items[0], wm_dtypes[request->dtype].name, tensor->name);
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_check_cast(const wm_request *request, wm_catalog *draft, bool has_folded,
                        wm_error *error)
{
    if ((request->quantises || request->dtype) && !has_folded) {
        TRY(check_no_groups(request, draft, error));
    }
    return check_narrow_floats(request, draft, error);
}

wm_status wm_choose_dtypes(const wm_request *request, wm_catalog *draft, wm_quantising *quantising,
                           wm_error *error)
{
    const wm_mix *mix = quantising->mix;
    TRY(wm_catalog_sort(draft, error));
    wm_dtype *dtypes = ARENA_ARRAY(draft->arena, wm_dtype, draft->entries.count);
    TRY_ALLOC(dtypes, error);
    for (size_t i = 0; i < draft->entries.count; i++) {
        dtypes[i] = wanted(request, draft->entries.items[i].tensor);
    }
    wm_default_merged_types(request, draft, dtypes);
    if (request->quantises) {
        /* MXFP4 is decoded only when floats are asked of a GGUF. */
        bool decodes = request->route != WM_ROUTE_TO_GGUF && mix && !wm_is_blocks(mix->dtype);
        wm_choice choice = {.mix = mix,
                            .mix_names = request->options.quant,
                            .budget = quantising->budget,
                            .sensitivities = request->sensitivities,
                            .has_measurements = request->imatrix != NULL,
                            .keeps_mxfp4 = !decodes,
                            .by_name = request->options.tensor_types,
                            .by_name_count = request->options.tensor_type_count,
                            .other = quantising->other_types};
        TRY(wm_choose_types(&choice, draft, dtypes, &quantising->forced_count, error));
    }
    if (quantising->budget && request->path) {
        TRY(wm_nearest_mix(draft, dtypes, &quantising->nearest_mix, error));
        mix = quantising->nearest_mix;
    }
    changes seen = {0};
    TRY(wm_check_merged_types(request, draft, dtypes, &seen.is_widened, error));
    size_t count = draft->entries.count;
    TRY(wm_add_tensor_scales(request, draft, dtypes, quantising, error));
    for (size_t i = 0; i < count; i++) {
        TRY(recast(request, draft, &seen, i, dtypes[i], quantising, error));
    }
    if (quantising->factors) {
        TRY(wm_catalog_sort(draft, error));
    }
    TRY(note_repacking(draft, &seen, error));
    if (request->container == WM_CONTAINER_GGUF) {
        return describe_in_keys(request, draft, &seen, mix, error);
    }
    return WM_STATUS_OK;
}
