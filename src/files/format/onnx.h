/* What the parts of the ONNX reader share: onnx.c walks the graphs, onnx_tensor.c reads the tensors
 * in them, and onnx_external.c finds the values that are in other files. */
#ifndef WM_FORMAT_ONNX_H
#define WM_FORMAT_ONNX_H

#include "format/format.h"
#include "syntax/protobuf.h"

typedef struct wm_onnx_file {
    const char *name; /* relative to the model's folder */
    VECTOR(wm_entry) entries;
    wm_source *source; /* NULL if it is not there */
} wm_onnx_file;

typedef struct wm_onnx {
    wm_catalog *catalog;
    wm_source *source;
    wm_error *error;
    wm_cursor in;
    uint64_t held_bytes; /* of names and decoded values */
    uint64_t entries;    /* tensors, nodes and metadata */
    NAME_MAP(wm_onnx_file) files;
    wm_strings texts;           /* the names of the tensors of strings */
    const wm_tensor *undecoded; /* the first of a type that has no dtype */
} wm_onnx;

/* A TensorProto. Its values are in the model's file, an external file, or memory. */
typedef struct wm_onnx_tensor {
    const char *name;
    VECTOR(int64_t) shape;
    uint64_t type;
    uint64_t field;  /* that has the values, or 0 */
    uint64_t offset; /* of a run of bytes in the model's file or in the external one */
    uint64_t size;
    wm_builder held; /* varints, or several runs put together */
    bool is_external;
    const char *location;
    const char *offset_text;
    const char *length_text;
} wm_onnx_tensor;

/* Counts what is kept in memory against the limit. */
wm_status wm_onnx_hold(wm_onnx *self, uint64_t bytes);
/* A terminated copy of a field's value. */
wm_status wm_onnx_string(wm_onnx *self, const wm_tag *tag, const char **string);
/* A StringStringEntryProto. */
wm_status wm_onnx_pair(wm_onnx *self, const wm_tag *entry, wm_pair *pair);

/* Appends the dimensions in a field, which has one or a packed run of them. */
wm_status wm_onnx_read_shape(wm_onnx *self, const wm_tag *tag, wm_onnx_tensor *tensor);
wm_status wm_onnx_read_tensor(wm_onnx *self, const wm_tag *message, wm_onnx_tensor *tensor);
bool wm_onnx_is_float(const wm_onnx_tensor *tensor);
wm_status wm_onnx_add_tensor(wm_onnx *self, const wm_onnx_tensor *described, const char *name);

/* Takes the catalog's last tensor out, until its file has been opened. */
wm_status wm_onnx_defer(wm_onnx *self, const char *location);
/* Opens those files, and puts their tensors back. */
wm_status wm_onnx_open_external(wm_onnx *self);

#endif
