/* The formulas of the family table. They are part of the program, and never come from a file.
 *
 * The operators are C's: ?: || && == != < <= > >= + - * / % ! and brackets. Whole numbers divide
 * as C's do. Between the comparisons and + binds `a ?? b`, which is a unless that is null.
 * || and && give one of their sides. The values are:
 *
 *     12  0.5  'text'  true  false  null
 *     hidden_size     a setting, or null
 *     @block_count    a key of the GGUF that the config came from, or null
 *     layer           the number of the layer in question
 *     [1, head_dim]   a list
 *     list[layer]     an item of a list, or a letter of a text; anything else is its own item
 *
 *     sqrt(x)  log(x)  round(x)  length(list)  contains(list, x)
 *     any(x)  all(x)  count(x)   over the layers
 *     first(x)                   the first layer for which x holds, or else their number
 *     has('name')  rows('name')  of a tensor of the model; '#' is the layer
 *
 * Null, zero, false and what is empty do not hold as conditions. Arithmetic on anything but a
 * number is an error that names the setting. */
#ifndef WM_FAMILY_FORMULA_H
#define WM_FAMILY_FORMULA_H

#include "family/config.h"

/* The context in which a formula is evaluated. */
typedef struct wm_scope {
    const wm_config *config;
    uint64_t layer;
    wm_error *error;
    bool saw_layer; /* set if a result depended on the layer */
} wm_scope;

/* Evaluates the formula at *cursor, and moves to the first character that is not part of it. */
wm_status wm_evaluate_next(wm_scope *scope, const char **cursor, wm_value *value);
wm_status wm_evaluate(wm_scope *scope, const char *formula, wm_value *value);

/* A NULL formula holds. */
wm_status wm_holds(wm_scope *scope, const char *formula, bool *holds);
wm_status wm_evaluate_real(wm_scope *scope, const char *formula, double *real);
/* A whole number from 0 to INT32_MAX. */
wm_status wm_evaluate_count(wm_scope *scope, const char *formula, int64_t *count);
/* Such numbers, above 0 and with commas between. `shape` has room for WM_RANK_MAX. */
wm_status wm_evaluate_shape(wm_scope *scope, const char *formulas, int64_t *shape, size_t *rank);
/* The value of `formula`, or if that is NULL num_hidden_layers, within the limit on layers. */
wm_status wm_count_layers(wm_scope *scope, const char *formula, uint64_t *count);

/* Fails with an error that blames a setting or a formula. */
wm_status wm_fail_setting(const wm_scope *scope, wm_text name);
bool wm_values_equal(const wm_value *a, const wm_value *b);

#endif
