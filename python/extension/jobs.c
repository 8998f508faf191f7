/* The library's jobs. Each takes a model and a dict of options, and gives its report. */
#include "core.h"

static PyObject *finish_job(call *self, wm_status status, wm_report *report)
{
    PyObject *result =
        end_call(self, status) ? from_value(report ? wm_report_value(report) : NULL) : NULL;
    wm_report_release(report);
    return result;
}

/* Defines the method NAME, over run_NAME(), which begins the call. */
#define JOB(name)                                                                    \
    static PyObject *name(PyObject *module, PyObject *args)                          \
    {                                                                                \
        (void)module;                                                                \
        call self;                                                                   \
        const wm_model *model = start_job(args, &self);                              \
        wm_report *report = NULL;                                                    \
        wm_status status = model ? run_##name(&self, model, &report) : WM_STATUS_OK; \
        return model ? finish_job(&self, status, report) : NULL;                     \
    }

static wm_status run_save(call *self, const wm_model *model, wm_report **report)
{
    (void)report;
    size_t count;
    wm_destination to = option_destination(self, "output");
    const wm_pair *metadata = option_pairs(self, "metadata", &count);
    wm_read_options options = option_read_options(self);
    return begin_call(self) ? wm_model_save(model, &to, metadata, count, &options, &self->error)
                            : WM_STATUS_OK;
}

static wm_status run_config(call *self, const wm_model *model, wm_report **report)
{
    return begin_call(self) ? wm_model_config(model, report, &self->error) : WM_STATUS_OK;
}

static const wm_size_limit *option_sizes(call *self, size_t *count)
{
    uint64_t *bytes;
    const char **mixes = option_amounts(self, "sizes", &bytes, count);
    wm_size_limit *sizes = call_memory(self, *count, sizeof *sizes);
    for (size_t i = 0; sizes && i < *count; i++) {
        sizes[i] = (wm_size_limit){bytes[i], mixes[i] && *mixes[i] ? mixes[i] : NULL};
    }
    return sizes;
}

static void log_stage(void *context, const char *label, const char *forecast)
{
    (void)context;
    log_message("info", forecast ? forecast : label);
}

static wm_status run_convert(call *self, const wm_model *model, wm_report **report)
{
    static const flag_option flags[] = {
        {"force", WM_CONVERT_FORCE},
        {"dry_run", WM_CONVERT_DRY_RUN},
        {"saturate", WM_CONVERT_SATURATE},
        {"keep_rest", WM_CONVERT_KEEP_REST},
        {"container_only", WM_CONVERT_CONTAINER_ONLY},
        {"vocab_only", WM_CONVERT_VOCAB_ONLY},
        {"calibrate", WM_CONVERT_CALIBRATE},
        {0},
    };
    const char *output = option_text(self, "output");
    wm_convert_options options = {
        .struct_size = sizeof options,
        .flags = option_flags(self, flags),
        .dtype = option_dtype(self, "dtype"),
        .progress = on_progress,
        .progress_context = self,
        .quant = option_text(self, "quant"),
        .layers = option_text(self, "layers"),
        .base = option_text(self, "base"),
        .imatrix = option_text(self, "imatrix"),
        .types_from = option_text(self, "types_from"),
        .mtp = option_text(self, "mtp"),
        .mmproj = option_text(self, "mmproj"),
        .max_shard_bytes = option_number(self, "max_shard_size"),
        .vocab_folder = option_text(self, "vocab_dir"),
        .context_length = option_number(self, "context_length"),
        .norm_eps = option_real(self, "norm_eps"),
        .rope_base = option_real(self, "rope_base"),
        .target = option_text(self, "target"),
        .text = option_text(self, "text"),
        .tokens = option_number(self, "tokens"),
        .memory_budget = option_number(self, "memory"),
        .stage = log_stage,
    };
    options.sizes = option_sizes(self, &options.size_count);
    options.allow = option_texts(self, "allow", &options.allow_count);
    options.only = option_texts(self, "only", &options.only_count);
    options.drop = option_texts(self, "drop", &options.drop_count);
    options.tensor_types = option_pairs(self, "tensor_types", &options.tensor_type_count);
    options.renames = option_pairs(self, "rename", &options.rename_count);
    options.metadata = option_pairs(self, "metadata", &options.metadata_count);
    return begin_call(self)
               ? wm_model_convert(model, output ? output : "", &options, report, &self->error)
               : WM_STATUS_OK;
}

static wm_status run_release(call *self, const wm_model *model, wm_report **report)
{
    static const flag_option flags[] = {{"force", WM_CONVERT_FORCE},
                                        {"dry_run", WM_CONVERT_DRY_RUN},
                                        {"calibrate", WM_CONVERT_CALIBRATE},
                                        {0}};
    const char *folder = option_text(self, "output");
    wm_release_options options = {
        .struct_size = sizeof options,
        .flags = option_flags(self, flags),
        .quant = option_text(self, "quant"),
        .text = option_text(self, "text"),
        .tokens = option_number(self, "tokens"),
        .memory_budget = option_number(self, "memory"),
        .max_shard_bytes = option_number(self, "max_shard_size"),
        .name = option_text(self, "name"),
        .repository = option_text(self, "repo"),
        .base_model = option_text(self, "base_model"),
        .progress = on_progress,
        .stage = log_stage,
        .progress_context = self,
    };
    options.sizes = option_sizes(self, &options.size_count);
    return begin_call(self) ? wm_model_write_release(model, folder, &options, report, &self->error)
                            : WM_STATUS_OK;
}

static wm_status run_references(call *self, const wm_model *model, wm_report **report)
{
    static const flag_option flags[] = {
        {"nested", WM_REFERENCES_NESTED},
        {"as_unsigned", WM_REFERENCES_UNSIGNED},
        {"metadata_only", WM_REFERENCES_METADATA_ONLY},
        {"stack_layers", WM_REFERENCES_STACK_LAYERS},
        {"stack_steps", WM_REFERENCES_STACK_STEPS},
        {"shared_dims", WM_REFERENCES_SHARED_DIMENSIONS},
        {0},
    };
    wm_destination to = option_destination(self, "output");
    wm_reference_options options = {
        .struct_size = sizeof options,
        .flags = option_flags(self, flags),
        .zarr_format = option_uint32(self, "zarr_format"),
        .chunk_bytes = option_number(self, "chunk_size"),
        .base_url = option_text(self, "base_url"),
        .dtype = option_dtype(self, "dtype"),
    };
    options.others = option_models(self, "others", &options.other_count);
    options.drop = option_texts(self, "drop", &options.drop_count);
    options.dimensions = option_pairs(self, "dims", &options.dimension_count);
    return begin_call(self) ? wm_model_write_references(model, &to, &options, report, &self->error)
                            : WM_STATUS_OK;
}

/* `outputs` is room for two destinations. */
static wm_plan_options plan_options(call *self, wm_destination *outputs)
{
    static const flag_option flags[] = {
        {"fill", WM_PLAN_FILL}, {"longest_context", WM_PLAN_LONGEST_CONTEXT}, {0}};
    uint64_t *capacities;
    size_t count;
    const char **names = option_amounts(self, "nodes", &capacities, &count);
    wm_node *nodes = call_memory(self, count, sizeof *nodes);
    for (size_t i = 0; nodes && i < count; i++) {
        nodes[i] = (wm_node){names[i], capacities[i]};
    }
    outputs[0] = option_destination(self, "device_map");
    outputs[1] = option_destination(self, "topology");
    return (wm_plan_options){
        .struct_size = sizeof(wm_plan_options),
        .kv_dtype = option_dtype(self, "kv_dtype"),
        .flags = option_flags(self, flags),
        .nodes = nodes,
        .node_count = count,
        .context = option_number(self, "context"),
        .reserve = option_number(self, "reserve"),
        .size = option_number(self, "size"),
        .quant = option_text(self, "quant"),
        .device_map = outputs[0].path ? &outputs[0] : NULL,
        .topology = outputs[1].path ? &outputs[1] : NULL,
    };
}

static wm_status run_plan(call *self, const wm_model *model, wm_report **report)
{
    wm_destination outputs[2];
    wm_plan_options options = plan_options(self, outputs);
    return begin_call(self) ? wm_model_plan(model, &options, report, &self->error) : WM_STATUS_OK;
}

static wm_status run_split(call *self, const wm_model *model, wm_report **report)
{
    wm_destination outputs[2];
    wm_plan_options placing = plan_options(self, outputs);
    const char *folder = option_text(self, "output");
    wm_split_options options = {sizeof options,
                                option_bool(self, "force") ? WM_SPLIT_FORCE : 0,
                                option_text(self, "node"),
                                option_number(self, "max_shard_size"),
                                on_progress,
                                self,
                                option_text(self, "imatrix")};
    return begin_call(self) ? wm_model_split(model, folder ? folder : "", &placing, &options,
                                             report, &self->error)
                            : WM_STATUS_OK;
}

static wm_scan_options scan_options(call *self)
{
    wm_scan_options options = {
        .struct_size = sizeof options, .progress = on_progress, .progress_context = self};
    options.globs = option_texts(self, "globs", &options.glob_count);
    return options;
}

static wm_status run_page(call *self, const wm_model *model, wm_report **report)
{
    wm_destination outputs[2];
    wm_plan_options options = plan_options(self, outputs);
    wm_destination to = option_destination(self, "output");
    wm_scan_options scanning = scan_options(self);
    const wm_model *other = option(self, "other") ? model_of(option(self, "other")) : NULL;
    bool shows_values = option_bool(self, "values") || other;
    if (!begin_call(self)) {
        return WM_STATUS_OK;
    }
    wm_report *placement = NULL;
    wm_status status = options.node_count ? wm_model_plan(model, &options, &placement, &self->error)
                                          : WM_STATUS_OK;
    if (!status && shows_values) {
        status = wm_model_write_value_page(model, other, placement, &to, &scanning, report,
                                           &self->error);
    } else if (!status) {
        status = wm_model_write_page(model, placement, &to, report, &self->error);
    }
    wm_report_release(placement);
    return status;
}

#define SCAN(name)                                                                       \
    static wm_status run_##name(call *self, const wm_model *model, wm_report **report)   \
    {                                                                                    \
        wm_scan_options options = scan_options(self);                                    \
        return begin_call(self) ? wm_model_##name(model, &options, report, &self->error) \
                                : WM_STATUS_OK;                                          \
    }

SCAN(verify)
SCAN(stats)
SCAN(hash)

static wm_status run_diff(call *self, const wm_model *model, wm_report **report)
{
    const wm_model *other = model_of(option(self, "other"));
    double tolerance = option_real(self, "tolerance");
    wm_scan_options options = scan_options(self);
    return begin_call(self) ? wm_model_diff(model, other, tolerance, &options, report, &self->error)
                            : WM_STATUS_OK;
}

static wm_status run_eval(call *self, const wm_model *model, wm_report **report)
{
    wm_eval_options options = {.struct_size = sizeof options,
                               .context = option_uint32(self, "context"),
                               .tokens = option_number(self, "tokens"),
                               .text = option_text(self, "text"),
                               .progress = on_progress,
                               .progress_context = self};
    options.others = option_models(self, "others", &options.other_count);
    return begin_call(self) ? wm_model_eval(model, &options, report, &self->error) : WM_STATUS_OK;
}

JOB(plan)
JOB(split)
JOB(page)
JOB(verify)
JOB(stats)
JOB(hash)
JOB(diff)
JOB(eval)
JOB(save)
JOB(config)
JOB(convert)
JOB(release)
JOB(references)

static PyObject *families(PyObject *module, PyObject *unused)
{
    (void)module;
    (void)unused;
    call self = new_call(NULL);
    wm_report *report = NULL;
    wm_status status = begin_call(&self) ? wm_list_families(&report, &self.error) : WM_STATUS_OK;
    return finish_job(&self, status, report);
}

typedef wm_status (*location_job)(const char *, const wm_open_options *, wm_report **, wm_error *);

static PyObject *run_on_location(location_job job, PyObject *args)
{
    PyObject *path;
    PyObject *given;
    if (!PyArg_ParseTuple(args, "UO!", &path, &PyDict_Type, &given)) {
        return NULL;
    }
    call self = new_call(given);
    wm_open_options options = option_open_options(&self);
    const char *location = call_text(&self, path);
    wm_report *report = NULL;
    wm_status status = WM_STATUS_OK;
    if (begin_call(&self)) {
        status = job(location, &options, &report, &self.error);
    }
    return finish_job(&self, status, report);
}

static PyObject *verify_references(PyObject *module, PyObject *args)
{
    (void)module;
    return run_on_location(wm_verify_references, args);
}

static PyObject *list_checkpoints(PyObject *module, PyObject *args)
{
    (void)module;
    return run_on_location(wm_list_checkpoints, args);
}

PyMethodDef job_methods[] = {
    {"list_checkpoints", list_checkpoints, METH_VARARGS, NULL},
    {"verify_references", verify_references, METH_VARARGS, NULL},
    {"families", families, METH_NOARGS, NULL},
    {"config", config, METH_VARARGS, NULL},
    {"save", save, METH_VARARGS, NULL},
    {"convert", convert, METH_VARARGS, NULL},
    {"release", release, METH_VARARGS, NULL},
    {"references", references, METH_VARARGS, NULL},
    {"plan", plan, METH_VARARGS, NULL},
    {"split", split, METH_VARARGS, NULL},
    {"page", page, METH_VARARGS, NULL},
    {"verify", verify, METH_VARARGS, NULL},
    {"stats", stats, METH_VARARGS, NULL},
    {"hash", hash, METH_VARARGS, NULL},
    {"diff", diff, METH_VARARGS, NULL},
    {"eval", eval, METH_VARARGS, NULL},
    {0},
};
