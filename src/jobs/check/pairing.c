#include "check/pairing.h"

#include "base/checked.h"
#include "check/distance.h"
#include "convert/convert.h"
#include "family/roles.h"
#include "scheme/scheme.h"

static bool has_llama_cpp_names(const wm_model *model)
{
    return wm_model_find(model, "token_embd.weight") != NULL;
}

/* A GGUF's separate scales are folded into its matrices, unless the other side has them too. */
static wm_status fold_scales(const wm_survey *survey, const wm_model **sides)
{
    bool has_scales[2];
    for (size_t side = 0; side < 2; side++) {
        TRY(wm_has_ggml_scales(&sides[side]->catalog, survey->arena, &has_scales[side],
                               survey->error));
    }
    if (has_scales[0] == has_scales[1]) {
        return WM_STATUS_OK;
    }
    const wm_model **scaled = &sides[has_scales[1]];
    return wm_preview_gguf(survey->arena, *scaled, &(wm_convert_options){0}, scaled, survey->error);
}

/* To compare a model with a GGUF, applies the conversion's tensor mapping to it. */
static wm_status map_names(const wm_survey *survey, const wm_model **sides, bool *mapped)
{
    size_t source = has_llama_cpp_names(sides[0]);
    const wm_model *model = sides[source];
    *mapped = false;
    if (has_llama_cpp_names(model) || !has_llama_cpp_names(sides[!source]) ||
        wm_format_has(&model->catalog, WM_FORMAT_GGUF_KEYS)) {
        return WM_STATUS_OK;
    }
    wm_error problem;
    wm_status status =
        wm_preview_like(survey->arena, model, &sides[!source]->catalog, &sides[source], &problem);
    if (status == WM_ERR_UNSUPPORTED || status == WM_ERR_INCOMPLETE || status == WM_ERR_FORMAT) {
        wm_report_diagnose(survey->report, WM_CODE_MATCHED_BY_NAME,
                           "the tensors are compared by name, without llama.cpp's mapping: %s",
                           problem.message);
        return WM_STATUS_OK;
    }
    *mapped = !status;
    return wm_pass_on(status, &problem, survey->error);
}

static wm_status list_side(const wm_survey *survey, wm_pairing *self, size_t side)
{
    const wm_model *model = self->sides[side];
    const wm_tensor **tensors =
        ARENA_ARRAY(survey->arena, const wm_tensor *, wm_model_tensor_count(model));
    TRY_ALLOC(tensors, survey->error);
    TRY(wm_model_select(model, survey->options.globs, survey->options.glob_count, tensors,
                        &self->selected_count[side], survey->error));
    for (size_t i = 0; i < self->selected_count[side]; i++) {
        if (!wm_model_find(self->sides[!side], tensors[i]->name)) {
            wm_report_push(survey->report, &self->alone[side], wm_name_value(tensors[i]->name));
        }
    }
    self->selected[side] = tensors;
    return WM_STATUS_OK;
}

int64_t wm_shared_rows(const wm_tensor *a, const wm_tensor *b)
{
    if (!a->dtype || !b->dtype || a->rank != b->rank || a->rank < 1 || a->rank > 2 ||
        a->shape[0] == b->shape[0] || (a->rank == 2 && a->shape[1] != b->shape[1]) ||
        wm_tensor_is_ragged(a) || wm_tensor_is_ragged(b)) {
        return 0;
    }
    wm_role role = wm_role_of(NULL, a->name);
    if (role != WM_ROLE_EMBEDDING && role != WM_ROLE_HEAD) {
        return 0;
    }
    return (int64_t)wm_min((uint64_t)a->shape[0], (uint64_t)b->shape[0]);
}

static size_t position_of(const wm_pairing *self, const wm_tensor *tensor)
{
    return wm_catalog_position(&self->sides[0]->catalog, wm_tensor_text(tensor));
}

size_t wm_pair_of(const wm_pairing *pairing, const wm_tensor *tensor)
{
    return pairing->pair_of[position_of(pairing, tensor)];
}

static wm_status add_pair(const wm_survey *survey, wm_pairing *self, const wm_tensor *a,
                          const wm_tensor *b)
{
    const wm_tensor *sides[] = {a, b};
    wm_slice rows = {WM_SLICE_RANGE, 0, wm_shared_rows(a, b), 1};
    if (!wm_can_compare(a, b) || !(rows.stop || wm_same_shape(a, b))) {
        return WM_STATUS_OK;
    }
    for (size_t side = 0; side < 2; side++) {
        wm_tensor *part = NULL;
        if (rows.stop) {
            TRY(wm_make_slice(survey->arena, sides[side], &rows, 1, &part, survey->error));
        }
        self->pairs[side][self->count] = part ? part : sides[side];
    }
    self->pair_of[position_of(self, a)] = ++self->count;
    return WM_STATUS_OK;
}

static wm_status add_pairs(const wm_survey *survey, wm_pairing *self)
{
    size_t count = wm_model_tensor_count(self->sides[0]);
    self->pairs[0] = ARENA_ARRAY(survey->arena, const wm_tensor *, count);
    self->pairs[1] = ARENA_ARRAY(survey->arena, const wm_tensor *, count);
    self->pair_of = ARENA_ARRAY(survey->arena, size_t, count);
    TRY_ALLOC(self->pairs[0] && self->pairs[1] && self->pair_of, survey->error);
    for (size_t i = 0; i < self->selected_count[0]; i++) {
        const wm_tensor *other = wm_model_find(self->sides[1], self->selected[0][i]->name);
        if (other) {
            TRY(add_pair(survey, self, self->selected[0][i], other));
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_pair_models(const wm_survey *survey, const wm_model *other, wm_pairing *pairing)
{
    *pairing = (wm_pairing){.sides = {survey->model, other}};
    TRY_ALLOC(wm_owner_hold(survey->arena, other->settings.owner), survey->error);
    TRY(fold_scales(survey, pairing->sides));
    TRY(map_names(survey, pairing->sides, &pairing->is_mapped));
    TRY(wm_check_globs(survey, pairing->sides[0], pairing->sides[1]));
    TRY(list_side(survey, pairing, 0));
    TRY(list_side(survey, pairing, 1));
    return add_pairs(survey, pairing);
}
