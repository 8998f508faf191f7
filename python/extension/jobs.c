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
    wm_read_options options = option_reading(self);
    return begin_call(self) ? wm_model_save(model, &to, metadata, count, &options, &self->error)
                            : WM_STATUS_OK;
}

static wm_status run_convert(call *self, const wm_model *model, wm_report **report)
{
    const char *output = option_text(self, "output");
    wm_convert_options options = {
        .struct_size = sizeof options,
        .flags = option_flags(self, "force dry_run saturate keep_rest container_only vocab_only"),
        .dtype = option_dtype(self, "dtype"),
        .progress = on_progress,
        .progress_context = self,
        .quant = option_text(self, "quant"),
        .layers = option_text(self, "layers"),
        .max_shard_bytes = option_number(self, "max_shard_size"),
        .vocab_folder = option_text(self, "vocab_dir"),
        .context_length = option_number(self, "context_length"),
        .norm_eps = option_real(self, "norm_eps"),
        .rope_base = option_real(self, "rope_base"),
    };
    options.only = option_texts(self, "only", &options.only_count);
    options.drop = option_texts(self, "drop", &options.drop_count);
    options.renames = option_pairs(self, "rename", &options.rename_count);
    options.metadata = option_pairs(self, "metadata", &options.metadata_count);
    return begin_call(self)
               ? wm_model_convert(model, output ? output : "", &options, report, &self->error)
               : WM_STATUS_OK;
}

static wm_status run_references(call *self, const wm_model *model, wm_report **report)
{
    wm_destination to = option_destination(self, "output");
    wm_reference_options options = {
        .struct_size = sizeof options,
        .flags = option_flags(self, "nested as_unsigned metadata_only"),
        .zarr_format = option_small(self, "zarr_format"),
        .chunk_bytes = option_number(self, "chunk_size"),
        .base_url = option_text(self, "base_url"),
    };
    options.drop = option_texts(self, "drop", &options.drop_count);
    options.dimensions = option_pairs(self, "dims", &options.dimension_count);
    return begin_call(self) ? wm_model_write_references(model, &to, &options, report, &self->error)
                            : WM_STATUS_OK;
}

JOB(save)
JOB(convert)
JOB(references)

PyMethodDef job_methods[] = {
    {"save", save, METH_VARARGS, NULL},
    {"convert", convert, METH_VARARGS, NULL},
    {"references", references, METH_VARARGS, NULL},
    {0},
};
