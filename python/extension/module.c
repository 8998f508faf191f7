/* The module's definition. */
#include "core.h"

static void free_module(void *module)
{
    module_state *state = PyModule_GetState(module);
    Py_CLEAR(state->buffer_type);
    wm_buffer_free(state->slab_size ? state->slab : NULL, state->slab_size);
}

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "weightmap._core",
                                 .m_size = sizeof(module_state), .m_free = free_module};

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
    PyMethodDef *tables[] = {model_methods, tensor_methods, reading_methods, job_methods,
                             dlpack_methods};
    PyObject *module = PyModule_Create(&definition);
    if (!module) {
        return NULL;
    }
    module_state *state = PyModule_GetState(module);
    state->buffer_type = new_buffer_type();
    bool made =
        state->buffer_type && PyModule_AddStringConstant(module, "version", wm_version()) == 0;
    for (size_t i = 0; made && i < sizeof tables / sizeof *tables; i++) {
        made = PyModule_AddFunctions(module, tables[i]) == 0;
    }
    if (!made) {
        Py_CLEAR(module);
    }
    return module;
}
