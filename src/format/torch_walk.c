/* Walks the inert values of a PyTorch pickle, and names each tensor and scalar by the keys and
 * indexes that lead to it, joined with dots. A module's names are those of its state_dict. */
#include "format/torch.h"

enum {
    LONGEST_SCALAR_LIST = 64
};

typedef enum role {
    TENSOR_V1, /* (storage, offset, shape, strides) */
    TENSOR_V2, /* those, requires_grad, hooks, flags */
    TENSOR_V3, /* those, requires_grad, hooks, dtype, flags */
    QUANTISED, /* those, (scheme, scale, zero point), ... */
    DATALESS,
    WRAPPER,  /* stands for its first argument */
    SUBCLASS, /* (function, class, arguments, state) stands for function(arguments) */
    DICTIONARY,
    HARMLESS,
    FOREIGN
} role;

static const struct {
    const char *name;
    role role;
} functions[] = {
    {"torch._utils._rebuild_tensor_v2", TENSOR_V2},
    {"collections.OrderedDict", DICTIONARY},
    {"torch._utils._rebuild_parameter", WRAPPER},
    {"torch._utils._rebuild_tensor", TENSOR_V1},
    {"torch._utils._rebuild_tensor_v3", TENSOR_V3},
    {"torch._utils._rebuild_qtensor", QUANTISED},
    {"torch._utils._rebuild_meta_tensor_no_storage", DATALESS},
    {"torch._utils._rebuild_parameter_with_state", WRAPPER},
    {"torch._utils._rebuild_device_tensor_from_cpu_tensor", WRAPPER},
    {"torch.nn.parameter.Parameter", WRAPPER},
    {"torch._tensor._rebuild_from_type_v2", SUBCLASS},
    {"torch._tensor._rebuild_from_type", SUBCLASS},
    {"torch.jit._pickle.build_intlist", WRAPPER},
    {"torch.jit._pickle.build_doublelist", WRAPPER},
    {"torch.jit._pickle.build_boollist", WRAPPER},
    {"torch.jit._pickle.build_tensorlist", WRAPPER},
    {"torch.jit._pickle.restore_type_tag", WRAPPER},
    {"torch.Size", WRAPPER},
    {"torch.device", WRAPPER},
    {"builtins.set", WRAPPER},
    {"__builtin__.set", WRAPPER},
    {"torch.Tensor", HARMLESS},
    {"_codecs.encode", HARMLESS},
};

typedef struct walker {
    wm_torch *torch;
    wm_builder path;
    uint64_t depth;
    uint64_t steps;
    uint64_t name_bytes;
    bool keep_scalars; /* false inside modules and calls, where they are mere plumbing */
} walker;

static role role_of(const char *name)
{
    for (size_t i = 0; name && i < COUNT_OF(functions); i++) {
        if (strcmp(name, functions[i].name) == 0) {
            return functions[i].role;
        }
    }
    return FOREIGN;
}

bool wm_torch_knows_global(const char *name)
{
    return role_of(name) != FOREIGN || wm_torch_is_type(name);
}

static wm_status walk(walker *self, wm_pickle *value);

/* Shared values are walked once for each way to them, so the walk has limits of its own. */
static wm_status spend(walker *self, uint64_t name_bytes)
{
    const wm_torch *torch = self->torch;
    self->name_bytes += name_bytes;
    TRY(wm_catalog_limit(torch->catalog, WM_LIMIT_PICKLE_STEPS, ++self->steps, torch->file,
                         torch->error));
    return wm_catalog_limit(torch->catalog, WM_LIMIT_HEADER_BYTES, 4 * self->name_bytes,
                            torch->file, torch->error);
}

static wm_text current_name(const walker *self)
{
    return self->path.count ? (wm_text){self->path.items, self->path.count}
                            : self->torch->lone_name;
}

/* A key that is no string or integer is named by its position. */
static wm_status walk_member(walker *self, const wm_pickle *key, size_t position, wm_pickle *value)
{
    size_t before = self->path.count;
    wm_builder_string(&self->path, before ? "." : "");
    if (key && (key->kind == WM_PICKLE_STRING || key->kind == WM_PICKLE_BYTES)) {
        wm_builder_add(&self->path, key->as.text.data, key->as.text.size);
    } else {
        wm_builder_format(&self->path, "%" PRId64,
                          key && key->kind == WM_PICKLE_INT ? key->as.integer : (int64_t)position);
    }
    TRY_ALLOC(!self->path.failed, self->torch->error);
    TRY(spend(self, self->path.count - before));
    TRY(walk(self, value));
    self->path.count = before;
    return WM_STATUS_OK;
}

static wm_status walk_pairs(walker *self, const wm_pickles *pairs)
{
    for (size_t i = 0; i < pairs->count; i += 2) {
        TRY(walk_member(self, pairs->items[i], i / 2, pairs->items[i + 1]));
    }
    return WM_STATUS_OK;
}

static wm_status walk_items(walker *self, const wm_pickles *items)
{
    for (size_t i = 0; i < items->count; i++) {
        TRY(walk_member(self, NULL, i, items->items[i]));
    }
    return WM_STATUS_OK;
}

static wm_value scalar_of(const wm_pickle *value)
{
    switch (value->kind) {
    case WM_PICKLE_BOOL:
        return wm_bool_value(value->as.integer);
    case WM_PICKLE_INT:
        return wm_int_value(value->as.integer);
    case WM_PICKLE_FLOAT:
        return wm_float_value(value->as.real);
    case WM_PICKLE_STRING:
        return wm_string_value(value->as.text);
    default:
        return (wm_value){0};
    }
}

/* A shared string is stored once, but whoever prints or converts the metadata gets every copy. */
static uint64_t weight_of(const wm_value *value)
{
    uint64_t bytes = sizeof(wm_member) + (value->type == WM_VALUE_STRING ? value->count : 0);
    for (size_t i = 0; value->type == WM_VALUE_ARRAY && i < value->count; i++) {
        bytes += weight_of(&value->as.items[i]);
    }
    return bytes;
}

static wm_status add_metadata(walker *self, wm_value value)
{
    wm_catalog *catalog = self->torch->catalog;
    wm_text name = current_name(self);
    if (!self->keep_scalars || !value.type) {
        return WM_STATUS_OK;
    }
    TRY(spend(self, name.size + weight_of(&value)));
    return wm_catalog_add_metadata(catalog, wm_arena_copy(catalog->arena, name.data, name.size),
                                   value, self->torch->error);
}

/* A list of scalars is one value, and not a key for each. A long one is data, and is left out. */
static wm_status walk_sequence(walker *self, const wm_pickles *items)
{
    for (size_t i = 0; i < items->count; i++) {
        TRY(spend(self, 0));
        if (!scalar_of(items->items[i]).type) {
            return walk_items(self, items);
        }
    }
    if (!self->keep_scalars || !items->count || items->count > LONGEST_SCALAR_LIST) {
        return WM_STATUS_OK;
    }
    wm_value *scalars = ARENA_ARRAY(self->torch->catalog->arena, wm_value, items->count);
    TRY_ALLOC(scalars, self->torch->error);
    for (size_t i = 0; i < items->count; i++) {
        scalars[i] = scalar_of(items->items[i]);
    }
    return add_metadata(
        self, (wm_value){.type = WM_VALUE_ARRAY, .count = items->count, .as.items = scalars});
}

static wm_status walk_for_tensors(walker *self, wm_pickle *value)
{
    bool before = self->keep_scalars;
    self->keep_scalars = false;
    TRY(walk(self, value));
    self->keep_scalars = before;
    return WM_STATUS_OK;
}

static wm_status walk_module(walker *self, const wm_pickles *attributes)
{
    bool before = self->keep_scalars;
    self->keep_scalars = false;
    for (size_t i = 0; i < attributes->count; i += 2) {
        const char *key = wm_pickle_text(attributes->items[i], WM_PICKLE_STRING);
        bool is_register = key && (strcmp(key, "_parameters") == 0 ||
                                   strcmp(key, "_buffers") == 0 || strcmp(key, "_modules") == 0);
        TRY(is_register ? walk(self, attributes->items[i + 1])
                        : walk_member(self, attributes->items[i], i / 2, attributes->items[i + 1]));
    }
    self->keep_scalars = before;
    return WM_STATUS_OK;
}

static wm_status walk_state(walker *self, wm_pickle *state)
{
    if (wm_pickle_find(state, "_modules")) {
        return walk_module(self, &state->as.items);
    }
    /* An object with slots has two dicts of attributes, of which the first may be None. */
    const wm_pickle *slots = wm_pickle_item(state, 1);
    if (slots && slots->kind == WM_PICKLE_DICT && !wm_pickle_item(state, 2) &&
        (wm_pickle_item(state, 0)->kind == WM_PICKLE_NONE ||
         wm_pickle_item(state, 0)->kind == WM_PICKLE_DICT)) {
        TRY(walk(self, wm_pickle_item(state, 0)));
        return walk(self, wm_pickle_item(state, 1));
    }
    bool is_attributes =
        state && state->kind == WM_PICKLE_DICT && !wm_pickle_find(state, "_is_full_backward_hook");
    return is_attributes ? walk(self, state) : walk_for_tensors(self, state);
}

static wm_status add_tensor(walker *self, const wm_pickle *arguments, const wm_pickle *dtype,
                            const wm_pickle *flags)
{
    TRY(spend(self, self->path.count));
    return wm_torch_add_tensor(self->torch, current_name(self), arguments, dtype, flags);
}

static wm_status add_quantised(walker *self, const wm_pickle *arguments)
{
    wm_torch *torch = self->torch;
    const wm_pickle *scheme = wm_pickle_item(arguments, 4);
    wm_pickle scale = {.kind = WM_PICKLE_STRING, .as.text = wm_text_of("q_scale")};
    wm_pickle zero_point = {.kind = WM_PICKLE_STRING, .as.text = wm_text_of("q_zero_point")};
    TRY(add_tensor(self, arguments, NULL, NULL));
    bool before = self->keep_scalars;
    self->keep_scalars = true;
    TRY(walk_member(self, &scale, 0, wm_pickle_item(scheme, 1)));
    TRY(walk_member(self, &zero_point, 0, wm_pickle_item(scheme, 2)));
    self->keep_scalars = before;
    return wm_catalog_note(torch->catalog, torch->error,
                           "%.*s is quantised: it appears as its integers, with a q_scale and a "
                           "q_zero_point under its name",
                           TEXT_ARGS(current_name(self)));
}

static wm_status note_dataless(walker *self)
{
    wm_arena *arena = self->torch->catalog->arena;
    TRY(spend(self, self->path.count));
    const char *name = wm_arena_copy(arena, current_name(self).data, current_name(self).size);
    TRY_ALLOC(name && VECTOR_PUSH(arena, &self->torch->dataless, name), self->torch->error);
    return WM_STATUS_OK;
}

/* Python 2 passes an OrderedDict its items as a list of pairs. */
static wm_status walk_listed_pairs(walker *self, const wm_pickle *list)
{
    for (size_t i = 0; wm_pickle_item(list, i); i++) {
        const wm_pickle *pair = wm_pickle_item(list, i);
        TRY(walk_member(self, wm_pickle_item(pair, 0), i, wm_pickle_item(pair, 1)));
    }
    return WM_STATUS_OK;
}

static wm_status walk_arguments(walker *self, role what, wm_pickle *arguments)
{
    switch (what) {
    case TENSOR_V1:
        return add_tensor(self, arguments, NULL, NULL);
    case TENSOR_V2:
        return add_tensor(self, arguments, NULL, wm_pickle_item(arguments, 6));
    case TENSOR_V3:
        return add_tensor(self, arguments, wm_pickle_item(arguments, 6),
                          wm_pickle_item(arguments, 7));
    case QUANTISED:
        return add_quantised(self, arguments);
    case DATALESS:
        return note_dataless(self);
    case WRAPPER:
        return walk(self, wm_pickle_item(arguments, 0));
    case DICTIONARY:
        return walk_listed_pairs(self, wm_pickle_item(arguments, 0));
    default:
        return walk_for_tensors(self, arguments);
    }
}

static wm_status walk_call(walker *self, const wm_pickle_call *call)
{
    role what = role_of(wm_pickle_text(call->function, WM_PICKLE_GLOBAL));
    if (what == SUBCLASS) {
        const char *function = wm_pickle_text(wm_pickle_item(call->arguments, 0), WM_PICKLE_GLOBAL);
        TRY(walk_arguments(self, role_of(function), wm_pickle_item(call->arguments, 2)));
        return walk_state(self, wm_pickle_item(call->arguments, 3));
    }
    TRY(walk_arguments(self, what, call->arguments));
    TRY(walk_pairs(self, &call->pairs));
    TRY(walk_items(self, &call->appended));
    /* A state_dict's state is the version of each module. */
    return what == DICTIONARY ? walk_for_tensors(self, call->state) : walk_state(self, call->state);
}

static wm_status walk(walker *self, wm_pickle *value)
{
    if (!value || value->on_path) {
        return WM_STATUS_OK;
    }
    const wm_torch *torch = self->torch;
    TRY(spend(self, 0));
    TRY(wm_catalog_limit(torch->catalog, WM_LIMIT_NESTING, ++self->depth, torch->file,
                         torch->error));
    value->on_path = true;
    if (value->kind == WM_PICKLE_SEQUENCE) {
        TRY(walk_sequence(self, &value->as.items));
    } else if (value->kind == WM_PICKLE_DICT) {
        TRY(walk_pairs(self, &value->as.items));
    } else if (value->kind == WM_PICKLE_CALL) {
        TRY(walk_call(self, value->as.call));
    } else {
        TRY(add_metadata(self, scalar_of(value)));
    }
    value->on_path = false;
    self->depth--;
    return WM_STATUS_OK;
}

wm_status wm_torch_walk(wm_torch *torch, wm_pickle *root, const char *prefix)
{
    walker self = {
        .torch = torch, .path = {.arena = torch->catalog->arena}, .keep_scalars = !*prefix};
    wm_builder_string(&self.path, prefix);
    TRY_ALLOC(!self.path.failed, torch->error);
    return walk(&self, root);
}
