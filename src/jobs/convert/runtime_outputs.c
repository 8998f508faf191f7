/* For each of a runtime's variants: which matrices become groups, and the folder that holds them.
 */
#include <math.h>

#include "catalog/layer_name.h"
#include "convert/runtime.h"
#include "family/roles.h"
#include "family/runtimes.h"
#include "tensor/quantised.h"

typedef struct variant {
    wm_runtime_model *model;
    wm_arena *arena;
    wm_error *error;
    wm_output *output;
    wm_staging *staging;
    float *layer_factors; /* or NULL */
} variant;

/* ---- Which matrices ---- */

static bool is_wanted(const variant *self, const wm_tensor *matrix)
{
    wm_purpose purpose = wm_standard_purpose(matrix->name);
    bool is_end =
        purpose.matrix_kind == WM_MATRIX_TOKENS || purpose.matrix_kind == WM_MATRIX_LOGITS;
    bool is_linear = purpose.role == WM_ROLE_ATTENTION || purpose.role == WM_ROLE_RECURRENT ||
                     purpose.role == WM_ROLE_FEED_FORWARD || purpose.role == WM_ROLE_EXPERT;
    return wm_may_be_in_blocks(matrix) &&
           (is_linear || (is_end && self->model->request->runtime->is_mlx));
}

static bool has_whole_groups(const wm_tensor *matrix, wm_dtype dtype)
{
    return matrix->shape[matrix->rank - 1] % wm_dtypes[dtype].block_values == 0;
}

/* The longest groups that fit as many matrices as any do. */
static wm_dtype choose_dtype(const variant *self)
{
    const wm_catalog *standard = &self->model->standard;
    const wm_dtype *best = self->staging->quant->dtypes;
    size_t most = 0;
    for (const wm_dtype *dtype = best; *dtype; dtype++) {
        size_t count = 0;
        for (size_t i = 0; i < standard->entries.count; i++) {
            const wm_tensor *tensor = standard->entries.items[i].tensor;
            count += is_wanted(self, tensor) && has_whole_groups(tensor, *dtype);
        }
        best = count > most ? dtype : best;
        most = count > most ? count : most;
    }
    return *best;
}

/* A step that would cut through groups decodes them. So a trial, back to the runtime's names and
 * forth again, shows which matrices can be rounded in one form and stored in the other. */
static wm_status try_round_trip(const variant *self, wm_catalog *survivors)
{
    wm_runtime_model *model = self->model;
    wm_dtype dtype = self->staging->dtype;
    wm_catalog cast;
    wm_catalog back;
    TRY_ALLOC(wm_catalog_copy(&model->standard, &cast), self->error);
    for (size_t i = 0; i < cast.entries.count; i++) {
        wm_tensor **tensor = &cast.entries.items[i].tensor;
        if (is_wanted(self, *tensor) && has_whole_groups(*tensor, dtype)) {
            TRY(wm_make_cast(self->arena, *tensor, dtype, 0, tensor, self->error));
        }
    }
    TRY(wm_map_back(model, &cast, &back));
    TRY_ALLOC(wm_catalog_copy(model->draft, &cast), self->error);
    for (size_t i = 0; i < cast.entries.count; i++) {
        wm_tensor **tensor = &cast.entries.items[i].tensor;
        const wm_tensor *found = wm_find_mapped_back(model, &back, *tensor);
        bool may_be_stack = model->request->runtime->is_mlx;
        if (found && found->dtype == dtype && wm_ends_with((*tensor)->name, ".weight") &&
            (found->rank == 2 || may_be_stack)) {
            TRY(wm_make_cast(self->arena, *tensor, dtype, 0, tensor, self->error));
        }
    }
    return wm_map_forth(model, &cast, survivors);
}

/* ---- Factors. vLLM fuses some matrices of a layer, which must then have the same. ---- */

static float *factor_of(const variant *self, const wm_tensor *matrix)
{
    wm_layer_name_parts parts;
    bool is_in_layer = wm_parse_layer_name(matrix->name, NULL, &parts) &&
                       parts.number < self->model->config.hparams.layer_count;
    return &self->layer_factors[is_in_layer ? parts.number + 1 : 0];
}

static wm_status choose_factors(variant *self, const wm_catalog *survivors)
{
    const wm_catalog *standard = &self->model->standard;
    float *factors = ARENA_ARRAY(self->arena, float, standard->entries.count);
    self->layer_factors =
        ARENA_ARRAY(self->arena, float, (uint64_t)self->model->config.hparams.layer_count + 1);
    TRY_ALLOC(factors && self->layer_factors, self->error);
    for (size_t i = 0; i < standard->entries.count; i++) {
        const wm_tensor *matrix = standard->entries.items[i].tensor;
        if (wm_is_group_dtype(survivors->entries.items[i].tensor->dtype)) {
            float *shared = factor_of(self, matrix);
            TRY(wm_choose_factor(self->model->request, self->arena, matrix, &factors[i],
                                 self->error));
            factors[i] *= self->staging->quant->enlargement;
            *shared = *shared != 0 ? fminf(*shared, factors[i]) : factors[i];
        }
    }
    for (size_t i = 0; i < standard->entries.count; i++) {
        factors[i] = factors[i] != 0 ? *factor_of(self, standard->entries.items[i].tensor) : 0;
    }
    self->output->quantising.factors = factors;
    return WM_STATUS_OK;
}

/* ---- Staging ---- */

static wm_status scale(const variant *self, size_t position, bool enlarges, wm_catalog *catalog)
{
    const float *factors = self->output->quantising.factors;
    wm_tensor **tensor = &catalog->entries.items[position].tensor;
    if (!factors || factors[position] == 0) {
        return WM_STATUS_OK;
    }
    float factor = enlarges ? factors[position] : 1 / factors[position];
    return wm_make_mapped(self->arena, *tensor, (wm_function){WM_FUNCTION_AFFINE, factor, 0},
                          tensor, self->error);
}

static wm_status stage(variant *self, wm_catalog *staged)
{
    wm_staging *staging = self->staging;
    wm_catalog survivors;
    TRY(try_round_trip(self, &survivors));
    if (staging->quant->enlargement > 0) {
        TRY(choose_factors(self, &survivors));
    }
    TRY_ALLOC(wm_catalog_copy(&self->model->standard, staged), self->error);
    for (size_t i = 0; i < staged->entries.count; i++) {
        wm_tensor **tensor = &staged->entries.items[i].tensor;
        if (wm_is_group_dtype(survivors.entries.items[i].tensor->dtype)) {
            TRY(scale(self, i, true, staged));
            TRY(wm_make_quantised(self->arena, *tensor, staging->dtype, NULL, tensor, self->error));
        }
    }
    TRY(wm_lay_out_staging(staging, self->output->weights_path, staged, self->error));
    TRY_ALLOC(wm_catalog_copy(staged, &staging->as_run), self->error);
    for (size_t i = 0; i < staged->entries.count; i++) {
        TRY(scale(self, i, false, &staging->as_run));
    }
    return WM_STATUS_OK;
}

/* ---- The folder ---- */

static wm_status check_adapter_survives(const variant *self, const wm_tensor *matrix)
{
    const unsigned merged_into_levels = WM_TENSOR_ADAPTED | WM_TENSOR_LOW_BIT;
    if ((matrix->flags & merged_into_levels) != merged_into_levels ||
        self->staging->dtype == WM_DTYPE_INT8) {
        return WM_STATUS_OK;
    }
    return FAIL(
        self->error, WM_ERR_UNSUPPORTED,
        "%.200s was quantised already, and in %s its merged values would fall back to those "
        "levels, which loses the adapter. Merge into the 16-bit base instead.",
        matrix->name, self->staging->quant->name);
}

static wm_status append_as_floats(const variant *self, wm_tensor *tensor)
{
    if (tensor->flags & WM_TENSOR_DEQUANTISED) {
        TRY(wm_make_cast(self->arena, tensor, self->model->floats, 0, &tensor, self->error));
    }
    const wm_runtime_model *model = self->model;
    if (model->request->runtime->is_mlx && wm_marks_folding(&model->config, tensor)) {
        TRY(wm_make_transpose(self->arena, tensor, (uint8_t[]){0, 2, 1}, &tensor, self->error));
    }
    TRY(wm_catalog_append(&self->staging->as_named, tensor, self->error));
    return wm_catalog_append(&self->output->catalog, tensor, self->error);
}

static wm_status append_as_groups(const variant *self, const wm_tensor *source,
                                  const wm_tensor *groups)
{
    wm_catalog *named = &self->staging->as_named;
    TRY(check_adapter_survives(self, source));
    TRY(wm_catalog_append_as(named, groups, source->name, self->error));
    return wm_append_fields(self->staging->quant, &self->output->catalog,
                            named->entries.items[named->entries.count - 1].tensor,
                            self->layer_factors ? *factor_of(self, source) : 1, self->model->floats,
                            self->error);
}

static wm_status fill_catalog(const variant *self, const wm_catalog *staged)
{
    const wm_runtime_model *model = self->model;
    wm_catalog back;
    TRY(wm_map_back(model, staged, &back));
    self->staging->as_named = wm_catalog_draft(model->draft, self->arena);
    self->output->catalog.entries.count = 0;
    for (size_t i = 0; i < model->draft->entries.count; i++) {
        wm_tensor *source = model->draft->entries.items[i].tensor;
        const wm_tensor *found = wm_find_mapped_back(model, &back, source);
        if (found && wm_is_group_dtype(found->dtype)) {
            TRY(append_as_groups(self, source, found));
        } else {
            TRY(append_as_floats(self, source));
        }
    }
    for (size_t i = 0; i < model->rest.entries.count; i++) {
        TRY(append_as_floats(self, model->rest.entries.items[i].tensor));
    }
    return wm_catalog_sort(&self->output->catalog, self->error);
}

static wm_status note_spared(const variant *self, const wm_catalog *staged)
{
    wm_strings spared = {0};
    for (size_t i = 0; i < staged->entries.count; i++) {
        const wm_tensor *tensor = staged->entries.items[i].tensor;
        if (is_wanted(self, tensor) && !wm_is_group_dtype(tensor->dtype)) {
            TRY_ALLOC(VECTOR_PUSH(self->arena, &spared, tensor->name), self->error);
        }
    }
    self->output->quantising.forced_count = spared.count;
    unsigned size = wm_dtypes[self->staging->dtype].block_values;
    if (!self->staging->files.items[0].tensors.count) {
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "no matrix of %s has rows of whole groups of %u, as %s needs. Write a .gguf "
                    "file instead.",
                    wm_catalog_title(staged), size, self->staging->quant->name);
    }
    if (!spared.count) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(&self->output->catalog, WM_CODE_FORCED_TYPE, self->error,
                               "not quantised, since their rows are not stored in whole groups of "
                               "%u: %s",
                               size, wm_format_names(&spared, 3).text);
}

static wm_status add_output(wm_runtime_model *model, const wm_variant *wanted,
                            wm_calibration *calibration, wm_outputs *outputs)
{
    const wm_request *request = model->request;
    variant self = {.model = model, .arena = model->draft->arena, .error = model->error};
    wm_catalog staged;
    TRY(wm_add_output(model->draft, wanted->path, request->weights_name, outputs, &self.output,
                      self.error));
    self.output->quantising.calibration = calibration;
    self.staging = self.output->staging = ARENA_NEW(self.arena, wm_staging);
    TRY_ALLOC(self.staging, self.error);
    self.staging->quant = wanted->quant;
    self.staging->config = &model->config;
    self.staging->dtype = choose_dtype(&self);
    if (self.staging->dtype == WM_DTYPE_FP4_G16 && model->config.hparams.moe.expert_count) {
        TRY(wm_catalog_diagnose(&self.output->catalog, WM_CODE_OTHER_ANSWERS, self.error,
                                "%s has experts, which transformers runs without the global scales "
                                "of nvfp4. Choose w4a16 or fp8",
                                model->config.file));
    }
    TRY(stage(&self, &staged));
    TRY(note_spared(&self, &staged));
    TRY(fill_catalog(&self, &staged));
    TRY(wm_edit_metadata(request, &self.output->catalog, self.error));
    TRY(wm_lay_out_sidecars(request, self.output, &(wm_strings){0}, self.error));
    return wm_lay_out_weights(request, self.output, self.error);
}

wm_status wm_add_runtime_outputs(wm_runtime_model *model, wm_outputs *outputs)
{
    const wm_request *request = model->request;
    wm_calibration *calibration = NULL;
    if (request->estimates_importance) {
        wm_calibration_options options = wm_calibration_wanted(request);
        options.config = &model->config;
        options.model = request->model;
        TRY(wm_prepare_calibration(&model->standard, options, &calibration, model->error));
    }
    TRY(wm_catalog_repeat(model->draft, &model->standard.diagnostics, model->error));
    for (size_t i = 0; i < request->variants.count; i++) {
        TRY(add_output(model, &request->variants.items[i], calibration, outputs));
    }
    return WM_STATUS_OK;
}
