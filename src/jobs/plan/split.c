/* Writes each node's share of a plan as a checkpoint of its own. */
#include "plan/shares.h"

#define USUAL_SHARD ((uint64_t)2 << 30)

typedef struct splitting {
    wm_plan plan;
    wm_split_options options;
    wm_outputs shares;
} splitting;

static wm_status describe_share(const wm_plan *plan, size_t node, wm_share *share, size_t *count)
{
    bool *wanted = ARENA_ARRAY(plan->arena, bool, wm_model_tensor_count(plan->model));
    wm_builder layers = {.arena = plan->arena};
    TRY_ALLOC(wanted, plan->error);
    *share = (wm_share){.tensors = wanted};
    *count = 0;
    for (size_t at = plan->starts[node]; at < plan->starts[node + 1]; at++) {
        for (size_t i = 0; i < wm_group_size(&plan->groups[at]); i++, ++*count) {
            wm_text name = wm_tensor_text(wm_group_tensor(&plan->groups[at], i));
            wanted[wm_catalog_position(&plan->model->catalog, name)] = true;
        }
        if (plan->groups[at].layer) {
            wm_builder_format(&layers, "%s%s", layers.count ? "," : "", plan->groups[at].name);
        }
    }
    TRY_ALLOC(!layers.failed, plan->error);
    if (plan->starts[node + 1] - plan->starts[node] >= plan->layer_count + 2) {
        return WM_STATUS_OK; /* it is the whole model */
    }
    TRY(wm_put_member(plan->arena, &share->metadata, WM_SHARE_NODE,
                      wm_name_value(plan->options.nodes[node].name), plan->error));
    return wm_put_member(plan->arena, &share->metadata, WM_SHARE_LAYERS,
                         wm_name_value(layers.count ? layers.items : ""), plan->error);
}

static wm_status cut_from_conversion(splitting *self, const char *path, const wm_share *share,
                                     uint64_t shard)
{
    wm_error *error = self->plan.error;
    wm_output *output;
    TRY(wm_add_output(&self->plan.conversion->catalog, path, NULL, &self->shares, &output, error));
    wm_catalog *catalog = &output->catalog;
    size_t kept = 0;
    for (size_t i = 0; i < catalog->entries.count; i++) {
        if (share->tensors[i]) {
            catalog->entries.items[kept++] = catalog->entries.items[i];
        }
    }
    catalog->entries.count = kept;
    TRY(wm_edit_metadata(&(wm_request){.share = share}, catalog, error));
    return wm_lay_out_gguf(catalog, output->path, shard, &output->files, error);
}

static wm_status add_share(splitting *self, const char *path, const wm_share *share)
{
    const wm_plan *plan = &self->plan;
    uint64_t shard = self->options.max_shard_bytes ? self->options.max_shard_bytes : USUAL_SHARD;
    if (plan->conversion) {
        return cut_from_conversion(self, path, share, shard);
    }
    wm_request request = {.model = plan->model,
                          .path = path,
                          .options = {.flags = WM_CONVERT_CONTAINER_ONLY, .max_shard_bytes = shard},
                          .share = share};
    wm_catalog draft = wm_catalog_draft(&plan->model->catalog, plan->arena);
    TRY(wm_resolve_request(&request, &draft, plan->error));
    return wm_follow_route(&request, &draft, &self->shares, plan->error);
}

/* Whether a file of the share exists without the share's metadata, as version 0.1 wrote it. */
static wm_status find_unmarked(const wm_output *share, bool *is_unmarked, wm_error *error)
{
    wm_open_options options = {.struct_size = sizeof options,
                               .flags = WM_OPEN_SINGLE | WM_OPEN_PARTIAL};
    for (size_t i = 0; i < share->files.count; i++) {
        const wm_output_file *file = &share->files.items[i];
        if (file->header.size && file->tensors.count &&
            wm_os_kind_of(file->path) == WM_OS_REGULAR) {
            wm_model *found;
            wm_status status = wm_model_open(file->path, &options, &found, NULL);
            TRY_ALLOC(status != WM_ERR_MEMORY, error);
            *is_unmarked = !status && !wm_value_find(&found->metadata, WM_SHARE_NODE);
            wm_model_release(found);
            break;
        }
    }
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
    /* safetensors has no block dtypes, so a ggml source is split into GGUFs. */
    bool to_gguf = wm_format_has(&plan->model->catalog, WM_FORMAT_OWN_SETTINGS);
    const char *inside = wm_arena_format(plan->arena, "%s/%s", name, to_gguf ? "model.gguf" : "");
    const char *path = inside ? wm_path_join(plan->arena, folder, inside) : NULL;
    TRY_ALLOC(path, plan->error);
    wm_share share;
    size_t count;
    TRY(describe_share(plan, node, &share, &count));
    if (!count) {
        wm_report_diagnose(plan->report, WM_CODE_NOT_WRITTEN, "%s gets no tensor, and so no folder",
                           name);
        return WM_STATUS_OK;
    }
    TRY(add_share(self, path, &share));
    /* Files without that metadata count as finished, and the other shards must match them. */
    bool is_unmarked = false;
    if (share.metadata.count && !(self->options.flags & WM_SPLIT_FORCE)) {
        TRY(find_unmarked(self->shares.items[self->shares.count - 1], &is_unmarked, plan->error));
    }
    if (is_unmarked) {
        self->shares.count--;
        return add_share(self, path, &(wm_share){.tensors = share.tensors});
    }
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
    wm_overwrite_policy policy = {.output = folder,
                                  .force = self->options.flags & WM_SPLIT_FORCE,
                                  .follows_links = true,
                                  .objection = "is from another model or another plan"};
    wm_writer writer = {.guard = plan->guard,
                        .options = {.progress = self->options.progress,
                                    .progress_context = self->options.progress_context}};
    wm_calibration *estimate = plan->conversion ? plan->conversion->quantising.calibration : NULL;
    if (estimate && self->shares.count) {
        TRY(wm_plan_calibration(estimate, 0, &self->shares.items[0]->catalog, plan->error));
    }
    if (estimate && only && plan->source->settings.store &&
        plan->source->settings.store->is_remote) {
        wm_report_diagnose(
            plan->report, WM_CODE_WHOLE_SOURCE,
            "the estimate runs the model, so quantising any of the share fetches all "
            "of it. With --imatrix none, only the share is fetched, and rounded worse.");
    }
    return wm_write_shares(plan, &self->shares, &writer, &policy);
}

static wm_status run(const wm_model *model, const char *folder, const wm_plan_options *placing,
                     const wm_split_options *options, wm_report *report, wm_error *error)
{
    splitting self = {0};
    bool fits;
    TRY(wm_options_copy(&self.options, sizeof self.options, options, error));
    if (self.options.flags & ~(uint32_t)WM_SPLIT_FORCE || !folder || !*folder) {
        return FAIL(error, WM_ERR_ARGUMENT, "a split needs a folder, and takes no unknown flag");
    }
    self.plan.is_for_shares = true;
    self.plan.imatrix = self.options.imatrix;
    TRY(wm_make_plan(&self.plan, model, placing, report, &fits, error));
    if (self.options.imatrix && !self.plan.conversion) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "--imatrix guides quantising, and none is asked for. Add --quant or --size.");
    }
    if (fits) {
        return write_shares(&self, folder);
    }
    wm_report_outputs(report, &self.shares, false);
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
