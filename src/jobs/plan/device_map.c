/* A plan as Accelerate's device_map. That must name a device for every tensor of the model as
 * transformers builds it, which has some that a checkpoint leaves out or names otherwise. */
#include "plan/plan.h"

/* Names that transformers changes as it loads. The first row that fits counts. */
static const struct {
    const char *class; /* a glob */
    const char *from;
    const char *to;
} renames[] = {
    {"GPTNeoXFor*", "embed_out", "lm_head"},
    {"NemotronHFor*", "backbone.", "model."},
    {"Qwen2*VLFor*", "visual.", "model.visual."},
    {"Qwen2*VLFor*", "model.visual.", "model.visual."},
    {"Qwen2*VLFor*", "model.language_model.", "model.language_model."},
    {"Qwen2*VLFor*", "model.", "model.language_model."},
    {"*ForConditionalGeneration", "language_model.model.", "model.language_model."},
    {"*ForConditionalGeneration", "language_model.lm_head", "lm_head"},
    {"*ForConditionalGeneration", "vision_tower.vision_model.", "model.vision_tower."},
    {"*ForConditionalGeneration", "vision_tower.", "model.vision_tower."},
    {"*ForConditionalGeneration", "multi_modal_projector", "model.multi_modal_projector"},
};

typedef struct device_map {
    const wm_plan *plan;
    const char *root;  /* what transformers puts before the checkpoint's names */
    const char *class; /* or NULL */
    bool has_ties;
    wm_name_set modules;
    wm_members members; /* numbered as the modules */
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
    size_t number =
        name ? wm_name_set_add(&self->modules, plan->arena, wm_text_of(name)) : WM_TABLE_ABSENT;
    TRY_ALLOC(number != WM_TABLE_ABSENT && (number < self->members.count ||
                                            VECTOR_PUSH(plan->arena, &self->members,
                                                        (wm_member){name, device_of(plan, node)})),
              plan->error);
    return WM_STATUS_OK;
}

/* Accelerate ignores a name that the model lacks, so one map suits transformers 4 and 5. */
static wm_status assign(device_map *self, const char *before, wm_text module, size_t node)
{
    const wm_plan *plan = self->plan;
    const char *name =
        wm_arena_format(plan->arena, "%s%.*s", before, (int)module.size, module.data);
    const char *class = self->class;
    TRY(add_module(self, name, node));
    for (size_t i = 0; class && i < COUNT_OF(renames); i++) {
        if (wm_glob_matches(renames[i].class, class) && wm_starts_with(name, renames[i].from)) {
            const char *rest = name + strlen(renames[i].from);
            return add_module(self, wm_arena_format(plan->arena, "%s%s", renames[i].to, rest),
                              node);
        }
    }
    return WM_STATUS_OK;
}

static bool has_tensor(const wm_plan *plan, const char *glob)
{
    return wm_catalog_any_matches(&plan->model->catalog, glob);
}

/* The outermost module that has the head in it. */
static const char *head_module(const wm_plan *plan)
{
    static const wm_pair signs[] = {{"cls.predictions.*", "cls"},
                                    {"vocab_projector.*", "vocab_projector"},
                                    {"decoder.bias", "decoder"},
                                    {"model.encoder.conv1.weight", "proj_out"}};
    for (size_t i = 0; i < COUNT_OF(signs); i++) {
        if (has_tensor(plan, signs[i].key)) {
            return signs[i].value;
        }
    }
    return "lm_head";
}

/* transformers compares a stored head with the embedding if they may be tied, as in any T5. */
static bool has_tied_head(const wm_plan *plan)
{
    const wm_tensor *head = wm_model_find(plan->model, "lm_head.weight");
    if (!head) {
        return plan->lacks_head;
    }
    return head->tied_to || plan->embedding->tied_to == head || plan->settings.hparams.is_tied ||
           wm_value_bool(wm_value_find(plan->config, "tie_word_embeddings")) ||
           strcmp(plan->embedding->name, "shared.weight") == 0;
}

static void warn_of_moved_head(const wm_plan *plan, size_t node)
{
    const wm_tensor *head = wm_model_find(plan->model, "lm_head.weight");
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
        TRY(assign(self, head_module(plan), wm_text_of(""), node));
        warn_of_moved_head(plan, node);
    }
    if (!wm_text_ends(name, "shared.weight")) {
        return WM_STATUS_OK;
    }
    const char *parent = wm_arena_format(plan->arena, "%s%.*s", self->root,
                                         (int)(name.size - strlen("shared.weight")), name.data);
    TRY_ALLOC(parent, plan->error);
    TRY(assign(self, parent, wm_text_of("encoder.embed_tokens"), node));
    TRY(assign(self, parent, wm_text_of("decoder.embed_tokens"), node));
    /* BART and similar models keep those inside a module, and final_logits_bias outside. */
    if (*parent && has_tied_head(plan)) {
        TRY(assign(self, "", wm_text_of("final_logits_bias"), node));
    }
    return WM_STATUS_OK;
}

static wm_status assign_non_layer(device_map *self, const wm_tensor *tensor, size_t node)
{
    const wm_plan *plan = self->plan;
    wm_text module = wm_non_layer_module(plan, tensor->name);
    bool is_outside = wm_text_is(module, "lm_head") || wm_text_is(module, "final_logits_bias");
    TRY(assign(self, is_outside ? "" : self->root, module, node));
    if (tensor == plan->embedding && !self->has_ties) {
        self->has_ties = true;
        return assign_ties(self, node);
    }
    /* wav2vec2 makes this vector for training, and published checkpoints may lack it. */
    if (wm_text_ends(module, "feature_projection")) {
        const char *parent =
            wm_arena_format(plan->arena, "%s%.*s", self->root,
                            (int)(module.size - strlen("feature_projection")), module.data);
        TRY_ALLOC(parent, plan->error);
        return assign(self, parent, wm_text_of("masked_spec_embed"), node);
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
    device_map self = {
        .plan = plan, .class = wm_class_of(plan->config), .root = missing_root(plan)};
    for (size_t node = 0; node < plan->options.node_count; node++) {
        for (size_t at = plan->starts[node]; at < plan->starts[node + 1]; at++) {
            const wm_plan_group *group = &plan->groups[at];
            for (size_t i = 0; i < group->non_layer.count; i++) {
                TRY(assign_non_layer(&self, group->non_layer.items[i], node));
            }
            if (group->layer) {
                TRY(assign(&self, self.root, wm_text_of(group->name), node));
            }
        }
    }
    *map = wm_object_value(&self.members);
    return WM_STATUS_OK;
}
