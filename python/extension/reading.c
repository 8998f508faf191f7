/* Reads values into our buffers, into the caller's, or through a ring of staging buffers. */
#include "core.h"

static const wm_tensor **tensors_of(call *self, PyObject *list)
{
    Py_ssize_t count = PyList_Size(list);
    const wm_tensor **tensors = call_memory(self, (size_t)count, sizeof(const wm_tensor *));
    for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++) {
        tensors[i] = tensor_of(PyList_GetItem(list, i));
    }
    return tensors;
}

/* Arrays need their values aligned, which a file does not promise. */
static uint32_t alignment_of(const wm_tensor *tensor)
{
    wm_dtype dtype = wm_tensor_dtype(tensor);
    return wm_dtype_block_values(dtype) == 1 ? wm_dtype_block_bytes(dtype) : 1;
}

/* The offset in a page at which a direct read needs no copy, or 0 if that is misaligned. */
static size_t place_in_page(const wm_tensor *tensor)
{
    int64_t offset;
    if (wm_tensor_offset(tensor, &offset, NULL) || offset < 0 || offset % alignment_of(tensor)) {
        return 0;
    }
    return (size_t)(offset % PAGE);
}

static wm_borrow *if_aligned(const wm_tensor *tensor, wm_borrow *borrow)
{
    if (borrow && (uintptr_t)wm_borrow_data(borrow) % alignment_of(tensor) == 0) {
        return borrow;
    }
    wm_borrow_release(borrow);
    return NULL;
}

/* Gives a buffer for each tensor. With "map", tensors are mapped where possible, "writable" or not.
 * The others are read in one batch, or with "must_map" raise BufferError. With "as_in_file", their
 * memory is aligned for direct reads. */
static PyObject *load(PyObject *module, PyObject *args)
{
    PyObject *list;
    PyObject *given;
    if (!PyArg_ParseTuple(args, "O!O!", &PyList_Type, &list, &PyDict_Type, &given)) {
        return NULL;
    }
    call self = new_call(given);
    size_t count = (size_t)PyList_Size(list);
    const wm_tensor **tensors = tensors_of(&self, list);
    wm_borrow **borrows = call_memory(&self, count, sizeof(wm_borrow *));
    wm_read_request *requests = call_memory(&self, count, sizeof *requests);
    wm_read_options options = option_read_options(&self);
    uint32_t flags = option_bool(&self, "writable") ? WM_BORROW_WRITABLE : 0;
    bool maps = option_bool(&self, "map");
    bool must_map = option_bool(&self, "must_map");
    bool as_in_file = option_bool(&self, "as_in_file");
    wm_status status = maps && !PyErr_Occurred()
                           ? wm_borrow_batch(tensors, count, flags, borrows, &self.error)
                           : WM_STATUS_OK;

    PyObject *buffers = status || PyErr_Occurred() ? NULL : PyList_New(0);
    size_t unread = 0;
    for (size_t i = 0; borrows && i < count; i++) {
        if (!buffers) {
            wm_borrow_release(borrows[i]);
            continue;
        }
        wm_borrow *borrow = if_aligned(tensors[i], borrows[i]);
        if (must_map && !borrow && wm_tensor_bytes(tensors[i])) {
            PyErr_Format(PyExc_BufferError,
                         "%s cannot be had without a copy, since it is not one aligned run of "
                         "values in a file that can be mapped. Leave out copy=False.",
                         wm_tensor_name(tensors[i]));
            Py_CLEAR(buffers);
            continue;
        }
        PyObject *buffer = new_buffer(module, wm_tensor_bytes(tensors[i]),
                                      as_in_file ? place_in_page(tensors[i]) : 0, borrow, flags);
        if (buffer && !memory_of(buffer)->borrow) {
            requests[unread++] =
                (wm_read_request){tensors[i], memory_of(buffer)->data, memory_of(buffer)->size};
        }
        append(&buffers, buffer);
    }
    if (buffers && unread && begin_call(&self)) {
        status = wm_read_batch(requests, unread, &options, &self.error);
    }
    if (!end_call(&self, status)) {
        Py_CLEAR(buffers);
    }
    return buffers;
}

/* Reads each tensor into the caller's memory at an address. */
static PyObject *load_into(PyObject *module, PyObject *args)
{
    (void)module;
    PyObject *list;
    PyObject *addresses;
    PyObject *given;
    if (!PyArg_ParseTuple(args, "O!O!O!", &PyList_Type, &list, &PyList_Type, &addresses,
                          &PyDict_Type, &given)) {
        return NULL;
    }
    call self = new_call(given);
    size_t count = (size_t)PyList_Size(list);
    const wm_tensor **tensors = tensors_of(&self, list);
    wm_read_request *requests = call_memory(&self, count, sizeof *requests);
    for (size_t i = 0; i < count && !PyErr_Occurred(); i++) {
        PyObject *address = PyList_GetItem(addresses, (Py_ssize_t)i);
        requests[i] = (wm_read_request){tensors[i], address ? PyLong_AsVoidPtr(address) : NULL,
                                        (size_t)wm_tensor_bytes(tensors[i])};
    }
    wm_read_options options = option_read_options(&self);
    wm_status status = WM_STATUS_OK;
    if (begin_call(&self)) {
        status = wm_read_batch(requests, count, &options, &self.error);
    }
    return end_call(&self, status) ? Py_NewRef(Py_None) : NULL;
}

static void *on_acquire(void *context)
{
    call *self = context;
    PyEval_RestoreThread(self->thread);
    PyObject *ring = option(self, "ring");
    PyObject *address = ring ? PyObject_CallMethod(ring, "acquire", NULL) : NULL;
    void *buffer = address ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    self->thread = PyEval_SaveThread();
    return buffer;
}

static bool on_commit(void *context, const wm_segment *segments, size_t count)
{
    call *self = context;
    PyEval_RestoreThread(self->thread);
    PyObject *ring = option(self, "ring");
    PyObject *list = ring ? PyList_New(0) : NULL;
    for (size_t i = 0; list && i < count; i++) {
        append(&list,
               Py_BuildValue("nKn", (Py_ssize_t)segments[i].tensor,
                             (unsigned long long)segments[i].offset, (Py_ssize_t)segments[i].size));
    }
    if (list) {
        Py_DecRef(PyObject_CallMethod(ring, "commit", "NN",
                                      PyLong_FromVoidPtr((void *)segments->data), list));
    }
    bool should_continue = !PyErr_Occurred();
    self->thread = PyEval_SaveThread();
    return should_continue;
}

/* The option "ring" has acquire(), which gives an address, and commit(address, segments). */
static PyObject *load_through(PyObject *module, PyObject *args)
{
    (void)module;
    PyObject *list;
    PyObject *given;
    if (!PyArg_ParseTuple(args, "O!O!", &PyList_Type, &list, &PyDict_Type, &given)) {
        return NULL;
    }
    call self = new_call(given);
    size_t count = (size_t)PyList_Size(list);
    const wm_tensor **tensors = tensors_of(&self, list);
    wm_read_options options = option_read_options(&self);
    wm_ring ring = {.struct_size = sizeof ring,
                    .depth = option_uint32(&self, "depth"),
                    .buffer_size = option_uint32(&self, "buffer_size"),
                    .acquire = option(&self, "ring") ? on_acquire : NULL,
                    .commit = on_commit,
                    .context = &self};
    wm_status status = WM_STATUS_OK;
    if (begin_call(&self)) {
        status = wm_read_ring(tensors, count, &ring, &options, &self.error);
    }
    return end_call(&self, status) ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef reading_methods[] = {
    {"load", load, METH_VARARGS, NULL},
    {"load_into", load_into, METH_VARARGS, NULL},
    {"load_through", load_through, METH_VARARGS, NULL},
    {0},
};
