/* Sorts a model into execution order. A tensor outside the layers belongs to the stacks that share
 * the longest prefix with its name, and joins the first of their layers that runs after it, or else
 * the last. */
#include "catalog/order.h"
#include "family/conventions.h"
#include "plan/plan.h"

enum {
    DEEPEST_MODULE = 32
};

typedef struct span {
    size_t first;
    size_t last;
} span;

typedef struct ordering {
    wm_plan *plan;
    uint64_t *ranks;    /* by group */
    VECTOR(span) spans; /* by module: the groups of the layers within it */
    wm_strings unplaced;
} ordering;

static void interleave_stacks(wm_plan *plan)
{
    wm_plan_group *groups = plan->groups;
    for (size_t i = 1; i < plan->layer_count; i++) {
        if (wm_stacks_alternate(wm_layer_stack(groups[i].layer),
                                wm_layer_stack(groups[i + 1].layer)) &&
            wm_layer_number(groups[i + 1].layer) == 0) {
            wm_plan_group attention = groups[i];
            groups[i] = groups[i + 1];
            groups[i + 1] = attention;
        }
    }
}

/* The length of a name's first `depth` segments, or of all of it. */
static size_t module_size(const char *name, size_t depth)
{
    size_t size = 0;
    for (size_t i = 0; i < depth && name[size]; i++) {
        size += i > 0;
        size += strcspn(name + size, ".");
    }
    return size;
}

static wm_status note_modules(ordering *self, size_t group)
{
    wm_plan *plan = self->plan;
    const char *stack = wm_layer_stack(plan->groups[group].layer);
    for (size_t depth = 0; depth < DEEPEST_MODULE; depth++) {
        wm_text module = {stack, module_size(stack, depth)};
        size_t number = wm_name_set_add(&plan->holders, plan->arena, module);
        TRY_ALLOC(number != WM_TABLE_ABSENT &&
                      (number < self->spans.count ||
                       VECTOR_PUSH(plan->arena, &self->spans, (span){group, group})),
                  plan->error);
        self->spans.items[number].last = group;
        if (!stack[module.size]) {
            break;
        }
    }
    return WM_STATUS_OK;
}

/* The number of the innermost module that holds both the tensor and layers. `own` is the module or
 * tensor within that. */
static size_t find_holder(const wm_plan *plan, const char *name, wm_text *own)
{
    size_t holder = 0;
    for (size_t depth = 1;; depth++) {
        *own = (wm_text){name, module_size(name, depth)};
        size_t number = wm_name_set_find(&plan->holders, *own);
        if (number == WM_TABLE_ABSENT || !name[own->size]) {
            return holder;
        }
        holder = number;
    }
}

wm_text wm_non_layer_module(const wm_plan *plan, const char *name)
{
    wm_text own;
    find_holder(plan, name, &own);
    return own;
}

static wm_status add(wm_plan *plan, size_t group, const wm_tensor *tensor)
{
    TRY_ALLOC(VECTOR_PUSH(plan->arena, &plan->groups[group].non_layer, tensor), plan->error);
    return WM_STATUS_OK;
}

static wm_status place(ordering *self, const wm_tensor *tensor)
{
    wm_plan *plan = self->plan;
    wm_text own;
    span owners = self->spans.items[find_holder(plan, tensor->name, &own)];
    uint64_t rank =
        wm_is_early_norm(plan->config, tensor->name) ? 0 : wm_non_layer_rank(tensor->name);
    size_t next = owners.first;
    for (size_t end = owners.last + 1; next < end;) {
        size_t middle = next + (end - next) / 2;
        if (self->ranks[middle] <= rank) {
            next = middle + 1;
        } else {
            end = middle;
        }
    }
    const char *segment = own.data + own.size;
    while (segment > own.data && segment[-1] != '.') {
        segment--;
    }
    if (!wm_name_has_stage(segment)) {
        TRY_ALLOC(VECTOR_PUSH(plan->arena, &self->unplaced, tensor->name), plan->error);
    }
    /* What comes before all layers, or after all, is a group of its own. */
    if (next == 1 || next > plan->layer_count) {
        return add(plan, next == 1 ? 0 : next, tensor);
    }
    return add(plan, next > owners.last ? owners.last : next, tensor);
}

static wm_status report_guesses(const ordering *self)
{
    wm_plan *plan = self->plan;
    wm_strings stacks = {0};
    for (size_t group = 1; group <= plan->layer_count; group++) {
        const char *stack = wm_layer_stack(plan->groups[group].layer);
        if (!stacks.count || stack != stacks.items[stacks.count - 1]) {
            TRY_ALLOC(VECTOR_PUSH(plan->arena, &stacks, stack), plan->error);
        }
    }
    if (stacks.count > 1) {
        WM_ASSUME(plan, "the order of the stacks is a guess from their names: %s",
                  wm_format_names(&stacks, 8).text);
    }
    if (self->unplaced.count) {
        WM_ASSUME(plan, "as a guess, these run after the layers that are named most like them: %s",
                  wm_format_names(&self->unplaced, 4).text);
    }
    return WM_STATUS_OK;
}

wm_status wm_order_groups(wm_plan *plan)
{
    size_t count = plan->layer_count + 2;
    ordering self = {.plan = plan, .ranks = ARENA_ARRAY(plan->arena, uint64_t, count)};
    plan->groups = ARENA_ARRAY(plan->arena, wm_plan_group, count);
    TRY_ALLOC(plan->groups && self.ranks, plan->error);
    for (size_t group = 1; group <= plan->layer_count; group++) {
        plan->groups[group].layer = wm_layers_get(plan->layers, group - 1);
    }
    interleave_stacks(plan);
    for (size_t group = 1; group <= plan->layer_count; group++) {
        const char *stack = wm_layer_stack(plan->groups[group].layer);
        bool is_next = stack == wm_layer_stack(plan->groups[group - 1].layer);
        self.ranks[group] = is_next ? self.ranks[group - 1] : wm_stack_rank(stack);
        TRY(note_modules(&self, group));
    }
    const wm_layer *outside[] = {wm_layers_embeddings(plan->layers), wm_layers_rest(plan->layers)};
    for (size_t side = 0; side < COUNT_OF(outside); side++) {
        for (size_t i = 0; i < wm_layer_tensor_count(outside[side]); i++) {
            const wm_tensor *tensor = wm_layer_tensor(outside[side], i);
            if (plan->layer_count) {
                TRY(place(&self, tensor));
            } else {
                TRY(add(plan, side, tensor));
            }
        }
    }
    return report_guesses(&self);
}
