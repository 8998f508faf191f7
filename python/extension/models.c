/* Opening models, and asking about them. */
#include "core.h"

#define MODEL "weightmap.model"

wm_model *model_of(PyObject *capsule)
{
    return PyCapsule_GetPointer(capsule, MODEL);
}

const wm_model *start_job(PyObject *args, call *self)
{
    PyObject *capsule;
    PyObject *options;
    const wm_model *model =
        PyArg_ParseTuple(args, "OO!", &capsule, &PyDict_Type, &options) ? model_of(capsule) : NULL;
    if (model) {
        *self = new_call(options);
    }
    return model;
}

static void release_model(PyObject *capsule)
{
    wm_model_release(model_of(capsule));
}

static PyObject *finish_opening(call *self, wm_status status, wm_model *model)
{
    PyObject *capsule = end_call(self, status) ? PyCapsule_New(model, MODEL, release_model) : NULL;
    if (!capsule) {
        wm_model_release(model);
    }
    return capsule;
}

/* This may run on a thread of the library's, where a warning would have no caller to point at. */
static void log_notice(void *context, const char *message)
{
    (void)context;
    log_message("warning", message);
}

wm_open_options option_open_options(call *self)
{
    static const flag_option flags[] = {
        {"single", WM_OPEN_SINGLE},
        {"partial", WM_OPEN_PARTIAL},
        {"strict", WM_OPEN_STRICT},
        {"no_mmap", WM_OPEN_NO_MMAP},
        {"dequantize", WM_OPEN_DEQUANTIZE},
        {"standard", WM_OPEN_STANDARD},
        {"anonymous", WM_OPEN_ANONYMOUS},
        {"direct", WM_OPEN_DIRECT},
        {0},
    };
    uint64_t *values;
    size_t count;
    const char **names = option_amounts(self, "limits", &values, &count);
    wm_limit *limits = call_memory(self, count, sizeof *limits);
    for (size_t i = 0; limits && i < count; i++) {
        limits[i] = (wm_limit){names[i], values[i]};
    }
    wm_open_options options = {
        .struct_size = sizeof options,
        .flags = option_flags(self, flags) | WM_OPEN_PYTHON_WORDING,
        .threads = option_uint32(self, "threads"),
        .limit_count = (uint32_t)count,
        .limits = limits,
        .progress = on_progress,
        .progress_context = self,
        .root = option_text(self, "root"),
        .revision = option_text(self, "revision"),
        .timeout_seconds = option_uint32(self, "timeout"),
        .attempts = option_uint32(self, "attempts"),
        .notice = log_notice,
    };
    double *scales;
    options.loras = option_weighted(self, "loras", &scales, &options.lora_count);
    options.lora_scales = scales;
    options.allow = option_texts(self, "allow", &options.allow_count);
    return options;
}

/* The source is a location, or bytes, which the caller keeps alive. */
static PyObject *open_model(PyObject *module, PyObject *args)
{
    (void)module;
    PyObject *source;
    PyObject *given;
    if (!PyArg_ParseTuple(args, "OO!", &source, &PyDict_Type, &given)) {
        return NULL;
    }
    call self = new_call(given);
    wm_open_options options = option_open_options(&self);
    const char *data = PyBytes_Check(source) ? PyBytes_AsString(source) : NULL;
    size_t size = data ? (size_t)PyBytes_Size(source) : 0;
    const char *location = data ? NULL : call_text(&self, source);
    wm_model *model = NULL;
    wm_status status = WM_STATUS_OK;
    if (begin_call(&self)) {
        status = data ? wm_model_open_memory(data, size, &options, &model, &self.error)
                      : wm_model_open(location ? location : "", &options, &model, &self.error);
    }
    return finish_opening(&self, status, model);
}

/* The option "weights" is a list of ("", weight). */
static PyObject *merge(PyObject *module, PyObject *given)
{
    (void)module;
    call self = new_call(given);
    size_t count;
    double *weights;
    PyObject *base = option(&self, "base");
    option_weighted(&self, "weights", &weights, &count);
    const wm_model **models = option_models(&self, "models", &count);
    wm_merge_options options = {sizeof options,
                                (wm_merge_method)option_uint32(&self, "method"),
                                base ? model_of(base) : NULL,
                                weights,
                                on_progress,
                                &self};
    wm_model *merged = NULL;
    wm_status status = WM_STATUS_OK;
    if (begin_call(&self)) {
        status = wm_model_merge(models, count, &options, &merged, &self.error);
    }
    return finish_opening(&self, status, merged);
}

static void take_tensor(call *self, PyObject *item, wm_tensor_data *tensor)
{
    PyObject *name;
    const char *dtype;
    PyObject *shape;
    PyObject *address;
    if (!PyArg_ParseTuple(item, "UsO!O", &name, &dtype, &PyTuple_Type, &shape, &address)) {
        return;
    }
    *tensor = (wm_tensor_data){.dtype = wm_dtype_from_name(dtype),
                               .rank = (uint32_t)PyTuple_Size(shape),
                               .data = PyLong_AsVoidPtr(address)};
    tensor->name = call_text(self, name);
    int64_t *extents = call_memory(self, tensor->rank, sizeof *extents);
    for (uint32_t i = 0; extents && i < tensor->rank && !PyErr_Occurred(); i++) {
        extents[i] = PyLong_AsLongLong(PyTuple_GetItem(shape, (Py_ssize_t)i));
    }
    tensor->shape = extents;
}

/* From a list of (name, dtype, shape, address). The caller keeps the memory alive. */
static PyObject *from_tensors(PyObject *module, PyObject *list)
{
    (void)module;
    Py_ssize_t count = PyList_Size(list);
    call self = new_call(NULL);
    wm_tensor_data *tensors = call_memory(&self, (size_t)count, sizeof *tensors);
    for (Py_ssize_t i = 0; tensors && i < count && !PyErr_Occurred(); i++) {
        take_tensor(&self, PyList_GetItem(list, i), &tensors[i]);
    }
    wm_model *model = NULL;
    wm_status status = begin_call(&self)
                           ? wm_model_from_tensors(tensors, (size_t)count, &model, &self.error)
                           : WM_STATUS_OK;
    return finish_opening(&self, status, model);
}

static PyObject *strings_of(const wm_model *model, const char *(*item)(const wm_model *, size_t))
{
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && item(model, i); i++) {
        append(&list, from_text(item(model, i)));
    }
    return list;
}

static PyObject *diagnostics_of(const wm_model *model)
{
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < wm_model_diagnostic_count(model); i++) {
        const wm_diagnostic *each = wm_model_diagnostic(model, i);
        append(&list, Py_BuildValue("{sssssN}", "code", each->code, "level",
                                    each->level == WM_LEVEL_NOTE ? "note" : "warning", "message",
                                    from_text(each->message)));
    }
    return list;
}

static PyObject *describe_model(PyObject *module, PyObject *capsule)
{
    (void)module;
    const wm_model *model = model_of(capsule);
    return model ? Py_BuildValue("{sNsNsNsNsNsNsnsK}", "format", from_text(wm_model_format(model)),
                                 "location", from_text(wm_model_location(model)), "files",
                                 strings_of(model, wm_model_file), "diagnostics",
                                 diagnostics_of(model), "warnings",
                                 strings_of(model, wm_model_warning), "globals",
                                 strings_of(model, wm_model_global), "count",
                                 (Py_ssize_t)wm_model_tensor_count(model), "bytes",
                                 (unsigned long long)wm_model_bytes(model))
                 : NULL;
}

static PyObject *metadata(PyObject *module, PyObject *capsule)
{
    (void)module;
    const wm_model *model = model_of(capsule);
    return model ? from_value(wm_model_metadata(model)) : NULL;
}

static PyObject *count_buffers(PyObject *module, PyObject *capsule)
{
    (void)module;
    const wm_model *model = model_of(capsule);
    return model ? PyLong_FromUnsignedLongLong(wm_model_count_buffers(model)) : NULL;
}

static PyObject *count_parameters(PyObject *module, PyObject *capsule)
{
    (void)module;
    const wm_model *model = model_of(capsule);
    call self = new_call(NULL);
    uint64_t count = 0;
    wm_status status =
        begin_call(&self) ? wm_model_count_parameters(model, &count, &self.error) : WM_STATUS_OK;
    return end_call(&self, status) ? PyLong_FromUnsignedLongLong(count) : NULL;
}

/* The names that match the "globs", in natural order. */
static PyObject *select_names(PyObject *module, PyObject *args)
{
    (void)module;
    call self;
    const wm_model *model = start_job(args, &self);
    if (!model) {
        return NULL;
    }
    size_t glob_count;
    size_t count = 0;
    const char **globs = option_texts(&self, "globs", &glob_count);
    const wm_tensor **tensors =
        call_memory(&self, wm_model_tensor_count(model), sizeof(const wm_tensor *));
    wm_status status = tensors
                           ? wm_model_select(model, globs, glob_count, tensors, &count, &self.error)
                           : WM_STATUS_OK;
    PyObject *names = tensors && !status ? PyList_New(0) : NULL;
    for (size_t i = 0; names && i < count; i++) {
        append(&names, from_text(wm_tensor_name(tensors[i])));
    }
    end_call(&self, status);
    return names;
}

static PyObject *from_layer(const wm_layer *layer)
{
    PyObject *names = PyList_New(0);
    for (size_t i = 0; names && i < wm_layer_tensor_count(layer); i++) {
        append(&names, from_text(wm_layer_short_name(layer, i)));
    }
    return names
               ? Py_BuildValue("NNLKN", from_text(wm_layer_name(layer)),
                               from_text(wm_layer_stack(layer)), (long long)wm_layer_number(layer),
                               (unsigned long long)wm_layer_bytes(layer), names)
               : NULL;
}

/* Each layer, then the embeddings and the rest: (name, stack, number, bytes, short names). */
static PyObject *find_layers(PyObject *module, PyObject *args)
{
    (void)module;
    call self;
    const wm_model *model = start_job(args, &self);
    if (!model) {
        return NULL;
    }
    wm_layer_options options = {sizeof options, option_uint32(&self, "count"),
                                option_text(&self, "prefix")};
    wm_layers *layers = NULL;
    wm_status status =
        begin_call(&self) ? wm_layers_find(model, &options, &layers, &self.error) : WM_STATUS_OK;
    PyObject *list = end_call(&self, status) ? PyList_New(0) : NULL;
    for (size_t i = 0; list && i < wm_layers_count(layers) + 2; i++) {
        const wm_layer *layer = wm_layers_get(layers, i);
        append(&list, from_layer(layer                          ? layer
                                 : i == wm_layers_count(layers) ? wm_layers_embeddings(layers)
                                                                : wm_layers_rest(layers)));
    }
    wm_layers_release(layers);
    return list;
}

PyMethodDef model_methods[] = {
    {"open", open_model, METH_VARARGS, NULL},
    {"from_tensors", from_tensors, METH_O, NULL},
    {"merge", merge, METH_O, NULL},
    {"describe_model", describe_model, METH_O, NULL},
    {"metadata", metadata, METH_O, NULL},
    {"count_buffers", count_buffers, METH_O, NULL},
    {"count_parameters", count_parameters, METH_O, NULL},
    {"select", select_names, METH_VARARGS, NULL},
    {"layers", find_layers, METH_VARARGS, NULL},
    {0},
};
