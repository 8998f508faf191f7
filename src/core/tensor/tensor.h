/* A tensor is an immutable description of where values come from: a range of a source, or a
 * recipe over other tensors. Describing one reads nothing; fill.h has how they are read. */
#ifndef WM_TENSOR_TENSOR_H
#define WM_TENSOR_TENSOR_H

#include "base/limits.h"
#include "base/wording.h"
#include "dtype/dtype.h"
#include "io/source.h"

typedef struct wm_tensor_kind wm_tensor_kind;
typedef struct wm_repacking wm_repacking;

/* What keeps tensors alive: a model, or the handle of a view. It lives in its own arena. */
typedef struct wm_owner {
    atomic_size_t references;
    wm_arena arena;
    struct wm_inputs *inputs; /* the files that the model was read from */
    unsigned threads;
    wm_wording wording;
    bool allows_outside_links;
    bool may_map;
    bool is_direct;
} wm_owner;

/* `size` zeroed bytes that begin with an owner, which has one reference. */
void *wm_owner_new(size_t size);
void wm_owner_release(wm_owner *owner);
/* Keeps `other` alive for as long as `arena` is. */
bool wm_owner_hold(wm_arena *arena, wm_owner *other);

/* A recipe inherits these from its inputs. */
enum {
    /* It is transposed, has over two axes, and is stored with the first of them innermost. */
    WM_TENSOR_REVERSED = 1 << 0,
    /* Reading runs kernels. */
    WM_TENSOR_COMPUTED = 1 << 1,
    /* Some of its bytes come from a remote source. */
    WM_TENSOR_REMOTE = 1 << 2,
    /* Its values were decoded from a quantised group, so its F32 overstates their precision. */
    WM_TENSOR_DEQUANTISED = 1 << 3,
    /* An adapter or a merge has changed some of it. */
    WM_TENSOR_ADAPTED = 1 << 4,
    /* Reading part of a row costs as much as reading all of it. */
    WM_TENSOR_WHOLE_ROWS = 1 << 5,
    /* It was decoded from a group whose codes have four bits or fewer. */
    WM_TENSOR_LOW_BIT = 1 << 6
};

/* A contiguous read of this many values costs little more than copying them. */
enum {
    WM_RUN_VALUES_LOG2 = 10
};

struct wm_tensor {
    const wm_tensor_kind *kind;
    wm_owner *owner;
    const char *name;
    const int64_t *shape;
    uint64_t bytes;
    wm_source *source; /* NULL if the values come from several */
    uint64_t offset;   /* of a stored tensor's first value */
    /* Private to the kind. For a stored tensor: its strides in bytes, or NULL if it is row-major;
     * if its dtype is unknown, the name of that. */
    const void *detail;
    const wm_tensor *tied_to;
    const wm_value *extras; /* an object of the keys that its header adds, or NULL */
    uint32_t name_size;
    uint8_t dtype;
    uint8_t rank;
    uint8_t flags;
    /* Zero unless it is transposed, which is to say that its rows are columns of the source. Then,
     * log2 of the rows to read at once, so that the source gives runs of a good length. */
    uint8_t transposed;
};

static inline wm_text wm_tensor_text(const wm_tensor *tensor)
{
    return (wm_text){tensor->name, tensor->name_size};
}

/* Whether its values lie on the levels of a quantisation, even if they are floats by now. */
static inline bool wm_is_quantised(const wm_tensor *tensor)
{
    return wm_is_blocks(tensor->dtype) || tensor->flags & WM_TENSOR_DEQUANTISED;
}

/* The number of values in a shape. False if a dimension is negative or the product of those that
 * are not zero overflows. */
bool wm_shape_count(const int64_t *shape, size_t rank, uint64_t *count);

static inline bool wm_has_shape(const wm_tensor *tensor, const int64_t *shape, size_t rank)
{
    return tensor->rank == rank &&
           (!rank || memcmp(tensor->shape, shape, rank * sizeof *shape) == 0);
}

static inline bool wm_same_shape(const wm_tensor *a, const wm_tensor *b)
{
    return wm_has_shape(a, b->shape, b->rank);
}

/* "[2, 3]", for messages. */
typedef struct wm_shape_text {
    char text[128];
} wm_shape_text;
wm_shape_text wm_format_shape(const int64_t *shape, size_t rank);

/* Whether blocks run across the ends of rows, as safetensors allows for F4 and F6. */
bool wm_tensor_is_ragged(const wm_tensor *tensor);

/* Starts a tensor of `kind` that is made from `base`, and takes its name, owner and source. The
 * shape is copied. */
wm_status wm_tensor_derive(wm_arena *arena, const wm_tensor *base, const wm_tensor_kind *kind,
                           wm_dtype dtype, const int64_t *shape, size_t rank, wm_tensor **tensor,
                           wm_error *error);

/* Merges another input's flags and source into the tensor's. */
void wm_tensor_add_input(wm_tensor *tensor, const wm_tensor *input);
/* The name is copied. */
wm_status wm_tensor_rename(wm_arena *arena, wm_tensor *tensor, wm_text name, wm_error *error);

/* ---- Stored tensors ---- */

extern const wm_tensor_kind wm_stored_kind;

/* Whether a tensor is one run of its source's bytes, just as a read would give them. */
static inline bool wm_tensor_is_plain(const wm_tensor *tensor)
{
    return tensor->kind == &wm_stored_kind &&
           (!tensor->detail || tensor->dtype == WM_DTYPE_UNKNOWN);
}

/* Whether a file has those very bytes, and not, say, a compressed form of them. */
static inline bool wm_tensor_is_verbatim(const wm_tensor *tensor)
{
    return wm_tensor_is_plain(tensor) && !tensor->source->type->is_decoded;
}

/* The strides of a stored tensor, in bytes. Along the last axis they are from block to block. */
void wm_stored_strides(const wm_tensor *tensor, int64_t *strides);
/* Sets them. The caller has checked that they stay inside the source. */
wm_status wm_stored_set_strides(wm_arena *arena, wm_tensor *tensor, const int64_t *strides,
                                wm_error *error);

/* A tensor with the name, dtype and shape of another, which the caller has written there. */
wm_status wm_make_stored_like(wm_arena *arena, const wm_tensor *like, wm_source *source,
                              uint64_t offset, wm_tensor **stored, wm_error *error);
/* All of a source, as a vector. The name is not copied. */
wm_status wm_make_vector(wm_arena *arena, wm_owner *owner, const char *name, wm_source *source,
                         wm_dtype dtype, wm_tensor **vector, wm_error *error);
/* The same for `count` F32 values in memory. */
wm_status wm_make_constant(wm_arena *arena, wm_owner *owner, const char *name, const void *values,
                           int64_t count, wm_tensor **vector, wm_error *error);
/* The same for the host's floats, which are copied. */
wm_status wm_make_floats(wm_arena *arena, wm_owner *owner, const char *name, const float *values,
                         int64_t count, wm_tensor **vector, wm_error *error);

/* ---- Recipes. Each result lives in `arena`, and refers to its inputs. ---- */

wm_status wm_make_slice(wm_arena *arena, const wm_tensor *base, const wm_slice *slices,
                        size_t count, wm_tensor **view, wm_error *error);
/* The first axis, from `first` up to `end`. */
static inline wm_status wm_make_rows(wm_arena *arena, const wm_tensor *base, int64_t first,
                                     int64_t end, wm_tensor **view, wm_error *error)
{
    return wm_make_slice(arena, base, &(wm_slice){WM_SLICE_RANGE, first, end, 1}, 1, view, error);
}

/* Axis i of the result is axis order[i] of the base. */
wm_status wm_make_transpose(wm_arena *arena, const wm_tensor *base, const uint8_t *order,
                            wm_tensor **view, wm_error *error);
/* Gives a shape to a vector whose blocks are single values. */
wm_status wm_make_reshape(wm_arena *arena, const wm_tensor *vector, const int64_t *shape,
                          size_t rank, wm_tensor **view, wm_error *error);
wm_status wm_make_cast(wm_arena *arena, const wm_tensor *base, wm_dtype dtype, uint32_t flags,
                       wm_tensor **cast, wm_error *error);
/* The tensor that this one is a cast or a quantisation of, through any number of those. */
const wm_tensor *wm_before_encoding(const wm_tensor *tensor);
wm_status wm_make_concat(wm_arena *arena, const wm_tensor *const *parts, size_t count, size_t axis,
                         wm_tensor **joined, wm_error *error);
/* An axis becomes two, of which the second has `inner` items. */
wm_status wm_make_split(wm_arena *arena, const wm_tensor *base, size_t axis, int64_t inner,
                        wm_tensor **result, wm_error *error);
/* An axis and the next become one. The caller has checked that there are both. */
wm_status wm_make_merged(wm_arena *arena, const wm_tensor *base, size_t axis, wm_tensor **result,
                         wm_error *error);
/* The bytes of a plain tensor, as another dtype and shape of the same size. */
wm_status wm_make_reinterpreted(wm_arena *arena, const wm_tensor *base, wm_dtype dtype,
                                const int64_t *shape, size_t rank, wm_tensor **result,
                                wm_error *error);
/* The `size` bytes at that offset of each block, as whole values of a dtype. */
wm_status wm_make_field(wm_arena *arena, const wm_tensor *blocks, size_t offset, size_t size,
                        wm_dtype dtype, wm_tensor **result, wm_error *error);
/* F32: values[i, j] scales[i / block[0], j / block[1]] + addend, for any rank. */
wm_status wm_make_scaled(wm_arena *arena, const wm_tensor *values, const wm_tensor *scales,
                         const int64_t *block, float addend, wm_tensor **result, wm_error *error);
/* The same with a division, which rounds differently from multiplying by a reciprocal. */
wm_status wm_make_divided(wm_arena *arena, const wm_tensor *values, const wm_tensor *divisors,
                          const int64_t *block, wm_tensor **result, wm_error *error);
/* The same with a subtraction. */
wm_status wm_make_shifted(wm_arena *arena, const wm_tensor *values, const wm_tensor *zeros,
                          const int64_t *block, wm_tensor **result, wm_error *error);
/* F32: the table's entry for each of `count` codes of 4 or 8 bits. */
wm_status wm_make_lookup(wm_arena *arena, const wm_tensor *codes, unsigned bits, int64_t count,
                         const wm_tensor *table, wm_tensor **result, wm_error *error);

/* MXFP4, from U8 codes of [..., n, 16] and exponents of one byte and of [..., n], as the caller has
 * checked. */
wm_status wm_make_mxfp4(wm_arena *arena, const wm_tensor *codes, const wm_tensor *exponents,
                        wm_tensor **blocks, wm_error *error);
/* The same floats, tagged with `blocks`, which is exactly their transpose in the last two axes. */
wm_status wm_offer_transposed_blocks(wm_arena *arena, const wm_tensor *floats,
                                     const wm_tensor *blocks, wm_tensor **result, wm_error *error);
/* Those blocks, or NULL for any other tensor. */
const wm_tensor *wm_transposed_blocks(const wm_tensor *tensor);

typedef struct wm_function {
    enum {
        WM_FUNCTION_AFFINE,
        WM_FUNCTION_NEGATIVE_EXP,
        WM_FUNCTION_LOG_OF_NEGATIVE
    } kind;
    float factor; /* these two are the affine one's */
    float addend;
} wm_function;

/* F32: the function of each value. */
wm_status wm_make_mapped(wm_arena *arena, const wm_tensor *base, wm_function function,
                         wm_tensor **result, wm_error *error);

/* F32: the weighted sum of one or more tensors of one shape. */
wm_status wm_make_sum(wm_arena *arena, const wm_term *terms, size_t count, wm_tensor **result,
                      wm_error *error);

/* These two byte-swap or negate a tensor, by wrapping it in place. Nothing may refer to it yet. */
wm_status wm_swap_in_place(wm_arena *arena, wm_tensor *tensor, wm_error *error);
wm_status wm_negate_in_place(wm_arena *arena, wm_tensor *tensor, bool real, bool imaginary,
                             wm_error *error);
/* A shallow copy, which can be renamed. */
wm_status wm_make_copy(wm_arena *arena, const wm_tensor *base, wm_tensor **copy, wm_error *error);

#endif
