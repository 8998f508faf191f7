/* Places a GGUF as llama.cpp does. The embeddings stay in the host's memory. -ngl takes layers from
 * the end, with the head as one more, and --tensor-split assigns those to the GPUs in order.
 * --n-cpu-moe leaves the experts of the first layers with the host. RPC servers count as GPUs, and
 * come before the local ones.
 *
 * Weights and caches are exact. A compute buffer is estimated as the largest of three peaks in a
 * batch: a layer's largest activations, the cast of the attention mask to F16, and the logits. */
#include "base/checked.h"
#include "family/roles.h"
#include "plan/partition.h"
#include "plan/plan.h"

enum {
    DEFAULT_CONTEXT = 4096,
    CACHE_STEP = 256,
    BATCH = 512,
    BATCH_BYTES = BATCH * sizeof(float), /* for each activation of a token */
    WIDEST = 1 << 24,
    MAX_EXPERTS = 1 << 12,
    LEAST_PORT = 80
};

#define MAX_BYTES ((uint64_t)1 << 60)

typedef struct usage {
    uint64_t weights;
    uint64_t cache;
    uint64_t compute;
} usage;

/* Prefix sums over the layers. */
typedef struct sums {
    uint64_t weights;
    uint64_t experts;
    uint64_t cache;
} sums;

typedef struct offloading {
    const wm_plan *plan;
    uint64_t context;
    uint64_t experts_used;
    VECTOR(wm_node) gpus;
    size_t server_count; /* among those */
    wm_node host;        /* its capacity is 0 if no node is named so */
    size_t count;        /* the layers and the head */
    sums *before;
    uint64_t input_bytes;
    uint64_t largest_tensor; /* in a layer */
    uint64_t hidden;         /* these are for one batch */
    uint64_t step;
    uint64_t mask;
    uint64_t logits;
    size_t first_on_gpu; /* these are the chosen placement */
    size_t host_experts;
} offloading;

static uint64_t padded(uint64_t tokens)
{
    return wm_divide_up(tokens, CACHE_STEP) * CACHE_STEP;
}

static uint64_t extent_of(const wm_tensor *tensor, size_t from_end)
{
    return wm_min((uint64_t)tensor->shape[tensor->rank - from_end], WIDEST);
}

/* The peak activations per token around this matrix: gate, up and their product. */
static uint64_t step_values(const offloading *self, const wm_tensor *tensor, wm_purpose purpose)
{
    if (purpose.role != WM_ROLE_FEED_FORWARD && purpose.role != WM_ROLE_EXPERT) {
        return 3 * extent_of(tensor, 2);
    }
    if (purpose.matrix_kind != WM_MATRIX_DOWN || wm_ends_with(tensor->name, ".bias")) {
        return 0;
    }
    if (purpose.role == WM_ROLE_FEED_FORWARD) {
        return 3 * extent_of(tensor, 1);
    }
    uint64_t width = extent_of(tensor, 2);
    return wm_min(self->experts_used, MAX_EXPERTS) *
           (width + wm_max(3 * extent_of(tensor, 1), width));
}

static void measure_layer(offloading *self, const wm_layer *layer, sums *total)
{
    for (size_t i = 0; i < wm_layer_tensor_count(layer); i++) {
        const wm_tensor *tensor = wm_layer_tensor(layer, i);
        wm_purpose purpose = wm_standard_purpose(tensor->name);
        total->weights += tensor->bytes;
        total->experts += purpose.role == WM_ROLE_EXPERT ? tensor->bytes : 0;
        self->largest_tensor = wm_max(self->largest_tensor, tensor->bytes);
        if (tensor->rank >= 2 && !strstr(tensor->name, "conv1d")) {
            self->step = wm_max(self->step, BATCH_BYTES * step_values(self, tensor, purpose));
        }
    }
}

/* Measures the tensors outside the layers, and returns the bytes that go with the head. */
static uint64_t measure_non_layers(offloading *self)
{
    const wm_plan *plan = self->plan;
    const wm_layer *outside[] = {wm_layers_embeddings(plan->layers), wm_layers_rest(plan->layers)};
    uint64_t head = plan->lacks_head ? plan->embedding->bytes : 0;
    for (size_t side = 0; side < COUNT_OF(outside); side++) {
        for (size_t i = 0; i < wm_layer_tensor_count(outside[side]); i++) {
            const wm_tensor *tensor = wm_layer_tensor(outside[side], i);
            if (wm_standard_purpose(tensor->name).role == WM_ROLE_EMBEDDING) {
                self->input_bytes += tensor->bytes;
            } else {
                head += tensor->bytes;
            }
        }
    }
    self->hidden = BATCH_BYTES * extent_of(plan->embedding, 1);
    self->logits = BATCH_BYTES * extent_of(plan->embedding, 2) + 2 * self->hidden;
    return head;
}

/* False on overflow. */
static bool measure(offloading *self)
{
    const wm_plan *plan = self->plan;
    uint64_t whole = padded(self->context);
    uint64_t sliding = 0;
    for (size_t i = 0; i < plan->layer_count; i++) {
        const wm_plan_group *group = &plan->groups[i + 1];
        sums *total = &self->before[i + 1];
        *total = self->before[i];
        /* An MTP layer counts in -ngl, but is loaded only for drafting. */
        if (i >= plan->settings.hparams.layer_count) {
            continue;
        }
        uint64_t tokens = whole;
        uint64_t bytes;
        if (group->cache->window) {
            tokens = sliding = padded(wm_min(whole, wm_min(group->cache->window, whole) + BATCH));
        }
        measure_layer(self, group->layer, total);
        if (!wm_count_cache(plan, group->cache, tokens, whole, &bytes) ||
            !wm_add(total->cache, bytes, &total->cache)) {
            return false;
        }
    }
    sums *total = &self->before[self->count];
    *total = self->before[plan->layer_count];
    total->weights += measure_non_layers(self);
    self->mask = BATCH_BYTES * (whole + sliding);
    self->step += 3 * self->hidden;
    return total->cache < MAX_BYTES && total->weights < MAX_BYTES &&
           plan->options.reserve < MAX_BYTES;
}

static bool uses_gpus(const offloading *self)
{
    return self->first_on_gpu < self->count;
}

static uint64_t host_expert_bytes(const offloading *self, size_t first, size_t end)
{
    return self->before[wm_min(end, self->host_experts)].experts -
           self->before[wm_min(first, self->host_experts)].experts;
}

static usage usage_of(const offloading *self, size_t first, size_t end, bool casts_mask)
{
    usage used = {self->before[end].weights - self->before[first].weights,
                  self->before[end].cache - self->before[first].cache, 0};
    if (first < end && first + 1 < self->count) {
        used.compute =
            self->mask / 2 + wm_max(self->step, casts_mask ? self->mask + 4 * self->hidden : 0);
    }
    if (first < end && end == self->count) {
        used.compute = wm_max(used.compute, self->logits);
    }
    return used;
}

/* `first` and `end` count from the first layer on a GPU. */
static usage usage_of_gpu(const offloading *self, size_t gpu, size_t first, size_t end)
{
    size_t start = self->first_on_gpu;
    usage used = usage_of(self, start + first, start + end, !first);
    used.weights -= host_expert_bytes(self, start + first, start + end);
    /* For prompt processing, the host's weights are copied to the first GPU one at a time. */
    if (!gpu && uses_gpus(self) && (start || self->host_experts)) {
        used.compute = wm_max(used.compute, self->step + self->largest_tensor);
    }
    return used;
}

static usage usage_of_host(const offloading *self)
{
    size_t end = self->first_on_gpu;
    usage used = usage_of(self, 0, end, true);
    used.weights += self->input_bytes + host_expert_bytes(self, end, self->count);
    if (end == self->count && self->plan->lacks_head) {
        used.weights -= self->plan->embedding->bytes;
    }
    /* The inputs then have a buffer of their own. */
    if (uses_gpus(self)) {
        used.compute = self->mask + 2 * self->hidden + (end ? self->step : 0);
    }
    return used;
}

static uint64_t total_of(usage used)
{
    return used.weights + used.cache + used.compute;
}

static uint64_t load_on(const void *context, size_t gpu, size_t first, size_t end)
{
    const offloading *self = context;
    return total_of(usage_of_gpu(self, gpu, first, end)) + self->plan->options.reserve;
}

/* Each move gives the host one more layer's experts, and after those one more layer. */
static wm_partition move_to_host(offloading *self, size_t moves)
{
    size_t with_experts = self->before[self->count].experts ? self->count - 1 : 0;
    self->host_experts = (size_t)wm_min(moves, with_experts);
    self->first_on_gpu = moves - self->host_experts;
    const bool *is_joined = self->plan->is_joined + 1;
    while (uses_gpus(self) && is_joined[self->first_on_gpu]) {
        self->first_on_gpu++;
    }
    return (wm_partition){self->gpus.items,
                          self->gpus.count,
                          self->count - self->first_on_gpu,
                          load_on,
                          self,
                          is_joined + self->first_on_gpu};
}

/* Finds the fewest moves to the host that let the GPUs hold the rest. */
static wm_status choose(offloading *self, wm_arena *arena, size_t **starts)
{
    size_t least = 0;
    size_t most = self->count + (self->before[self->count].experts ? self->count - 1 : 0);
    *starts = ARENA_ARRAY(arena, size_t, (uint64_t)self->gpus.count + 1);
    TRY_ALLOC(*starts, self->plan->error);
    if (!self->gpus.count) {
        self->first_on_gpu = self->count;
        return WM_STATUS_OK;
    }
    /* The first move also costs GPU memory, so zero is tried before the bisection. */
    for (size_t trial = 0; least < most; trial = least + (most - least) / 2) {
        wm_partition problem = move_to_host(self, trial);
        if (wm_partition_fill(&problem, *starts)) {
            most = trial;
        } else {
            least = trial + 1;
        }
    }
    wm_partition problem = move_to_host(self, least);
    if (self->plan->options.flags & WM_PLAN_FILL) {
        wm_partition_fill(&problem, *starts);
        return WM_STATUS_OK;
    }
    return wm_partition_solve(&problem, arena, starts, self->plan->error);
}

static wm_value arguments_for(const offloading *self, const size_t *starts)
{
    const wm_plan *plan = self->plan;
    wm_builder arguments = {.arena = plan->arena};
    size_t on_gpus = self->count - self->first_on_gpu;
    wm_builder_format(&arguments, "-c %" PRIu64 " -np 1 -ngl %zu", self->context, on_gpus);
    for (size_t i = 0; on_gpus && i < self->server_count; i++) {
        wm_builder_format(&arguments, "%s%s", i ? "," : " --rpc ", self->gpus.items[i].name);
    }
    bool has_several = self->gpus.count > 1 || self->server_count;
    for (size_t i = 0; on_gpus && has_several && i < self->gpus.count; i++) {
        wm_builder_format(&arguments, "%s%zu", i ? "," : " --tensor-split ",
                          starts[i + 1] - starts[i]);
    }
    if (!on_gpus && self->gpus.count) {
        wm_builder_string(&arguments, " --device none");
    }
    if (on_gpus && self->host_experts) {
        wm_builder_format(&arguments, " --n-cpu-moe %zu", self->host_experts);
    }
    if (plan->options.kv_dtype) {
        const char *type = wm_arena_lower_case(plan->arena, wm_dtypes[plan->options.kv_dtype].name);
        arguments.failed |= !type;
        wm_builder_format(&arguments, " -ctk %s -ctv %s", type ? type : "", type ? type : "");
    }
    plan->report->failed |= arguments.failed;
    return wm_string_value((wm_text){arguments.items, arguments.count});
}

/* It has the layers from `first` to `end`, of which the head is the last. */
static uint64_t report_device(const offloading *self, const wm_node *node, size_t first, size_t end,
                              usage used, wm_list *rows)
{
    const wm_plan *plan = self->plan;
    wm_report *report = plan->report;
    wm_list layers = {0};
    wm_list others = {0};
    for (size_t i = first; i < wm_min(end, plan->layer_count); i++) {
        wm_report_push(report, &layers, wm_name_value(plan->groups[i + 1].name));
    }
    const wm_plan_group *ends[] = {plan->groups, plan->groups + self->count};
    const bool holds[] = {node == &self->host, first < end && end == self->count};
    for (size_t side = 0; side < COUNT_OF(ends); side++) {
        for (size_t i = 0; holds[side] && i < ends[side]->non_layer.count; i++) {
            wm_report_push(report, &others, wm_name_value(ends[side]->non_layer.items[i]->name));
        }
    }
    uint64_t load = node->capacity ? total_of(used) + plan->options.reserve : 0;
    wm_report_push(
        report, rows,
        RECORD(report, {"name", wm_report_format(report, "%s", node->name)},
               {"capacity_bytes", node->capacity ? wm_uint_value(node->capacity) : (wm_value){0}},
               {"layer_count", wm_uint_value(end - first)}, {"layers", wm_list_value(&layers)},
               {"other_tensors", wm_list_value(&others)},
               {"weight_bytes", wm_uint_value(used.weights)},
               {"kv_bytes", wm_uint_value(used.cache)},
               {"compute_bytes", wm_uint_value(used.compute)},
               {"reserve_bytes", wm_uint_value(plan->options.reserve)},
               {"total_bytes", wm_uint_value(total_of(used))},
               {"shortfall_bytes", wm_uint_value(load - wm_min(load, node->capacity))}));
    return total_of(used);
}

static wm_value describe(const offloading *self, const size_t *starts, bool fits)
{
    wm_list rows = {0};
    uint64_t total = 0;
    size_t first = self->first_on_gpu;
    for (size_t i = 0; i < self->gpus.count; i++) {
        total += report_device(self, &self->gpus.items[i], first + starts[i], first + starts[i + 1],
                               usage_of_gpu(self, i, starts[i], starts[i + 1]), &rows);
    }
    total += report_device(self, &self->host, 0, first, usage_of_host(self), &rows);
    return RECORD(self->plan->report, {"fits", wm_bool_value(fits)},
                  {"arguments", arguments_for(self, starts)}, {"devices", wm_list_value(&rows)},
                  {"total_bytes", wm_uint_value(total)});
}

static bool is_cache_type(wm_dtype dtype)
{
    return !dtype || wm_globs_match(GLOBS("F32", "F16", "BF16", "Q8_0", "Q[45]_[01]", "IQ4_NL"),
                                    wm_dtypes[dtype].name);
}

/* A whole decoder, with the cache of every layer known. */
static bool is_plannable(const wm_plan *plan)
{
    const wm_config *config = &plan->settings;
    bool is_whole = plan->embedding && plan->embedding->rank == 2 &&
                    wm_value_uint(wm_config_key(config, "block_count")) == plan->layer_count;
    for (size_t i = 1; is_whole && i <= plan->layer_count; i++) {
        is_whole = plan->groups[i].cache || i > config->hparams.layer_count;
    }
    return is_whole && plan->cache_is_known && !(config->family->flags & WM_FAMILY_ENCODER) &&
           plan->options.context <= INT32_MAX;
}

/* HOST:PORT, which "cuda:1" is not. Such a name is safe in a command. */
static bool is_server(const wm_node *node)
{
    const char *port = node->name + strspn(node->name, "abcdefghijklmnopqrstuvwxyz"
                                                       "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_");
    uint64_t number;
    return port > node->name && wm_skip_prefix(&port, ":") && wm_parse_digits(&port, &number) &&
           !*port && number >= LEAST_PORT;
}

bool wm_plans_rpc(const wm_plan *plan)
{
    bool has_server = false;
    for (size_t i = 0; i < plan->options.node_count; i++) {
        has_server |= is_server(&plan->options.nodes[i]);
    }
    return has_server && !plan->is_for_shares && !plan->options.topology && is_plannable(plan) &&
           is_cache_type(plan->options.kv_dtype);
}

static wm_status list_devices(offloading *self, wm_arena *arena)
{
    const wm_plan *plan = self->plan;
    const wm_node *end = plan->options.nodes + plan->options.node_count;
    for (const wm_node *node = plan->options.nodes; node < end; node++) {
        TRY_ALLOC(!is_server(node) || VECTOR_PUSH(arena, &self->gpus, *node), plan->error);
    }
    self->server_count = self->gpus.count;
    for (const wm_node *node = plan->options.nodes; node < end; node++) {
        if (strcmp(node->name, "cpu") == 0 || strcmp(node->name, "disk") == 0) {
            self->host.capacity += wm_min(node->capacity, MAX_BYTES);
        } else if (!is_server(node)) {
            TRY_ALLOC(VECTOR_PUSH(arena, &self->gpus, *node), plan->error);
        }
    }
    return WM_STATUS_OK;
}

static wm_status run(offloading *self, wm_arena *arena, wm_value *value, uint64_t *shortfall)
{
    const wm_plan *plan = self->plan;
    TRY(list_devices(self, arena));
    self->before = ARENA_ARRAY(arena, sums, (uint64_t)self->count + 1);
    TRY_ALLOC(self->before, plan->error);
    if (!measure(self)) {
        *shortfall = wm_plans_rpc(plan) ? MAX_BYTES : 0;
        return WM_STATUS_OK;
    }
    size_t *starts;
    TRY(choose(self, arena, &starts));
    usage host = usage_of_host(self);
    uint64_t load = total_of(host) + plan->options.reserve;
    *shortfall = self->host.capacity ? load - wm_min(load, self->host.capacity)
                                     : host.weights + host.cache - self->input_bytes;
    if (value) {
        *value = describe(self, starts, !*shortfall);
    }
    return WM_STATUS_OK;
}

wm_status wm_plan_llama_cpp(const wm_plan *plan, wm_value *value, uint64_t *shortfall)
{
    *shortfall = 0;
    if (!is_plannable(plan)) {
        return WM_STATUS_OK;
    }
    if (!is_cache_type(plan->options.kv_dtype)) {
        if (value) {
            wm_report_diagnose(plan->report, WM_CODE_PLAN_DIFFERS,
                               "llama.cpp has no KV cache in %s, so it gets no plan",
                               wm_dtypes[plan->options.kv_dtype].name);
        }
        return WM_STATUS_OK;
    }
    offloading self = {.plan = plan,
                       .context = plan->options.context,
                       .experts_used =
                           wm_value_uint(wm_config_key(&plan->settings, "expert_used_count")),
                       .host.name = "cpu",
                       .count = plan->layer_count + 1};
    if (!self.context) {
        self.context = wm_min(DEFAULT_CONTEXT, wm_trained_context(plan));
    }
    wm_arena arena = {0};
    wm_status status = run(&self, &arena, value, shortfall);
    wm_arena_free(&arena);
    return status;
}
