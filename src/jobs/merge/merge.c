/* Merges models into one whose tensors are weighted sums. Each method only chooses the weights. */
#include <math.h>

#include "base/arguments.h"
#include "catalog/title.h"
#include "check/distance.h"
#include "family/conventions.h"
#include "family/roles.h"
#include "io/inputs.h"
#include "merge/operand.h"
#include "scheme/group.h"
#include "tensor/adapted.h"
#include "tensor/equal.h"

/* Above this cosine, mergekit takes two tensors to be parallel. */
#define PARALLEL 0.9995

typedef struct merger {
    wm_merge_options options;
    wm_model *merged;
    wm_arena *arena;
    wm_error *error;
    wm_operand *operands; /* the base first, if there is one */
    double *weights;      /* for each */
    size_t count;
} merger;

/* ---- Weights ---- */

static wm_status check_options(const merger *self, size_t count)
{
    const wm_merge_options *options = &self->options;
    if (options->method < WM_MERGE_MEAN || options->method > WM_MERGE_SLERP) {
        return FAIL(self->error, WM_ERR_ARGUMENT, "--method is mean, task or slerp");
    }
    if ((options->method == WM_MERGE_TASK) != (options->base != NULL)) {
        return FAIL(self->error, WM_ERR_ARGUMENT,
                    "--method task needs --base, the model that the others were tuned from, and no "
                    "other method takes one");
    }
    if (options->method == WM_MERGE_SLERP ? count != 2 : count + !!options->base < 2) {
        return FAIL(self->error, WM_ERR_ARGUMENT, "this merge takes %s models",
                    options->method == WM_MERGE_SLERP ? "exactly two" : "two or more");
    }
    return WM_STATUS_OK;
}

/* They add up to one: the base has what the others leave. */
static wm_status settle_weights(const merger *self)
{
    size_t first = self->options.base != NULL;
    double total = 0;
    for (size_t i = first; i < self->count; i++) {
        self->weights[i] = self->options.weights ? self->options.weights[i - first] : 1;
        total += self->weights[i];
    }
    if (!isfinite(total) || (!first && total == 0)) {
        return FAIL(self->error, WM_ERR_ARGUMENT,
                    "--weights must be finite, and for a mean or a slerp must not add up to zero");
    }
    for (size_t i = 0; !first && i < self->count; i++) {
        self->weights[i] /= total;
    }
    if (first) {
        self->weights[0] = 1 - total;
    }
    return WM_STATUS_OK;
}

/* Turns the two weights of a straight line into those of the arc. */
static void follow_arc(const wm_distance *distance, wm_term *terms)
{
    wm_value cosine_distance = wm_distance_cosine(distance);
    double cosine = 1 - wm_value_float(&cosine_distance);
    if (fabs(cosine) <= PARALLEL) {
        double angle = acos(cosine);
        terms[0].weight = sin(terms[0].weight * angle) / sin(angle);
        terms[1].weight = sin(terms[1].weight * angle) / sin(angle);
    }
}

/* ---- Matching tensors ---- */

static bool is_summed(const wm_tensor *tensor)
{
    return wm_is_real(tensor->dtype) && tensor->bytes;
}

/* A model may be saved without a tied copy, or without a buffer that it computes again. */
static bool may_be_absent(const wm_tensor *tensor)
{
    return tensor->tied_to || wm_globs_match(wm_recomputed_tensors, tensor->name);
}

/* Such as the attention masks that the published GPT-2 stores, and its fine-tunes do not. */
static bool is_unused_buffer(const wm_config *config, const wm_tensor *tensor)
{
    return wm_has_rules(config) && wm_globs_match(config->family->buffers, tensor->name) &&
           !wm_rule_for(config->family, tensor->name);
}

static wm_status check_has_all(const merger *self, const wm_operand *one, const wm_operand *other)
{
    wm_ledger buffers = {.catalog = &self->merged->catalog, .place = wm_model_title(one->model)};
    for (size_t i = 0; i < one->catalog.entries.count; i++) {
        const wm_tensor *tensor = one->catalog.entries.items[i].tensor;
        if (may_be_absent(tensor) || wm_catalog_find(&other->catalog, wm_tensor_text(tensor))) {
            continue;
        }
        if (!is_unused_buffer(&self->operands[0].config, tensor)) {
            return FAIL(self->error, WM_ERR_FORMAT,
                        "%s has %.200s, and %s has not. Only models of one architecture and size "
                        "can be merged.",
                        wm_model_title(one->model), tensor->name, wm_model_title(other->model));
        }
        TRY(wm_ledger_enter(&buffers, tensor->name, self->error));
    }
    const char *words =
        wm_arena_format(self->arena, "which %s lacks: %s", wm_model_title(other->model),
                        one == self->operands ? "kept, and not merged" : "left out");
    TRY_ALLOC(words, self->error);
    return wm_ledger_report_unused(&buffers, &(wm_ledger_rule){NULL, WM_CODE_LEFT_OUT, words},
                                   self->error);
}

static wm_status check_pair(const merger *self, const wm_tensor *first, const wm_tensor *tensor,
                            const wm_operand *operand)
{
    const char *leader = wm_model_title(self->operands[0].model);
    if (!wm_same_shape(first, tensor) || is_summed(first) != is_summed(tensor)) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%.200s is %s %s in %s, and %s %s in %s. Only models of one size and "
                    "vocabulary can be merged.",
                    first->name, wm_tensor_dtype_name(first),
                    wm_format_shape(first->shape, first->rank).text, leader,
                    wm_tensor_dtype_name(tensor), wm_format_shape(tensor->shape, tensor->rank).text,
                    wm_model_title(operand->model));
    }
    bool agree = is_summed(first) || !first->bytes;
    if (!agree && first->dtype == tensor->dtype) {
        TRY(wm_have_same_bytes(first, tensor, &agree, self->error));
    }
    if (!agree) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%.200s is %s, which has no mean, and differs between %s and %s. Convert them "
                    "with --drop for that tensor first.",
                    first->name, wm_tensor_dtype_name(first), leader,
                    wm_model_title(operand->model));
    }
    return WM_STATUS_OK;
}

/* Gives a tensor's terms. The first is NULL if the leader's tensor is kept as it is. */
static wm_status find_terms(const merger *self, const wm_tensor *first, wm_term *terms)
{
    bool is_kept = !is_summed(first);
    for (size_t i = 0; i < self->count; i++) {
        const wm_catalog *catalog = &self->operands[i].catalog;
        const wm_tensor *tensor = wm_catalog_find(catalog, wm_tensor_text(first));
        if (!tensor && first->tied_to) {
            tensor = wm_catalog_find(catalog, wm_tensor_text(first->tied_to));
        }
        terms[i] = (wm_term){tensor, self->weights[i]};
        is_kept |= !tensor;
        if (tensor && i) {
            TRY(check_pair(self, first, tensor, &self->operands[i]));
        }
    }
    terms[0].tensor = is_kept ? NULL : first;
    return WM_STATUS_OK;
}

/* ---- The merged model ---- */

static wm_status follow_arcs(const merger *self, wm_term *terms, size_t tensor_count)
{
    const wm_tensor **sides =
        ARENA_ARRAY(self->arena, const wm_tensor *, 2 * (uint64_t)tensor_count);
    wm_distance *distances = ARENA_ARRAY(self->arena, wm_distance, tensor_count);
    size_t count = 0;
    TRY_ALLOC(sides && distances, self->error);
    for (size_t i = 0; i < tensor_count; i++) {
        if (terms[2 * i].tensor) {
            sides[count] = terms[2 * i].tensor;
            sides[tensor_count + count++] = terms[2 * i + 1].tensor;
        }
    }
    wm_survey survey = {.options = {.progress = self->options.progress,
                                    .progress_context = self->options.progress_context},
                        .error = self->error,
                        .arena = self->arena};
    TRY(wm_measure_distances(&survey, sides, sides + tensor_count, count, distances));
    for (size_t i = 0; i < tensor_count; i++) {
        if (terms[2 * i].tensor) {
            follow_arc(distances++, &terms[2 * i]);
        }
    }
    return WM_STATUS_OK;
}

/* The sum has the leader's dtype, or if that is quantised one of 16 bits. */
static wm_status make_tensor(const merger *self, const wm_term *terms, wm_tensor **tensor)
{
    const wm_tensor *first = terms[0].tensor;
    wm_dtype dtype = first->dtype;
    if (wm_is_blocks(dtype)) {
        dtype = WM_DTYPE_F16;
    } else if (wm_is_narrow_float(dtype) || first->flags & WM_TENSOR_DEQUANTISED) {
        dtype = WM_DTYPE_BF16;
    }
    wm_tensor *like;
    TRY(wm_make_cast(self->arena, first, dtype, 0, &like, self->error));
    like->flags = 0;
    TRY(wm_make_sum(self->arena, terms, self->count, tensor, self->error));
    (*tensor)->flags |= WM_TENSOR_ADAPTED;
    (*tensor)->flags &= (uint8_t)~WM_TENSOR_LOW_BIT;
    TRY(wm_make_adapted(self->arena, *tensor, like, tensor, self->error));
    return wm_make_rounded(self->arena, *tensor, dtype, tensor, self->error);
}

/* Whether it is tied in every model that has it. */
static bool stays_tied(const merger *self, const wm_term *terms)
{
    bool stays = terms[0].tensor->tied_to != NULL;
    for (size_t i = 1; stays && i < self->count; i++) {
        stays =
            terms[i].tensor->tied_to || strcmp(terms[i].tensor->name, terms[0].tensor->name) != 0;
    }
    return stays;
}

static wm_status add_tensors(const merger *self)
{
    const wm_catalog *leader = &self->operands[0].catalog;
    wm_catalog *catalog = &self->merged->catalog;
    size_t count = leader->entries.count;
    wm_term *terms = ARENA_ARRAY(self->arena, wm_term, (uint64_t)count * self->count);
    TRY_ALLOC(terms, self->error);
    for (size_t i = 0; i < count; i++) {
        TRY(find_terms(self, leader->entries.items[i].tensor, terms + i * self->count));
    }
    if (self->options.method == WM_MERGE_SLERP) {
        TRY(follow_arcs(self, terms, count));
    }
    for (size_t i = 0; i < count; i++, terms += self->count) {
        wm_tensor *tensor = leader->entries.items[i].tensor;
        const wm_tensor *tied = tensor->tied_to;
        if (terms[0].tensor) {
            TRY(make_tensor(self, terms, &tensor));
            tensor->tied_to = stays_tied(self, terms) ? tied : NULL;
        }
        tensor->owner = &self->merged->owner;
        TRY(wm_catalog_append(catalog, tensor, self->error));
    }
    TRY(wm_catalog_index(catalog, self->error));
    for (size_t i = 0; i < count; i++) {
        wm_tensor *tensor = catalog->entries.items[i].tensor;
        tensor->tied_to =
            tensor->tied_to ? wm_catalog_find(catalog, wm_tensor_text(tensor->tied_to)) : NULL;
    }
    return WM_STATUS_OK;
}

/* It starts as the leader, without tensors, and so has its config and its tokenizer. */
static void start_like(wm_model *merged, const wm_model *leader)
{
    merged->owner.inputs = leader->owner.inputs;
    merged->owner.threads = leader->owner.threads;
    merged->owner.wording = leader->owner.wording;
    merged->owner.allows_outside_links = leader->owner.allows_outside_links;
    merged->settings = leader->settings;
    merged->settings.owner = &merged->owner;
    merged->settings.options.flags |= WM_OPEN_DEQUANTIZE;
    merged->metadata = leader->metadata;
    merged->catalog = wm_catalog_draft(&leader->catalog, &merged->owner.arena);
    merged->catalog.settings = &merged->settings;
    merged->catalog.metadata = leader->catalog.metadata;
    merged->catalog.sources = leader->catalog.sources;
    merged->catalog.pipeline = leader->catalog.pipeline;
    merged->catalog.is_standard = leader->catalog.is_standard;
    merged->catalog.is_merge = true;
}

/* No output may replace its files, and what would stop its conversion stops the merge's. */
static wm_status take_in(const merger *self, const wm_model *model, bool is_leader)
{
    wm_model *merged = self->merged;
    wm_input_list files = {0};
    TRY_ALLOC(wm_owner_hold(self->arena, model->settings.owner), self->error);
    TRY(wm_inputs_list(is_leader ? NULL : model->owner.inputs, self->arena, &files, self->error));
    for (size_t i = 0; i < files.count; i++) {
        TRY(wm_inputs_mark(merged->owner.inputs, files.items[i].path,
                           files.items[i].flags | WM_INPUT_AUXILIARY, self->error));
    }
    merged->catalog.incomplete |= model->catalog.incomplete;
    for (size_t i = 0; i < model->catalog.diagnostics.count; i++) {
        wm_diagnostic each = model->catalog.diagnostics.items[i];
        if (wm_diagnostic_has(&each, WM_STOPS_OUTPUT)) {
            TRY_ALLOC(VECTOR_PUSH(self->arena, &merged->catalog.diagnostics, each), self->error);
        }
    }
    return WM_STATUS_OK;
}

static wm_status run(merger *self, const wm_model *const *models, size_t count)
{
    TRY(check_options(self, count));
    size_t first = self->options.base != NULL;
    self->count = first + count;
    self->operands = ARENA_ARRAY(self->arena, wm_operand, self->count);
    self->weights = ARENA_ARRAY(self->arena, double, self->count);
    TRY_ALLOC(self->operands && self->weights, self->error);
    TRY(settle_weights(self));
    start_like(self->merged, first ? self->options.base : models[0]);
    for (size_t i = 0; i < self->count; i++) {
        const wm_model *model = i < first ? self->options.base : models[i - first];
        wm_operand *operand = &self->operands[i];
        TRY(take_in(self, model, !i));
        TRY(wm_prepare_operand(operand, model, i ? self->operands : NULL, &self->merged->catalog,
                               self->error));
        TRY(check_has_all(self, self->operands, operand));
        TRY(check_has_all(self, operand, self->operands));
    }
    TRY(add_tensors(self));
    return wm_list_warnings(self->merged, self->error);
}

wm_status wm_model_merge(const wm_model *const *models, size_t count,
                         const wm_merge_options *options, wm_model **merged, wm_error *error)
{
    merger self = {.error = error};
    REQUIRE(merged, "the place for the model", error);
    *merged = NULL;
    REQUIRE(models && count, "a model", error);
    for (size_t i = 0; i < count; i++) {
        REQUIRE(models[i], "a model", error);
    }
    TRY(wm_options_copy(&self.options, sizeof self.options, options, error));
    self.merged = wm_model_alloc();
    TRY_ALLOC(self.merged, error);
    self.arena = &self.merged->owner.arena;
    wm_status status = run(&self, models, count);
    if (status) {
        wm_reword_error(status, error, models[0]->owner.wording);
        wm_model_release(self.merged);
        return status;
    }
    *merged = self.merged;
    return WM_STATUS_OK;
}
