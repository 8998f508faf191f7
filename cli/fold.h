/* Finds the repeats in a model, so that its layers fit on a screen. */
#ifndef CLI_FOLD_H
#define CLI_FOLD_H

#include "cli.h"

/* For each layer, the position of the first one in its stack with the same tensors. */
size_t *fold_layers(const wm_layers *layers);

/* `times` groups of `rows` tensors, which differ only in a number that counts up. */
typedef struct repeat {
    size_t rows;
    size_t times;
    size_t number_at; /* in the short names */
    uint64_t first_number;
} repeat;

/* The repeat that begins at a tensor of a layer. With no repeat, `times` is 1. */
repeat fold_experts(const wm_layer *layer, size_t first);

#endif
