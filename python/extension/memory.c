/* The buffer object that arrays point into. It does not depend on the model, and may outlive it. */
#include "core.h"

#include <stdlib.h>

enum {
    ALIGNMENT = 64,
    LARGE = 1 << 20,
    SLAB = 64 << 20,
    LARGEST_PAGE = 64 << 10
};

typedef struct buffer {
    PyObject head;
    memory bytes;
} buffer;

void release_memory(memory *self)
{
    wm_borrow_release(self->borrow);
    if (self->size >= LARGE) {
        wm_buffer_free(self->allocation, self->allocated);
    } else {
        free(self->allocation);
    }
    *self = (memory){0};
}

memory *memory_of(PyObject *object)
{
    return &((buffer *)object)->bytes;
}

static void destroy(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    release_memory(memory_of(object));
    PyObject_Free(object);
    Py_DECREF(type);
}

static int expose(PyObject *object, Py_buffer *view, int flags)
{
    const memory *self = memory_of(object);
    return PyBuffer_FillInfo(view, object, self->data, (Py_ssize_t)self->size, !self->is_writable,
                             flags);
}

PyObject *new_buffer_type(void)
{
    /* A slot is a void pointer, and ISO C cannot cast a function pointer to one. */
    union {
        destructor function;
        void *pointer;
    } on_destroy = {destroy};
    union {
        int (*function)(PyObject *, Py_buffer *, int);
        void *pointer;
    } on_expose = {expose};
    PyType_Slot slots[] = {
        {Py_tp_dealloc, on_destroy.pointer}, {Py_bf_getbuffer, on_expose.pointer}, {0}};
    PyType_Spec spec = {"weightmap._core.Buffer", sizeof(buffer), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    return PyType_FromSpec(&spec);
}

/* A buffer of a few MiB would lie mostly on small pages, whose faults cost more than the read. So
 * on Linux such buffers are cut from a slab of huge pages, and each is still freed by itself. */
static void *allocate_large(module_state *state, size_t *size)
{
#ifdef __linux__
    if (*size <= SLAB / 2) {
        *size = (*size + LARGEST_PAGE - 1) / LARGEST_PAGE * LARGEST_PAGE;
        if (*size > state->slab_size) {
            wm_buffer_free(state->slab_size ? state->slab : NULL, state->slab_size);
            state->slab = wm_buffer_alloc(SLAB);
            state->slab_size = state->slab ? SLAB : 0;
        }
        char *piece = state->slab;
        if (piece) {
            state->slab += *size;
            state->slab_size -= *size;
        }
        return piece;
    }
#endif
    (void)state;
    return wm_buffer_alloc(*size);
}

PyObject *new_buffer(PyObject *module, uint64_t size, size_t lead, wm_borrow *borrow,
                     bool is_writable)
{
    module_state *state = PyModule_GetState(module);
    PyObject *object = size <= PY_SSIZE_T_MAX
                           ? PyType_GenericAlloc((PyTypeObject *)state->buffer_type, 0)
                           : PyErr_NoMemory();
    if (!object) {
        wm_borrow_release(borrow);
        return NULL;
    }
    memory *self = memory_of(object);
    *self = (memory){.size = (size_t)size, .borrow = borrow, .is_writable = is_writable || !borrow};
    if (borrow) {
        self->data = wm_borrow_data(borrow);
        return object;
    }
    bool is_large = size >= LARGE;
    self->allocated = self->size + (is_large ? lead : ALIGNMENT);
    self->allocation = is_large ? allocate_large(state, &self->allocated) : malloc(self->allocated);
    if (!self->allocation) {
        Py_DECREF(object);
        return PyErr_NoMemory();
    }
    self->data = (char *)self->allocation +
                 (is_large ? lead : (0 - (uintptr_t)self->allocation) % ALIGNMENT);
    return object;
}
