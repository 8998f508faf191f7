/* Walks a parsed PyTorch pickle without executing it, and names each tensor and scalar by the keys
 * and indexes that lead to it, joined with dots. A module's names are those of its state_dict. */
#include "format/torch_walk.h"

#include <stdio.h>

enum {
    LONGEST_SCALAR_LIST = 64
};

typedef enum role {
    TENSOR_V1, /* (storage, offset, shape, strides) */
    TENSOR_V2, /* those, requires_grad, hooks, flags */
    TENSOR_V3, /* those, requires_grad, hooks, dtype, flags */
    QUANTISED, /* those, (scheme, scale, zero point), ... */
    SPARSE,
    NESTED, /* its arguments are its parts */
    DATALESS,
    ARRAY,
    BUFFER,
    NUMPY_SCALAR,
    ENCODED_BYTES,
    WRAPPER_SUBCLASS,
    WRAPPER,  /* evaluates to its first argument */
    SUBCLASS, /* (function, class, arguments, state) is function(arguments) */
    DICTIONARY,
    HARMLESS, /* describes a type, and holds no values */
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
    {"torch.serialization._get_layout", HARMLESS},
    {"torch._utils._rebuild_sparse_tensor", SPARSE},
    {"torch._utils._rebuild_sparse_csr_tensor", SPARSE},
    {"torch._utils._rebuild_nested_tensor", NESTED},
    {"torch.nested._internal.nested_tensor._rebuild_njt", NESTED},
    {"torch._utils._rebuild_wrapper_subclass", WRAPPER_SUBCLASS},
    {"torch._utils._rebuild_device_tensor_from_numpy", WRAPPER},
    {"numpy.core.multiarray._reconstruct", ARRAY},
    {"numpy._core.multiarray._reconstruct", ARRAY},
    {"numpy.core.numeric._frombuffer", BUFFER},
    {"numpy._core.numeric._frombuffer", BUFFER},
    {"numpy.core.multiarray.scalar", NUMPY_SCALAR},
    {"numpy._core.multiarray.scalar", NUMPY_SCALAR},
    {"numpy.ndarray", HARMLESS},
    {"numpy.dtype", HARMLESS},
    {"_codecs.encode", ENCODED_BYTES},
};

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
    return role_of(name) != FOREIGN || wm_torch_dtype(name) != WM_DTYPE_UNKNOWN;
}

wm_status wm_walker_charge(wm_walker *self, uint64_t bytes)
{
    self->kept_bytes += bytes;
    TRY(wm_torch_limit(self->torch, WM_LIMIT_PICKLE_STEPS, ++self->steps));
    return wm_torch_limit(self->torch, WM_LIMIT_HEADER_BYTES, 4 * self->kept_bytes);
}

wm_text wm_walker_name(const wm_walker *self)
{
    return self->path.count ? (wm_text){self->path.items, self->path.count}
                            : self->torch->lone_name;
}

wm_status wm_walker_enter(wm_walker *self, wm_text segment)
{
    size_t before = self->path.count;
    wm_builder_string(&self->path, before ? "." : "");
    wm_builder_add(&self->path, segment.data, segment.size);
    TRY_ALLOC(!self->path.failed, self->torch->error);
    return wm_walker_charge(self, self->path.count - before);
}

wm_status wm_walker_add_name(wm_walker *self, wm_strings *names)
{
    wm_arena *arena = self->torch->catalog->arena;
    wm_text name = wm_walker_name(self);
    TRY(wm_walker_charge(self, name.size));
    const char *kept = wm_arena_copy(arena, name.data, name.size);
    TRY_ALLOC(kept && VECTOR_PUSH(arena, names, kept), self->torch->error);
    return WM_STATUS_OK;
}

wm_status wm_walker_leave_out(wm_walker *self)
{
    wm_text name = wm_walker_name(self);
    TRY(wm_walker_charge(self, 2 * (uint64_t)name.size));
    const char *terminated = wm_arena_copy(self->torch->catalog->arena, name.data, name.size);
    TRY_ALLOC(terminated, self->torch->error);
    return wm_ledger_enter(&self->torch->left_out, terminated, self->torch->error);
}

/* A key that is not a string or an integer is named by its position. */
static wm_status walk_member(wm_walker *self, const wm_pickle *key, size_t position,
                             wm_pickle *value)
{
    size_t before = self->path.count;
    if (key && (key->kind == WM_PICKLE_STRING || key->kind == WM_PICKLE_BYTES)) {
        TRY(wm_walker_enter(self, key->as.text));
    } else {
        char number[24];
        snprintf(number, sizeof number, "%" PRId64,
                 key && key->kind == WM_PICKLE_INT ? key->as.integer : (int64_t)position);
        TRY(wm_walker_enter(self, wm_text_of(number)));
    }
    TRY(wm_walker_visit(self, value));
    self->path.count = before;
    return WM_STATUS_OK;
}

static wm_status walk_pairs(wm_walker *self, const wm_pickles *pairs)
{
    for (size_t i = 0; i < pairs->count; i += 2) {
        TRY(walk_member(self, pairs->items[i], i / 2, pairs->items[i + 1]));
    }
    return WM_STATUS_OK;
}

static wm_status walk_items(wm_walker *self, const wm_pickles *items)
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
static uint64_t expanded_size(const wm_value *value)
{
    uint64_t bytes = sizeof(wm_member) + (value->type == WM_VALUE_STRING ? value->count : 0);
    for (size_t i = 0; value->type == WM_VALUE_ARRAY && i < value->count; i++) {
        bytes += expanded_size(&value->as.items[i]);
    }
    return bytes;
}

/* The walk allocated an array's items, so they may be changed in place. */
static bool keep_strings(const wm_torch *torch, wm_value *value)
{
    if (value->type == WM_VALUE_STRING) {
        value->as.string = wm_torch_keep(torch, (wm_text){value->as.string, value->count});
        return value->as.string != NULL;
    }
    bool kept = true;
    for (size_t i = 0; kept && value->type == WM_VALUE_ARRAY && i < value->count; i++) {
        kept = keep_strings(torch, (wm_value *)&value->as.items[i]);
    }
    return kept;
}

wm_status wm_walker_add_metadata(wm_walker *self, wm_value value)
{
    wm_catalog *catalog = self->torch->catalog;
    wm_text name = wm_walker_name(self);
    if (!self->keep_scalars || !value.type) {
        return WM_STATUS_OK;
    }
    TRY(wm_walker_charge(self, name.size + expanded_size(&value)));
    TRY_ALLOC(keep_strings(self->torch, &value), self->torch->error);
    return wm_catalog_add_metadata(catalog, wm_arena_copy(catalog->arena, name.data, name.size),
                                   value, self->torch->error);
}

/* A list of scalars is one value, and not a key for each. A long one is data, and is left out. */
static wm_status walk_sequence(wm_walker *self, const wm_pickles *items)
{
    for (size_t i = 0; i < items->count; i++) {
        TRY(wm_walker_charge(self, 0));
        if (!scalar_of(items->items[i]).type) {
            return walk_items(self, items);
        }
    }
    if (items->count > LONGEST_SCALAR_LIST) {
        return wm_walker_leave_out(self);
    }
    if (!self->keep_scalars || !items->count) {
        return WM_STATUS_OK;
    }
    wm_value *scalars = ARENA_ARRAY(self->torch->catalog->arena, wm_value, items->count);
    TRY_ALLOC(scalars, self->torch->error);
    for (size_t i = 0; i < items->count; i++) {
        scalars[i] = scalar_of(items->items[i]);
    }
    return wm_walker_add_metadata(
        self, (wm_value){.type = WM_VALUE_ARRAY, .count = items->count, .as.items = scalars});
}

static wm_status walk_for_tensors(wm_walker *self, wm_pickle *value)
{
    bool before = self->keep_scalars;
    self->keep_scalars = false;
    TRY(wm_walker_visit(self, value));
    self->keep_scalars = before;
    return WM_STATUS_OK;
}

static wm_status walk_module(wm_walker *self, const wm_pickles *attributes)
{
    bool before = self->keep_scalars;
    self->keep_scalars = false;
    for (size_t i = 0; i < attributes->count; i += 2) {
        const char *key = wm_pickle_text(attributes->items[i], WM_PICKLE_STRING);
        bool is_registry = key && (strcmp(key, "_parameters") == 0 ||
                                   strcmp(key, "_buffers") == 0 || strcmp(key, "_modules") == 0);
        if (is_registry) {
            TRY(wm_walker_visit(self, attributes->items[i + 1]));
        } else {
            TRY(walk_member(self, attributes->items[i], i / 2, attributes->items[i + 1]));
        }
    }
    self->keep_scalars = before;
    return WM_STATUS_OK;
}

static wm_status walk_state(wm_walker *self, wm_pickle *state)
{
    if (wm_pickle_find(state, "_modules")) {
        return walk_module(self, &state->as.items);
    }
    /* An object with slots has two dicts of attributes, of which the first may be None. */
    const wm_pickle *slots = wm_pickle_item(state, 1);
    if (slots && slots->kind == WM_PICKLE_DICT && !wm_pickle_item(state, 2) &&
        (wm_pickle_item(state, 0)->kind == WM_PICKLE_NONE ||
         wm_pickle_item(state, 0)->kind == WM_PICKLE_DICT)) {
        TRY(wm_walker_visit(self, wm_pickle_item(state, 0)));
        return wm_walker_visit(self, wm_pickle_item(state, 1));
    }
    bool is_script_module = wm_pickle_find(state, "_is_full_backward_hook") != NULL;
    return is_script_module ? walk_for_tensors(self, state) : wm_walker_visit(self, state);
}

wm_status wm_walker_add_tensor(wm_walker *self, const wm_pickle *arguments, const wm_pickle *dtype,
                               const wm_pickle *flags)
{
    TRY(wm_walker_charge(self, self->path.count));
    return wm_torch_add_tensor(self->torch, wm_walker_name(self), arguments, dtype, flags);
}

/* Python 2 passes an OrderedDict its items as a list of pairs. */
static wm_status walk_listed_pairs(wm_walker *self, const wm_pickle *list)
{
    for (size_t i = 0; wm_pickle_item(list, i); i++) {
        const wm_pickle *pair = wm_pickle_item(list, i);
        TRY(walk_member(self, wm_pickle_item(pair, 0), i, wm_pickle_item(pair, 1)));
    }
    return WM_STATUS_OK;
}

static wm_status walk_arguments(wm_walker *self, role what, wm_pickle *arguments)
{
    switch (what) {
    case TENSOR_V1:
        return wm_walker_add_tensor(self, arguments, NULL, NULL);
    case TENSOR_V2:
        return wm_walker_add_tensor(self, arguments, NULL, wm_pickle_item(arguments, 6));
    case TENSOR_V3:
        return wm_walker_add_tensor(self, arguments, wm_pickle_item(arguments, 6),
                                    wm_pickle_item(arguments, 7));
    case QUANTISED:
        return wm_walk_quantised(self, arguments);
    case SPARSE:
        return wm_walk_sparse(self, arguments);
    case NESTED:
        TRY(wm_walker_add_name(self, &self->torch->subclassed));
        return wm_walker_visit(self, arguments);
    case WRAPPER_SUBCLASS:
        return wm_walk_wrapper_subclass(self, arguments);
    case BUFFER:
        return wm_walk_buffer(self, arguments);
    case NUMPY_SCALAR:
        return wm_walk_numpy_scalar(self, arguments);
    case ENCODED_BYTES:
        return wm_walker_leave_out(self);
    case DATALESS:
        return wm_walker_add_name(self, &self->torch->dataless);
    case WRAPPER:
        return wm_walker_visit(self, wm_pickle_item(arguments, 0));
    case DICTIONARY:
        return walk_listed_pairs(self, wm_pickle_item(arguments, 0));
    default:
        return wm_walker_visit(self, arguments);
    }
}

static wm_status walk_call(wm_walker *self, const wm_pickle_call *call)
{
    role what = role_of(wm_pickle_text(call->function, WM_PICKLE_GLOBAL));
    if (what == HARMLESS) {
        return WM_STATUS_OK;
    }
    if (what == ARRAY) {
        return wm_walk_array(self, call->state);
    }
    if (what == SUBCLASS && self->torch->shards && wm_is_sharded(call->arguments)) {
        return wm_walk_sharded(self, call->arguments);
    }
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

wm_status wm_walker_visit(wm_walker *self, wm_pickle *value)
{
    if (!value || value->on_path) {
        return WM_STATUS_OK;
    }
    TRY(wm_walker_charge(self, 0));
    TRY(wm_torch_limit(self->torch, WM_LIMIT_NESTING, ++self->depth));
    value->on_path = true;
    if (value->kind == WM_PICKLE_SEQUENCE) {
        TRY(walk_sequence(self, &value->as.items));
    } else if (value->kind == WM_PICKLE_DICT) {
        TRY(walk_pairs(self, &value->as.items));
    } else if (value->kind == WM_PICKLE_CALL) {
        TRY(walk_call(self, value->as.call));
    } else if (value->kind == WM_PICKLE_OPAQUE ||
               (value->kind == WM_PICKLE_BYTES && value->as.text.size)) {
        TRY(wm_walker_leave_out(self));
    } else {
        TRY(wm_walker_add_metadata(self, scalar_of(value)));
    }
    value->on_path = false;
    self->depth--;
    return WM_STATUS_OK;
}

wm_status wm_torch_walk(wm_torch *torch, wm_pickle *root, const char *prefix)
{
    wm_walker self = {
        .torch = torch, .path = {.arena = torch->catalog->arena}, .keep_scalars = !*prefix};
    wm_builder_string(&self.path, prefix);
    TRY_ALLOC(!self.path.failed, torch->error);
    return wm_walker_visit(&self, root);
}
