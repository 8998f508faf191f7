/* Applies one change to one weight, lazily: no values are read. */
#include <stdlib.h>

#include "adapter/changes.h"
#include "family/roles.h"

static wm_status shape_mismatch(const wm_adapter *self, const wm_tensor *part,
                                const wm_tensor *weight)
{
    return FAIL(self->error, WM_ERR_FORMAT,
                "%.200s of %s has the shape %s, which does not fit the base's %.200s of %s. %s",
                part->name, self->name, wm_format_shape(part->shape, part->rank).text, weight->name,
                wm_format_shape(weight->shape, weight->rank).text, self->advice);
}

/* Flattens the axes from `first` on into one. */
static wm_status flatten(const wm_adapter *self, size_t first, const wm_tensor **tensor)
{
    while ((*tensor)->rank > first + 1) {
        wm_tensor *merged;
        TRY(wm_make_merged(self->catalog->arena, *tensor, first, &merged, self->error));
        *tensor = merged;
    }
    return WM_STATUS_OK;
}

static wm_status permute(const wm_adapter *self, const uint8_t *order, const wm_tensor **tensor)
{
    wm_tensor *view;
    TRY(wm_make_transpose(self->catalog->arena, *tensor, order, &view, self->error));
    *tensor = view;
    return WM_STATUS_OK;
}

/* ---- Factors ---- */

static bool has_shape(const wm_change *change, int64_t rows, int64_t columns)
{
    return change->b->shape[0] == rows && change->a->shape[1] == columns;
}

static bool is_packed_stack(const wm_change *change, const wm_tensor *weight)
{
    return change->form == WM_FORM_PARAMETER && change->a && change->a->rank == 2 &&
           change->b->rank == 2 && weight->rank == 3;
}

void wm_infer_stack_order(wm_adapter *self, const wm_finder *base)
{
    for (size_t i = 0; i < self->changes.count; i++) {
        const wm_change *change = &self->changes.items[i];
        const wm_entry *entry = wm_finder_find(base, change->name);
        if (entry && is_packed_stack(change, entry->tensor) &&
            entry->tensor->shape[1] != entry->tensor->shape[2]) {
            bool is_as_stored = change->b->shape[0] == entry->tensor->shape[1];
            self->stack_order = is_as_stored ? WM_STACK_AS_STORED : WM_STACK_TRANSPOSED;
        }
    }
}

/* Whether PEFT transposes stacked experts depends on its version and on the experts' class. */
static wm_status order_stack(const wm_adapter *self, const wm_change *change,
                             const wm_family *family, bool *is_transposed)
{
    const char *version = wm_find_string(self->config, "peft_version");
    const wm_rule *rule = family ? wm_rule_for(family, change->name) : NULL;
    *is_transposed = self->stack_order == WM_STACK_TRANSPOSED;
    if (self->stack_order ||
        (rule && !wm_rule_transposes(rule) && version &&
         wm_natural_compare(wm_text_of(version), wm_text_of("0.22"), 0) >= 0)) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        self->catalog, WM_CODE_ADAPTER_VARIANT, self->error,
        "%s adapts only square experts, such as %.200s, so nothing tells which way round "
        "its factors go. Merge it with the PEFT that trained it.",
        self->name, change->name);
}

/* A is [experts * rank, inputs]. B is [outputs, rank * experts], or if it is grouped by expert,
 * [outputs, experts * rank]. */
static wm_status unpack_stack(const wm_adapter *self, const wm_change *change, int64_t count,
                              wm_product *product)
{
    wm_arena *arena = self->catalog->arena;
    wm_tensor *a;
    wm_tensor *b;
    bool is_grouped;
    TRY(wm_is_grouped_by_expert(self, change, &is_grouped));
    TRY(wm_make_split(arena, change->a, 0, change->rank, &a, self->error));
    TRY(wm_make_split(arena, change->b, 1, is_grouped ? change->rank : count, &b, self->error));
    product->left = b;
    product->right = a;
    return permute(self, is_grouped ? (uint8_t[]){1, 0, 2} : (uint8_t[]){2, 0, 1}, &product->left);
}

/* PEFT sets fan_in_fan_out layer by layer, and saves the last value. */
static bool is_linear_transposed(const wm_adapter *self, const wm_change *change,
                                 const wm_family *family, const wm_tensor *weight)
{
    if (weight->shape[0] != weight->shape[1]) {
        return has_shape(change, weight->shape[1], weight->shape[0]);
    }
    const wm_rule *rule = family ? wm_rule_for(family, change->name) : NULL;
    return rule ? wm_rule_transposes(rule) : self->is_transposed;
}

static wm_status check_product(const wm_adapter *self, const wm_change *change,
                               const wm_product *product, const wm_tensor *weight)
{
    size_t last = product->left->rank - 1U;
    bool has_rows = weight->rank > last && last <= 2;
    uint64_t columns = wm_tensor_value_count(weight);
    for (size_t i = 0; has_rows && i < last; i++) {
        has_rows = product->left->shape[i] == weight->shape[i] &&
                   (i + 1 == last || product->right->shape[i] == weight->shape[i]);
        columns /= (uint64_t)weight->shape[i];
    }
    if (has_rows && (uint64_t)product->right->shape[last] == columns) {
        return WM_STATUS_OK;
    }
    return FAIL(self->error, WM_ERR_FORMAT,
                "the factors of %s, %s and %s, do not fit the base's %.200s of %s. %s", self->name,
                wm_format_shape(change->a->shape, change->a->rank).text,
                wm_format_shape(change->b->shape, change->b->rank).text, weight->name,
                wm_format_shape(weight->shape, weight->rank).text, self->advice);
}

wm_status wm_fit_factors(const wm_adapter *self, const wm_change *change, const wm_family *family,
                         const wm_tensor *weight, wm_product *product, bool *is_transposed)
{
    bool is_stack = is_packed_stack(change, weight);
    *product = (wm_product){change->b, change->a, (float)change->scale};
    *is_transposed = change->form == WM_FORM_EMBEDDING;
    bool is_packed = change->form == WM_FORM_PARAMETER && change->a->rank == 2;
    int64_t matrices = is_packed ? change->a->shape[0] / change->rank : 1;
    if (!weight->bytes || (change->a->rank != weight->rank && !is_stack) ||
        matrices != (is_stack ? weight->shape[0] : 1)) {
        return shape_mismatch(self, change->a, weight);
    }
    if (is_stack) {
        TRY(order_stack(self, change, family, is_transposed));
        TRY(unpack_stack(self, change, weight->shape[0], product));
    } else if (weight->rank > 2 && change->form != WM_FORM_PARAMETER) {
        TRY(flatten(self, 1, &product->left));
        TRY(flatten(self, 1, &product->right));
        if (product->left->shape[1] != change->rank) {
            return shape_mismatch(self, change->b, weight);
        }
    } else if (change->form == WM_FORM_LINEAR) {
        *is_transposed = is_linear_transposed(self, change, family, weight);
    }
    if (*is_transposed) {
        const uint8_t *order = is_stack ? (uint8_t[]){0, 2, 1} : (uint8_t[]){1, 0};
        *product = (wm_product){product->right, product->left, product->scale};
        TRY(permute(self, order, &product->left));
        TRY(permute(self, order, &product->right));
    }
    return check_product(self, change, product, weight);
}

/* ---- The parts of a change ---- */

static wm_status to_floats(const wm_adapter *self, const wm_tensor *tensor, wm_tensor **floats)
{
    return wm_make_cast(self->catalog->arena, tensor, WM_DTYPE_F32, 0, floats, self->error);
}

/* Only the first axis of an embedding or a head may change: the vocabulary, or the labels. */
static wm_status replace(const wm_adapter *self, const wm_change *change, const wm_family *family,
                         wm_tensor **weight)
{
    const wm_tensor *other = change->replacement;
    wm_role role = wm_role_of(family, change->name);
    size_t first = other->rank && (role == WM_ROLE_EMBEDDING || role == WM_ROLE_HEAD);
    if (other->rank != (*weight)->rank) {
        return shape_mismatch(self, other, *weight);
    }
    for (size_t axis = first; axis < other->rank; axis++) {
        if (other->shape[axis] != (*weight)->shape[axis]) {
            return shape_mismatch(self, other, *weight);
        }
    }
    return wm_make_copy(self->catalog->arena, other, weight, self->error);
}

typedef struct placed_row {
    int64_t number;
    int64_t place; /* among the adapter's rows */
} placed_row;

static int by_number(const void *left, const void *right)
{
    const placed_row *a = left;
    const placed_row *b = right;
    return (a->number > b->number) - (a->number < b->number);
}

typedef VECTOR(const wm_tensor *) tensors;

static wm_status add_rows(const wm_adapter *self, tensors *parts, const wm_tensor *from,
                          int64_t first, int64_t end)
{
    wm_tensor *rows;
    TRY(wm_make_rows(self->catalog->arena, from, first, end, &rows, self->error));
    TRY_ALLOC(first == end || VECTOR_PUSH(self->catalog->arena, parts, rows), self->error);
    return WM_STATUS_OK;
}

static wm_status replace_rows(const wm_adapter *self, const wm_change *change, wm_tensor **weight)
{
    const wm_value *numbers = change->row_numbers;
    wm_tensor *base;
    wm_tensor *rows;
    TRY(to_floats(self, *weight, &base));
    TRY(to_floats(self, change->rows, &rows));
    if (base->rank != 2 || rows->shape[1] != base->shape[1]) {
        return shape_mismatch(self, rows, base);
    }
    placed_row *order = ARENA_ARRAY(self->catalog->arena, placed_row, numbers->count);
    TRY_ALLOC(order, self->error);
    for (size_t i = 0; i < numbers->count; i++) {
        order[i] = (placed_row){wm_value_int(&numbers->as.items[i]), (int64_t)i};
    }
    qsort(order, numbers->count, sizeof *order, by_number);
    tensors parts = {0};
    int64_t next = 0;
    for (const placed_row *row = order; row < order + numbers->count; row++) {
        if (row->number < next || row->number >= base->shape[0]) {
            return FAIL(self->error, WM_ERR_FORMAT,
                        "%s trains the token %" PRId64 ", twice or beyond the %" PRId64
                        " rows of %.200s. If tokens were added, save it with "
                        "save_embedding_layers=True.",
                        self->name, row->number, base->shape[0], base->name);
        }
        TRY(add_rows(self, &parts, base, next, row->number));
        TRY(add_rows(self, &parts, rows, row->place, row->place + 1));
        next = row->number + 1;
    }
    TRY(add_rows(self, &parts, base, next, base->shape[0]));
    return wm_make_concat(self->catalog->arena, parts.items, parts.count, 0, weight, self->error);
}

/* DoRA: scales `sum` by the magnitudes over the norms of `measured`, taken along the inputs. */
static wm_status apply_magnitudes(const wm_adapter *self, const wm_change *change,
                                  const wm_tensor *measured, bool is_transposed, wm_tensor **sum)
{
    wm_arena *arena = self->catalog->arena;
    const wm_tensor *magnitudes = change->magnitudes;
    TRY(flatten(self, 0, &magnitudes));
    if (measured->rank != 2 || magnitudes->rank != 1 ||
        magnitudes->shape[0] != measured->shape[is_transposed]) {
        return shape_mismatch(self, change->magnitudes, *sum);
    }
    int64_t block[] = {1, 1};
    block[!is_transposed] = measured->shape[!is_transposed];
    wm_tensor *gains;
    if (is_transposed) {
        TRY(permute(self, (uint8_t[]){1, 0}, &measured));
    }
    TRY(wm_make_dora_scales(arena, measured, magnitudes, is_transposed, &gains, self->error));
    if (is_transposed) {
        TRY(wm_make_merged(arena, gains, 0, &gains, self->error));
        TRY(wm_make_split(arena, gains, 0, magnitudes->shape[0], &gains, self->error));
    }
    return wm_make_scaled(arena, *sum, gains, block, 0, sum, self->error);
}

static wm_status add_product(const wm_adapter *self, const wm_change *change,
                             const wm_family *family, const wm_tensor *original, wm_tensor **weight)
{
    wm_arena *arena = self->catalog->arena;
    const wm_tensor *whole = *weight;
    const wm_tensor *base = whole;
    wm_product product;
    bool is_transposed;
    TRY(wm_fit_factors(self, change, family, whole, &product, &is_transposed));
    TRY(flatten(self, product.left->rank - 1U, &base));
    TRY(wm_make_product(arena, base, product, weight, self->error));
    if (change->magnitudes) {
        /* As in PEFT, DoRA's norms leave out earlier adapters. */
        wm_tensor *measured;
        TRY(flatten(self, 1, &original));
        bool is_alike = wm_has_shape(original, base->shape, 2);
        TRY(wm_make_product(arena, is_alike ? original : base, product, &measured, self->error));
        TRY(apply_magnitudes(self, change, measured, is_transposed, weight));
    }
    for (size_t axis = whole->rank - 1U; (*weight)->rank < whole->rank; axis--) {
        TRY(wm_make_split(arena, *weight, 1, whole->shape[axis], weight, self->error));
    }
    return WM_STATUS_OK;
}

/* Adds the addend as a product: a column times the 1 x 1 matrix [1]. */
static wm_status add_to_bias(const wm_adapter *self, const wm_change *change, wm_tensor **bias)
{
    static const uint8_t one[] = {0x00, 0x00, 0x80, 0x3F};
    wm_arena *arena = self->catalog->arena;
    wm_tensor *parts[3];
    if ((*bias)->rank != 1 || change->addend->rank != 1 || !(*bias)->bytes ||
        change->addend->shape[0] != (*bias)->shape[0]) {
        return shape_mismatch(self, change->addend, *bias);
    }
    TRY(to_floats(self, *bias, &parts[0]));
    TRY(to_floats(self, change->addend, &parts[1]));
    TRY(wm_make_constant(arena, (*bias)->owner, "one", one, 1, &parts[2], self->error));
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        TRY(wm_make_split(arena, parts[i], 0, 1, &parts[i], self->error));
    }
    TRY(wm_make_product(arena, parts[0], (wm_product){parts[1], parts[2], (float)change->scale},
                        bias, self->error));
    return wm_make_merged(arena, *bias, 0, bias, self->error);
}

bool wm_fits_in_f32(const wm_tensor *tensor)
{
    wm_dtype_class class = wm_dtypes[tensor->dtype].class;
    return (class == WM_CLASS_FLOAT || class == WM_CLASS_BLOCKS) && tensor->dtype != WM_DTYPE_F64 &&
           !wm_tensor_is_ragged(tensor);
}

wm_status wm_apply_change(const wm_adapter *self, const wm_change *change, const wm_family *family,
                          const wm_tensor *original, wm_tensor **weight)
{
    const wm_tensor *before = *weight;
    if (change->replacement) {
        TRY(replace(self, change, family, weight));
        original = *weight;
    }
    if ((change->rows || change->a || change->addend) &&
        !(wm_fits_in_f32(*weight) && wm_fits_in_f32(original))) {
        return FAIL(
            self->error, WM_ERR_UNSUPPORTED,
            "%s adapts %.200s, which is %s, and sums are made in F32. Convert the base with "
            "--dtype f32 first.",
            self->name, before->name, wm_tensor_dtype_name(*weight));
    }
    if (change->rows) {
        TRY(replace_rows(self, change, weight));
    }
    if (change->a) {
        TRY(add_product(self, change, family, original, weight));
    }
    if (change->addend) {
        TRY(add_to_bias(self, change, weight));
    }
    TRY(wm_make_copy(self->catalog->arena, *weight, weight, self->error));
    (*weight)->name = before->name;
    (*weight)->name_size = before->name_size;
    (*weight)->owner = before->owner;
    (*weight)->flags |= WM_TENSOR_ADAPTED;
    return WM_STATUS_OK;
}
