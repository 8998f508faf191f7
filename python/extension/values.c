/* The library's strings and values as Python's. */
#include "core.h"

#include <string.h>

static PyObject *from_bytes(const char *text, size_t size)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)size, "surrogateescape");
}

PyObject *from_text(const char *text)
{
    return text ? from_bytes(text, strlen(text)) : Py_NewRef(Py_None);
}

void append(PyObject **list, PyObject *item)
{
    if (*list && (!item || PyList_Append(*list, item) != 0)) {
        Py_CLEAR(*list);
    }
    Py_XDECREF(item);
}

static PyObject *from_item(const wm_value *container, size_t index)
{
    wm_error error;
    const wm_value *item = wm_value_item(container, index, &error);
    return item ? from_value(item) : raise_error(&error);
}

static PyObject *from_array(const wm_value *array)
{
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < wm_value_count(array); i++) {
        append(&list, from_item(array, i));
    }
    return list;
}

static PyObject *from_object(const wm_value *object)
{
    PyObject *dict = PyDict_New();
    for (size_t i = 0; dict && i < wm_value_count(object); i++) {
        PyObject *key = from_text(wm_value_key(object, i));
        PyObject *item = key ? from_item(object, i) : NULL;
        if (!item || PyDict_SetItem(dict, key, item) != 0) {
            Py_CLEAR(dict);
        }
        Py_XDECREF(key);
        Py_XDECREF(item);
    }
    return dict;
}

PyObject *from_value(const wm_value *value)
{
    switch (wm_value_type_of(value)) {
    case WM_VALUE_BOOL:
        return PyBool_FromLong(wm_value_bool(value));
    case WM_VALUE_INT:
        return PyLong_FromLongLong(wm_value_int(value));
    case WM_VALUE_UINT:
        return PyLong_FromUnsignedLongLong(wm_value_uint(value));
    case WM_VALUE_FLOAT:
        return PyFloat_FromDouble(wm_value_float(value));
    case WM_VALUE_STRING:
        return from_bytes(wm_value_string(value), wm_value_count(value));
    case WM_VALUE_ARRAY:
        return from_array(value);
    case WM_VALUE_OBJECT:
        return from_object(value);
    default:
        return Py_NewRef(Py_None);
    }
}
