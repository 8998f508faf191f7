/* The bytes of each group's weights and of each layer's cache. */
#include <stdio.h>

#include "base/checked.h"
#include "convert/conversion.h"
#include "family/cache.h"
#include "model/layer_name.h"
#include "model/sidecar.h"
#include "plan/plan.h"

#define ASSUME(plan, ...)                               \
    wm_report_say((plan)->report, &(plan)->assumptions, \
                  wm_report_format((plan)->report, __VA_ARGS__))

/* The stack that decodes text: the longest of those that are no tower and no encoder. */
static const char *main_stack(const wm_layers *layers)
{
    const char *longest = "";
    for (size_t i = 0, run = 0, most = 0; i < wm_layers_count(layers); i++) {
        const char *stack = wm_layer_stack(wm_layers_get(layers, i));
        run = i && stack == wm_layer_stack(wm_layers_get(layers, i - 1)) ? run + 1 : 1;
        if (run > most && (wm_stack_rank(stack) == wm_stack_rank("") || !*longest)) {
            most = wm_stack_rank(stack) == wm_stack_rank("") ? run : 0;
            longest = stack;
        }
    }
    return longest;
}

static wm_status preview_conversion(wm_plan *plan, bool *renamed)
{
    const wm_model *source = plan->model;
    wm_convert_options options = {.quant = plan->options.quant, .size = plan->options.size};
    const char *option = options.quant
                             ? wm_arena_format(plan->arena, "--quant %s", options.quant)
                             : wm_arena_format(plan->arena, "--size %" PRIu64, options.size);
    TRY_ALLOC(option, plan->error);
    wm_error problem;
    wm_status status = wm_preview_gguf(plan->arena, source, &options, &plan->model, &problem);
    *renamed = !status && !wm_format_has(&source->catalog, WM_FORMAT_GGUF_KEYS);
    if (status == WM_ERR_UNSUPPORTED && options.quant) {
        ASSUME(plan,
               "sizes are those of 'convert --dequantize --container-only %s', since weightmap "
               "cannot make a GGUF that runs of this model",
               option);
        options.flags = WM_CONVERT_CONTAINER_ONLY;
        return wm_preview_gguf(plan->arena, source, &options, &plan->model, plan->error);
    }
    ASSUME(plan, "sizes are those of 'convert %s'%s", option,
           options.size ? ", but that here the tensors also get the bytes of its header" : "");
    if (!status && options.size && wm_model_bytes(plan->model) > options.size) {
        return FAIL(plan->error, WM_ERR_ARGUMENT,
                    "the tensors of %s do not fit in %s. The least that can be met is --size "
                    "%" PRIu64 ".",
                    source->catalog.files.items[0], wm_size_words(options.size).text,
                    wm_model_bytes(plan->model));
    }
    return status ? FAIL(plan->error, status, "%s", problem.message) : WM_STATUS_OK;
}

static wm_status find_layers(wm_plan *plan)
{
    const wm_layers *original;
    bool renamed = false;
    TRY(wm_layers_in(plan->arena, plan->model, &original, plan->error));
    plan->layers = original;
    if (wm_plans_gguf(&plan->options)) {
        TRY(preview_conversion(plan, &renamed));
        TRY(wm_layers_in(plan->arena, plan->model, &plan->layers, plan->error));
    } else {
        ASSUME(plan, "weights stay as they are stored");
    }
    plan->layer_count = wm_layers_count(plan->layers);
    plan->layer_names = ARENA_ARRAY(plan->arena, const char *, plan->layer_count);
    TRY_ALLOC(plan->layer_names, plan->error);
    const char *stack = main_stack(original);
    for (size_t i = 0; i < plan->layer_count; i++) {
        const wm_layer *layer = wm_layers_get(plan->layers, i);
        plan->layer_names[i] =
            renamed ? wm_arena_format(plan->arena, "%s.%" PRId64, stack, wm_layer_number(layer))
                    : wm_layer_name(layer);
        TRY_ALLOC(plan->layer_names[i], plan->error);
    }
    return WM_STATUS_OK;
}

static const wm_tensor *largest_match(const wm_layer *group, const char *const *globs, size_t count)
{
    const wm_tensor *largest = NULL;
    for (size_t i = 0; i < wm_layer_tensor_count(group); i++) {
        const wm_tensor *tensor = wm_layer_tensor(group, i);
        if (wm_any_glob_matches(globs, count, tensor->name) &&
            (!largest || tensor->bytes > largest->bytes)) {
            largest = tensor;
        }
    }
    return largest;
}

static const wm_tensor *token_embedding(const wm_plan *plan)
{
    static const char *const globs[] = {
        "*embed_tokens.weight",    "*wte.weight",      "token_embd.weight",    "*shared.weight",
        "*word_embeddings.weight", "*embed_in.weight", "tok_embeddings.weight"};
    return largest_match(wm_layers_embeddings(plan->layers), globs, COUNT_OF(globs));
}

/* Whether the model predicts tokens, with the embedding if it has no head of its own. */
static bool may_tie_head(const wm_plan *plan, const wm_config *config)
{
    static const char *const classes[] = {"*CausalLM", "*LMHead*", "*ConditionalGeneration",
                                          "*MaskedLM"};
    if (config->source == WM_CONFIG_GGUF && wm_model_find(plan->model, "token_embd.weight")) {
        /* llama.cpp has this key for models that only embed. */
        return wm_value_flag(wm_config_get(config, "is_causal"), true) &&
               !(config->family && config->family->flags & WM_FAMILY_ENCODER);
    }
    const wm_value *tied = wm_value_find(plan->config, "tie_word_embeddings");
    const wm_value *named = wm_value_find(plan->config, "architectures");
    const char *class =
        wm_value_count(named) ? wm_value_string(wm_value_item(named, 0, NULL)) : NULL;
    tied = tied ? tied
                : wm_value_find(wm_value_find(plan->config, "text_config"), "tie_word_embeddings");
    if (tied && !wm_value_bool(tied)) {
        return false;
    }
    return class ? wm_any_glob_matches(classes, COUNT_OF(classes), class) : tied != NULL;
}

/* `latest` is, by the position of a storage's first name, the last group that used it, plus one. */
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

static wm_status measure_weights(wm_plan *plan, const wm_config *config)
{
    static const char *const heads[] = {"*lm_head.*",      "output.weight",
                                        "*embed_out.*",    "head.*",
                                        "*output_layer.*", "*predictions.decoder.weight",
                                        "*proj_out.*"};
    size_t groups = plan->layer_count + 2;
    size_t *latest = ARENA_ARRAY(plan->arena, size_t, wm_model_tensor_count(plan->model));
    plan->weights_before = ARENA_ARRAY(plan->arena, uint64_t, (uint64_t)groups + 1);
    TRY_ALLOC(latest && plan->weights_before, plan->error);
    for (size_t group = 0; group < groups; group++) {
        const wm_layer *members = wm_layers_group(plan->layers, group);
        plan->weights_before[group + 1] = plan->weights_before[group];
        for (size_t i = 0; i < wm_layer_tensor_count(members); i++) {
            TRY(count_use(plan, wm_layer_tensor(members, i), group, latest));
        }
    }
    if (!largest_match(wm_layers_rest(plan->layers), heads, COUNT_OF(heads)) &&
        may_tie_head(plan, config)) {
        plan->tied_head = token_embedding(plan);
    }
    TRY(plan->tied_head ? count_use(plan, plan->tied_head, groups - 1, latest) : WM_STATUS_OK);
    if (plan->tied_head) {
        ASSUME(plan, "the head is tied to %s, so the last node holds that too",
               plan->tied_head->name);
    } else if (plan->repeats.count) {
        ASSUME(plan, "tied tensors count on each node that uses them");
    }
    return WM_STATUS_OK;
}

/* llama.cpp caches F16, and transformers the model's own dtype. */
static wm_dtype cache_dtype(const wm_plan *plan)
{
    if (plan->options.kv_dtype) {
        return plan->options.kv_dtype;
    }
    if (wm_plans_gguf(&plan->options) ||
        wm_format_has(&plan->model->catalog, WM_FORMAT_OWN_SETTINGS)) {
        return WM_DTYPE_F16;
    }
    const wm_value *named =
        wm_value_find(plan->config, wm_value_find(plan->config, "dtype") ? "dtype" : "torch_dtype");
    const char *name = wm_value_string(named);
    if (name) {
        return strcmp(name, "float32") == 0    ? WM_DTYPE_F32
               : strcmp(name, "bfloat16") == 0 ? WM_DTYPE_BF16
                                               : WM_DTYPE_F16;
    }
    const wm_tensor *embedding = token_embedding(plan);
    return embedding && (embedding->dtype == WM_DTYPE_F32 || embedding->dtype == WM_DTYPE_BF16)
               ? embedding->dtype
               : WM_DTYPE_F16;
}

static void describe_cache(wm_plan *plan, const wm_config *config, const wm_cache *cache,
                           const char *stack)
{
    uint64_t window = 0;
    bool has_state = false;
    for (uint64_t i = 0; i < cache->layer_count; i++) {
        window = wm_max(window, cache->layers[i].window);
        has_state = has_state || cache->layers[i].state;
    }
    char sliding[80] = "";
    if (window) {
        snprintf(sliding, sizeof sliding, ", and at most %" PRIu64 " tokens in a sliding layer",
                 window);
    }
    bool is_latent = config->family->flags & WM_FAMILY_LATENT_CACHE;
    ASSUME(plan, "the KV cache is for one sequence of %" PRIu64 " tokens in %s, in %s: %s%s%s",
           plan->options.context, wm_dtypes[cache_dtype(plan)].name, stack,
           is_latent ? "the latent form" : "a key and a value for each KV head", sliding,
           has_state ? "; a recurrent layer keeps its state in F32" : "");
}

/* False if that is beyond counting. */
static bool count_cache(const wm_plan *plan, const wm_layer_cache *layer, uint64_t *bytes)
{
    const wm_dtype_info *type = &wm_dtypes[cache_dtype(plan)];
    uint64_t context = plan->options.context;
    uint64_t values;
    return wm_multiply(layer->values, layer->window ? wm_min(context, layer->window) : context,
                       &values) &&
           wm_multiply(wm_divide_up(values, type->block_values), type->block_bytes, bytes) &&
           wm_add(*bytes, layer->state * sizeof(float), bytes);
}

static wm_status measure_cache(wm_plan *plan, const wm_config *config)
{
    uint64_t context = plan->options.context;
    plan->cache_before = ARENA_ARRAY(plan->arena, uint64_t, (uint64_t)plan->layer_count + 1);
    TRY_ALLOC(plan->cache_before, plan->error);
    plan->cache_is_known = !context;
    if (!context) {
        ASSUME(plan, "there is no KV cache; --context adds one");
        return WM_STATUS_OK;
    }
    wm_cache cache;
    const char *stack = main_stack(plan->layers);
    TRY(wm_measure_layer_caches(config, &cache, plan->error));
    plan->cache_is_known = cache.layer_count && plan->layer_count;
    if (!plan->cache_is_known) {
        wm_report_warn(plan->report,
                       "the KV cache is unknown for the architecture '%s' of %s, so the plan is "
                       "for the weights alone; allow for the cache with --reserve",
                       config->name ? config->name : "(none given)",
                       config->catalog->files.items[0]);
        ASSUME(plan, "the KV cache is unknown, and is not counted");
        return WM_STATUS_OK;
    }
    for (size_t i = 0; i < plan->layer_count; i++) {
        const wm_layer *layer = wm_layers_get(plan->layers, i);
        uint64_t number = (uint64_t)wm_layer_number(layer);
        bool has_cache = wm_layer_stack(layer) == stack && number < cache.layer_count;
        uint64_t bytes = 0;
        if ((has_cache && !count_cache(plan, &cache.layers[number], &bytes)) ||
            !wm_add(plan->cache_before[i], bytes, &plan->cache_before[i + 1])) {
            return FAIL(plan->error, WM_ERR_ARGUMENT,
                        "the KV cache for %" PRIu64 " tokens is beyond counting. Check --context.",
                        context);
        }
    }
    describe_cache(plan, config, &cache, stack);
    return WM_STATUS_OK;
}

wm_status wm_measure_groups(wm_plan *plan)
{
    const wm_model *source = plan->model;
    /* Whatever lies beside a ggml file describes another model, or other names. */
    if (!wm_format_has(&source->catalog, WM_FORMAT_OWN_SETTINGS)) {
        TRY(wm_sidecar_settings(&source->settings, plan->arena, "config.json", &plan->config,
                                plan->error));
    }
    TRY(find_layers(plan));
    const wm_model *sized = wm_model_find(plan->model, "token_embd.weight") ? plan->model : source;
    wm_config config = {
        .arena = plan->arena, .catalog = &sized->catalog, .metadata = &sized->metadata};
    TRY(wm_read_config(&config, plan->error));
    TRY(measure_weights(plan, &config));
    TRY(measure_cache(plan, &config));
    if (plan->options.reserve) {
        ASSUME(plan, "%s on each node is kept for activations and the runtime",
               wm_size_words(plan->options.reserve).text);
    } else {
        ASSUME(plan, "nothing is kept for activations and the runtime; --reserve does that");
    }
    return WM_STATUS_OK;
}
