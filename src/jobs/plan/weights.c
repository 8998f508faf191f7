/* The groups of a plan, and the bytes of their weights. */
#include "catalog/order.h"
#include "catalog/sidecar.h"
#include "convert/convert.h"
#include "family/conventions.h"
#include "plan/plan.h"

const char *wm_main_stack(const wm_layers *layers)
{
    const char *longest = "";
    bool decodes = false;
    for (size_t i = 0, run = 0, most = 0; i < wm_layers_count(layers); i++) {
        const char *stack = wm_layer_stack(wm_layers_get(layers, i));
        run = i && stack == wm_layer_stack(wm_layers_get(layers, i - 1)) ? run + 1 : 1;
        if (run == 1) {
            decodes = wm_stack_decodes(stack);
        }
        if (run > most && (decodes || !*longest)) {
            most = decodes ? run : 0;
            longest = stack;
        }
    }
    return longest;
}

static wm_status preview_conversion(wm_plan *plan, bool *renamed)
{
    const wm_model *source = plan->model;
    wm_convert_options options = {
        .flags = WM_CONVERT_DRY_RUN, .quant = plan->options.quant, .size = plan->options.size};
    const char *option = options.quant
                             ? wm_arena_format(plan->arena, "--quant %s", options.quant)
                             : wm_arena_format(plan->arena, "--size %" PRIu64, options.size);
    TRY_ALLOC(option, plan->error);
    wm_error problem;
    wm_status status = wm_preview_gguf(plan->arena, source, &options, &plan->model, &problem);
    *renamed = !status && !wm_format_has(&source->catalog, WM_FORMAT_GGUF_KEYS);
    if (status == WM_ERR_UNSUPPORTED && options.quant) {
        WM_ASSUME(plan,
                  "sizes are those of 'convert --dequantize --container-only %s', since weightmap "
                  "cannot make a GGUF that runs of this model",
                  option);
        options.flags |= WM_CONVERT_CONTAINER_ONLY;
        return wm_preview_gguf(plan->arena, source, &options, &plan->model, plan->error);
    }
    WM_ASSUME(plan, "sizes are those of 'convert %s'%s", option,
              options.size ? ", but that here the tensors also get the bytes of its header" : "");
    if (!status && options.size && wm_model_bytes(plan->model) > options.size) {
        return FAIL(plan->error, WM_ERR_ARGUMENT,
                    "the tensors of %s do not fit in %s. The least that can be met is --size "
                    "%" PRIu64 ".",
                    source->catalog.files.items[0], wm_format_size(options.size).text,
                    wm_model_bytes(plan->model));
    }
    return wm_pass_on(status, &problem, plan->error);
}

/* Shares are cut from the very conversion that `convert` would write. */
static wm_status find_conversion(wm_plan *plan, bool *renamed)
{
    if (!plan->is_for_shares) {
        return preview_conversion(plan, renamed);
    }
    wm_convert_options options = {
        .quant = plan->options.quant, .size = plan->options.size, .imatrix = plan->imatrix};
    *renamed = !wm_format_has(&plan->source->catalog, WM_FORMAT_GGUF_KEYS);
    return wm_foresee_gguf(plan->arena, plan->source, options, &plan->conversion, &plan->model,
                           plan->error);
}

static wm_status find_layers(wm_plan *plan)
{
    const wm_layers *original;
    bool renamed = false;
    TRY(wm_layers_in(plan->arena, plan->model, &original, plan->error));
    plan->layers = original;
    if (wm_plans_gguf(&plan->options)) {
        TRY(find_conversion(plan, &renamed));
        TRY(wm_layers_in(plan->arena, plan->model, &plan->layers, plan->error));
    } else {
        WM_ASSUME(plan, "weights stay as they are stored");
    }
    plan->layer_count = wm_layers_count(plan->layers);
    TRY(wm_order_groups(plan));
    const char *stack = wm_main_stack(original);
    for (size_t i = 1; i <= plan->layer_count; i++) {
        const wm_layer *layer = plan->groups[i].layer;
        plan->groups[i].name = wm_layer_name(layer);
        /* A GGUF has the source's layers, or those of its main stack. */
        if (renamed && wm_layers_count(original) == plan->layer_count) {
            plan->groups[i].name = wm_layer_name(wm_layers_get(original, i - 1));
        } else if (renamed) {
            plan->groups[i].name =
                wm_arena_format(plan->arena, "%s.%" PRId64, stack, wm_layer_number(layer));
        }
        TRY_ALLOC(plan->groups[i].name, plan->error);
    }
    return WM_STATUS_OK;
}

static const wm_tensor *largest_match(const wm_layer *group, const char *const *globs)
{
    const wm_tensor *largest = NULL;
    for (size_t i = 0; i < wm_layer_tensor_count(group); i++) {
        const wm_tensor *tensor = wm_layer_tensor(group, i);
        if (wm_globs_match(globs, tensor->name) && (!largest || tensor->bytes > largest->bytes)) {
            largest = tensor;
        }
    }
    return largest;
}

/* Whether the model predicts tokens, with the embedding if it has no head of its own. */
static bool may_tie_head(const wm_plan *plan)
{
    const wm_config *config = &plan->settings;
    static const char *const classes[] = {"*CausalLM", "*LMHead*", "*ConditionalGeneration",
                                          "*MaskedLM"};
    if (config->source == WM_CONFIG_GGUF && wm_model_find(plan->model, "token_embd.weight")) {
        /* llama.cpp has this key for models that only embed. */
        return config->hparams.is_causal;
    }
    const wm_value *tied = wm_value_find(plan->config, "tie_word_embeddings");
    const char *class = wm_class_of(plan->config);
    tied = tied ? tied
                : wm_value_find(wm_value_find(plan->config, "text_config"), "tie_word_embeddings");
    if (tied && !wm_value_bool(tied)) {
        return false;
    }
    return class ? wm_any_glob_matches(classes, COUNT_OF(classes), class) : tied != NULL;
}

/* `latest` is indexed by the first tensor of a storage: the last group that used it, plus one. */
static wm_status count_use(wm_plan *plan, const wm_tensor *tensor, size_t group, size_t *latest)
{
    size_t position = tensor->tied_to ? wm_catalog_position(&plan->model->catalog,
                                                            wm_tensor_text(tensor->tied_to))
                                      : WM_TABLE_ABSENT;
    size_t *used =
        &latest[position != WM_TABLE_ABSENT
                    ? position
                    : wm_catalog_position(&plan->model->catalog, wm_tensor_text(tensor))];
    if (!*used) {
        plan->weights_before[group + 1] += tensor->bytes;
    } else if (*used - 1 != group) {
        TRY_ALLOC(
            VECTOR_PUSH(plan->arena, &plan->repeats, (wm_repeat){*used - 1, group, tensor->bytes}),
            plan->error);
    }
    *used = group + 1;
    return WM_STATUS_OK;
}

/* A decoder that shares its encoder's embedding needs it too. */
static wm_status embed_for_decoder(wm_plan *plan)
{
    if (!wm_ends_with(plan->embedding->name, WM_SHARED_EMBEDDING) &&
        strcmp(plan->embedding->name, "token_embd.weight") != 0) {
        return WM_STATUS_OK;
    }
    for (size_t i = 2; i <= plan->layer_count; i++) {
        wm_plan_group *group = &plan->groups[i];
        if (wm_globs_match(GLOBS("*decoder.*", "dec.*"), wm_layer_name(group->layer))) {
            TRY_ALLOC(largest_match(wm_layers_embeddings(plan->layers),
                                    GLOBS("*" WM_DECODER_EMBEDDING ".weight")) ||
                          VECTOR_PUSH(plan->arena, &group->non_layer, plan->embedding),
                      plan->error);
            break;
        }
    }
    return WM_STATUS_OK;
}

static wm_status repeat_embedding(wm_plan *plan)
{
    if (!plan->embedding) {
        return WM_STATUS_OK;
    }
    plan->lacks_head =
        !largest_match(wm_layers_rest(plan->layers), wm_head_names) && may_tie_head(plan);
    if (plan->lacks_head) {
        wm_plan_group *last = &plan->groups[plan->layer_count + 1];
        TRY_ALLOC(VECTOR_PUSH(plan->arena, &last->non_layer, plan->embedding), plan->error);
    }
    return embed_for_decoder(plan);
}

/* cake's master runs all that is outside the layers. */
static wm_status give_rest_to_master(wm_plan *plan)
{
    wm_plan_group *master = &plan->groups[0];
    for (wm_plan_group *group = master + 1; group <= master + plan->layer_count + 1; group++) {
        TRY_ALLOC(VECTOR_APPEND(plan->arena, &master->non_layer, &group->non_layer), plan->error);
        group->non_layer.count = 0;
    }
    WM_ASSUME(plan, "%s runs cake's master, which holds the embedding and the head",
              plan->options.nodes[0].name);
    return WM_STATUS_OK;
}

static wm_status add_up(wm_plan *plan)
{
    size_t count = plan->layer_count + 2;
    size_t *latest = ARENA_ARRAY(plan->arena, size_t, wm_model_tensor_count(plan->model));
    plan->weights_before = ARENA_ARRAY(plan->arena, uint64_t, (uint64_t)count + 1);
    TRY_ALLOC(latest && plan->weights_before, plan->error);
    for (size_t group = 0; group < count; group++) {
        plan->weights_before[group + 1] = plan->weights_before[group];
        for (size_t i = 0; i < wm_group_size(&plan->groups[group]); i++) {
            TRY(count_use(plan, wm_group_tensor(&plan->groups[group], i), group, latest));
        }
    }
    if (plan->lacks_head) {
        WM_ASSUME(plan, "the head is tied to %s, so the %s holds that too", plan->embedding->name,
                  plan->options.flags & WM_PLAN_FILL ? "node with the head" : "last node");
    } else if (plan->repeats.count) {
        WM_ASSUME(plan, "tied tensors count on each node that uses them");
    }
    return WM_STATUS_OK;
}

wm_status wm_measure_weights(wm_plan *plan)
{
    const wm_model *source = plan->source;
    /* Files beside a ggml file describe another model, or other names. */
    if (!wm_format_has(&source->catalog, WM_FORMAT_OWN_SETTINGS)) {
        TRY(wm_sidecar_settings(&source->settings, plan->arena, "config.json", &plan->config,
                                plan->error));
    }
    TRY(find_layers(plan));
    const wm_model *sized = wm_model_find(plan->model, "token_embd.weight") ? plan->model : source;
    TRY(wm_config_of(sized, plan->arena, &plan->settings, plan->error));
    plan->embedding = largest_match(wm_layers_embeddings(plan->layers), wm_embedding_names);
    if (plan->options.topology) {
        TRY(give_rest_to_master(plan));
    } else {
        TRY(repeat_embedding(plan));
    }
    return add_up(plan);
}
