/* Groups a model's tensors into layers. A layer is a stack and a number. */
#include "base/arguments.h"
#include "base/sort.h"
#include "catalog/layer_name.h"
#include "catalog/model.h"
#include "catalog/order.h"
#include "os/parallel.h"

enum {
    MIN_PARALLEL_TENSORS = 20000
};

typedef struct stack {
    const char *name;
    uint64_t rank;
    /* False for a plain nn.Sequential, such as a projector, whose members have no submodules. */
    bool holds_layers;
} stack;

struct wm_layer {
    wm_text name;
    stack *stack;
    int64_t number;
    uint64_t bytes;
    const wm_tensor **tensors;
    size_t count;
    bool is_wrapper; /* it has a stack within it, and so is no layer itself */
};

struct wm_layers {
    wm_owner owner;
    VECTOR(wm_layer *) layers;
    wm_layer embeddings;
    wm_layer rest;
    stack no_stack;
};

typedef struct grouping {
    wm_layers *result;
    wm_arena *arena;
    const wm_text *prefix;
    uint64_t number_limit;
    wm_name_set layer_names; /* numbered as result->layers is until it is sorted */
    wm_name_set stack_names;
    VECTOR(stack *) stacks;
    const wm_layer *certain; /* the latest layer; any name that begins with its name is in it */
    bool any_holds_layers;
    const wm_tensor **all; /* each group's tensors are a range of these */
    const void **spare;    /* scratch of the same length, for sorting */
} grouping;

static stack *intern_stack(grouping *self, wm_text name)
{
    size_t position = wm_name_set_add(&self->stack_names, self->arena, name);
    if (position < self->stacks.count) {
        return self->stacks.items[position];
    }
    stack *made = position == WM_TABLE_ABSENT ? NULL : ARENA_NEW(self->arena, stack);
    if (!made || !VECTOR_PUSH(self->arena, &self->stacks, made)) {
        return NULL;
    }
    made->name = self->stack_names.items[position].data;
    made->rank = wm_stack_rank(made->name);
    return made;
}

static wm_layer *intern_layer(grouping *self, const char *name, const wm_layer_name_parts *parts)
{
    size_t position =
        wm_name_set_add(&self->layer_names, self->arena, (wm_text){name, parts->size});
    if (position < self->result->layers.count) {
        return self->result->layers.items[position];
    }
    wm_layer *made = position == WM_TABLE_ABSENT ? NULL : ARENA_NEW(self->arena, wm_layer);
    if (!made || !VECTOR_PUSH(self->arena, &self->result->layers, made)) {
        return NULL;
    }
    made->name = self->layer_names.items[position];
    made->number = (int64_t)parts->number;
    made->stack = intern_stack(self, (wm_text){name, parts->stack_size});
    return made->stack ? made : NULL;
}

/* Sets *layer to the layer that the tensor's name suggests, or to NULL. */
static wm_status place(grouping *self, const wm_tensor *tensor, wm_layer **layer, wm_error *error)
{
    wm_layer_name_parts parts;
    *layer = NULL;
    if (!wm_parse_layer_name(tensor->name, self->prefix, &parts) ||
        parts.number >= self->number_limit ||
        (!self->prefix && wm_optimizer_key_size(tensor->name))) {
        return WM_STATUS_OK;
    }
    *layer = intern_layer(self, tensor->name, &parts);
    TRY_ALLOC(*layer, error);
    if (parts.certain || strchr(tensor->name + parts.size + 1, '.')) {
        (*layer)->stack->holds_layers = true;
        self->any_holds_layers = true;
    }
    self->certain = parts.certain ? *layer : NULL;
    return WM_STATUS_OK;
}

static bool is_in(const wm_layer *layer, const wm_tensor *tensor)
{
    size_t size = layer->name.size;
    return tensor->name_size > size && tensor->name[size] == '.' &&
           memcmp(tensor->name, layer->name.data, size) == 0;
}

static int compare_layers(const void *left, const void *right, const void *context)
{
    (void)context;
    const wm_layer *a = left;
    const wm_layer *b = right;
    if (a->stack == b->stack) {
        return (a->number > b->number) - (a->number < b->number);
    }
    if (a->stack->rank != b->stack->rank) {
        return a->stack->rank < b->stack->rank ? -1 : 1;
    }
    return wm_natural_compare(wm_text_of(a->stack->name), wm_text_of(b->stack->name), 0);
}

static size_t prefix_size(const wm_layer *layer)
{
    return layer->name.size + (layer->number >= 0);
}

static void find_wrappers(const grouping *self)
{
    for (size_t i = 0; i < self->stacks.count; i++) {
        const char *name = self->stacks.items[i]->name;
        wm_layer_name_parts parts;
        if (!self->prefix && wm_parse_layer_name(name, NULL, &parts)) {
            size_t outer = wm_name_set_find(&self->layer_names, (wm_text){name, parts.size});
            if (outer != WM_TABLE_ABSENT) {
                self->result->layers.items[outer]->is_wrapper = true;
            }
        }
    }
}

static wm_status assign(grouping *self, const wm_catalog *catalog, wm_layer **group_of,
                        wm_error *error)
{
    wm_layer *latest = NULL;
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const wm_tensor *tensor = catalog->entries.items[i].tensor;
        if (!latest || latest != self->certain || !is_in(latest, tensor)) {
            TRY(place(self, tensor, &latest, error));
        }
        group_of[i] = latest;
        if (latest) {
            latest->bytes += tensor->tied_to ? 0 : tensor->bytes;
        }
    }
    find_wrappers(self);
    for (size_t i = 0; i < catalog->entries.count; i++) {
        if (!group_of[i] || group_of[i]->is_wrapper ||
            (self->any_holds_layers && !group_of[i]->stack->holds_layers)) {
            const wm_tensor *tensor = catalog->entries.items[i].tensor;
            bool is_embedding =
                wm_is_embedding_name(tensor->name) && !wm_optimizer_key_size(tensor->name);
            group_of[i] = is_embedding ? &self->result->embeddings : &self->result->rest;
            group_of[i]->bytes += tensor->tied_to ? 0 : tensor->bytes;
        }
        group_of[i]->count++;
    }
    return WM_STATUS_OK;
}

static wm_status sort_layer(void *context, unsigned worker, uint64_t task, wm_error *error)
{
    (void)worker;
    (void)error;
    const grouping *self = context;
    const wm_layer *layer = self->result->layers.items[task];
    wm_sort_by_name(layer->tensors, layer->count, prefix_size(layer),
                    self->spare + (layer->tensors - self->all));
    return WM_STATUS_OK;
}

static wm_status group(grouping *self, const wm_catalog *catalog, wm_error *error)
{
    wm_layers *result = self->result;
    size_t total = catalog->entries.count;
    const wm_tensor **slots = wm_arena_alloc(self->arena, total * sizeof(wm_tensor *));
    wm_layer **group_of = wm_arena_alloc(self->arena, total * sizeof(wm_layer *));
    TRY_ALLOC(slots && group_of, error);
    self->all = slots;
    TRY(assign(self, catalog, group_of, error));
    for (size_t i = 0; i < total; i++) {
        wm_layer *target = group_of[i];
        if (!target->tensors) {
            target->tensors = slots;
            slots += target->count;
            target->count = 0;
        }
        target->tensors[target->count++] = catalog->entries.items[i].tensor;
    }

    const void **spare = (const void **)group_of;
    self->spare = spare;
    size_t kept = 0;
    for (size_t i = 0; i < result->layers.count; i++) {
        wm_layer *layer = result->layers.items[i];
        if (layer->count) {
            result->layers.items[kept++] = layer;
        }
    }
    result->layers.count = kept;
    unsigned threads =
        total < MIN_PARALLEL_TENSORS ? 1 : wm_thread_count(catalog->settings->options.threads);
    TRY(wm_parallel(kept, threads, sort_layer, self, error));
    wm_sort_by_name(result->embeddings.tensors, result->embeddings.count, 0, spare);
    wm_sort_by_name(result->rest.tensors, result->rest.count, 0, spare);
    wm_sort((const void **)result->layers.items, kept, spare, compare_layers, NULL);
    return WM_STATUS_OK;
}

wm_status wm_layers_find(const wm_model *model, const wm_layer_options *options, wm_layers **layers,
                         wm_error *error)
{
    REQUIRE(layers, "the place for the layers", error);
    *layers = NULL;
    REQUIRE(model, "the model", error);
    wm_layer_options chosen;
    TRY(wm_options_copy(&chosen, sizeof chosen, options, error));
    wm_text prefix = wm_text_of(chosen.prefix ? chosen.prefix : "");
    prefix.size -= wm_text_ends(prefix, ".");

    wm_layers *result = wm_owner_new(sizeof *result);
    TRY_ALLOC(result, error);
    result->no_stack.name = "";
    result->embeddings = (wm_layer){.name = {"", 0}, .stack = &result->no_stack, .number = -1};
    result->rest = result->embeddings;
    grouping self = {
        .result = result,
        .arena = &result->owner.arena,
        .prefix = chosen.prefix ? &prefix : NULL,
        .number_limit = chosen.count ? chosen.count : UINT64_MAX,
    };
    wm_status status = wm_owner_hold(self.arena, model->settings.owner)
                           ? group(&self, &model->catalog, error)
                           : FAIL_MEMORY(error);
    if (status) {
        wm_layers_release(result);
        return status;
    }
    *layers = result;
    return WM_STATUS_OK;
}

void wm_layers_release(wm_layers *layers)
{
    if (layers) {
        wm_owner_release(&layers->owner);
    }
}

static void release_layers(void *layers)
{
    wm_layers_release(layers);
}

wm_status wm_layers_in(wm_arena *arena, const wm_model *model, const wm_layers **layers,
                       wm_error *error)
{
    wm_layers *found;
    TRY(wm_layers_find(model, NULL, &found, error));
    TRY_ALLOC(wm_arena_defer(arena, release_layers, found), error);
    *layers = found;
    return WM_STATUS_OK;
}

size_t wm_layers_count(const wm_layers *layers)
{
    return layers ? layers->layers.count : 0;
}

const wm_layer *wm_layers_get(const wm_layers *layers, size_t index)
{
    return layers && index < layers->layers.count ? layers->layers.items[index] : NULL;
}

const wm_layer *wm_layers_embeddings(const wm_layers *layers)
{
    return layers ? &layers->embeddings : NULL;
}

const wm_layer *wm_layers_rest(const wm_layers *layers)
{
    return layers ? &layers->rest : NULL;
}

const wm_layer *wm_layers_group(const wm_layers *layers, size_t group)
{
    return !group                         ? &layers->embeddings
           : group > layers->layers.count ? &layers->rest
                                          : layers->layers.items[group - 1];
}

const char *wm_layer_name(const wm_layer *layer)
{
    return layer ? layer->name.data : NULL;
}

const char *wm_layer_stack(const wm_layer *layer)
{
    return layer ? layer->stack->name : NULL;
}

int64_t wm_layer_number(const wm_layer *layer)
{
    return layer ? layer->number : 0;
}

uint64_t wm_layer_bytes(const wm_layer *layer)
{
    return layer ? layer->bytes : 0;
}

size_t wm_layer_tensor_count(const wm_layer *layer)
{
    return layer ? layer->count : 0;
}

const wm_tensor *wm_layer_tensor(const wm_layer *layer, size_t index)
{
    return layer && index < layer->count ? layer->tensors[index] : NULL;
}

const char *wm_layer_short_name(const wm_layer *layer, size_t index)
{
    return layer && index < layer->count ? layer->tensors[index]->name + prefix_size(layer) : NULL;
}

const wm_tensor *wm_layer_find(const wm_layer *layer, const char *short_name)
{
    for (size_t i = 0; layer && short_name && i < layer->count; i++) {
        if (strcmp(wm_layer_short_name(layer, i), short_name) == 0) {
            return layer->tensors[i];
        }
    }
    return NULL;
}
