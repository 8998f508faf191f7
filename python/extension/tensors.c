/* Tensors and their views. */
#include "core.h"

#define TENSOR "weightmap.tensor"

const wm_tensor *tensor_of(PyObject *capsule)
{
    return PyCapsule_GetPointer(capsule, TENSOR);
}

/* The context of a model's own tensor is the model. A view has none. */
static void release_tensor(PyObject *capsule)
{
    PyObject *model = PyCapsule_GetContext(capsule);
    if (model) {
        Py_DECREF(model);
    } else {
        wm_tensor_release((wm_tensor *)tensor_of(capsule));
    }
}

/* None if the model has no such tensor. */
static PyObject *find(PyObject *module, PyObject *args)
{
    (void)module;
    PyObject *owner;
    PyObject *name;
    const wm_model *model = PyArg_ParseTuple(args, "OU", &owner, &name) ? model_of(owner) : NULL;
    if (!model) {
        return NULL;
    }
    call self = new_call(NULL);
    const char *text = call_text(&self, name);
    const wm_tensor *tensor = text ? wm_model_find(model, text) : NULL;
    if (!end_call(&self, WM_STATUS_OK)) {
        return NULL;
    }
    PyObject *capsule =
        tensor ? PyCapsule_New((void *)tensor, TENSOR, release_tensor) : Py_NewRef(Py_None);
    if (tensor && capsule) {
        PyCapsule_SetContext(capsule, Py_NewRef(owner));
    }
    return capsule;
}

/* (dtype, shape, bytes, file, the name that it is tied to) */
static PyObject *describe_tensor(PyObject *module, PyObject *capsule)
{
    (void)module;
    const wm_tensor *tensor = tensor_of(capsule);
    PyObject *shape = tensor ? PyList_New(0) : NULL;
    for (size_t i = 0; shape && i < wm_tensor_rank(tensor); i++) {
        append(&shape, PyLong_FromLongLong(wm_tensor_shape(tensor)[i]));
    }
    if (!shape) {
        return NULL;
    }
    const wm_tensor *tied = wm_tensor_tied_to(tensor);
    return Py_BuildValue("NNKNN", from_text(wm_tensor_dtype_name(tensor)), shape,
                         (unsigned long long)wm_tensor_bytes(tensor),
                         from_text(wm_tensor_file(tensor)),
                         from_text(tied ? wm_tensor_name(tied) : NULL));
}

static PyObject *offset_of(PyObject *module, PyObject *capsule)
{
    (void)module;
    const wm_tensor *tensor = tensor_of(capsule);
    call self = new_call(NULL);
    int64_t offset = -1;
    wm_status status =
        begin_call(&self) ? wm_tensor_offset(tensor, &offset, &self.error) : WM_STATUS_OK;
    return !end_call(&self, status) ? NULL
           : offset < 0             ? Py_NewRef(Py_None)
                                    : PyLong_FromLongLong(offset);
}

static PyObject *finish_view(call *self, wm_status status, wm_tensor *view)
{
    PyObject *capsule = end_call(self, status) ? PyCapsule_New(view, TENSOR, release_tensor) : NULL;
    if (!capsule) {
        wm_tensor_release(view);
    }
    return capsule;
}

/* The subscripts are a list of wm_slice's fields. */
static PyObject *slice(PyObject *module, PyObject *args)
{
    (void)module;
    PyObject *capsule;
    PyObject *list;
    const wm_tensor *tensor =
        PyArg_ParseTuple(args, "OO!", &capsule, &PyList_Type, &list) ? tensor_of(capsule) : NULL;
    if (!tensor) {
        return NULL;
    }
    call self = new_call(NULL);
    size_t count = (size_t)PyList_Size(list);
    wm_slice *slices = call_memory(&self, count, sizeof *slices);
    long long fields[4];
    for (size_t i = 0; slices && i < count &&
                       PyArg_ParseTuple(PyList_GetItem(list, (Py_ssize_t)i), "LLLL", fields,
                                        fields + 1, fields + 2, fields + 3);
         i++) {
        slices[i] = (wm_slice){fields[0], fields[1], fields[2], fields[3]};
    }
    wm_tensor *view = NULL;
    wm_status status = PyErr_Occurred()
                           ? WM_STATUS_OK
                           : wm_tensor_slice(tensor, slices, count, &view, &self.error);
    return finish_view(&self, status, view);
}

static PyObject *transpose(PyObject *module, PyObject *capsule)
{
    (void)module;
    const wm_tensor *tensor = tensor_of(capsule);
    if (!tensor) {
        return NULL;
    }
    call self = new_call(NULL);
    wm_tensor *view = NULL;
    wm_status status = wm_tensor_transpose(tensor, &view, &self.error);
    return finish_view(&self, status, view);
}

static PyObject *cast(PyObject *module, PyObject *args)
{
    (void)module;
    PyObject *capsule;
    PyObject *options;
    const wm_tensor *tensor =
        PyArg_ParseTuple(args, "OO!", &capsule, &PyDict_Type, &options) ? tensor_of(capsule) : NULL;
    if (!tensor) {
        return NULL;
    }
    call self = new_call(options);
    wm_dtype dtype = option_dtype(&self, "dtype");
    uint32_t flags = option_bool(&self, "saturate") ? WM_CAST_SATURATE : 0;
    wm_tensor *view = NULL;
    wm_status status =
        PyErr_Occurred() ? WM_STATUS_OK : wm_tensor_cast(tensor, dtype, flags, &view, &self.error);
    return finish_view(&self, status, view);
}

/* The terms are a list of (tensor, weight). */
static PyObject *weighted_sum(PyObject *module, PyObject *list)
{
    (void)module;
    call self = new_call(NULL);
    Py_ssize_t count = PyList_Size(list);
    wm_term *terms = call_memory(&self, (size_t)count, sizeof *terms);
    for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++) {
        PyObject *capsule;
        if (PyArg_ParseTuple(PyList_GetItem(list, i), "Od", &capsule, &terms[i].weight)) {
            terms[i].tensor = tensor_of(capsule);
        }
    }
    wm_tensor *view = NULL;
    wm_status status =
        PyErr_Occurred() ? WM_STATUS_OK : wm_tensor_sum(terms, (size_t)count, &view, &self.error);
    return finish_view(&self, status, view);
}

PyMethodDef tensor_methods[] = {
    {"find", find, METH_VARARGS, NULL},
    {"describe_tensor", describe_tensor, METH_O, NULL},
    {"offset", offset_of, METH_O, NULL},
    {"slice", slice, METH_VARARGS, NULL},
    {"transpose", transpose, METH_O, NULL},
    {"cast", cast, METH_VARARGS, NULL},
    {"weighted_sum", weighted_sum, METH_O, NULL},
    {0},
};
