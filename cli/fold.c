/* Two tensors are alike if their short names, dtypes, shapes and ties are. */
#include "fold.h"

#include <stdlib.h>
#include <string.h>

/* Comparing with a bounded number of layers keeps the time linear when no two are alike. */
enum {
    REMEMBERED_KINDS = 64
};

static bool same_form(const wm_tensor *a, const wm_tensor *b)
{
    size_t rank = wm_tensor_rank(a);
    return wm_tensor_bytes(a) == wm_tensor_bytes(b) && rank == wm_tensor_rank(b) &&
           !wm_tensor_tied_to(a) == !wm_tensor_tied_to(b) &&
           (wm_tensor_dtype(a) ? wm_tensor_dtype(a) == wm_tensor_dtype(b)
                               : strcmp(wm_tensor_dtype_name(a), wm_tensor_dtype_name(b)) == 0) &&
           memcmp(wm_tensor_shape(a), wm_tensor_shape(b), rank * sizeof(int64_t)) == 0;
}

static bool same_layer(const wm_layer *a, const wm_layer *b)
{
    size_t count = wm_layer_tensor_count(a);
    if (count != wm_layer_tensor_count(b) || wm_layer_bytes(a) != wm_layer_bytes(b)) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        if (!same_form(wm_layer_tensor(a, i), wm_layer_tensor(b, i)) ||
            strcmp(wm_layer_short_name(a, i), wm_layer_short_name(b, i)) != 0) {
            return false;
        }
    }
    return true;
}

static void fold_stack(const wm_layers *layers, size_t first, size_t end, size_t *like)
{
    size_t kinds[REMEMBERED_KINDS];
    size_t kind_count = 0;
    for (size_t i = first; i < end; i++) {
        like[i] = i;
        for (size_t k = 0; like[i] == i && k < kind_count && k < REMEMBERED_KINDS; k++) {
            if (same_layer(wm_layers_get(layers, kinds[k]), wm_layers_get(layers, i))) {
                like[i] = kinds[k];
            }
        }
        if (like[i] == i) {
            kinds[kind_count++ % REMEMBERED_KINDS] = i;
        }
    }
}

size_t *fold_layers(const wm_layers *layers)
{
    size_t *like = allocate(wm_layers_count(layers), sizeof *like);
    for (size_t first = 0; first < wm_layers_count(layers); first = stack_end(layers, first)) {
        fold_stack(layers, first, stack_end(layers, first), like);
    }
    return like;
}

/* If the segment at `at` is a number without leading zeros, gives what follows it. */
static const char *after_number(const char *name, size_t at, uint64_t *number)
{
    size_t digits = strspn(name + at, "0123456789");
    const char *after = name + at + digits;
    if (!digits || digits > 18 || (digits > 1 && name[at] == '0') || (*after && *after != '.')) {
        return NULL;
    }
    *number = strtoull(name + at, NULL, 10);
    return after;
}

/* What follows the number in a tensor's name, if it is in the given iteration of a repeat. */
static const char *in_iteration(const wm_layer *layer, size_t index, const char *stem,
                                const repeat *found, size_t iteration)
{
    const char *name = wm_layer_short_name(layer, index);
    uint64_t number;
    const char *after = name && strncmp(name, stem, found->number_at) == 0
                            ? after_number(name, found->number_at, &number)
                            : NULL;
    return after && number == found->first_number + iteration ? after : NULL;
}

static bool repeats_again(const wm_layer *layer, size_t first, const repeat *found)
{
    const char *stem = wm_layer_short_name(layer, first);
    size_t next = first + found->times * found->rows;
    for (size_t row = 0; row < found->rows; row++) {
        const char *after = in_iteration(layer, next + row, stem, found, found->times);
        if (!after || strcmp(after, in_iteration(layer, first + row, stem, found, 0)) != 0 ||
            !same_form(wm_layer_tensor(layer, first + row), wm_layer_tensor(layer, next + row))) {
            return false;
        }
    }
    return !in_iteration(layer, next + found->rows, stem, found, found->times);
}

repeat fold_experts(const wm_layer *layer, size_t first)
{
    const char *name = wm_layer_short_name(layer, first);
    repeat found = {.rows = 1, .times = 1};
    while (!after_number(name, found.number_at, &found.first_number)) {
        const char *dot = strchr(name + found.number_at, '.');
        if (!dot) {
            return found;
        }
        found.number_at = (size_t)(dot + 1 - name);
    }
    while (in_iteration(layer, first + found.rows, name, &found, 0)) {
        found.rows++;
    }
    while (repeats_again(layer, first, &found)) {
        found.times++;
    }
    return found;
}
