/* Each step and its inverse, as lazy tensor operations. */
#include "gguf/steps.h"

#include "tensor/product.h"

typedef struct stepping {
    wm_scope scope;
    wm_arena *arena;
    wm_error *error;
    wm_mapped_tensor *piece;
    const wm_step *step;
} stepping;

/* NULL after the last. */
static const wm_step *step_at(const wm_mapped_tensor *piece, size_t position)
{
    size_t count = 0;
    while (piece->steps && piece->steps[count].kind) {
        count++;
    }
    if (position >= count) {
        return NULL;
    }
    return &piece->steps[piece->is_backwards ? count - 1 - position : position];
}

static bool joins(const wm_mapped_tensor *piece, const wm_step *step)
{
    return step->kind == (piece->is_backwards ? WM_STEP_TAKE : WM_STEP_PUT);
}

static wm_status shape_mismatch(const stepping *self)
{
    return wm_fail_shape(self->scope.config, self->piece->tensor, self->error);
}

static wm_status transpose(const stepping *self)
{
    wm_tensor **tensor = &self->piece->tensor;
    size_t rank = (*tensor)->rank;
    if (self->piece->is_bias || rank < 2) {
        return WM_STATUS_OK;
    }
    const wm_tensor *blocks = wm_transposed_blocks(*tensor);
    if (blocks) {
        return wm_make_copy(self->arena, blocks, tensor, self->error);
    }
    uint8_t order[WM_RANK_MAX];
    for (size_t i = 0; i < rank; i++) {
        order[i] = (uint8_t)(i + 2 < rank ? i : 2 * rank - 3 - i);
    }
    return wm_make_transpose(self->arena, *tensor, order, tensor, self->error);
}

static wm_status rearrange(stepping *self)
{
    const char *source = self->step->first;
    const char *target = self->step->second;
    if (self->piece->is_backwards) {
        return wm_rearrange(&self->scope, self->arena, target, source, &self->piece->tensor,
                            self->error);
    }
    return wm_rearrange(&self->scope, self->arena, source, target, &self->piece->tensor,
                        self->error);
}

static wm_status take_or_put(stepping *self)
{
    wm_mapped_tensor *piece = self->piece;
    const wm_tensor *tensor = piece->tensor;
    int axis = self->step->axis + (self->step->axis < 0 ? tensor->rank : 0);
    int64_t start;
    int64_t count;
    TRY(wm_size_of(&self->scope, wm_text_of(self->step->first), &start, self->error));
    TRY(wm_size_of(&self->scope, wm_text_of(self->step->second), &count, self->error));
    if (axis < 0 || axis >= tensor->rank) {
        return shape_mismatch(self);
    }
    if (joins(piece, self->step)) {
        piece->start = start;
        piece->axis = (size_t)axis;
        return tensor->shape[axis] == count ? WM_STATUS_OK : shape_mismatch(self);
    }
    if (start + count > tensor->shape[axis]) {
        return shape_mismatch(self);
    }
    wm_slice slices[WM_RANK_MAX];
    for (int i = 0; i < axis; i++) {
        slices[i] = (wm_slice){WM_SLICE_RANGE, 0, tensor->shape[i], 1};
    }
    slices[axis] = (wm_slice){WM_SLICE_RANGE, start, start + count, 1};
    return wm_make_slice(self->arena, tensor, slices, (size_t)axis + 1, &piece->tensor,
                         self->error);
}

static wm_status reverse(const stepping *self)
{
    wm_tensor **tensor = &self->piece->tensor;
    if (!(*tensor)->rank) {
        return shape_mismatch(self);
    }
    wm_slice backwards = {WM_SLICE_RANGE, -1, -(*tensor)->shape[0] - 1, -1};
    return wm_make_slice(self->arena, *tensor, &backwards, 1, tensor, self->error);
}

static wm_status narrow(const stepping *self)
{
    wm_tensor **tensor = &self->piece->tensor;
    if (self->piece->is_backwards) {
        return WM_STATUS_OK;
    }
    if ((*tensor)->dtype != WM_DTYPE_I64) {
        return wm_make_cast(self->arena, *tensor, WM_DTYPE_I32, 0, tensor, self->error);
    }
    if ((*tensor)->rank != 2) {
        return shape_mismatch(self);
    }
    /* The low half of each comes first. */
    const int64_t shape[] = {(*tensor)->shape[0], 2 * (*tensor)->shape[1]};
    const wm_slice halves[] = {{WM_SLICE_RANGE, 0, shape[0], 1}, {WM_SLICE_RANGE, 0, shape[1], 2}};
    TRY(wm_make_reinterpreted(self->arena, *tensor, WM_DTYPE_I32, shape, 2, tensor, self->error));
    return wm_make_slice(self->arena, *tensor, halves, 2, tensor, self->error);
}

static wm_status pad_rows(const stepping *self)
{
    enum {
        MAX_PADDING = 1 << 16
    };
    wm_tensor **tensor = &self->piece->tensor;
    int64_t rows;
    const char *size = self->piece->is_backwards ? self->step->first : self->step->second;
    TRY(wm_size_of(&self->scope, wm_text_of(size), &rows, self->error));
    int64_t padding = (*tensor)->rank ? rows - (*tensor)->shape[0] : -1;
    if (!padding) {
        return WM_STATUS_OK;
    }
    if (self->piece->is_backwards && padding < 0 && (*tensor)->rank) {
        return wm_make_rows(self->arena, *tensor, 0, rows, tensor, self->error);
    }
    if (self->piece->is_backwards || padding < 0 || padding > MAX_PADDING) {
        return shape_mismatch(self);
    }
    const wm_tensor **parts = ARENA_ARRAY(self->arena, const wm_tensor *, (uint64_t)padding + 1);
    wm_tensor *first;
    TRY_ALLOC(parts, self->error);
    TRY(wm_make_rows(self->arena, *tensor, 0, 1, &first, self->error));
    for (int64_t i = 0; i <= padding; i++) {
        parts[i] = i ? first : *tensor;
    }
    return wm_make_concat(self->arena, parts, (size_t)padding + 1, 0, tensor, self->error);
}

static wm_status map_values(const stepping *self, wm_function function)
{
    wm_tensor **tensor = &self->piece->tensor;
    return wm_make_mapped(self->arena, *tensor, function, tensor, self->error);
}

static wm_status add_and_multiply(stepping *self)
{
    double addend = self->piece->is_bias ? 0 : self->step->addend;
    double factor = self->step->factor ? self->step->factor(self->scope.hp) : 1;
    if (addend == 0 && factor == 1) {
        return WM_STATUS_OK;
    }
    if (!(factor > 1e-30 && factor < 1e30)) {
        return FAIL(self->error, WM_ERR_FORMAT, "%s gives no usable scale for %.200s. Correct it.",
                    self->scope.config->file, self->piece->tensor->name);
    }
    if (self->piece->is_backwards) {
        return map_values(self,
                          (wm_function){WM_FUNCTION_AFFINE, (float)(1 / factor), (float)-addend});
    }
    return map_values(self,
                      (wm_function){WM_FUNCTION_AFFINE, (float)factor, (float)(addend * factor)});
}

static wm_status take_step(stepping *self)
{
    switch (self->step->kind) {
    case WM_STEP_TRANSPOSE:
        return transpose(self);
    case WM_STEP_REARRANGE:
        return rearrange(self);
    case WM_STEP_REVERSE:
        return reverse(self);
    case WM_STEP_NARROW:
        return narrow(self);
    case WM_STEP_PAD:
        return pad_rows(self);
    case WM_STEP_AFFINE:
        return add_and_multiply(self);
    case WM_STEP_NEGATIVE_EXP:
        return map_values(self, (wm_function){.kind = self->piece->is_backwards
                                                          ? WM_FUNCTION_LOG_OF_NEGATIVE
                                                          : WM_FUNCTION_NEGATIVE_EXP});
    default:
        return take_or_put(self);
    }
}

/* Dequantises only if the step would cut through quantised blocks. */
static wm_status take_step_or_decode(stepping *self)
{
    wm_mapped_tensor *piece = self->piece;
    const wm_tensor *before = piece->tensor;
    wm_status status = take_step(self);
    if (!status || status == WM_ERR_MEMORY || wm_dtypes[before->dtype].block_values <= 1) {
        return status;
    }
    TRY(wm_make_cast(self->arena, before, WM_DTYPE_F32, 0, &piece->tensor, self->error));
    return take_step(self);
}

/* ---- Steps on the factors of a LoRA product ---- */

enum {
    LEFT,
    RIGHT,
    NEITHER
};

static const char *last_word(const char *pattern)
{
    const char *space = strrchr(pattern, ' ');
    return space ? space + 1 : pattern;
}

/* A step that scales, or moves only rows, is for the left factor; one that moves columns is for the
 * right. */
static size_t side_for(const wm_step *step, wm_tensor *const *factors)
{
    size_t rank = factors[LEFT]->rank;
    size_t for_columns = factors[RIGHT]->rank == rank ? RIGHT : NEITHER;
    if (step->kind == WM_STEP_TAKE || step->kind == WM_STEP_PUT) {
        bool is_last = step->axis == -1 || step->axis + 1 == (int)rank;
        return is_last ? for_columns : LEFT;
    }
    if (step->kind == WM_STEP_AFFINE) {
        return step->addend == 0 ? LEFT : NEITHER;
    }
    if (step->kind != WM_STEP_REARRANGE) {
        return step->kind == WM_STEP_TRANSPOSE ? for_columns : NEITHER;
    }
    const char *last = last_word(step->first);
    if (!strchr(last, ')') && strcmp(last, last_word(step->second)) == 0) {
        return LEFT;
    }
    bool keeps_rows = step->first[1] == ' ' && strncmp(step->first, step->second, 2) == 0;
    return keeps_rows && rank == 2 ? for_columns : NEITHER;
}

/* Leaves the piece as it was unless the steps give a product again. */
static wm_status take_steps_on_factors(stepping self, const wm_product *product)
{
    wm_mapped_tensor *whole = self.piece;
    wm_mapped_tensor piece = *whole;
    wm_tensor *factors[2];
    self.piece = &piece;
    TRY(wm_make_copy(self.arena, product->left, &factors[LEFT], self.error));
    TRY(wm_make_copy(self.arena, product->right, &factors[RIGHT], self.error));
    for (; piece.start == WM_WHOLE && (self.step = step_at(&piece, piece.taken)); piece.taken++) {
        size_t side = side_for(self.step, factors);
        if (side == NEITHER || (side == RIGHT && joins(&piece, self.step))) {
            return WM_STATUS_OK;
        }
        if (self.step->kind == WM_STEP_TRANSPOSE) {
            piece.tensor = factors[RIGHT];
            TRY(take_step(&self));
            factors[RIGHT] = factors[LEFT];
            factors[LEFT] = piece.tensor;
        }
        piece.tensor = factors[side];
        TRY(take_step(&self));
        factors[side] = piece.tensor;
    }
    if (factors[LEFT]->rank != factors[RIGHT]->rank) {
        return WM_STATUS_OK;
    }
    *whole = piece;
    return wm_make_product(self.arena, NULL,
                           (wm_product){factors[LEFT], factors[RIGHT], product->scale},
                           &whole->tensor, self.error);
}

wm_status wm_take_steps(const wm_config *config, wm_mapped_tensor *piece, wm_error *error)
{
    stepping self = {wm_scope_at(config, piece->layer), config->arena, error, piece, NULL};
    piece->start = WM_WHOLE;
    if (wm_factors_of(piece->tensor)) {
        TRY(take_steps_on_factors(self, wm_factors_of(piece->tensor)));
    }
    while (piece->start == WM_WHOLE && (self.step = step_at(piece, piece->taken))) {
        TRY(take_step_or_decode(&self));
        piece->taken++;
    }
    return WM_STATUS_OK;
}

wm_status wm_start_of(const wm_config *config, const wm_mapped_tensor *piece, int64_t *start,
                      wm_error *error)
{
    wm_scope at = wm_scope_at(config, piece->layer);
    *start = WM_WHOLE;
    for (size_t i = 0; step_at(piece, i); i++) {
        if (joins(piece, step_at(piece, i))) {
            return wm_size_of(&at, wm_text_of(step_at(piece, i)->first), start, error);
        }
    }
    return WM_STATUS_OK;
}
