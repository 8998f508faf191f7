/* Finds the tensors of an ONNX model, which is one protocol buffer. These fields are read:
 *
 *     model      1 IR version, 2 and 3 producer, 7 graph, 8 operator sets, 14 metadata,
 *                20 training, 25 functions
 *     function   1 name, 7 nodes, 11 default attributes
 *     graph      1 nodes, 5 initializers, 15 sparse initializers
 *     node       2 outputs, 4 operator, 5 attributes
 *     attribute  1 name, 5 and 10 tensors, 6 and 11 graphs, 22 and 23 sparse tensors, 7 floats,
 *                8 integers
 *     sparse     1 values, 2 indices, 3 shape
 *
 * Fields may come in any order, so tensors get their names only after the walk. */
#include "format/onnx.h"

enum {
    FIRST_IR_VERSION = 3,
    /* A constant of integers up to this size is a shape or a list of axes, not a weight. */
    LARGEST_OPERAND = 64
};

/* A function, a node or an attribute: what lies inside it has its name as a prefix. */
typedef struct scope {
    const struct scope *outer;
    const char *name;
    bool is_constant; /* a Constant node */
    bool has_floats;
    uint64_t integers;
} scope;

typedef struct found_tensor {
    wm_onnx_tensor described;
    const scope *place; /* NULL in the main graph */
    bool is_attribute;
    const char *suffix; /* for the parts of a sparse tensor; otherwise "" */
    const char *dense_shape;
} found_tensor;

typedef struct walk {
    wm_onnx onnx;
    VECTOR(found_tensor *) tensors;
    VECTOR(const scope *) lists; /* attributes with numbers that may be weights */
    uint64_t depth;
    bool has_graph;
    bool has_operators;
} walk;

/* There is no magic number, but every writer begins with the IR version and goes on to a field of
 * the model. */
static wm_bid bid(wm_text head, uint64_t size)
{
    (void)size;
    bool is_version = head.data[0] == 0x08 && (uint8_t)head.data[1] >= FIRST_IR_VERSION &&
                      (uint8_t)head.data[1] < 64;
    bool goes_on = head.data[2] && strchr("\x12\x1A\x22\x28\x32\x3A\x42\x72", head.data[2]);
    return is_version && goes_on ? WM_BID_POSSIBLE : WM_BID_NONE;
}

static bool is_message(const wm_tag *tag, uint64_t number)
{
    return tag->number == number && tag->type == WM_WIRE_DELIMITED;
}

static wm_status count_entry(wm_onnx *onnx)
{
    return wm_catalog_limit(onnx->catalog, WM_LIMIT_TENSORS, ++onnx->entries, onnx->source->name,
                            onnx->error);
}

static wm_status new_scope(walk *self, const scope *outer, scope **made)
{
    TRY(wm_onnx_hold(&self->onnx, sizeof(scope)));
    *made = ARENA_NEW(self->onnx.catalog->arena, scope);
    TRY_ALLOC(*made, self->onnx.error);
    **made = (scope){.outer = outer, .name = ""};
    return WM_STATUS_OK;
}

static wm_status read_tensor(walk *self, const wm_tag *tag, const scope *place, bool is_attribute,
                             found_tensor **found)
{
    wm_arena *arena = self->onnx.catalog->arena;
    TRY(count_entry(&self->onnx));
    TRY(wm_onnx_hold(&self->onnx, sizeof(found_tensor)));
    *found = ARENA_NEW(arena, found_tensor);
    TRY_ALLOC(*found && VECTOR_PUSH(arena, &self->tensors, *found), self->onnx.error);
    **found = (found_tensor){.place = place, .is_attribute = is_attribute, .suffix = ""};
    return wm_onnx_read_tensor(&self->onnx, tag, &(*found)->described);
}

static wm_status read_sparse(walk *self, const wm_tag *message, const scope *place,
                             bool is_attribute)
{
    wm_cursor *in = &self->onnx.in;
    found_tensor *values = NULL;
    found_tensor *indices = NULL;
    wm_onnx_tensor dense = {0};
    for (wm_tag tag = {0}; wm_next_tag(in, message->end, &tag);) {
        if (is_message(&tag, 1)) {
            TRY(read_tensor(self, &tag, place, is_attribute, &values));
            values->suffix = ".values";
        } else if (is_message(&tag, 2)) {
            TRY(read_tensor(self, &tag, place, is_attribute, &indices));
            indices->suffix = ".indices";
        } else if (tag.number == 3) {
            TRY(wm_onnx_read_shape(&self->onnx, &tag, &dense));
        }
    }
    if (!values || !indices) {
        wm_message_is_damaged(in);
        return in->status;
    }
    indices->described.name = values->described.name;
    values->dense_shape = wm_arena_string(
        self->onnx.catalog->arena, wm_format_shape(dense.shape.items, dense.shape.count).text);
    TRY_ALLOC(values->dense_shape, self->onnx.error);
    return in->status;
}

static wm_status read_graph(walk *self, const wm_tag *message, const scope *place);

/* The items of a list of tensors or graphs are told apart by their numbers. */
static wm_status read_listed(walk *self, const wm_tag *tag, const scope *attribute, size_t number)
{
    scope *item;
    found_tensor *found;
    TRY(new_scope(self, attribute, &item));
    item->name = wm_arena_format(self->onnx.catalog->arena, "%zu", number);
    TRY_ALLOC(item->name, self->onnx.error);
    if (tag->number == 10) {
        return read_tensor(self, tag, item, true, &found);
    }
    return tag->number == 11 ? read_graph(self, tag, item) : read_sparse(self, tag, item, true);
}

static wm_status read_attribute(walk *self, const wm_tag *message, const scope *node)
{
    wm_onnx *onnx = &self->onnx;
    scope *attribute;
    found_tensor *found;
    size_t listed = 0;
    TRY(new_scope(self, node, &attribute));
    for (wm_tag tag = {0}; wm_next_tag(&onnx->in, message->end, &tag);) {
        if (is_message(&tag, 1)) {
            TRY(wm_onnx_string(onnx, &tag, &attribute->name));
        } else if (is_message(&tag, 5)) {
            TRY(read_tensor(self, &tag, attribute, true, &found));
        } else if (is_message(&tag, 6)) {
            TRY(read_graph(self, &tag, attribute));
        } else if (is_message(&tag, 22)) {
            TRY(read_sparse(self, &tag, attribute, true));
        } else if (is_message(&tag, 10) || is_message(&tag, 11) || is_message(&tag, 23)) {
            TRY(read_listed(self, &tag, attribute, listed++));
        } else if (tag.number == 7) {
            attribute->has_floats = true;
        } else if (tag.number == 8) {
            /* A packed list is counted in bytes, which is never too few. */
            attribute->integers += tag.type == WM_WIRE_VARINT ? 1 : tag.end - tag.start;
        }
    }
    if (attribute->has_floats || attribute->integers > LARGEST_OPERAND) {
        TRY_ALLOC(VECTOR_PUSH(onnx->catalog->arena, &self->lists, attribute), onnx->error);
    }
    return onnx->in.status;
}

/* A node's name is optional, so it is named after its first output. */
static wm_status read_node(walk *self, const wm_tag *message, const scope *place)
{
    wm_onnx *onnx = &self->onnx;
    scope *node;
    TRY(count_entry(onnx));
    TRY(new_scope(self, place, &node));
    for (wm_tag tag = {0}; wm_next_tag(&onnx->in, message->end, &tag);) {
        if (is_message(&tag, 2) && !*node->name) {
            TRY(wm_onnx_string(onnx, &tag, &node->name));
        } else if (is_message(&tag, 4)) {
            const char *operation;
            TRY(wm_onnx_string(onnx, &tag, &operation));
            node->is_constant = strcmp(operation, "Constant") == 0;
        } else if (is_message(&tag, 5)) {
            TRY(read_attribute(self, &tag, node));
        }
    }
    return onnx->in.status;
}

static wm_status read_graph(walk *self, const wm_tag *message, const scope *place)
{
    wm_onnx *onnx = &self->onnx;
    found_tensor *found;
    TRY(wm_catalog_limit(onnx->catalog, WM_LIMIT_NESTING, ++self->depth, onnx->source->name,
                         onnx->error));
    for (wm_tag tag = {0}; wm_next_tag(&onnx->in, message->end, &tag);) {
        if (is_message(&tag, 1)) {
            TRY(read_node(self, &tag, place));
        } else if (is_message(&tag, 5)) {
            TRY(read_tensor(self, &tag, place, false, &found));
        } else if (is_message(&tag, 15)) {
            TRY(read_sparse(self, &tag, place, false));
        }
    }
    self->depth--;
    return onnx->in.status;
}

static wm_status read_function(walk *self, const wm_tag *message)
{
    wm_onnx *onnx = &self->onnx;
    scope *function;
    TRY(new_scope(self, NULL, &function));
    for (wm_tag tag = {0}; wm_next_tag(&onnx->in, message->end, &tag);) {
        if (is_message(&tag, 1)) {
            TRY(wm_onnx_string(onnx, &tag, &function->name));
        } else if (is_message(&tag, 7)) {
            TRY(read_node(self, &tag, function));
        } else if (is_message(&tag, 11)) {
            TRY(read_attribute(self, &tag, function));
        }
    }
    return onnx->in.status;
}

static wm_status read_model_field(walk *self, const wm_tag *tag)
{
    wm_onnx *onnx = &self->onnx;
    wm_catalog *catalog = onnx->catalog;
    wm_pair pair = {0};
    if (tag->number == 1) {
        TRY(count_entry(onnx));
        return wm_catalog_add_metadata(catalog, "onnx.ir_version", wm_uint_value(tag->integer),
                                       onnx->error);
    }
    if (is_message(tag, 7)) {
        self->has_graph = true;
        return read_graph(self, tag, NULL);
    }
    self->has_operators |= is_message(tag, 8);
    if (is_message(tag, 25)) {
        return read_function(self, tag);
    }
    if (is_message(tag, 20)) {
        TRY(count_entry(onnx));
        return wm_catalog_diagnose(catalog, WM_CODE_NOT_LISTED, onnx->error,
                                   "%s has graphs for training, whose tensors are left out",
                                   onnx->source->name);
    }
    if (is_message(tag, 2) || is_message(tag, 3)) {
        pair.key = tag->number == 2 ? "onnx.producer_name" : "onnx.producer_version";
        TRY(wm_onnx_string(onnx, tag, &pair.value));
    } else if (is_message(tag, 14)) {
        TRY(wm_onnx_pair(onnx, tag, &pair));
    } else {
        return WM_STATUS_OK;
    }
    TRY(count_entry(onnx));
    return wm_catalog_add_metadata(catalog, pair.key, wm_name_value(pair.value), onnx->error);
}

/* ---- Names ---- */

static void append_scope_name(wm_builder *name, const scope *place)
{
    if (place->outer) {
        append_scope_name(name, place->outer);
        wm_builder_string(name, ".");
    }
    wm_builder_string(name, place->name);
}

static bool is_in_constant(const found_tensor *found)
{
    return found->is_attribute && found->place->outer->is_constant;
}

/* Some exporters put every weight in a Constant node, and all put shapes and factors there. */
static bool is_operand(const found_tensor *found)
{
    const wm_onnx_tensor *tensor = &found->described;
    uint64_t values;
    if (!found->is_attribute || *found->suffix || tensor->is_external ||
        !wm_shape_count(tensor->shape.items, tensor->shape.count, &values)) {
        return false;
    }
    bool may_be_learnt = is_in_constant(found) && wm_onnx_is_float(tensor) && tensor->shape.count;
    return values <= LARGEST_OPERAND && !may_be_learnt;
}

static wm_status add_tensor(walk *self, const found_tensor *found, wm_builder *name)
{
    wm_onnx *onnx = &self->onnx;
    name->count = 0;
    if (found->place) {
        append_scope_name(name, is_in_constant(found) ? found->place->outer : found->place);
    }
    if (!found->is_attribute) {
        wm_builder_string(name, found->place ? "." : "");
        wm_builder_string(name, found->described.name);
    }
    TRY_ALLOC(!name->failed, onnx->error);
    if (found->dense_shape) {
        TRY(wm_catalog_diagnose(
            onnx->catalog, WM_CODE_NOT_DECODED, onnx->error,
            "%s has the sparse tensor %.200s of shape %s, which is listed as its "
            "values and its indices",
            onnx->source->name, name->items, found->dense_shape));
    }
    wm_builder_string(name, found->suffix);
    TRY_ALLOC(!name->failed, onnx->error);
    TRY(wm_onnx_hold(onnx, name->count));
    return wm_onnx_add_tensor(onnx, &found->described, name->items);
}

static wm_status note_left_out(wm_onnx *onnx, const wm_strings *names, const char *what)
{
    if (!names->count) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(onnx->catalog, WM_CODE_NOT_LISTED, onnx->error,
                               "%s has %s, which are left out: %s", onnx->source->name, what,
                               wm_format_names(names, 4).text);
}

static wm_status report_left_out(walk *self)
{
    wm_onnx *onnx = &self->onnx;
    wm_arena *arena = onnx->catalog->arena;
    wm_strings lists = {0};
    for (size_t i = 0; i < self->lists.count; i++) {
        wm_builder name = {.arena = arena};
        append_scope_name(&name, self->lists.items[i]);
        TRY_ALLOC(!name.failed && VECTOR_PUSH(arena, &lists, name.items), onnx->error);
        TRY(wm_onnx_hold(onnx, name.count));
    }
    TRY(note_left_out(onnx, &lists, "lists of numbers in the attributes of its nodes"));
    TRY(note_left_out(onnx, &onnx->texts, "tensors of text"));
    if (!onnx->undecoded) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(onnx->catalog, WM_CODE_NOT_DECODED, onnx->error,
                               "%s gives %.200s the type %s, so only its raw bytes can be read",
                               onnx->source->name, onnx->undecoded->name,
                               wm_tensor_dtype_name(onnx->undecoded));
}

static wm_status read_model(walk *self)
{
    wm_onnx *onnx = &self->onnx;
    for (wm_tag tag = {0}; wm_next_tag(&onnx->in, onnx->source->size, &tag);) {
        TRY(read_model_field(self, &tag));
    }
    TRY(onnx->in.status);
    if (!self->has_graph) {
        return FAIL(onnx->error, WM_ERR_FORMAT,
                    "%s begins as an ONNX model does, but has no graph. Check that it is the right "
                    "file, or download it again.",
                    onnx->source->name);
    }
    if (!self->has_operators) {
        TRY(wm_catalog_diagnose(onnx->catalog, WM_CODE_MAYBE_INCOMPLETE, onnx->error,
                                "%s names no operator set after its graph, so it may be truncated",
                                onnx->source->name));
    }
    wm_builder name = {.arena = onnx->catalog->arena};
    uint64_t operands = 0;
    for (size_t i = 0; i < self->tensors.count; i++) {
        if (is_operand(self->tensors.items[i])) {
            operands++;
        } else {
            TRY(add_tensor(self, self->tensors.items[i], &name));
        }
    }
    if (operands) {
        TRY(wm_catalog_add_metadata(onnx->catalog, "onnx.small_constants", wm_uint_value(operands),
                                    onnx->error));
    }
    TRY(wm_onnx_open_external(onnx));
    return report_left_out(self);
}

static wm_status describe(wm_catalog *catalog, wm_source *source, wm_error *error)
{
    walk self = {.onnx = {.catalog = catalog, .source = source, .error = error}};
    wm_cursor_open(&self.onnx.in, source, 0, source->size, error);
    wm_status status = read_model(&self);
    wm_cursor_close(&self.onnx.in);
    return status;
}

const wm_format wm_onnx_format = {"onnx", bid, describe, WM_FORMAT_GRAPH};
