/* A plan as Accelerate's device_map. That must name a device for every tensor of the model as
 * transformers builds it, which has some that a checkpoint leaves out or names otherwise. */
#include "family/conventions.h"
#include "plan/plan.h"

typedef struct device_map {
    const wm_plan *plan;
    const char *root;  /* what transformers puts before the checkpoint's names */
    const char *class; /* or NULL */
    const char *main_stack;
    bool has_ties;
    NAME_MAP(wm_member) modules;
} device_map;

/* A node that is named like a device is that device. Any other is the GPU of its position. */
static wm_value device_of(const wm_plan *plan, size_t node)
{
    static const char *const devices[] = {"cpu",    "disk",  "mps",   "cuda",
                                          "cuda:*", "xpu:*", "npu:*", "hpu:*"};
    const char *name = plan->options.nodes[node].name;
    const char *end = name;
    uint64_t number;
    if (wm_parse_digits(&end, &number) && !*end) {
        return wm_uint_value(number);
    }
    return wm_any_glob_matches(devices, COUNT_OF(devices), name)
               ? wm_report_format(plan->report, "%s", name)
               : wm_uint_value(node);
}

/* The first node that a module is given to keeps it. */
static wm_status add_module(device_map *self, const char *name, size_t node)
{
    const wm_plan *plan = self->plan;
    TRY_ALLOC(name && MAP_ADD(plan->arena, &self->modules, wm_text_of(name),
                              (wm_member){name, device_of(plan, node)}),
              plan->error);
    return WM_STATUS_OK;
}

/* The name in transformers 5. NULL if `name` is NULL, or if memory runs out. */
static const char *loaded_name(const device_map *self, const char *name)
{
    const wm_pair *change = name ? wm_loading_rename(self->class, name) : NULL;
    if (!change) {
        return name;
    }
    return wm_arena_format(self->plan->arena, "%s%s", change->value, name + strlen(change->key));
}

/* Accelerate ignores a name that the model lacks, so one map suits transformers 4 and 5. */
static wm_status assign(device_map *self, const char *before, wm_text module, size_t node)
{
    const char *name =
        wm_arena_format(self->plan->arena, "%s%.*s", before, (int)module.size, module.data);
    TRY(add_module(self, name, node));
    return add_module(self, loaded_name(self, name), node);
}

static bool has_rope(const wm_config *config)
{
    if (!wm_has_rules(config)) {
        return wm_mentions_rope(config->given);
    }
    const wm_hparams *hp = &config->hparams;
    bool rotates = false;
    for (size_t i = 0; i < hp->layer_count; i++) {
        rotates |= !hp->layers[i].skips_rope;
    }
    return rotates && hp->rope.freq_base != 0;
}

/* Adds the module named by replacing the stack's suffix `endings.key` with `endings.value`. */
static wm_status add_beside(device_map *self, const char *stack, wm_pair endings, size_t node)
{
    int kept = (int)(strlen(stack) - strlen(endings.key));
    const char *name = wm_arena_format(self->plan->arena, "%.*s%s", kept, stack, endings.value);
    return add_module(self, name, node);
}

/* Does nothing unless the layer is the first of its stack. */
static wm_status add_rotary(device_map *self, const char *layer, bool is_main, size_t node)
{
    const wm_plan *plan = self->plan;
    TRY_ALLOC(layer, plan->error);
    if (!wm_ends_with(layer, ".0")) {
        return WM_STATUS_OK;
    }
    const char *stack =
        wm_arena_format(plan->arena, "%.*s", (int)(strlen(layer) - strlen(".0")), layer);
    TRY_ALLOC(stack, plan->error);
    if (is_main && has_rope(&plan->settings)) {
        TRY(add_beside(self, stack, (wm_pair){wm_last_segment(stack), WM_ROTARY_MODULE}, node));
    }
    for (const wm_pair *row = wm_tower_rotary_modules; row->key; row++) {
        if (wm_ends_with(stack, row->key)) {
            TRY(add_beside(self, stack, *row, node));
        }
    }
    return WM_STATUS_OK;
}

/* No checkpoint stores a rotary embedding, and transformers leaves it on the CPU unless the map
 * names it. It goes with the first layer that uses it. */
static wm_status assign_layer(device_map *self, const wm_plan_group *group, size_t node)
{
    TRY(assign(self, self->root, wm_text_of(group->name), node));
    const char *name = wm_arena_format(self->plan->arena, "%s%s", self->root, group->name);
    bool is_main = wm_layer_stack(group->layer) == self->main_stack;
    TRY(add_rotary(self, name, is_main, node));
    return add_rotary(self, loaded_name(self, name), is_main, node);
}

/* transformers compares a stored head with the embedding if they may be tied, as in any T5. */
static bool has_tied_head(const wm_plan *plan)
{
    const wm_tensor *head = wm_model_find(plan->model, WM_USUAL_HEAD ".weight");
    if (!head) {
        return plan->lacks_head;
    }
    return head->tied_to || plan->embedding->tied_to == head || plan->settings.hparams.is_tied ||
           wm_value_bool(wm_value_find(plan->config, "tie_word_embeddings")) ||
           strcmp(plan->embedding->name, WM_SHARED_EMBEDDING) == 0;
}

static void warn_of_moved_head(const wm_plan *plan, size_t node)
{
    const wm_tensor *head = wm_model_find(plan->model, WM_USUAL_HEAD ".weight");
    if (plan->options.device_map && head && !head->tied_to && !plan->embedding->tied_to &&
        plan->starts[node + 1] <= plan->layer_count + 1) {
        wm_report_diagnose(
            plan->report, WM_CODE_PLAN_DIFFERS,
            "transformers needs lm_head beside the embedding, so the device map gives "
            "%s up to %s more than the plan does",
            plan->options.nodes[node].name, wm_format_size(head->bytes).text);
    }
}

/* In one process a tied tensor is the embedding itself, so it must be on the same device. */
static wm_status assign_ties(device_map *self, size_t node)
{
    const wm_plan *plan = self->plan;
    wm_text name = wm_tensor_text(plan->embedding);
    if (has_tied_head(plan)) {
        TRY(assign(self, wm_head_module(&plan->model->catalog), wm_text_of(""), node));
        warn_of_moved_head(plan, node);
    }
    if (!wm_text_ends(name, WM_SHARED_EMBEDDING)) {
        return WM_STATUS_OK;
    }
    const char *parent = wm_arena_format(plan->arena, "%s%.*s", self->root,
                                         (int)(name.size - strlen(WM_SHARED_EMBEDDING)), name.data);
    TRY_ALLOC(parent, plan->error);
    TRY(assign(self, parent, wm_text_of(WM_ENCODER_EMBEDDING), node));
    TRY(assign(self, parent, wm_text_of(WM_DECODER_EMBEDDING), node));
    /* Where those are inside a module, the bias is outside. */
    if (*parent && has_tied_head(plan)) {
        TRY(assign(self, "", wm_text_of(WM_LOGITS_BIAS), node));
    }
    return WM_STATUS_OK;
}

static wm_status assign_non_layer(device_map *self, const wm_tensor *tensor, size_t node)
{
    const wm_plan *plan = self->plan;
    wm_text module = wm_non_layer_module(plan, tensor->name);
    /* That is the whole model, once transformers has renamed the layers. */
    if (wm_text_is(module, "model")) {
        module.size += 1 + strcspn(tensor->name + module.size + 1, ".");
    }
    TRY(assign(self, wm_is_outside_base(module) ? "" : self->root, module, node));
    if (tensor == plan->embedding && !self->has_ties) {
        self->has_ties = true;
        return assign_ties(self, node);
    }
    if (wm_text_ends(module, WM_FEATURE_PROJECTION)) {
        const char *parent =
            wm_arena_format(plan->arena, "%s%.*s", self->root,
                            (int)(module.size - strlen(WM_FEATURE_PROJECTION)), module.data);
        TRY_ALLOC(parent, plan->error);
        return assign(self, parent, wm_text_of(WM_MASK_EMBEDDING), node);
    }
    return WM_STATUS_OK;
}

static bool has_layer_in(const wm_plan *plan, const char *module)
{
    for (size_t i = 1; i <= plan->layer_count; i++) {
        if (wm_starts_with(plan->groups[i].name, module)) {
            return true;
        }
    }
    return false;
}

/* A class with a head nests the base model under a prefix, which old checkpoints omit. */
static const char *missing_root(const wm_plan *plan)
{
    const wm_family *family = plan->settings.family;
    const char *class = wm_class_of(plan->config);
    bool has_head = class && wm_globs_match(GLOBS("*For*", "*LMHead*"), class);
    if (has_head && family && family->root && !has_layer_in(plan, family->root) &&
        plan->settings.given == plan->settings.whole) {
        return family->root;
    }
    return "";
}

wm_status wm_make_device_map(const wm_plan *plan, wm_value *map)
{
    device_map self = {.plan = plan,
                       .class = wm_class_of(plan->config),
                       .root = missing_root(plan),
                       .main_stack = wm_main_stack(plan->layers)};
    for (size_t node = 0; node < plan->options.node_count; node++) {
        for (size_t at = plan->starts[node]; at < plan->starts[node + 1]; at++) {
            const wm_plan_group *group = &plan->groups[at];
            for (size_t i = 0; i < group->non_layer.count; i++) {
                TRY(assign_non_layer(&self, group->non_layer.items[i], node));
            }
            if (group->layer) {
                TRY(assign_layer(&self, group, node));
            }
        }
    }
    *map = wm_object_value(&(wm_members){self.modules.items, self.modules.count, 0});
    return WM_STATUS_OK;
}
