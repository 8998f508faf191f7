/* weightmap opens model checkpoints without loading them. This header is the whole API.
 *
 * Errors     A call that can fail returns a wm_status and fills an optional wm_error. The library
 *            never prints, exits or aborts.
 * Ownership  A returned pointer is borrowed from the object asked. A handle stored through an
 *            out-parameter is yours to release; releasing NULL does nothing.
 * NULL       A call that lacks a handle, a name or an out-parameter gives WM_ERR_ARGUMENT. One that
 *            returns no status gives zero or NULL.
 * Threads    Every handle is immutable, so any number of threads may share it.
 * Options    Option structs may be NULL. Otherwise set struct_size; zero means default.
 * Data       Strings and paths are UTF-8. Shapes are outermost first. Values are row-major and
 *            little-endian.
 */
#ifndef WEIGHTMAP_H
#define WEIGHTMAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(WEIGHTMAP_STATIC)
#define WEIGHTMAP_API
#elif defined(_WIN32) && defined(WEIGHTMAP_BUILDING)
#define WEIGHTMAP_API __declspec(dllexport)
#elif defined(_WIN32)
#define WEIGHTMAP_API __declspec(dllimport)
#else
#define WEIGHTMAP_API __attribute__((visibility("default")))
#endif

/* Gives constants the type of the field that takes them, for generators of bindings such as
 * bindgen, which read this header with clang. */
#if defined(__clang__) && !defined(__cplusplus)
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wpedantic"
#define WEIGHTMAP_OF(type) : type
#else
#define WEIGHTMAP_OF(type)
#endif

#define WEIGHTMAP_VERSION "0.3.0"

/* The version of the library in use, which may be later than this header's. */
WEIGHTMAP_API const char *wm_version(void);

/* ---- Errors ---- */

typedef int32_t wm_status;
enum WEIGHTMAP_OF(wm_status) {
    WM_STATUS_OK = 0,
    WM_ERR_ARGUMENT = 1,    /* the call is wrong: a bad slice, a short buffer */
    WM_ERR_FORMAT = 2,      /* the input is damaged, ambiguous or not a model */
    WM_ERR_INCOMPLETE = 3,  /* part of the model is missing; see WM_OPEN_PARTIAL */
    WM_ERR_UNSUPPORTED = 4, /* the input is sound, but this cannot be done with it */
    WM_ERR_LIMIT = 5,       /* the input exceeds a limit; see wm_limit */
    WM_ERR_RANGE = 6,       /* a value does not fit the dtype asked for */
    WM_ERR_NOT_FOUND = 7,   /* no such file */
    WM_ERR_IO = 8,
    WM_ERR_MEMORY = 9,
    WM_ERR_CANCELLED = 10,
    WM_ERR_EXISTS = 11 /* the output is there already; see WM_CONVERT_FORCE */
};

/* Written only on failure. The message names the file, the cause and the remedy. It can quote
 * names from the file, so escape it as you would any untrusted text. */
typedef struct wm_error {
    wm_status status;
    char message[1020];
} wm_error;

/* ---- Diagnostics. docs/reference/diagnostics.md lists the codes. ---- */

typedef int32_t wm_level;
enum WEIGHTMAP_OF(wm_level) {
    WM_LEVEL_NOTE = 1,    /* expected: nothing is wrong */
    WM_LEVEL_WARNING = 2, /* something was assumed, not understood, or allowed */
    WM_LEVEL_ERROR = 3    /* a refusal, with which the call fails */
};

typedef struct wm_diagnostic {
    const char *code; /* such as "left-out"; it stays the same from release to release */
    const char *message;
    wm_level level;
} wm_diagnostic;

/* The code of a refusal, or NULL for any other failure. The string is static. */
WEIGHTMAP_API const char *wm_error_code(const wm_error *error);

/* ---- Progress ---- */

/* Called on the calling thread with the bytes done so far. Return false to cancel. */
typedef bool (*wm_progress_fn)(void *context, uint64_t done, uint64_t total);

/* ---- Dtypes ---- */

/* These numbers are weightmap's own and never change. */
typedef int32_t wm_dtype;
enum WEIGHTMAP_OF(wm_dtype) {
    WM_DTYPE_UNKNOWN = 0, /* can be listed and read whole, but not sliced or cast */
    WM_DTYPE_BOOL = 1,
    WM_DTYPE_U8 = 2,
    WM_DTYPE_I8 = 3,
    WM_DTYPE_U16 = 4,
    WM_DTYPE_I16 = 5,
    WM_DTYPE_U32 = 6,
    WM_DTYPE_I32 = 7,
    WM_DTYPE_U64 = 8,
    WM_DTYPE_I64 = 9,
    WM_DTYPE_F16 = 10,
    WM_DTYPE_BF16 = 11,
    WM_DTYPE_F32 = 12,
    WM_DTYPE_F64 = 13,
    WM_DTYPE_C64 = 14,
    WM_DTYPE_F8_E4M3 = 15,
    WM_DTYPE_F8_E5M2 = 16,
    WM_DTYPE_F8_E4M3FNUZ = 17,
    WM_DTYPE_F8_E5M2FNUZ = 18,
    WM_DTYPE_F8_E8M0 = 19,
    WM_DTYPE_F6_E2M3 = 20,
    WM_DTYPE_F6_E3M2 = 21,
    WM_DTYPE_F4 = 22,
    WM_DTYPE_C32 = 23,
    WM_DTYPE_C128 = 24,
    /* ggml's block types */
    WM_DTYPE_Q1_0 = 25,
    WM_DTYPE_Q2_0 = 26,
    WM_DTYPE_Q4_0 = 27,
    WM_DTYPE_Q4_1 = 28,
    WM_DTYPE_Q5_0 = 29,
    WM_DTYPE_Q5_1 = 30,
    WM_DTYPE_Q8_0 = 31,
    WM_DTYPE_Q8_1 = 32,
    WM_DTYPE_Q2_K = 33,
    WM_DTYPE_Q3_K = 34,
    WM_DTYPE_Q4_K = 35,
    WM_DTYPE_Q5_K = 36,
    WM_DTYPE_Q6_K = 37,
    WM_DTYPE_Q8_K = 38,
    WM_DTYPE_IQ1_S = 39,
    WM_DTYPE_IQ1_M = 40,
    WM_DTYPE_IQ2_XXS = 41,
    WM_DTYPE_IQ2_XS = 42,
    WM_DTYPE_IQ2_S = 43,
    WM_DTYPE_IQ3_XXS = 44,
    WM_DTYPE_IQ3_S = 45,
    WM_DTYPE_IQ4_NL = 46,
    WM_DTYPE_IQ4_XS = 47,
    WM_DTYPE_TQ1_0 = 48,
    WM_DTYPE_TQ2_0 = 49,
    WM_DTYPE_MXFP4 = 50,
    WM_DTYPE_NVFP4 = 51,
    /* Their layouts before GGUF: V1 up to GGJT version 1, and V2 in version 2 */
    WM_DTYPE_Q4_0_V1 = 52,
    WM_DTYPE_Q4_0_V2 = 53,
    WM_DTYPE_Q4_1_V1 = 54,
    WM_DTYPE_Q4_1_V2 = 55,
    WM_DTYPE_Q4_2 = 56,
    WM_DTYPE_Q4_3 = 57,
    WM_DTYPE_Q5_0_V1 = 58,
    WM_DTYPE_Q5_1_V1 = 59,
    WM_DTYPE_Q8_0_V1 = 60
};

/* As safetensors or ggml spells it, in any letter case. WM_DTYPE_UNKNOWN for any other name. */
WEIGHTMAP_API wm_dtype wm_dtype_from_name(const char *name);
/* Values are stored in blocks along the last axis. A block of F32 is one value in four bytes. */
WEIGHTMAP_API uint32_t wm_dtype_block_values(wm_dtype dtype);
WEIGHTMAP_API uint32_t wm_dtype_block_bytes(wm_dtype dtype);

/* ---- Metadata ---- */

typedef struct wm_value wm_value;

typedef int32_t wm_value_type;
enum WEIGHTMAP_OF(wm_value_type) {
    WM_VALUE_NULL = 0,
    WM_VALUE_BOOL = 1,
    WM_VALUE_INT = 2,
    WM_VALUE_UINT = 3, /* only integers above INT64_MAX */
    WM_VALUE_FLOAT = 4,
    WM_VALUE_STRING = 5,
    WM_VALUE_ARRAY = 6,
    WM_VALUE_OBJECT = 7
};

/* These accept NULL as a null value, and give zero or NULL for a value of another type. */
WEIGHTMAP_API wm_value_type wm_value_type_of(const wm_value *value);
WEIGHTMAP_API bool wm_value_bool(const wm_value *value);
WEIGHTMAP_API int64_t wm_value_int(const wm_value *value);
WEIGHTMAP_API uint64_t wm_value_uint(const wm_value *value); /* any integer from zero up */
WEIGHTMAP_API double wm_value_float(const wm_value *value);  /* any number */
/* Terminated, but it may hold NULs and invalid UTF-8; wm_value_count gives its length. */
WEIGHTMAP_API const char *wm_value_string(const wm_value *value);
/* How the file stores a number or an array's numbers; WM_DTYPE_UNKNOWN if it does not say. */
WEIGHTMAP_API wm_dtype wm_value_dtype(const wm_value *value);
/* Items of an array, members of an object, or bytes of a string. */
WEIGHTMAP_API size_t wm_value_count(const wm_value *value);
WEIGHTMAP_API const char *wm_value_key(const wm_value *object, size_t index);
WEIGHTMAP_API const wm_value *wm_value_find(const wm_value *object, const char *key);
/* An item or member, borrowed from the model. Long arrays are read from the file at first use,
 * which can fail: the result is then NULL. */
WEIGHTMAP_API const wm_value *wm_value_item(const wm_value *value, size_t index, wm_error *error);
/* A report's value, or any other, as terminated JSON text. *size gets the bytes that this takes,
 * which is all that happens if `buffer` is NULL. A shorter `capacity` is WM_ERR_ARGUMENT. */
WEIGHTMAP_API wm_status wm_value_json(const wm_value *value, char *buffer, size_t capacity,
                                      size_t *size, wm_error *error);

/* ---- Printing, as the command line does: safe for a terminal, whatever a file holds ---- */

/* Receives the next piece of the text, which is not terminated. */
typedef void (*wm_print_fn)(void *context, const void *text, size_t size);

/* One line of JSON, in which NaN and the infinities are the strings that name them. */
WEIGHTMAP_API wm_status wm_print_value(const wm_value *value, wm_print_fn print, void *context,
                                       wm_error *error);
/* Escapes control characters, Unicode's too, and invalid UTF-8: as \xNN, or in a JSON string. */
WEIGHTMAP_API void wm_print_text(const char *text, bool as_json, wm_print_fn print, void *context);
/* With as few digits as read back as the same F32, or for any other dtype the same F64. */
WEIGHTMAP_API void wm_print_real(double real, wm_dtype dtype, bool as_json, wm_print_fn print,
                                 void *context);

/* ---- Models ---- */

typedef struct wm_model wm_model;
typedef struct wm_tensor wm_tensor;

enum WEIGHTMAP_OF(uint32_t) {
    WM_OPEN_SINGLE = 1 << 0,     /* only the file named, not the set that it belongs to */
    WM_OPEN_PARTIAL = 1 << 1,    /* what is there of an incomplete model, with warnings */
    WM_OPEN_STRICT = 1 << 2,     /* a departure from the format is an error, not a warning */
    WM_OPEN_NO_MMAP = 1 << 3,    /* never map a file: borrowing fails */
    WM_OPEN_DEQUANTIZE = 1 << 4, /* show GPTQ, AWQ, FP8, MXFP4 and NF4 groups as F32 weights */
    WM_OPEN_ANONYMOUS = 1 << 5,  /* send no credentials to the Hub or to S3 */
    /* Messages about the model name options as this header does, or with one of these as the
     * command line or the Python package does. */
    WM_OPEN_COMMAND_LINE_WORDING = 1 << 6,
    WM_OPEN_PYTHON_WORDING = 1 << 7,
    /* Show a model of a known family with the names, orientations and config of its GGUF, whatever
     * its format. Dtypes stay as they are stored, and quantised groups become weights. */
    WM_OPEN_STANDARD = 1 << 8,
    /* Read past the page cache, and never map. This is quickest into a buffer whose address equals
     * wm_tensor_offset() modulo 4096. Where it is refused, the cache is used, with a warning. */
    WM_OPEN_DIRECT = 1 << 9
};

/* Changes one of the limits on input that docs/reference/formats.md lists. */
typedef struct wm_limit {
    const char *name;
    uint64_t value;
} wm_limit;

typedef struct wm_open_options {
    uint32_t struct_size;
    uint32_t flags;
    uint32_t threads; /* for opening, and the default for reads; 0: one a core, or more if remote */
    uint32_t limit_count;
    const wm_limit *limits;
    wm_progress_fn progress; /* counts files, not bytes */
    void *progress_context;
    const char *root;         /* keep only the tensors named "ROOT.*", and drop that prefix */
    const char *revision;     /* a branch, tag or commit on the Hub */
    uint32_t timeout_seconds; /* of silence from a server; 0: 30 */
    uint32_t attempts;        /* at a request that fails in passing; 0: 6 */
    /* Told what cannot wait for a call to return: that a server has asked for a pause. It can be
     * called on any thread, for as long as the model or any view of it is read. */
    void (*notice)(void *context, const char *message);
    void *notice_context;
    /* The locations of LoRA adapters to merge, in order. They imply WM_OPEN_DEQUANTIZE. */
    const char *const *loras;
    const double *lora_scales; /* one for each; NULL: all are 1 */
    size_t lora_count;
    const char *const *allow; /* codes of refusals to override, also in every job on the model */
    size_t allow_count;
} wm_open_options;

/* Opens a file, a folder, an index or any member of a shard set, reading headers alone. The
 * location is a path, or an http(s)://, hf:// or s3:// address. */
WEIGHTMAP_API wm_status wm_model_open(const char *location, const wm_open_options *options,
                                      wm_model **model, wm_error *error);
/* Opens one file held in memory, which must outlive the model, its views and its borrows. */
WEIGHTMAP_API wm_status wm_model_open_memory(const void *data, size_t size,
                                             const wm_open_options *options, wm_model **model,
                                             wm_error *error);
/* Views, layer lists and borrows stay valid until they are released too. */
WEIGHTMAP_API void wm_model_release(wm_model *model);

/* Calls that take an index give NULL past the end. */
WEIGHTMAP_API const char *wm_model_format(const wm_model *model);
/* What was opened, pinned to its commit on the Hub and with no secret in it; NULL for memory. */
WEIGHTMAP_API const char *wm_model_location(const wm_model *model);
WEIGHTMAP_API size_t wm_model_file_count(const wm_model *model);
WEIGHTMAP_API const char *wm_model_file(const wm_model *model, size_t index);
WEIGHTMAP_API size_t wm_model_diagnostic_count(const wm_model *model);
WEIGHTMAP_API const wm_diagnostic *wm_model_diagnostic(const wm_model *model, size_t index);
/* The messages of the diagnostics that are warnings. */
WEIGHTMAP_API size_t wm_model_warning_count(const wm_model *model);
WEIGHTMAP_API const char *wm_model_warning(const wm_model *model, size_t index);
WEIGHTMAP_API const wm_value *wm_model_metadata(const wm_model *model); /* an object */
/* The classes and functions, other than torch's own for tensors, that a pickle would have run. */
WEIGHTMAP_API size_t wm_model_global_count(const wm_model *model);
WEIGHTMAP_API const char *wm_model_global(const wm_model *model, size_t index);
/* Both totals count tied tensors once. Parameters are logical ones: a quantised group counts as
 * the weight that it stands for, and finding those may read its small descriptors. Values that
 * are known not to be learnt, such as masks and running means, count as buffers instead. */
WEIGHTMAP_API uint64_t wm_model_bytes(const wm_model *model);
WEIGHTMAP_API uint64_t wm_model_count_buffers(const wm_model *model);
WEIGHTMAP_API wm_status wm_model_count_parameters(const wm_model *model, uint64_t *count,
                                                  wm_error *error);

/* Tensors are in the order of the files and of their headers. */
WEIGHTMAP_API size_t wm_model_tensor_count(const wm_model *model);
WEIGHTMAP_API const wm_tensor *wm_model_tensor(const wm_model *model, size_t index);
WEIGHTMAP_API const wm_tensor *wm_model_find(const wm_model *model, const char *name);
/* Lists the tensors that match any glob (all, given none) in natural order: 2 before 10.
 * `tensors` needs room for wm_model_tensor_count() entries. Globs know *, ?, [a-z] and [!a-z]. */
WEIGHTMAP_API wm_status wm_model_select(const wm_model *model, const char *const *globs,
                                        size_t glob_count, const wm_tensor **tensors, size_t *count,
                                        wm_error *error);

/* ---- Tensors ---- */

WEIGHTMAP_API const char *wm_tensor_name(const wm_tensor *tensor);
WEIGHTMAP_API wm_dtype wm_tensor_dtype(const wm_tensor *tensor);
/* "BF16". For an unknown dtype, this is what the file calls it. */
WEIGHTMAP_API const char *wm_tensor_dtype_name(const wm_tensor *tensor);
WEIGHTMAP_API size_t wm_tensor_rank(const wm_tensor *tensor);
WEIGHTMAP_API const int64_t *wm_tensor_shape(const wm_tensor *tensor);
WEIGHTMAP_API uint64_t wm_tensor_value_count(const wm_tensor *tensor);
WEIGHTMAP_API uint64_t wm_tensor_bytes(const wm_tensor *tensor);
/* The earlier tensor that has the very same storage, or NULL. */
WEIGHTMAP_API const wm_tensor *wm_tensor_tied_to(const wm_tensor *tensor);
/* The file that holds the values, or NULL if several do. */
WEIGHTMAP_API const char *wm_tensor_file(const wm_tensor *tensor);
/* Where in that file the tensor lies, or -1 if it is not one run of row-major bytes there. */
WEIGHTMAP_API wm_status wm_tensor_offset(const wm_tensor *tensor, int64_t *offset, wm_error *error);

/* ---- Views: tensors made from others. Making one reads nothing. ---- */

enum WEIGHTMAP_OF(int64_t) {
    WM_SLICE_RANGE = 0,    /* start:stop:step */
    WM_SLICE_INDEX = 1,    /* start alone; drops the axis */
    WM_SLICE_ELLIPSIS = 2, /* ... */
    WM_SLICE_NEW_AXIS = 3  /* None */
};
#define WM_SLICE_OMITTED (-0x7FFFFFFFFFFFFFFF - 1) /* INT64_MIN */

/* One subscript of a NumPy basic index. Any field of a range can be WM_SLICE_OMITTED. */
typedef struct wm_slice {
    int64_t kind;
    int64_t start;
    int64_t stop;
    int64_t step;
} wm_slice;

/* Slices as NumPy does. To cut inside a block of a packed dtype, cast first. */
WEIGHTMAP_API wm_status wm_tensor_slice(const wm_tensor *tensor, const wm_slice *slices,
                                        size_t count, wm_tensor **view, wm_error *error);

/* Reverses the axes. A packed dtype must be cast first. */
WEIGHTMAP_API wm_status wm_tensor_transpose(const wm_tensor *tensor, wm_tensor **view,
                                            wm_error *error);

enum WEIGHTMAP_OF(uint32_t) {
    WM_CAST_SATURATE = 1 << 0 /* clamp a value that does not fit; otherwise WM_ERR_RANGE */
};

/* Casts to a float dtype, rounding to nearest even; to Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K to Q6_K,
 * IQ4_NL or IQ4_XS; or from an integer to a wider, signed one. The same dtype leaves every byte
 * alone. */
WEIGHTMAP_API wm_status wm_tensor_cast(const wm_tensor *tensor, wm_dtype dtype, uint32_t flags,
                                       wm_tensor **view, wm_error *error);

typedef struct wm_term {
    const wm_tensor *tensor;
    double weight;
} wm_term;

/* The weighted sum of tensors of one shape, from any models. It is computed in F32. */
WEIGHTMAP_API wm_status wm_tensor_sum(const wm_term *terms, size_t count, wm_tensor **view,
                                      wm_error *error);
WEIGHTMAP_API void wm_tensor_release(wm_tensor *view);

/* ---- Reading ---- */

typedef struct wm_read_options {
    uint32_t struct_size;
    uint32_t threads; /* 0: as the model was opened */
    /* The working memory of all threads together. 0: 16 MiB each, and up to 256 MiB more for a
     * tensor that is stored transposed. */
    uint64_t memory_budget;
    wm_progress_fn progress;
    void *progress_context;
} wm_read_options;

typedef struct wm_read_request {
    const wm_tensor *tensor;
    void *buffer; /* any alignment */
    size_t size;  /* at least wm_tensor_bytes(tensor) */
} wm_read_request;

WEIGHTMAP_API wm_status wm_tensor_read(const wm_tensor *tensor, void *buffer, size_t size,
                                       const wm_read_options *options, wm_error *error);
/* Reads many tensors, of any models, sharing the work evenly among the threads. */
WEIGHTMAP_API wm_status wm_read_batch(const wm_read_request *requests, size_t count,
                                      const wm_read_options *options, wm_error *error);

/* Receives the next whole blocks, on the calling thread. Return false to cancel. */
typedef bool (*wm_stream_fn)(void *context, const void *data, size_t size);
/* Delivers a tensor of any size in order, within the memory budget. */
WEIGHTMAP_API wm_status wm_tensor_stream(const wm_tensor *tensor, wm_stream_fn receive,
                                         void *context, const wm_read_options *options,
                                         wm_error *error);

/* Some of a tensor's bytes, in a buffer of a ring. */
typedef struct wm_segment {
    size_t tensor;   /* its position among those asked for */
    uint64_t offset; /* in its bytes */
    const void *data;
    size_t size;
} wm_segment;

/* Buffers of the caller's, such as pinned ones on the way to a GPU. Both functions are called on
 * the calling thread, and cancel the read by giving NULL or false. */
typedef struct wm_ring {
    uint32_t struct_size;
    uint32_t depth;     /* the most buffers that are acquired and not yet committed; at least 1 */
    size_t buffer_size; /* at least 64 KiB */
    void *(*acquire)(void *context);
    /* Gives the buffers back, in the order in which they were acquired. Each has a part of one
     * tensor, or several whole ones with no gap between them. */
    bool (*commit)(void *context, const wm_segment *segments, size_t count);
    void *context;
} wm_ring;

/* Fills the ring's buffers on all threads, while the caller moves earlier ones on. */
WEIGHTMAP_API wm_status wm_read_ring(const wm_tensor *const *tensors, size_t count,
                                     const wm_ring *ring, const wm_read_options *options,
                                     wm_error *error);
/* Writes a NumPy .npy file. A file already at `path` is replaced once the new one is whole, unless
 * the tensor's model was read from it: that is WM_ERR_EXISTS. See also wm_tensor_write_npy(). */
WEIGHTMAP_API wm_status wm_tensor_save_npy(const wm_tensor *tensor, const char *path,
                                           const wm_read_options *options, wm_error *error);

/* Page-aligned memory for destinations, on huge pages where the system offers them: page faults
 * cost more than the read itself. NULL if there is none. Free it with the same size, or on Linux
 * in parts that are whole pages. */
WEIGHTMAP_API void *wm_buffer_alloc(size_t size);
WEIGHTMAP_API void wm_buffer_free(void *buffer, size_t size);

/* ---- Borrowing: the file's own bytes, through a mapping ---- */

typedef struct wm_borrow wm_borrow;

enum WEIGHTMAP_OF(uint32_t) {
    WM_BORROW_WRITABLE = 1 << 0 /* copy on write: changes reach neither the file nor other reads */
};

/* Never copies: the entry of `borrows` for a tensor that has to be read is NULL. Tensors that are
 * in the order of their files share few mappings. The data is only as aligned as the file has it.
 * If another process shortens the file, touching the data can fault. */
WEIGHTMAP_API wm_status wm_borrow_batch(const wm_tensor *const *tensors, size_t count,
                                        uint32_t flags, wm_borrow **borrows, wm_error *error);
WEIGHTMAP_API void *wm_borrow_data(const wm_borrow *borrow);
WEIGHTMAP_API void wm_borrow_release(wm_borrow *borrow);

/* ---- Layers ---- */

typedef struct wm_layers wm_layers;
typedef struct wm_layer wm_layer;

typedef struct wm_layer_options {
    uint32_t struct_size;
    uint32_t count;     /* only numbers below this are layers; 0: all */
    const char *prefix; /* the one stack to use, such as "model.layers"; NULL: find them */
} wm_layer_options;

/* Puts every tensor in one layer, in the embeddings, or in the rest. */
WEIGHTMAP_API wm_status wm_layers_find(const wm_model *model, const wm_layer_options *options,
                                       wm_layers **layers, wm_error *error);
WEIGHTMAP_API void wm_layers_release(wm_layers *layers);

/* Layers come stack by stack, by number. */
WEIGHTMAP_API size_t wm_layers_count(const wm_layers *layers);
WEIGHTMAP_API const wm_layer *wm_layers_get(const wm_layers *layers, size_t index);
/* The two groups outside the layers. Their names are empty and their numbers are -1. */
WEIGHTMAP_API const wm_layer *wm_layers_embeddings(const wm_layers *layers);
WEIGHTMAP_API const wm_layer *wm_layers_rest(const wm_layers *layers);

WEIGHTMAP_API const char *wm_layer_name(const wm_layer *layer);  /* "model.layers.7" */
WEIGHTMAP_API const char *wm_layer_stack(const wm_layer *layer); /* "model.layers" */
WEIGHTMAP_API int64_t wm_layer_number(const wm_layer *layer);
/* A tied tensor counts where its first name is, so all groups add up to wm_model_bytes(). */
WEIGHTMAP_API uint64_t wm_layer_bytes(const wm_layer *layer);
/* Tensors are in natural order. A short name is the name without the layer's. */
WEIGHTMAP_API size_t wm_layer_tensor_count(const wm_layer *layer);
WEIGHTMAP_API const wm_tensor *wm_layer_tensor(const wm_layer *layer, size_t index);
WEIGHTMAP_API const char *wm_layer_short_name(const wm_layer *layer, size_t index);
WEIGHTMAP_API const wm_tensor *wm_layer_find(const wm_layer *layer, const char *short_name);

/* ---- Reports ---- */

/* The result of a job: an object with the keys that the command of the same name prints with
 * --json. Its "diagnostics" and "warnings" are the job's alone. A call's `report` may be NULL. */
typedef struct wm_report wm_report;

WEIGHTMAP_API const wm_value *wm_report_value(const wm_report *report);
WEIGHTMAP_API void wm_report_release(wm_report *report);

/* ---- Families. See docs/reference/families.md. ---- */

/* The report has "family", a model type or null, and "config": the hyper-parameters under
 * transformers' names, from config.json, params.json or a header. It is empty if there are none. */
WEIGHTMAP_API wm_status wm_model_config(const wm_model *model, wm_report **report, wm_error *error);
WEIGHTMAP_API wm_status wm_list_families(wm_report **report, wm_error *error);

/* ---- Writing. docs/reference/outputs.md says what is replaced and removed; reports list both.
 * ---- */

/* Give `path` or `receive`. A file appears whole or not at all. */
typedef struct wm_destination {
    const char *path;
    bool replace; /* whatever is at `path`; otherwise that can be WM_ERR_EXISTS */
    wm_stream_fn receive;
    void *context;
} wm_destination;

/* Writes a NumPy .npy file. Without `replace`, only an empty file is replaced. The report
 * has "size_bytes", "replaced" and "removed". */
WEIGHTMAP_API wm_status wm_tensor_write_npy(const wm_tensor *tensor, const wm_destination *to,
                                            const wm_read_options *options, wm_report **report,
                                            wm_error *error);

typedef struct wm_pair {
    const char *key;
    const char *value;
} wm_pair;

/* Supplies `size` bytes of a tensor from `offset` on. It is called for whole blocks, in any order,
 * and on several threads unless one is asked for. Return false to cancel. */
typedef bool (*wm_produce_fn)(void *context, uint64_t offset, void *buffer, size_t size);

/* Give `data` or `produce`. With `produce`, a tensor need never be in memory as a whole. */
typedef struct wm_tensor_data {
    const char *name;
    wm_dtype dtype;
    uint32_t rank;
    const int64_t *shape;
    const void *data;
    wm_produce_fn produce;
    void *context;
} wm_tensor_data;

/* Makes a model to save or convert. Names and shapes are copied; data is not. */
WEIGHTMAP_API wm_status wm_model_from_tensors(const wm_tensor_data *tensors, size_t count,
                                              wm_model **model, wm_error *error);
/* Writes the tensors as they are into one safetensors file, with just the metadata given. */
WEIGHTMAP_API wm_status wm_model_save(const wm_model *model, const wm_destination *to,
                                      const wm_pair *metadata, size_t metadata_count,
                                      const wm_read_options *options, wm_error *error);

enum WEIGHTMAP_OF(uint32_t) {
    WM_CONVERT_FORCE = 1 << 0,          /* replace an existing output */
    WM_CONVERT_DRY_RUN = 1 << 1,        /* only report */
    WM_CONVERT_SATURATE = 1 << 2,       /* as WM_CAST_SATURATE */
    WM_CONVERT_KEEP_REST = 1 << 3,      /* with `layers`, keep the tensors outside all layers */
    WM_CONVERT_CONTAINER_ONLY = 1 << 4, /* GGUF with the names and values as they are */
    WM_CONVERT_VOCAB_ONLY = 1 << 5,     /* GGUF without tensors */
    WM_CONVERT_CALIBRATE = 1 << 6       /* round by thousands of tokens, and measure the result */
};

/* The most that a GGUF may take: so many bytes, or as many as with a mix such as "Q4_K_M". */
typedef struct wm_size_limit {
    uint64_t bytes;
    const char *mix; /* NULL unless `bytes` is 0 */
} wm_size_limit;

/* docs/reference/conversion.md explains each, under the name of its command-line option. */
typedef struct wm_convert_options {
    uint32_t struct_size;
    uint32_t flags;
    wm_dtype dtype;
    uint32_t threads;
    uint64_t memory_budget;  /* for copying; with WM_CONVERT_CALIBRATE, for the whole job */
    wm_progress_fn progress; /* counts bytes of output */
    void *progress_context;
    const char *quant;       /* "Q4_K_M"; or several, with commas, and "{quant}" in the output */
    const char *layers;      /* "0-7,12" */
    const char *const *only; /* globs */
    size_t only_count;
    const char *const *drop;
    size_t drop_count;
    const wm_pair *renames;
    size_t rename_count;
    const wm_pair *metadata; /* a NULL value removes the key */
    size_t metadata_count;
    uint64_t max_shard_bytes;
    const char *vocab_folder;
    uint64_t context_length;
    double norm_eps;
    double rope_base;
    const char *target; /* of a folder: "transformers", "mlx" or "compressed-tensors" */
    /* These four are in docs/reference/quantising.md. */
    const char *imatrix;         /* a location or "none"; NULL: "estimate" */
    uint64_t size;               /* the most bytes that a GGUF may take */
    const wm_pair *tensor_types; /* a glob and a dtype's name; the last match counts */
    size_t tensor_type_count;
    const char *types_from;   /* the location of a GGUF */
    const char *mmproj;       /* a .gguf file, for the vision projector */
    const char *base;         /* the location of an adapter's base: write it for llama.cpp */
    const char *const *allow; /* codes of refusals to override, beside those of the opening */
    size_t allow_count;
    /* NULL, or for each of `metadata` the file that its value was read from, or NULL. Such a value
     * loses any byte-order mark, and the job does not write over the file. */
    const char *const *metadata_files;
    const wm_size_limit *sizes; /* as `size`, with a file for each, and "{quant}" in the output */
    size_t size_count;
    /* These three are for WM_CONVERT_CALIBRATE. */
    const char *text; /* the path of a UTF-8 file; NULL: a built-in text */
    uint64_t tokens;  /* to calibrate on; 0: 8,192, or as many as `memory_budget` allows */
    /* Told on the calling thread of each stage, such as "layer 3 of 24". With the first comes a
     * sentence on the job's memory and time; after that, `forecast` is NULL. */
    void (*stage)(void *progress_context, const char *label, const char *forecast);
    /* Where a GGUF's MTP layer goes: "inside", "apart" or "none"; NULL: by family. */
    const char *mtp;
} wm_convert_options;

/* Writes a .safetensors file, a .gguf file or a folder, in constant memory. Until all of it is
 * written, nothing that exists is touched. */
WEIGHTMAP_API wm_status wm_model_convert(const wm_model *model, const char *output,
                                         const wm_convert_options *options, wm_report **report,
                                         wm_error *error);

/* docs/reference/releasing.md explains each. Those that wm_convert_options has mean the same here.
 */
typedef struct wm_release_options {
    uint32_t struct_size;
    uint32_t flags;    /* WM_CONVERT_FORCE, WM_CONVERT_DRY_RUN and WM_CONVERT_CALIBRATE */
    const char *quant; /* NULL, with no `sizes`: a ladder of six */
    const wm_size_limit *sizes;
    size_t size_count;
    const char *text;
    uint64_t tokens;
    uint64_t memory_budget;
    uint64_t max_shard_bytes; /* 0: what the Hub takes */
    const char *name;         /* with which the files' names begin; NULL: the source's */
    const char *repository;   /* "owner/name" on the Hub, for the commands that are shown */
    const char *base_model;   /* the source's repository, where its location does not tell */
    wm_progress_fn progress;
    void (*stage)(void *progress_context, const char *label, const char *forecast);
    void *progress_context;
} wm_release_options;

/* Writes a folder that is ready to upload: GGUFs, and a card with the divergence of each. An
 * adapter is first merged into the base that it names. */
WEIGHTMAP_API wm_status wm_model_write_release(const wm_model *model, const char *folder,
                                               const wm_release_options *options,
                                               wm_report **report, wm_error *error);

enum WEIGHTMAP_OF(uint32_t) {
    WM_REFERENCES_NESTED = 1 << 0,   /* a group for each dot in a name */
    WM_REFERENCES_UNSIGNED = 1 << 1, /* BF16 and FP8 as unsigned integers */
    /* No chunks, for a store that reads them itself. Every tensor that can be decoded is then an
     * array, and packed dtypes are F32. The report's "members" has, by the path of each array, a
     * checkpoint's position and a tensor's name for each place along its leading axes. */
    WM_REFERENCES_METADATA_ONLY = 1 << 2,
    WM_REFERENCES_STACK_LAYERS = 1 << 3,     /* one array for each short name, along "layer" */
    WM_REFERENCES_STACK_STEPS = 1 << 4,      /* the model and `others`, along "step" */
    WM_REFERENCES_SHARED_DIMENSIONS = 1 << 5 /* name axes by what they run over */
};

typedef struct wm_reference_options {
    uint32_t struct_size;
    uint32_t flags;
    uint32_t zarr_format;    /* 2 or 3; 0: 3 */
    uint64_t chunk_bytes;    /* 0: 8 MiB */
    const char *base_url;    /* stands for the model's folder */
    const char *const *drop; /* globs */
    size_t drop_count;
    const wm_pair *dimensions; /* a glob, and names with commas between; the last match counts */
    size_t dimension_count;
    const wm_model *const *others; /* more checkpoints, to stack as steps */
    size_t other_count;
    wm_dtype dtype; /* of every float array, if there is only metadata; 0: as stored */
} wm_reference_options;

/* Writes Kerchunk references, which make the model's files a Zarr store. See
 * docs/reference/zarr.md. */
WEIGHTMAP_API wm_status wm_model_write_references(const wm_model *model, const wm_destination *to,
                                                  const wm_reference_options *options,
                                                  wm_report **report, wm_error *error);
/* The report's "checkpoints" has the locations of those that a trainer has saved in a run's folder,
 * in the order of their steps. It is empty for any other location. */
WEIGHTMAP_API wm_status wm_list_checkpoints(const char *location, const wm_open_options *options,
                                            wm_report **report, wm_error *error);
/* Checks that the files which references lead to are still those that they were made from. The
 * report is as wm_model_verify()'s. WM_ERR_ARGUMENT if the file at `location` is not references. */
WEIGHTMAP_API wm_status wm_verify_references(const char *location, const wm_open_options *options,
                                             wm_report **report, wm_error *error);

/* ---- Placing a model on machines. See docs/reference/planning.md. ---- */

typedef struct wm_node {
    const char *name;
    uint64_t capacity; /* in bytes */
} wm_node;

enum WEIGHTMAP_OF(uint64_t) {
    WM_PLAN_FILL = 1 << 0,           /* fill each node in turn, in place of balancing them */
    WM_PLAN_LONGEST_CONTEXT = 1 << 1 /* in place of `context`, the longest that fits */
};

typedef struct wm_plan_options {
    uint32_t struct_size;
    wm_dtype kv_dtype; /* 0: what the model's usual runtime takes */
    const wm_node *nodes;
    size_t node_count;
    uint64_t context;  /* tokens in the KV cache */
    uint64_t reserve;  /* bytes kept free on each node */
    const char *quant; /* sizes after this conversion; "max": the largest that fits */
    const wm_destination *device_map; /* for Accelerate */
    const wm_destination *topology;   /* for cake */
    uint64_t size;                    /* as `quant`, for a conversion to that size */
    uint64_t flags;
} wm_plan_options;

/* Gives each node a run of layers. A model that does not fit is no error: see "fits". */
WEIGHTMAP_API wm_status wm_model_plan(const wm_model *model, const wm_plan_options *options,
                                      wm_report **report, wm_error *error);

enum WEIGHTMAP_OF(uint32_t) {
    WM_SPLIT_FORCE = 1 << 0 /* replace files from another model or plan */
};

typedef struct wm_split_options {
    uint32_t struct_size;
    uint32_t flags;
    const char *node;         /* write only this one's share; NULL: all */
    uint64_t max_shard_bytes; /* 0: 2 GiB */
    wm_progress_fn progress;
    void *progress_context;
    const char *imatrix; /* as in wm_convert_options, for a plan with `quant` or `size` */
} wm_split_options;

/* If the plan fits, writes each node's share into a folder of its name inside `folder`. What
 * is there already is kept. */
WEIGHTMAP_API wm_status wm_model_split(const wm_model *model, const char *folder,
                                       const wm_plan_options *plan, const wm_split_options *options,
                                       wm_report **report, wm_error *error);

/* Writes one self-contained HTML page. `plan` is a report of wm_model_plan(), or NULL. */
WEIGHTMAP_API wm_status wm_model_write_page(const wm_model *model, const wm_report *plan,
                                            const wm_destination *to, wm_report **report,
                                            wm_error *error);

/* ---- Checking values. See docs/reference/checking.md. A finding is no error: it is in the report.
 * ---- */

typedef struct wm_scan_options {
    uint32_t struct_size;
    wm_progress_fn progress; /* verifying makes several passes, and each counts from zero */
    void *progress_context;
    const char *const *globs; /* the tensors to look at; none: all */
    size_t glob_count;
} wm_scan_options;

WEIGHTMAP_API wm_status wm_model_verify(const wm_model *model, const wm_scan_options *options,
                                        wm_report **report, wm_error *error);
WEIGHTMAP_API wm_status wm_model_stats(const wm_model *model, const wm_scan_options *options,
                                       wm_report **report, wm_error *error);
WEIGHTMAP_API wm_status wm_model_hash(const wm_model *model, const wm_scan_options *options,
                                      wm_report **report, wm_error *error);
/* A tensor has changed if some value differs by more than `tolerance`. */
WEIGHTMAP_API wm_status wm_model_diff(const wm_model *a, const wm_model *b, double tolerance,
                                      const wm_scan_options *options, wm_report **report,
                                      wm_error *error);
/* As wm_model_write_page(), with pictures of each tensor's values from one pass over them. With
 * `other`, which may be NULL, they are of the differences from the model to that. */
WEIGHTMAP_API wm_status wm_model_write_value_page(const wm_model *model, const wm_model *other,
                                                  const wm_report *plan, const wm_destination *to,
                                                  const wm_scan_options *options,
                                                  wm_report **report, wm_error *error);

/* ---- Merging models. See docs/reference/merging.md. ---- */

typedef int32_t wm_merge_method;
enum WEIGHTMAP_OF(wm_merge_method) {
    WM_MERGE_MEAN = 0, /* the weighted mean */
    WM_MERGE_TASK = 1, /* the base, plus the weighted differences from it */
    WM_MERGE_SLERP = 2 /* of two models, along the arc between each pair of tensors */
};

typedef struct wm_merge_options {
    uint32_t struct_size;
    wm_merge_method method;
    const wm_model *base;  /* for WM_MERGE_TASK */
    const double *weights; /* one for each model; NULL: all are 1 */
    wm_progress_fn progress;
    void *progress_context;
} wm_merge_options;

/* Makes a model to read or convert, with the names, dtypes and config of the base, or else of the
 * first. Its tensors are sums that are computed as they are read. This call reads only the tensors
 * that are not floats, which must agree, and for WM_MERGE_SLERP it reads all once. */
WEIGHTMAP_API wm_status wm_model_merge(const wm_model *const *models, size_t count,
                                       const wm_merge_options *options, wm_model **merged,
                                       wm_error *error);

/* ---- Running models. See docs/reference/measuring.md. ---- */

typedef struct wm_eval_options {
    uint32_t struct_size;
    uint32_t context;              /* tokens in a sequence; 0: 512, or the models' own if less */
    uint64_t tokens;               /* the most to run; 0: the whole text */
    const char *text;              /* the path of a UTF-8 file; NULL: a built-in text */
    const wm_model *const *others; /* to compare with the model */
    size_t other_count;
    wm_progress_fn progress;
    void *progress_context;
} wm_eval_options;

/* Gives each model's perplexity, and its KL divergence from the first. */
WEIGHTMAP_API wm_status wm_model_eval(const wm_model *model, const wm_eval_options *options,
                                      wm_report **report, wm_error *error);

#if defined(__clang__) && !defined(__cplusplus)
#pragma clang diagnostic pop
#endif
#undef WEIGHTMAP_OF

#ifdef __cplusplus
}
#endif

#endif
