/* The dtype that each tensor is written in. */
#include "convert/conversion.h"
#include "convert/merged_types.h"
#include "dtype/convert.h"
#include "family/roles.h"
#include "format/ggml_types.h"
#include "quantise/choice.h"
#include "scheme/group.h"
#include "scheme/scheme.h"
#include "tensor/repack.h"

static bool is_real(wm_dtype dtype)
{
    return wm_dtypes[dtype].class == WM_CLASS_FLOAT || wm_dtypes[dtype].class == WM_CLASS_BLOCKS;
}

/* The nearest dtype that the output format has; WM_DTYPE_UNKNOWN if there is none. */
static wm_dtype available(const wm_job *job, wm_dtype dtype)
{
    if (job->target != WM_OUTPUT_GGUF) {
        return wm_dtypes[dtype].in_safetensors ? dtype
               : is_real(dtype)                ? WM_DTYPE_F32
                                               : WM_DTYPE_UNKNOWN;
    }
    /* Only recent llama.cpp builds load FP8, so it is kept only from a GGUF source. */
    bool is_new = dtype == WM_DTYPE_F8_E4M3 && !wm_format_has(&job->draft, WM_FORMAT_GGUF_KEYS);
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
        return wm_dtypes[dtype].class == WM_CLASS_FLOAT ? WM_DTYPE_BF16 : wm_successor_of(dtype);
    }
}

static wm_dtype wanted(const wm_job *job, const wm_tensor *tensor)
{
    if (job->options.dtype && is_real(tensor->dtype)) {
        return job->options.dtype;
    }
    if (job->options.target && wm_dtypes[tensor->dtype].class == WM_CLASS_BLOCKS) {
        return WM_DTYPE_F32;
    }
    if (!job->translates || wm_dtypes[tensor->dtype].class != WM_CLASS_FLOAT) {
        return tensor->dtype;
    }
    if (!wm_may_quantise(tensor) || tensor->dtype == WM_DTYPE_F64) {
        return WM_DTYPE_F32;
    }
    /* A dequantised weight never had more precision than F16. */
    return tensor->flags & WM_TENSOR_DEQUANTISED ? WM_DTYPE_F16 : tensor->dtype;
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

static wm_status note_change(wm_job *job, changes *seen, wm_dtype from, wm_dtype asked, wm_dtype to)
{
    wm_catalog *draft = &job->draft;
    bool repacked = to == wm_successor_of(from);
    if (repacked && wm_dtypes[from].block_bytes != wm_dtypes[to].block_bytes &&
        !seen->substituted[from]) {
        seen->substituted[from] = true;
        return wm_catalog_diagnose(
            draft, WM_CODE_REPACKED, job->error,
            "%s is repacked as %s: its integers are kept, and its F32 scales are rounded to F16",
            wm_dtypes[from].name, wm_dtypes[to].name);
    }
    if (!repacked && asked != to && !seen->substituted[asked]) {
        seen->substituted[asked] = true;
        return wm_catalog_diagnose(
            draft, WM_CODE_TYPE_CHANGED, job->error,
            "the output format has no %s, so those tensors are written as %s",
            wm_dtypes[asked].name, wm_dtypes[to].name);
    }
    if (!repacked && from != to && wm_dtypes[from].class == WM_CLASS_BLOCKS &&
        wm_dtypes[to].class == WM_CLASS_BLOCKS && !seen->requantised) {
        seen->requantised = true;
        return wm_catalog_diagnose(draft, WM_CODE_REQUANTISED, job->error,
                                   "quantising weights that are already quantised loses more than "
                                   "starting from 16 bits would");
    }
    return WM_STATUS_OK;
}

wm_status wm_encode_tensor(const wm_job *job, wm_arena *arena, const wm_tensor *tensor,
                           wm_dtype dtype, const wm_guide *guide, wm_tensor **result)
{
    if (guide && wm_dtypes[dtype].class == WM_CLASS_BLOCKS) {
        return wm_make_quantised(arena, tensor, dtype, guide, result, job->error);
    }
    uint32_t flags = job->options.flags & WM_CONVERT_SATURATE ? WM_CAST_SATURATE : 0;
    return wm_make_cast(arena, tensor, dtype, flags, result, job->error);
}

/* Sets *blocks to NULL unless the tensor can be repacked as `dtype` with the same integers. */
static wm_status repack(wm_job *job, changes *seen, const wm_tensor *tensor, wm_dtype dtype,
                        wm_tensor **blocks)
{
    *blocks = NULL;
    if (dtype != WM_DTYPE_Q4_0 || !(tensor->flags & WM_TENSOR_DEQUANTISED)) {
        return WM_STATUS_OK;
    }
    wm_repacking repacking = {.arena = job->draft.arena, .error = job->error};
    TRY(wm_as_q4_0(&repacking, tensor, blocks));
    seen->repacked += *blocks != NULL;
    seen->inexact += *blocks && repacking.rounded;
    seen->reencoded += !*blocks;
    return WM_STATUS_OK;
}

static wm_status note_repacking(wm_job *job, const changes *seen)
{
    wm_catalog *draft = &job->draft;
    if (seen->repacked > seen->inexact) {
        TRY(wm_catalog_diagnose(
            draft, WM_CODE_REPACKED, job->error,
            "symmetric 4-bit groups are repacked as Q4_0 with no further loss, in "
            "%zu of the tensors",
            seen->repacked - seen->inexact));
    }
    if (seen->inexact) {
        TRY(wm_catalog_diagnose(
            draft, WM_CODE_REPACKED, job->error,
            "symmetric 4-bit groups are repacked as Q4_0 with their integers kept "
            "and some scales rounded to F16, in %zu of the tensors",
            seen->inexact));
    }
    if (!seen->reencoded) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        draft, WM_CODE_REQUANTISED, job->error,
        "quantised weights are rounded again for Q4_0, in %zu of the tensors; "
        "only symmetric 4-bit groups of whole blocks can be repacked",
        seen->reencoded);
}

static wm_status recast(wm_job *job, changes *seen, size_t position, wm_dtype asked)
{
    wm_entry *entry = &job->draft.entries.items[position];
    wm_arena *arena = job->draft.arena;
    const wm_tensor *tensor = entry->tensor;
    bool same_format = wm_format_has(
        &job->draft, job->target == WM_OUTPUT_GGUF ? WM_FORMAT_GGUF_KEYS : WM_FORMAT_NAMED_DTYPES);
    if (!asked && same_format) {
        return WM_STATUS_OK;
    }
    wm_dtype dtype = available(job, asked);
    if (!dtype) {
        return FAIL(job->error, WM_ERR_UNSUPPORTED,
                    "%.200s is %s, which the output format cannot hold. Leave it out with --drop.",
                    tensor->name, wm_tensor_dtype_name(tensor));
    }
    TRY(note_change(job, seen, tensor->dtype, asked, dtype));
    seen->values[dtype] += wm_tensor_value_count(tensor);
    wm_tensor *blocks;
    TRY(repack(job, seen, tensor, dtype, &blocks));
    if (blocks) {
        entry->tensor = blocks;
        return WM_STATUS_OK;
    }
    /* A tensor that keeps its dtype stays the same object, so the writer sees that it is shared. */
    if (dtype != tensor->dtype) {
        TRY(wm_encode_tensor(job, arena, tensor, dtype, job->guides ? &job->guides[position] : NULL,
                             &entry->tensor));
    }
    if (job->target != WM_OUTPUT_GGUF || !wm_tensor_is_ragged(entry->tensor)) {
        return WM_STATUS_OK;
    }
    /* Such a tensor came from ComfyUI, and the key with its real shape is carried over. */
    int64_t block = wm_dtypes[dtype].block_values;
    return wm_make_reinterpreted(arena, entry->tensor, dtype,
                                 (int64_t[]){(int64_t)wm_tensor_value_count(tensor) / block, block},
                                 2, &entry->tensor, job->error);
}

wm_status wm_put_type_keys(wm_catalog *draft, const wm_mix *mix, bool has_blocks, wm_error *error)
{
    if (mix) {
        TRY(wm_put_member(draft->arena, &draft->metadata, "general.file_type",
                          wm_typed(wm_uint_value(mix->file_type), WM_DTYPE_U32), error));
    }
    if (has_blocks) {
        return wm_put_member(draft->arena, &draft->metadata, "general.quantization_version",
                             wm_typed(wm_uint_value(2), WM_DTYPE_U32), error);
    }
    return WM_STATUS_OK;
}

static wm_status describe_in_keys(wm_job *job, const changes *seen)
{
    wm_dtype commonest = WM_DTYPE_F32;
    bool quantised = false;
    for (wm_dtype dtype = 0; dtype < WM_DTYPE_COUNT; dtype++) {
        commonest = seen->values[dtype] > seen->values[commonest] ? dtype : commonest;
        quantised = quantised || (seen->values[dtype] && wm_dtypes[dtype].class == WM_CLASS_BLOCKS);
    }
    const wm_mix *mix = job->mix;
    if (!mix && (job->translates || job->quantises || seen->is_widened)) {
        mix = wm_mix_of(commonest);
    }
    return wm_put_type_keys(&job->draft, mix, quantised, job->error);
}

/* Casting quantised weights and their scales separately gives a model that loads but is wrong. */
static wm_status check_no_groups(const wm_job *job)
{
    uint64_t logical;
    if (job->is_dequantised) {
        return WM_STATUS_OK;
    }
    TRY(wm_model_count_parameters(job->model, &logical, job->error));
    logical += wm_model_count_buffers(job->model);
    for (size_t i = 0; i < job->model->catalog.entries.count; i++) {
        const wm_tensor *tensor = job->model->catalog.entries.items[i].tensor;
        logical -= tensor->tied_to ? 0 : wm_tensor_value_count(tensor);
    }
    if (logical) {
        return FAIL(job->error, WM_ERR_UNSUPPORTED,
                    "%s has quantised weights with their scales beside them, which cannot be "
                    "cast one by one. Add --dequantize.",
                    job->draft.files.items[0]);
    }
    return wm_check_float_codes(&job->model->catalog, job->draft.arena, job->error);
}

/* Loaders of 8-bit floats expect a scale for each matrix, and norms in 16 bits. A file with no norm
 * is taken for plain tensors, not a model. */
static wm_status check_narrow_floats(wm_job *job)
{
    for (size_t i = 0; wm_is_narrow_float(job->options.dtype) && i < job->draft.entries.count;
         i++) {
        const wm_tensor *tensor = job->draft.entries.items[i].tensor;
        if (is_real(tensor->dtype) && tensor->dtype != job->options.dtype &&
            wm_role_of(NULL, tensor->name) == WM_ROLE_NORM) {
            return wm_catalog_diagnose(
                &job->draft, WM_CODE_UNSCALED_FP8, job->error,
                "--dtype would cast all of %s to %s with no scales, even norms such as %.200s, and "
                "it would give other answers. For 8 bits, write a .gguf with --quant q8_0",
                job->draft.files.items[0], wm_dtypes[job->options.dtype].name, tensor->name);
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_choose_dtypes(wm_job *job)
{
    wm_catalog *draft = &job->draft;
    if (!job->translates && job->output && (job->quantises || job->options.dtype)) {
        TRY(check_no_groups(job));
        TRY(check_narrow_floats(job));
    }
    TRY(wm_catalog_sort(draft, job->error));
    wm_dtype *dtypes = ARENA_ARRAY(draft->arena, wm_dtype, draft->entries.count);
    TRY_ALLOC(dtypes, job->error);
    for (size_t i = 0; i < draft->entries.count; i++) {
        dtypes[i] = wanted(job, draft->entries.items[i].tensor);
    }
    wm_default_merged_types(job, dtypes);
    if (job->quantises) {
        /* MXFP4 is decoded only when floats are asked of a GGUF. */
        bool decodes =
            !job->translates && job->mix && wm_dtypes[job->mix->dtype].class != WM_CLASS_BLOCKS;
        wm_choice choice = {.mix = job->mix,
                            .budget = job->budget,
                            .has_measurements = job->guides && !wm_estimates_importance(job),
                            .keeps_mxfp4 = !decodes,
                            .by_name = job->options.tensor_types,
                            .by_name_count = job->options.tensor_type_count,
                            .other = job->other_types};
        TRY(wm_choose_types(&choice, draft, dtypes, &job->forced_count, job->error));
    }
    changes seen = {0};
    TRY(wm_check_merged_types(job, dtypes, &seen.is_widened));
    for (size_t i = 0; i < draft->entries.count; i++) {
        TRY(recast(job, &seen, i, dtypes[i]));
    }
    TRY(note_repacking(job, &seen));
    if (job->target == WM_OUTPUT_GGUF) {
        return describe_in_keys(job, &seen);
    }
    return WM_STATUS_OK;
}
