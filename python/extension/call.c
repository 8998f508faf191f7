/* A call's arguments, the GIL, Ctrl-C and errors. */
#include "core.h"

#include <string.h>
#include <time.h>

call new_call(PyObject *options)
{
    return (call){.options = options, .kept = PyList_New(0), .looked_up = PySet_New(NULL)};
}

/* Steals a reference, and returns a borrowed one. */
static PyObject *keep(call *self, PyObject *object)
{
    bool kept = object && self->kept && PyList_Append(self->kept, object) == 0;
    Py_XDECREF(object);
    return kept ? object : NULL;
}

void *call_memory(call *self, size_t count, size_t size)
{
    PyObject *bytes =
        PyErr_Occurred()
            ? NULL
            : keep(self, PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)((count + 1) * size)));
    return bytes ? memset(PyByteArray_AsString(bytes), 0, (count + 1) * size) : NULL;
}

const char *call_text(call *self, PyObject *text)
{
    if (!text || text == Py_None || PyErr_Occurred()) {
        return NULL;
    }
    if (!PyUnicode_Check(text)) {
        PyErr_Format(PyExc_TypeError, "expected a string, not %R", text);
        return NULL;
    }
    PyObject *bytes = keep(self, PyUnicode_AsEncodedString(text, "utf-8", "surrogateescape"));
    char *string = NULL;
    return bytes && PyBytes_AsStringAndSize(bytes, &string, NULL) == 0 ? string : NULL;
}

PyObject *option(call *self, const char *name)
{
    if (!self->options || PyErr_Occurred()) {
        return NULL;
    }
    PyObject *key = PyUnicode_FromString(name);
    PyObject *value =
        key && PySet_Add(self->looked_up, key) == 0 ? PyDict_GetItem(self->options, key) : NULL;
    Py_XDECREF(key);
    return value == Py_None ? NULL : value;
}

const char *option_text(call *self, const char *name)
{
    return call_text(self, option(self, name));
}

static uint64_t to_number(call *self, PyObject *value)
{
    PyObject *integer = value && !PyErr_Occurred() ? keep(self, PyNumber_Index(value)) : NULL;
    return integer ? PyLong_AsUnsignedLongLong(integer) : 0;
}

uint64_t option_number(call *self, const char *name)
{
    return to_number(self, option(self, name));
}

uint32_t option_uint32(call *self, const char *name)
{
    uint64_t number = option_number(self, name);
    if (number > UINT32_MAX && !PyErr_Occurred()) {
        PyErr_Format(PyExc_OverflowError, "%s is too large", name);
    }
    return (uint32_t)number;
}

double option_real(call *self, const char *name)
{
    PyObject *value = option(self, name);
    return value ? PyFloat_AsDouble(value) : 0;
}

wm_dtype option_dtype(call *self, const char *name)
{
    const char *text = option_text(self, name);
    if (text && !wm_dtype_from_name(text)) {
        PyErr_Format(PyExc_ValueError, "there is no dtype '%s'. Try F32, F16, BF16 or F8_E4M3.",
                     text);
    }
    return text ? wm_dtype_from_name(text) : WM_DTYPE_UNKNOWN;
}

bool option_bool(call *self, const char *name)
{
    PyObject *value = option(self, name);
    return value && PyObject_IsTrue(value) > 0;
}

uint32_t option_flags(call *self, const flag_option *flags)
{
    uint32_t given = 0;
    for (; flags->name; flags++) {
        if (option_bool(self, flags->name)) {
            given |= flags->flag;
        }
    }
    return given;
}

/* Allocates an array for a list option's items, or gives NULL and a count of 0. */
static void *allocate_items(call *self, PyObject *list, size_t size, size_t *count)
{
    Py_ssize_t length = list ? PyList_Size(list) : 0;
    void *room = length > 0 ? call_memory(self, (size_t)length, size) : NULL;
    *count = room ? (size_t)length : 0;
    return room;
}

static PyObject *part_of(PyObject *list, size_t item, Py_ssize_t part)
{
    PyObject *pair = PyErr_Occurred() ? NULL : PyList_GetItem(list, (Py_ssize_t)item);
    return pair ? PyTuple_GetItem(pair, part) : NULL;
}

const char **option_texts(call *self, const char *name, size_t *count)
{
    PyObject *list = option(self, name);
    const char **texts = allocate_items(self, list, sizeof *texts, count);
    for (size_t i = 0; i < *count; i++) {
        texts[i] = call_text(self, PyList_GetItem(list, (Py_ssize_t)i));
        texts[i] = texts[i] ? texts[i] : "";
    }
    return texts;
}

const wm_model **option_models(call *self, const char *name, size_t *count)
{
    PyObject *list = option(self, name);
    const wm_model **models = allocate_items(self, list, sizeof(const wm_model *), count);
    for (size_t i = 0; i < *count && !PyErr_Occurred(); i++) {
        models[i] = model_of(PyList_GetItem(list, (Py_ssize_t)i));
    }
    return models;
}

wm_pair *option_pairs(call *self, const char *name, size_t *count)
{
    PyObject *list = option(self, name);
    wm_pair *pairs = allocate_items(self, list, sizeof *pairs, count);
    for (size_t i = 0; i < *count; i++) {
        const char *key = call_text(self, part_of(list, i, 0));
        pairs[i] = (wm_pair){key ? key : "", call_text(self, part_of(list, i, 1))};
    }
    return pairs;
}

const char **option_amounts(call *self, const char *name, uint64_t **numbers, size_t *count)
{
    PyObject *list = option(self, name);
    const char **texts = allocate_items(self, list, sizeof *texts, count);
    *numbers = texts ? allocate_items(self, list, sizeof **numbers, count) : NULL;
    for (size_t i = 0; *numbers && i < *count; i++) {
        texts[i] = call_text(self, part_of(list, i, 0));
        texts[i] = texts[i] ? texts[i] : "";
        (*numbers)[i] = to_number(self, part_of(list, i, 1));
    }
    return texts;
}

const char **option_weighted(call *self, const char *name, double **weights, size_t *count)
{
    PyObject *list = option(self, name);
    const char **texts = allocate_items(self, list, sizeof *texts, count);
    *weights = texts ? allocate_items(self, list, sizeof **weights, count) : NULL;
    for (size_t i = 0; *weights && i < *count; i++) {
        PyObject *weight = part_of(list, i, 1);
        (*weights)[i] = weight ? PyFloat_AsDouble(weight) : 1;
        texts[i] = call_text(self, part_of(list, i, 0));
    }
    return texts;
}

static bool on_output(void *context, const void *data, size_t size)
{
    call *self = context;
    PyEval_RestoreThread(self->thread);
    Py_ssize_t before = PyByteArray_Size(self->output);
    bool grown = PyErr_CheckSignals() == 0 &&
                 PyByteArray_Resize(self->output, before + (Py_ssize_t)size) == 0;
    if (grown) {
        memcpy(PyByteArray_AsString(self->output) + before, data, size);
    }
    self->thread = PyEval_SaveThread();
    return grown;
}

wm_destination option_destination(call *self, const char *name)
{
    PyObject *to = option(self, name);
    bool force = option_bool(self, "force");
    if (to && PyByteArray_Check(to)) {
        self->output = to;
        return (wm_destination){.receive = on_output, .context = self};
    }
    return (wm_destination){.path = call_text(self, to), .replace = force};
}

wm_read_options option_read_options(call *self)
{
    return (wm_read_options){.struct_size = sizeof(wm_read_options),
                             .threads = option_uint32(self, "threads"),
                             .progress = on_progress,
                             .progress_context = self};
}

static double seconds_now(void)
{
    struct timespec now = {0};
    timespec_get(&now, TIME_UTC);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* An option that was never looked up is misspelt, here or in the package. */
static void refuse_unknown_options(call *self)
{
    option(self, "progress"); /* used only later, by on_progress() */
    PyObject *key;
    Py_ssize_t at = 0;
    while (self->options && !PyErr_Occurred() && PyDict_Next(self->options, &at, &key, NULL)) {
        if (PySet_Contains(self->looked_up, key) == 0) {
            PyErr_Format(PyExc_TypeError, "there is no option %R", key);
        }
    }
}

bool begin_call(call *self)
{
    refuse_unknown_options(self);
    if (PyErr_Occurred()) {
        return false;
    }
    self->polled_at = seconds_now();
    self->thread = PyEval_SaveThread();
    return true;
}

bool on_progress(void *context, uint64_t done, uint64_t total)
{
    /* Taking the GIL from a busy thread takes milliseconds, so calls are throttled. */
    call *self = context;
    double waited = seconds_now() - self->polled_at;
    if (waited >= 0 && waited < 0.05 && (done < total || !total)) {
        return true;
    }
    PyEval_RestoreThread(self->thread);
    PyObject *progress =
        !PyErr_Occurred() && PyErr_CheckSignals() == 0 ? option(self, "progress") : NULL;
    if (progress) {
        Py_DecRef(PyObject_CallFunction(progress, "KK", (unsigned long long)done,
                                        (unsigned long long)total));
    }
    bool should_continue = !PyErr_Occurred();
    self->thread = PyEval_SaveThread();
    self->polled_at = seconds_now();
    return should_continue;
}

void log_message(const char *level, const char *message)
{
    PyGILState_STATE state = PyGILState_Ensure();
    if (!PyErr_Occurred()) {
        PyObject *logging = PyImport_ImportModule("logging");
        PyObject *logger =
            logging ? PyObject_CallMethod(logging, "getLogger", "s", "weightmap") : NULL;
        PyObject *text = logger ? PyUnicode_DecodeFSDefault(message) : NULL;
        Py_DecRef(text ? PyObject_CallMethod(logger, level, "O", text) : NULL);
        if (PyErr_Occurred()) {
            PyErr_WriteUnraisable(logger);
        }
        Py_XDECREF(text);
        Py_XDECREF(logger);
        Py_XDECREF(logging);
    }
    PyGILState_Release(state);
}

PyObject *raise_error(const wm_error *error)
{
    PyObject *errors = PyImport_ImportModule("weightmap._errors");
    PyObject *message =
        errors ? PyUnicode_DecodeUTF8(error->message, (Py_ssize_t)strlen(error->message), "replace")
               : NULL;
    PyObject *raised = message ? PyObject_CallMethod(errors, "exception", "iOz", error->status,
                                                     message, wm_error_code(error))
                               : NULL;
    if (raised) {
        PyErr_SetObject((PyObject *)Py_TYPE(raised), raised);
    }
    Py_XDECREF(raised);
    Py_XDECREF(message);
    Py_XDECREF(errors);
    return NULL;
}

bool end_call(call *self, wm_status status)
{
    if (self->thread) {
        PyEval_RestoreThread(self->thread);
    }
    if (status && !PyErr_Occurred()) {
        raise_error(&self->error);
    }
    Py_CLEAR(self->kept);
    Py_CLEAR(self->looked_up);
    return !PyErr_Occurred();
}
