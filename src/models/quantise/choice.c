/* Applies --tensor-type and --types-from on top of a mix or a size budget. */
#include "quantise/choice.h"

#include "dtype/convert.h"
#include "format/ggml_types.h"
#include "quantise/budget.h"

typedef struct chooser {
    const wm_choice *choice;
    wm_catalog *catalog;
    wm_dtype *dtypes;
    bool *is_free;
    wm_error *error;
} chooser;

static bool can_write(wm_dtype dtype)
{
    return dtype && dtype != WM_DTYPE_F64 && wm_ggml_number(dtype) != WM_GGML_NO_NUMBER &&
           wm_can_convert(WM_DTYPE_F32, dtype);
}

static wm_status apply_override(const chooser *self, const wm_pair *rule, bool *is_named)
{
    wm_dtype dtype = wm_dtype_from_name(rule->value);
    bool is_used = false;
    if (!can_write(dtype)) {
        return FAIL(self->error, WM_ERR_ARGUMENT,
                    "--tensor-type cannot give '%.40s'. Choose F32, F16, BF16, Q8_0, Q6_K, Q5_K, "
                    "Q5_1, Q5_0, Q4_K, Q4_1, Q4_0, IQ4_NL, IQ4_XS, Q3_K, IQ3_S, IQ3_XXS, "
                    "Q2_K, IQ2_S, IQ2_XS, IQ2_XXS, MXFP4 or NVFP4.",
                    rule->value);
    }
    for (size_t i = 0; i < self->catalog->entries.count; i++) {
        const wm_tensor *tensor = self->catalog->entries.items[i].tensor;
        if (wm_may_quantise(tensor) && wm_glob_matches(rule->key, tensor->name)) {
            self->dtypes[i] = dtype;
            self->is_free[i] = false;
            is_named[i] = is_used = true;
        }
    }
    if (is_used) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        self->catalog, WM_CODE_IDLE_OPTION, self->error,
        "--tensor-type '%s' matches no matrix that can be quantised. A glob must "
        "match the whole of a name in the GGUF, as '*.attn_v.weight' would.",
        rule->key);
}

static wm_status copy_types(const chooser *self, const bool *is_named)
{
    const wm_catalog *other = self->choice->other;
    wm_strings missing = {0};
    size_t copied = 0;
    for (size_t i = 0; i < self->catalog->entries.count; i++) {
        const wm_tensor *tensor = self->catalog->entries.items[i].tensor;
        const wm_tensor *match = wm_catalog_find(other, wm_tensor_text(tensor));
        copied += match != NULL;
        if (!wm_may_quantise(tensor) || is_named[i]) {
            continue;
        }
        if (!match) {
            TRY_ALLOC(VECTOR_PUSH(self->catalog->arena, &missing, tensor->name), self->error);
            continue;
        }
        if (match->dtype != tensor->dtype && !can_write(match->dtype)) {
            return FAIL(self->error, WM_ERR_UNSUPPORTED,
                        "%s has %.200s as %s, which weightmap does not write. Give such tensors "
                        "another type with --tensor-type.",
                        other->files.items[0], tensor->name, wm_tensor_dtype_name(match));
        }
        self->dtypes[i] = match->dtype;
        self->is_free[i] = false;
    }
    if (missing.count && !copied) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s has none of the output's tensors, such as %.200s. Give --types-from a GGUF "
                    "of this model, or of its base.",
                    other->files.items[0], missing.items[0]);
    }
    if (!missing.count) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(self->catalog, WM_CODE_IDLE_OPTION, self->error,
                               "%s lacks %s, so it gives no type for that", other->files.items[0],
                               wm_format_names(&missing, 6).text);
}

/* The note is the same for each of a job's mixes, and so is given once. */
static wm_status apply_fallbacks(const chooser *self, size_t *forced)
{
    int64_t uneven_row = 0;
    *forced = 0;
    for (size_t i = 0; i < self->catalog->entries.count; i++) {
        const wm_tensor *tensor = self->catalog->entries.items[i].tensor;
        wm_dtype *dtype = &self->dtypes[i];
        if (!wm_may_quantise(tensor) || !wm_is_blocks(*dtype) ||
            (!self->choice->mix && *dtype == tensor->dtype)) {
            continue;
        }
        int64_t row = tensor->shape[tensor->rank - 1];
        wm_dtype fallback_type = wm_fallback_type(*dtype, row);
        if (fallback_type != *dtype) {
            ++*forced;
            uneven_row = row > uneven_row ? row : uneven_row;
            *dtype = fallback_type;
        }
    }
    if (!*forced) {
        return WM_STATUS_OK;
    }
    const char *mixes = self->choice->mix_names;
    return wm_catalog_diagnose(
        self->catalog, WM_CODE_FORCED_TYPE, self->error,
        "rows of %" PRId64 " values are not whole blocks, so such matrices "
        "get wider types; --size %s%schooses better among the types that fit",
        uneven_row, mixes ? mixes : "", mixes ? " " : "");
}

wm_status wm_choose_types(const wm_choice *choice, wm_catalog *catalog, wm_dtype *dtypes,
                          size_t *forced, wm_error *error)
{
    size_t count = catalog->entries.count;
    chooser self = {choice, catalog, dtypes, ARENA_ARRAY(catalog->arena, bool, count), error};
    bool *is_named = ARENA_ARRAY(catalog->arena, bool, count);
    TRY_ALLOC(self.is_free && is_named, error);
    if (choice->mix) {
        TRY(wm_apply_mix(choice->mix, choice->has_measurements, catalog, dtypes, error));
    }
    for (size_t i = 0; i < count; i++) {
        const wm_tensor *tensor = catalog->entries.items[i].tensor;
        self.is_free[i] = wm_may_be_in_blocks(tensor);
        /* Weights are published in MXFP4 because they were trained for it, so no type does better.
         */
        if (tensor->dtype == WM_DTYPE_MXFP4 && choice->keeps_mxfp4) {
            dtypes[i] = WM_DTYPE_MXFP4;
            self.is_free[i] = false;
        }
    }
    for (size_t i = 0; i < choice->by_name_count; i++) {
        TRY(apply_override(&self, &choice->by_name[i], is_named));
    }
    if (choice->other) {
        TRY(copy_types(&self, is_named));
    }
    TRY(apply_fallbacks(&self, forced));
    if (!choice->budget) {
        return WM_STATUS_OK;
    }
    TRY(wm_spare_sensitive(catalog, dtypes, self.is_free, error));
    return wm_fit_size_budget(catalog, self.is_free, choice->sensitivities, choice->budget, dtypes,
                              error);
}
