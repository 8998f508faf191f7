/* Writes each node's share of a plan as a checkpoint of its own. */
#include "convert/conversion.h"
#include "plan/plan.h"

#define USUAL_SHARD ((uint64_t)2 << 30)

typedef struct splitting {
    wm_plan plan;
    wm_split_options options;
    VECTOR(wm_job *) jobs;
} splitting;

static void want(const wm_plan *plan, const wm_tensor *tensor, bool *wanted)
{
    wanted[wm_catalog_position(&plan->model->catalog, wm_tensor_text(tensor))] = true;
}

static wm_status choose_share(const wm_plan *plan, size_t node, wm_job *job, size_t *count)
{
    bool *wanted = ARENA_ARRAY(plan->arena, bool, wm_model_tensor_count(plan->model));
    TRY_ALLOC(wanted, plan->error);
    size_t group;
    size_t end;
    *count = 0;
    for (wm_plan_groups_of(plan, node, &group, &end); group < end; group++) {
        const wm_layer *members = wm_layers_group(plan->layers, group);
        for (size_t i = 0; i < wm_layer_tensor_count(members); i++, ++*count) {
            want(plan, wm_layer_tensor(members, i), wanted);
        }
    }
    if (plan->tied_head && node + 1 == plan->options.node_count) {
        want(plan, plan->tied_head, wanted);
        ++*count;
    }
    job->share = wanted;
    return WM_STATUS_OK;
}

static wm_status lay_out_share(splitting *self, const char *folder, size_t node)
{
    const wm_plan *plan = &self->plan;
    const char *name = plan->options.nodes[node].name;
    if (!wm_path_stays_inside(name) || strpbrk(name, "/\\") || strcmp(name, ".") == 0) {
        return FAIL(plan->error, WM_ERR_ARGUMENT,
                    "the node '%s' cannot be the name of a folder. Give it a plainer one.", name);
    }
    /* safetensors has no blocks, so ggml's files stay in ggml's format. */
    bool to_gguf = wm_format_has(&plan->model->catalog, WM_FORMAT_OWN_SETTINGS);
    const char *inside = wm_arena_format(plan->arena, "%s/%s", name, to_gguf ? "model.gguf" : "");
    const char *output = inside ? wm_path_join(plan->arena, folder, inside) : NULL;
    wm_job *job = ARENA_NEW(plan->arena, wm_job);
    TRY_ALLOC(output && job, plan->error);
    *job = (wm_job){.model = plan->model,
                    .error = plan->error,
                    .draft = wm_catalog_draft(&plan->model->catalog, plan->arena)};
    size_t count;
    TRY(choose_share(plan, node, job, &count));
    if (!count) {
        wm_report_warn(plan->report, "%s gets no tensor, and so no folder", name);
        return WM_STATUS_OK;
    }
    wm_convert_options options = {
        .struct_size = sizeof options,
        .flags = WM_CONVERT_CONTAINER_ONLY,
        .max_shard_bytes =
            self->options.max_shard_bytes ? self->options.max_shard_bytes : USUAL_SHARD,
    };
    TRY(wm_lay_out(job, output, &options));
    TRY_ALLOC(VECTOR_PUSH(plan->arena, &self->jobs, job), plan->error);
    return WM_STATUS_OK;
}

static wm_status write_shares(splitting *self, const char *folder)
{
    const wm_plan *plan = &self->plan;
    const char *only = self->options.node;
    bool found = false;
    for (size_t node = 0; node < plan->options.node_count; node++) {
        if (!only || strcmp(only, plan->options.nodes[node].name) == 0) {
            found = true;
            TRY(lay_out_share(self, folder, node));
        }
    }
    if (!found) {
        return FAIL(plan->error, WM_ERR_ARGUMENT,
                    "there is no node '%s'. Give --for one of the names of --node.", only);
    }
    wm_consent consent = {.output = folder,
                          .force = self->options.flags & WM_SPLIT_FORCE,
                          .follows_links = true,
                          .objection = "is from another model or another plan"};
    wm_read_options options = {.struct_size = sizeof options,
                               .progress = self->options.progress,
                               .progress_context = self->options.progress_context};
    return wm_deliver_resumably(self->jobs.items, self->jobs.count, plan->guard, &consent, &options,
                                plan->report, plan->error);
}

static wm_status run(const wm_model *model, const char *folder, const wm_plan_options *placing,
                     const wm_split_options *options, wm_report *report, wm_error *error)
{
    splitting self = {0};
    bool fits;
    TRY(wm_options_copy(&self.options, sizeof self.options, options, error));
    TRY(wm_make_plan(&self.plan, model, placing, report, &fits, error));
    if (wm_plans_gguf(&self.plan.options) || self.options.flags & ~(uint32_t)WM_SPLIT_FORCE ||
        !folder || !*folder) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "a split needs a folder, and takes no quantisation and no unknown flag. "
                    "Convert first.");
    }
    if (fits) {
        return write_shares(&self, folder);
    }
    wm_report_jobs(report, NULL, 0, false);
    return WM_STATUS_OK;
}

wm_status wm_model_split(const wm_model *model, const char *folder, const wm_plan_options *plan,
                         const wm_split_options *options, wm_report **report, wm_error *error)
{
    wm_report *made;
    wm_status status = wm_report_start(model, &made, error);
    if (!status) {
        status = run(model, folder, plan, options, made, error);
    }
    return wm_report_finish(made, status, report, error);
}
