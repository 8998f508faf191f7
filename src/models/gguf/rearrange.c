/* Rearranges a tensor by a pattern: splits its axes into factors, puts those in another order, and
 * merges them again. */
#include "gguf/steps.h"

typedef struct factor {
    wm_text name;
    size_t ordinal; /* among those that "..." stands for */
    size_t axis;
    int64_t size;
} factor;

/* One side of a pattern. An axis written as 1 has no factors. */
typedef struct layout {
    factor factors[WM_RANK_MAX];
    size_t count;
    size_t rank;
} layout;

typedef struct rearranging {
    const wm_scope *scope;
    wm_arena *arena;
    wm_error *error;
    const wm_tensor *original;
    wm_tensor *tensor;
    layout from;
    layout to;
} rearranging;

/* `rest` is the number of axes that "..." stands for. False if there are too many in all. */
static bool read_layout(const char *pattern, size_t rest, layout *side)
{
    bool is_grouped = false;
    *side = (layout){0};
    for (const char *at = pattern; *at; at += strspn(at, " ")) {
        if (*at == '(' || *at == ')') {
            is_grouped = *at++ == '(';
            side->rank += !is_grouped;
            continue;
        }
        wm_text name = {at, strcspn(at, " ()")};
        at += name.size;
        for (size_t i = 0; i < (wm_text_is(name, "...") ? rest : 1); i++) {
            if (side->count == WM_RANK_MAX || side->rank == WM_RANK_MAX) {
                return false;
            }
            if (!wm_text_is(name, "1")) {
                side->factors[side->count++] = (factor){name, i, side->rank, 0};
            }
            side->rank += !is_grouped;
        }
    }
    return true;
}

static wm_status shape_mismatch(const rearranging *self)
{
    return wm_fail_shape(self->scope->config, self->original, self->error);
}

static bool is_inferred(const factor *each)
{
    return wm_text_is(each->name, "...") ||
           (each->name.size == 1 && !wm_is_digit(*each->name.data));
}

static wm_status measure_axis(rearranging *self, size_t axis)
{
    int64_t left = self->tensor->shape[axis];
    factor *inferred = NULL;
    for (size_t i = 0; i < self->from.count; i++) {
        factor *each = &self->from.factors[i];
        if (each->axis != axis) {
            continue;
        }
        if (is_inferred(each)) {
            inferred = each;
            continue;
        }
        TRY(wm_size_of(self->scope, each->name, &each->size, self->error));
        if (!each->size || left % each->size) {
            return shape_mismatch(self);
        }
        left /= each->size;
    }
    if (inferred) {
        inferred->size = left;
    }
    return left == 1 || (inferred && left) ? WM_STATUS_OK : shape_mismatch(self);
}

/* Takes away or adds the axes of a layout that have no factors. */
static wm_status slice_ones(rearranging *self, const layout *side, int32_t kind)
{
    wm_slice slices[WM_RANK_MAX];
    for (size_t axis = 0; axis < side->rank; axis++) {
        slices[axis] = (wm_slice){.kind = kind};
    }
    for (size_t i = 0; i < side->count; i++) {
        slices[side->factors[i].axis] =
            (wm_slice){WM_SLICE_RANGE, WM_SLICE_OMITTED, WM_SLICE_OMITTED, 1};
    }
    return wm_make_slice(self->arena, self->tensor, slices, side->rank, &self->tensor, self->error);
}

static wm_status split(rearranging *self)
{
    const factor *factors = self->from.factors;
    size_t axis = self->tensor->rank;
    for (size_t i = self->from.count; i-- > 0;) {
        if (i && factors[i - 1].axis == factors[i].axis) {
            TRY(wm_make_split(self->arena, self->tensor, axis - 1, factors[i].size, &self->tensor,
                              self->error));
        } else {
            axis--;
        }
    }
    return WM_STATUS_OK;
}

static wm_status reorder(rearranging *self)
{
    uint8_t order[WM_RANK_MAX];
    bool moves = false;
    for (size_t i = 0; i < self->to.count; i++) {
        const factor *wanted = &self->to.factors[i];
        size_t found = 0;
        while (found < self->from.count &&
               !(wm_text_equal(self->from.factors[found].name, wanted->name) &&
                 self->from.factors[found].ordinal == wanted->ordinal)) {
            found++;
        }
        if (found == self->from.count) {
            return FAIL(self->error, WM_ERR_ARGUMENT, "a pattern has %.*s on one side only",
                        TEXT_ARGS(wanted->name));
        }
        order[i] = (uint8_t)found;
        moves = moves || found != i;
    }
    if (!moves) {
        return WM_STATUS_OK;
    }
    return wm_make_transpose(self->arena, self->tensor, order, &self->tensor, self->error);
}

/* From the inside out, so that a run of rows is one region of the source. */
static wm_status merge(rearranging *self)
{
    for (size_t i = self->to.count; i-- > 1;) {
        if (self->to.factors[i - 1].axis == self->to.factors[i].axis) {
            TRY(wm_make_merged(self->arena, self->tensor, i - 1, &self->tensor, self->error));
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_rearrange(const wm_scope *at, wm_arena *arena, const char *from, const char *to,
                       wm_tensor **tensor, wm_error *error)
{
    rearranging self = {
        .scope = at, .arena = arena, .error = error, .original = *tensor, .tensor = *tensor};
    size_t rank = self.tensor->rank;
    read_layout(from, 0, &self.from);
    size_t rest = rank > self.from.rank ? rank - self.from.rank : 0;
    if (!read_layout(from, rest, &self.from) || !read_layout(to, rest, &self.to) ||
        self.from.rank != rank || self.from.count != self.to.count) {
        return shape_mismatch(&self);
    }
    for (size_t axis = 0; axis < rank; axis++) {
        TRY(measure_axis(&self, axis));
    }
    TRY(slice_ones(&self, &self.from, WM_SLICE_INDEX));
    TRY(split(&self));
    TRY(reorder(&self));
    TRY(merge(&self));
    TRY(slice_ones(&self, &self.to, WM_SLICE_NEW_AXIS));
    *tensor = self.tensor;
    return WM_STATUS_OK;
}
