/* weightmap._core: the public header, function for function, over Python's stable ABI. Handles are
 * capsules, and options are dicts. The Pythonic API is in the package around it. */
#ifndef CORE_H
#define CORE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "weightmap.h"

/* ---- call.c ---- */

/* One call into the library. Errors in parsing its arguments are sticky: Python's exception stays
 * set, later steps give zeros, and begin_call() returns false. */
typedef struct call {
    PyObject *options;   /* a dict, or NULL */
    PyObject *kept;      /* a list that keeps alive what the arguments point into */
    PyObject *looked_up; /* a set of the names of the options that were looked up */
    PyObject *output;    /* a bytearray, for a destination without a path */
    PyThreadState *thread;
    double polled_at;
    wm_error error;
} call;

call new_call(PyObject *options);
/* Zeroed, and valid until the call ends. */
void *call_memory(call *self, size_t count, size_t size);
/* NULL for None. */
const char *call_text(call *self, PyObject *text);

/* Tables of these end with an empty one. */
typedef struct flag_option {
    const char *name;
    uint32_t flag;
} flag_option;

/* An option that is absent or None gives zero. */
PyObject *option(call *self, const char *name);
const char *option_text(call *self, const char *name);
uint64_t option_number(call *self, const char *name);
uint32_t option_uint32(call *self, const char *name);
double option_real(call *self, const char *name);
wm_dtype option_dtype(call *self, const char *name);
bool option_bool(call *self, const char *name);
uint32_t option_flags(call *self, const flag_option *flags);
/* These take lists. */
const wm_model **option_models(call *self, const char *name, size_t *count);
const char **option_texts(call *self, const char *name, size_t *count);
wm_pair *option_pairs(call *self, const char *name, size_t *count);
/* For a list of (text, number): gives the texts, and the numbers in *numbers. */
const char **option_amounts(call *self, const char *name, uint64_t **numbers, size_t *count);
const char **option_weighted(call *self, const char *name, double **weights, size_t *count);
wm_destination option_destination(call *self, const char *name);
wm_read_options option_read_options(call *self);

/* Refuses any option that was not looked up, and releases the GIL. */
bool begin_call(call *self);
/* A wm_progress_fn that runs signal handlers and the "progress" option. */
bool on_progress(void *context, uint64_t done, uint64_t total);
/* To the logger "weightmap", by its method of that name. It takes the GIL. */
void log_message(const char *level, const char *message);
/* Reacquires the GIL, if it was released. False if an exception is set. */
bool end_call(call *self, wm_status status);
/* Always NULL. */
PyObject *raise_error(const wm_error *error);

/* ---- values.c ---- */

/* These give None for NULL. Bytes that are not UTF-8 become lone surrogates, as in paths. */
PyObject *from_text(const char *text);
PyObject *from_value(const wm_value *value);
/* Appends `item`, which may be NULL, stealing its reference. On failure the list is cleared. */
void append(PyObject **list, PyObject *item);

/* ---- models.c and tensors.c ---- */

/* NULL, with an exception, for another object. */
wm_model *model_of(PyObject *capsule);
/* For a method that takes a model and a dict. Unless this gives NULL, end the call. */
const wm_model *start_job(PyObject *args, call *self);
wm_open_options option_open_options(call *self);
const wm_tensor *tensor_of(PyObject *capsule);

/* ---- memory.c ---- */

enum {
    PAGE = 4096
};

/* The bytes behind an array: a borrow of a mapped file, or an allocation. */
typedef struct memory {
    void *data;
    size_t size;
    wm_borrow *borrow;
    void *allocation;
    size_t allocated;
    bool is_writable;
} memory;

typedef struct module_state {
    PyObject *buffer_type;
    char *slab; /* the unused end of the latest one */
    size_t slab_size;
} module_state;

PyObject *new_buffer_type(void);
/* Takes over the borrow; with none, it allocates, and large memory starts `lead` bytes into a page.
 */
PyObject *new_buffer(PyObject *module, uint64_t size, size_t lead, wm_borrow *borrow,
                     bool is_writable);
memory *memory_of(PyObject *object);
void release_memory(memory *self);

extern PyMethodDef model_methods[];
extern PyMethodDef tensor_methods[];
extern PyMethodDef reading_methods[];
extern PyMethodDef job_methods[];
extern PyMethodDef dlpack_methods[];

#endif
