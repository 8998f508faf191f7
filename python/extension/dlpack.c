/* Exports a tensor by DLPack, as a DLManagedTensorVersioned (1.0) or a legacy DLManagedTensor. */
#include "core.h"

#include <stdlib.h>
#include <string.h>

enum {
    DEVICE_CPU = 1,
    MAX_AXES = 64,
    FLAG_COPIED = 2
};

typedef struct dl_tensor {
    void *data;
    int32_t device_type;
    int32_t device_id;
    int32_t rank;
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides;
    uint64_t byte_offset;
} dl_tensor;

typedef struct dl_managed {
    dl_tensor tensor;
    void *context;
    void (*deleter)(struct dl_managed *self);
} dl_managed;

typedef struct dl_versioned {
    uint32_t major;
    uint32_t minor;
    void *context;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

/* It refers to no Python object, so any thread may delete it, at any time. */
typedef struct export
{
    dl_managed older;
    dl_versioned newer;
    memory bytes;
    int64_t shape[MAX_AXES];
    int64_t strides[MAX_AXES];
}
export;

static void delete_export(export *self)
{
    release_memory(&self->bytes);
    free(self);
}

static void delete_older(dl_managed *managed)
{
    delete_export(managed->context);
}

static void delete_newer(dl_versioned *managed)
{
    delete_export(managed->context);
}

/* A consumer renames the capsule, and is then responsible for calling the deleter. */
static void delete_unused(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, "dltensor")) {
        delete_older(PyCapsule_GetPointer(capsule, "dltensor"));
    } else if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        delete_newer(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
    }
}

/* Takes the memory out of a writable buffer that nothing else uses. */
static PyObject *to_dlpack(PyObject *module, PyObject *args)
{
    const module_state *state = PyModule_GetState(module);
    PyObject *handle;
    PyObject *buffer;
    unsigned char code;
    int versioned;
    const wm_tensor *tensor =
        PyArg_ParseTuple(args, "OO!bp", &handle, state->buffer_type, &buffer, &code, &versioned)
            ? tensor_of(handle)
            : NULL;
    export *self = tensor ? calloc(1, sizeof *self) : NULL;
    if (!self) {
        return tensor ? PyErr_NoMemory() : NULL;
    }
    self->bytes = *memory_of(buffer);
    *memory_of(buffer) = (memory){0};
    size_t rank = wm_tensor_rank(tensor);
    for (size_t i = rank; i-- > 0;) {
        self->shape[i] = wm_tensor_shape(tensor)[i];
        self->strides[i] = i + 1 < rank ? self->strides[i + 1] * self->shape[i + 1] : 1;
    }
    dl_tensor described = {.data = self->bytes.data,
                           .device_type = DEVICE_CPU,
                           .rank = (int32_t)rank,
                           .code = code,
                           .bits = (uint8_t)(8 * wm_dtype_block_bytes(wm_tensor_dtype(tensor))),
                           .lanes = 1,
                           .shape = self->shape,
                           .strides = self->strides};
    self->older = (dl_managed){described, self, delete_older};
    self->newer =
        (dl_versioned){1, 1, self, delete_newer, self->bytes.borrow ? 0 : FLAG_COPIED, described};
    PyObject *capsule = versioned ? PyCapsule_New(&self->newer, "dltensor_versioned", delete_unused)
                                  : PyCapsule_New(&self->older, "dltensor", delete_unused);
    if (!capsule) {
        delete_export(self);
    }
    return capsule;
}

PyMethodDef dlpack_methods[] = {{"to_dlpack", to_dlpack, METH_VARARGS, NULL}, {0}};
