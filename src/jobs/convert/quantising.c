/* The options that choose a GGUF's types, and the importance matrix. */
#include "base/arguments.h"
#include "catalog/companion.h"
#include "convert/conversion.h"
#include "quantise/importance.h"

#define ESTIMATE "estimate"

static wm_status find_mixes(wm_job *job)
{
    wm_arena *arena = job->draft.arena;
    for (const char *rest = job->options.quant; rest;) {
        size_t size = strcspn(rest, ",");
        wm_named_mix named = {wm_arena_copy(arena, rest, size), NULL};
        TRY_ALLOC(named.name, job->error);
        TRY(wm_find_mix(named.name, &named.mix, job->error));
        for (size_t i = 0; i < job->mixes.count; i++) {
            if (job->mixes.items[i].mix == named.mix) {
                return FAIL(job->error, WM_ERR_ARGUMENT, "--quant has %s twice", named.mix->name);
            }
        }
        TRY_ALLOC(VECTOR_PUSH(arena, &job->mixes, named), job->error);
        rest = rest[size] ? rest + size + 1 : NULL;
    }
    job->mix = job->mixes.count ? job->mixes.items[0].mix : NULL;
    if (job->mixes.count > 1 && !(job->output && strstr(job->output, WM_MIX_MARK))) {
        return FAIL(job->error, WM_ERR_ARGUMENT,
                    "several mixes are for a conversion with a file for each. Put " WM_MIX_MARK
                    " in the output's name, as in 'model-" WM_MIX_MARK ".gguf'.");
    }
    return WM_STATUS_OK;
}

wm_status wm_check_quantising(wm_job *job)
{
    wm_convert_options *options = &job->options;
    REQUIRE(wm_pairs_given(options->tensor_types, options->tensor_type_count), "a glob or its type",
            job->error);
    bool chooses = options->size || options->tensor_type_count || options->types_from;
    if ((chooses || options->imatrix) && job->target != WM_OUTPUT_GGUF) {
        return FAIL(job->error, WM_ERR_ARGUMENT,
                    "--size, --imatrix, --tensor-type and --types-from need an output that ends "
                    "in .gguf");
    }
    if (options->size && (options->quant || options->dtype)) {
        return FAIL(job->error, WM_ERR_ARGUMENT,
                    "--size chooses the types, so leave out --quant and --dtype. --tensor-type "
                    "fixes some of them.");
    }
    if (options->imatrix && !chooses && !options->quant) {
        return FAIL(job->error, WM_ERR_ARGUMENT,
                    "--imatrix guides quantising, and none is asked for. Add --quant or --size.");
    }
    if (options->size && !options->imatrix) {
        options->imatrix = ESTIMATE;
    }
    job->quantises = chooses || options->quant;
    return find_mixes(job);
}

bool wm_estimates_importance(const wm_job *job)
{
    return job->options.imatrix && strcmp(job->options.imatrix, ESTIMATE) == 0;
}

static wm_status announce_estimate(wm_job *job)
{
    wm_catalog *draft = &job->draft;
    const wm_settings *settings = draft->settings;
    TRY(wm_check_estimate(draft, job->error));
    TRY(wm_catalog_add_metadata(draft, "quantize.imatrix.file", wm_name_value(ESTIMATE),
                                job->error));
    if (!settings->store || !settings->store->is_remote) {
        return WM_STATUS_OK;
    }
    static const char twice[] = "an estimate reads the weights twice, so they are fetched twice; a "
                                "download first, or an importance file, avoids that";
    /* A warning would only be shown after the transfer, so give notice now. */
    if (settings->options.notice && !(job->options.flags & WM_CONVERT_DRY_RUN)) {
        settings->options.notice(settings->options.notice_context, twice);
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(draft, WM_CODE_FETCHED_TWICE, job->error, "%s", twice);
}

static wm_status find_guides(wm_job *job)
{
    static const char *const keys[] = {"quantize.imatrix.file", "quantize.imatrix.dataset",
                                       "quantize.imatrix.entries_count",
                                       "quantize.imatrix.chunks_count"};
    const wm_convert_options *options = &job->options;
    wm_catalog *draft = &job->draft;
    job->guides = ARENA_ARRAY(draft->arena, wm_guide, draft->entries.count);
    TRY_ALLOC(job->guides, job->error);
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        wm_remove_member(&draft->metadata, keys[i]);
    }
    if (wm_estimates_importance(job)) {
        return announce_estimate(job);
    }
    bool is_partial = options->layers || options->only_count || options->drop_count ||
                      draft->entries.count == 0 || job->model->catalog.incomplete;
    return wm_read_importance(options->imatrix, draft, is_partial ? job->model : NULL, job->guides,
                              job->error);
}

wm_status wm_prepare_quantising(wm_job *job)
{
    const wm_model *other;
    TRY(wm_catalog_sort(&job->draft, job->error));
    if (job->options.types_from) {
        TRY(wm_open_companion(&job->draft, job->options.types_from, &other, job->error));
        job->other_types = &other->catalog;
    }
    if (job->options.imatrix && job->output) {
        return find_guides(job);
    }
    return WM_STATUS_OK;
}

wm_value wm_describe_types(wm_report *report, const wm_job *job)
{
    wm_list tensors = {0};
    uint64_t bytes = 0;
    uint64_t values = 0;
    for (size_t i = 0; i < job->draft.entries.count; i++) {
        const wm_tensor *tensor = job->draft.entries.items[i].tensor;
        bytes += tensor->bytes;
        values += wm_tensor_value_count(tensor);
        if (wm_may_quantise(tensor)) {
            wm_report_push(report, &tensors,
                           RECORD(report, {"name", wm_name_value(tensor->name)},
                                  {"dtype", wm_name_value(wm_tensor_dtype_name(tensor))}));
        }
    }
    return RECORD(
        report, {"path", wm_name_value(job->output)},
        {"quant", wm_name_value(job->mix ? job->mix->name : NULL)},
        {"bits_per_weight", wm_float_value(values ? 8 * (double)bytes / (double)values : 0)},
        {"forced_count", wm_uint_value(job->forced_count)}, {"tensors", wm_list_value(&tensors)});
}
