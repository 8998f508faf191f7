/* LoRA's update of a weight, and DoRA's scales. */
#ifndef WM_TENSOR_PRODUCT_H
#define WM_TENSOR_PRODUCT_H

#include "tensor/tensor.h"

/* scale * left right, where left is [rows, rank] and right is [rank, columns]. For a stack of
 * matrices, each has one more axis in front. */
typedef struct wm_product {
    const wm_tensor *left;
    const wm_tensor *right;
    float scale;
} wm_product;

/* F32: the product, added to `base` unless that is NULL. The caller has checked that the shapes
 * agree, and that none is empty. */
wm_status wm_make_product(wm_arena *arena, const wm_tensor *base, wm_product product,
                          wm_tensor **result, wm_error *error);
/* The factors of a product that has no base; NULL for any other tensor. */
const wm_product *wm_factors_of(const wm_tensor *tensor);

/* Concatenates such products: by rows if they share the right factor, or for the axis WM_NEW_STACK
 * as a stack of matrices of equal rank. For any other tensors it sets *joined to NULL. */
#define WM_NEW_STACK SIZE_MAX
wm_status wm_join_products(wm_arena *arena, const wm_tensor *const *parts, size_t count,
                           size_t axis, wm_tensor **joined, wm_error *error);

/* F32 [rows, 1]: each magnitude over the L2 norm of that row of the matrix. With `caches_all`, the
 * first read computes them all, for a matrix whose rows are expensive to read. */
wm_status wm_make_dora_scales(wm_arena *arena, const wm_tensor *matrix, const wm_tensor *magnitudes,
                              bool caches_all, wm_tensor **result, wm_error *error);

#endif
