/* The pickle machine: one-byte opcodes over a stack, a stack of marks, and a memo. It never
 * recurses, and each opcode allocates a bounded amount beyond the bytes that it reads. */
#include "syntax/pickle.h"

#include <stdio.h>

#include "base/checked.h"
#include "base/utf8.h"
#include "syntax/json.h"

typedef struct machine {
    wm_unpickler *shared;
    wm_arena *arena;
    wm_cursor *in;
    wm_pickles stack;
    wm_pickles memo;
    VECTOR(size_t) marks;
    /* Stands in for any value after a failure, so that opcodes need not check for one. */
    wm_pickle dummy;
} machine;

static void fail(machine *self, const char *problem)
{
    wm_cursor *in = self->in;
    wm_cursor_note(in,
                   FAIL(in->error, WM_ERR_FORMAT,
                        "%s has a damaged pickle: %s near its byte %" PRIu64 ". Download it again.",
                        in->source->name, problem, wm_cursor_offset(in)));
}

static bool need(machine *self, bool allocated)
{
    return wm_cursor_need(self->in, allocated);
}

static void push(machine *self, wm_pickle *value)
{
    need(self, VECTOR_PUSH(self->arena, &self->stack, value));
}

static wm_pickle *make(machine *self, wm_pickle_kind kind)
{
    wm_pickle *value = wm_arena_alloc(self->arena, sizeof *value);
    value = need(self, value) ? value : &self->dummy;
    *value = (wm_pickle){.kind = kind, .as.items = {0}};
    return value;
}

static wm_pickle *push_new(machine *self, wm_pickle_kind kind)
{
    wm_pickle *value = make(self, kind);
    push(self, value);
    return value;
}

static size_t floor_of_stack(const machine *self)
{
    return self->marks.count ? self->marks.items[self->marks.count - 1] : 0;
}

/* Where the topmost `count` values begin. */
static size_t topmost(machine *self, size_t count)
{
    if (self->stack.count - floor_of_stack(self) >= count) {
        return self->stack.count - count;
    }
    fail(self, "too few values");
    return self->stack.count;
}

static wm_pickle *top(machine *self)
{
    size_t at = topmost(self, 1);
    return at < self->stack.count ? self->stack.items[at] : make(self, WM_PICKLE_NONE);
}

static wm_pickle *pop(machine *self)
{
    wm_pickle *value = top(self);
    self->stack.count = topmost(self, 1);
    return value;
}

/* Where the values after the latest mark begin. */
static size_t pop_mark(machine *self)
{
    if (self->marks.count) {
        return self->marks.items[--self->marks.count];
    }
    fail(self, "no mark");
    return self->stack.count;
}

/* Moves the values from `start` up into a container. */
static void move_into(machine *self, size_t start, wm_pickles *items)
{
    size_t count = self->stack.count - start;
    if (count && need(self, VECTOR_RESERVE(self->arena, items, count))) {
        memcpy(items->items + items->count, self->stack.items + start,
               count * sizeof *items->items);
        items->count += count;
    }
    self->stack.count = start;
}

static wm_pickle *collect(machine *self, wm_pickle_kind kind, size_t start)
{
    wm_pickle *value = make(self, kind);
    move_into(self, start, &value->as.items);
    if (kind == WM_PICKLE_DICT && value->as.items.count % 2) {
        fail(self, "a key without a value");
    }
    return value;
}

/* Adds the values from `start` up to the container below them. */
static void extend(machine *self, wm_pickle_kind kind, size_t start)
{
    wm_pickle *target = start > floor_of_stack(self) ? self->stack.items[start - 1] : NULL;
    bool pairs = kind == WM_PICKLE_DICT;
    if (!target || (target->kind != kind && target->kind != WM_PICKLE_CALL) ||
        (pairs && (self->stack.count - start) % 2)) {
        fail(self, "items for no container");
    } else if (target->kind == kind) {
        move_into(self, start, &target->as.items);
    } else {
        move_into(self, start, pairs ? &target->as.call->pairs : &target->as.call->appended);
    }
}

static void push_call(machine *self, wm_pickle *function, wm_pickle *arguments)
{
    wm_pickle_call *call = ARENA_NEW(self->arena, wm_pickle_call);
    if (need(self, call)) {
        call->function = function;
        call->arguments = arguments;
        push_new(self, WM_PICKLE_CALL)->as.call = call;
    }
}

static void reduce(machine *self)
{
    wm_pickle *arguments = pop(self);
    push_call(self, pop(self), arguments);
}

/* The class is the first of the values after the mark. */
static void instantiate(machine *self)
{
    size_t start = pop_mark(self);
    wm_pickle *arguments =
        collect(self, WM_PICKLE_SEQUENCE, (size_t)wm_min(start + 1, self->stack.count));
    push_call(self, pop(self), arguments);
}

static void build(machine *self)
{
    wm_pickle *state = pop(self);
    wm_pickle *target = top(self);
    if (target->kind == WM_PICKLE_CALL) {
        target->as.call->state = state;
    }
}

static wm_text take_bytes(machine *self, uint64_t size)
{
    wm_cursor *in = self->in;
    const char *data = NULL;
    if (wm_cursor_expect(in, size, 1) &&
        wm_cursor_limit(in, self->shared->limits, WM_LIMIT_HEADER_BYTES,
                        wm_cursor_offset(in) + size)) {
        data = wm_cursor_take(in, size);
    }
    return data ? (wm_text){data, (size_t)size} : (wm_text){"", 0};
}

/* Without its newline. */
static wm_text take_line(machine *self)
{
    wm_cursor *in = self->in;
    const char *end;
    while (!(end = memchr(in->at, '\n', (size_t)(in->end - in->at))) &&
           in->end - in->at < (ptrdiff_t)(64 * MIB) && wm_cursor_extend(in)) {
    }
    if (!end) {
        wm_cursor_expect(in, UINT64_MAX, 1);
    }
    wm_text line = take_bytes(self, end ? (uint64_t)(end - in->at) + 1 : 0);
    line.size -= line.size > 0;
    return line;
}

static wm_text keep(machine *self, wm_text text)
{
    const char *copy = wm_arena_copy(self->arena, text.data, text.size);
    return need(self, copy) ? (wm_text){copy, text.size} : (wm_text){"", 0};
}

static void push_counted(machine *self, wm_pickle_kind kind, size_t length_width)
{
    wm_text text = keep(self, take_bytes(self, wm_cursor_uint(self->in, length_width)));
    push_new(self, kind)->as.text = text;
}

/* Protocol 0 quotes and escapes its strings. */
static void push_escaped(machine *self, bool quoted)
{
    wm_text line = take_line(self);
    size_t quotes = quoted && line.size >= 2;
    wm_builder text = {.arena = self->arena};
    wm_builder_string(&text, "");
    for (size_t at = quotes; at + quotes < line.size;) {
        const char *next = line.data + at;
        size_t digits = next[0] != '\\'            ? 0
                        : next[1] == 'x' && quoted ? 2
                        : next[1] == 'u'           ? 4
                        : next[1] == 'U'           ? 8
                                                   : 0;
        uint32_t code = (uint8_t)next[0];
        if (digits && wm_parse_hex(next + 2, digits, &code)) {
            at += 2 + digits;
        } else if (quoted && next[0] == '\\') {
            code = next[1] == 'n'   ? '\n'
                   : next[1] == 't' ? '\t'
                   : next[1] == 'r' ? '\r'
                                    : (uint8_t)next[1];
            at += 2;
        } else {
            at++;
        }
        char encoded[4] = {(char)code};
        wm_builder_add(&text, encoded, quoted ? 1 : wm_utf8_encode(code, encoded));
    }
    if (need(self, !text.failed)) {
        push_new(self, WM_PICKLE_STRING)->as.text = (wm_text){text.items, text.count};
    }
}

static void push_integer(machine *self, wm_pickle_kind kind, int64_t integer)
{
    push_new(self, kind)->as.integer = integer;
}

static void push_long(machine *self, size_t length_width)
{
    wm_text bytes = take_bytes(self, wm_cursor_uint(self->in, length_width));
    if (bytes.size > 8) {
        push_new(self, WM_PICKLE_OPAQUE);
    } else {
        push_integer(self, WM_PICKLE_INT,
                     bytes.size ? wm_sign_extend(wm_load_le(bytes.data, bytes.size), bytes.size)
                                : 0);
    }
}

/* Protocol 0 writes numbers as text, nearly as JSON does. */
static wm_pickle *text_number(machine *self)
{
    wm_text line = take_line(self);
    line.size -= wm_text_ends(line, "L");
    wm_value number = {0};
    if (wm_text_is(line, "00") || wm_text_is(line, "01")) {
        number = wm_bool_value(line.data[1] == '1');
    } else {
        need(self, wm_json_read_text(line, "", self->shared->limits, self->arena, &number, NULL) !=
                       WM_ERR_MEMORY);
    }
    if (number.type == WM_VALUE_FLOAT && !memchr(line.data, '.', line.size) &&
        !memchr(line.data, 'e', line.size)) {
        number.type = WM_VALUE_NULL;
    }
    wm_pickle *value = make(self, number.type == WM_VALUE_BOOL    ? WM_PICKLE_BOOL
                                  : number.type == WM_VALUE_INT   ? WM_PICKLE_INT
                                  : number.type == WM_VALUE_FLOAT ? WM_PICKLE_FLOAT
                                                                  : WM_PICKLE_OPAQUE);
    /* Copies a double's bits too. */
    value->as.integer = number.as.integer;
    return value;
}

static uint64_t text_index(machine *self)
{
    const wm_pickle *number = text_number(self);
    return number->kind == WM_PICKLE_INT ? (uint64_t)number->as.integer : UINT64_MAX;
}

static void push_double(machine *self)
{
    self->in->big_endian = true;
    double real = wm_double_from_bits(wm_cursor_uint(self->in, 8));
    self->in->big_endian = false;
    push_new(self, WM_PICKLE_FLOAT)->as.real = real;
}

static wm_pickle *global(machine *self, const char *module, const char *name)
{
    enum {
        LONGEST_NAME = 250
    };
    char joined[2 * LONGEST_NAME + 2];
    int size = snprintf(joined, sizeof joined, "%.*s.%.*s", LONGEST_NAME, module ? module : "?",
                        LONGEST_NAME, name ? name : "?");
    size_t number =
        wm_name_set_add(&self->shared->globals, self->arena, (wm_text){joined, (size_t)size});
    wm_pickle *value = make(self, WM_PICKLE_GLOBAL);
    value->as.text = need(self, number != WM_TABLE_ABSENT) ? self->shared->globals.items[number]
                                                           : wm_text_of("");
    return value;
}

static wm_pickle *text_global(machine *self)
{
    const char *module = keep(self, take_line(self)).data;
    return global(self, module, keep(self, take_line(self)).data);
}

static void push_stack_global(machine *self)
{
    const char *name = wm_pickle_text(pop(self), WM_PICKLE_STRING);
    push(self, global(self, wm_pickle_text(pop(self), WM_PICKLE_STRING), name));
}

static void push_text_instance(machine *self)
{
    wm_pickle *class = text_global(self);
    push_call(self, class, collect(self, WM_PICKLE_SEQUENCE, pop_mark(self)));
}

static void push_extension(machine *self, size_t width)
{
    wm_cursor_uint(self->in, width);
    push(self, global(self, "copyreg", "<extension>"));
}

static void push_persistent(machine *self)
{
    wm_pickle *id = pop(self);
    push_new(self, WM_PICKLE_PERSISTENT)->as.id = id;
    need(self, VECTOR_PUSH(self->arena, &self->shared->persistent_ids, id));
}

static void memo_put(machine *self, uint64_t index)
{
    wm_cursor *in = self->in;
    if (!wm_cursor_limit(in, self->shared->limits, WM_LIMIT_PICKLE_STEPS, index)) {
        return;
    }
    /* Indexes are handed out in order, but an optimised pickle may leave gaps. */
    if (index > 256 + 8 * in->source->size) {
        fail(self, "a wild memo index");
        return;
    }
    while (self->memo.count <= index) {
        if (!need(self, VECTOR_PUSH(self->arena, &self->memo, NULL))) {
            return;
        }
    }
    self->memo.items[index] = top(self);
}

static void memo_get(machine *self, uint64_t index)
{
    if (index < self->memo.count && self->memo.items[index]) {
        push(self, self->memo.items[index]);
    } else {
        fail(self, "an unknown memo index");
    }
}

static void discard(machine *self)
{
    if (self->stack.count == floor_of_stack(self)) {
        pop_mark(self);
    } else {
        pop(self);
    }
}

/* The comments give the opcodes' names in Python's pickletools. */
static void step(machine *self, uint8_t opcode)
{
    wm_cursor *in = self->in;
    /* clang-format off */
    switch (opcode) {
    case 0x80: wm_cursor_uint(in, 1); break;                                   /* PROTO */
    case 0x95: wm_cursor_uint(in, 8); break;                                   /* FRAME */
    case '(':  need(self, VECTOR_PUSH(self->arena, &self->marks, self->stack.count)); break;
    case '0':  discard(self); break;                                           /* POP */
    case '1':  self->stack.count = pop_mark(self); break;                      /* POP_MARK */
    case '2':  push(self, top(self)); break;                                   /* DUP */

    case 'N':  push_new(self, WM_PICKLE_NONE); break;                          /* NONE */
    case 0x88: push_integer(self, WM_PICKLE_BOOL, 1); break;                   /* NEWTRUE */
    case 0x89: push_integer(self, WM_PICKLE_BOOL, 0); break;                   /* NEWFALSE */
    case 'K':  push_integer(self, WM_PICKLE_INT, (int64_t)wm_cursor_uint(in, 1)); break;
    case 'M':  push_integer(self, WM_PICKLE_INT, (int64_t)wm_cursor_uint(in, 2)); break;
    case 'J':  push_integer(self, WM_PICKLE_INT, (int32_t)wm_cursor_uint(in, 4)); break;
    case 0x8A: push_long(self, 1); break;                                      /* LONG1 */
    case 0x8B: push_long(self, 4); break;                                      /* LONG4 */
    case 'G':  push_double(self); break;                                       /* BINFLOAT */
    case 'I': case 'L': case 'F': push(self, text_number(self)); break;        /* INT LONG FLOAT */

    case 'U': case 0x8C: push_counted(self, WM_PICKLE_STRING, 1); break;       /* SHORT_BIN... */
    case 'T': case 'X':  push_counted(self, WM_PICKLE_STRING, 4); break;       /* BINUNICODE */
    case 0x8D: push_counted(self, WM_PICKLE_STRING, 8); break;                 /* BINUNICODE8 */
    case 'C':  push_counted(self, WM_PICKLE_BYTES, 1); break;                  /* SHORT_BINBYTES */
    case 'B':  push_counted(self, WM_PICKLE_BYTES, 4); break;                  /* BINBYTES */
    case 0x8E: case 0x96: push_counted(self, WM_PICKLE_BYTES, 8); break;       /* BYTEARRAY8 */
    case 'S':  push_escaped(self, true); break;                                /* STRING */
    case 'V':  push_escaped(self, false); break;                               /* UNICODE */

    case ')': case ']': case 0x8F: push_new(self, WM_PICKLE_SEQUENCE); break;  /* EMPTY_... */
    case '}':  push_new(self, WM_PICKLE_DICT); break;                          /* EMPTY_DICT */
    case 't': case 'l': case 0x91:                                             /* TUPLE LIST ... */
        push(self, collect(self, WM_PICKLE_SEQUENCE, pop_mark(self))); break;
    case 0x85: case 0x86: case 0x87:                                           /* TUPLE1 to 3 */
        push(self, collect(self, WM_PICKLE_SEQUENCE, topmost(self, opcode - 0x84U))); break;
    case 'd':  push(self, collect(self, WM_PICKLE_DICT, pop_mark(self))); break;
    case 'a':  extend(self, WM_PICKLE_SEQUENCE, topmost(self, 1)); break;      /* APPEND */
    case 'e': case 0x90: extend(self, WM_PICKLE_SEQUENCE, pop_mark(self)); break;
    case 's':  extend(self, WM_PICKLE_DICT, topmost(self, 2)); break;          /* SETITEM */
    case 'u':  extend(self, WM_PICKLE_DICT, pop_mark(self)); break;            /* SETITEMS */

    case 'c':  push(self, text_global(self)); break;                           /* GLOBAL */
    case 0x93: push_stack_global(self); break;                                 /* STACK_GLOBAL */
    case 0x82: case 0x83: case 0x84: push_extension(self, 1U << (opcode - 0x82)); break;
    case 'R': case 0x81: reduce(self); break;                                  /* REDUCE NEWOBJ */
    case 0x92: pop(self); reduce(self); break;                                 /* NEWOBJ_EX */
    case 'o':  instantiate(self); break;                                       /* OBJ */
    case 'i':  push_text_instance(self); break;                                /* INST */
    case 'b':  build(self); break;                                             /* BUILD */
    case 'Q':  push_persistent(self); break;                                   /* BINPERSID */
    case 'P':  push_escaped(self, false); push_persistent(self); break;        /* PERSID */

    case 'q':  memo_put(self, wm_cursor_uint(in, 1)); break;                   /* BINPUT */
    case 'r':  memo_put(self, wm_cursor_uint(in, 4)); break;                   /* LONG_BINPUT */
    case 'p':  memo_put(self, text_index(self)); break;                        /* PUT */
    case 0x94: memo_put(self, self->memo.count); break;                        /* MEMOIZE */
    case 'h':  memo_get(self, wm_cursor_uint(in, 1)); break;                   /* BINGET */
    case 'j':  memo_get(self, wm_cursor_uint(in, 4)); break;                   /* LONG_BINGET */
    case 'g':  memo_get(self, text_index(self)); break;                        /* GET */
    default:   fail(self, "an unknown opcode");
    }
    /* clang-format on */
}

wm_status wm_unpickle(wm_unpickler *unpickler, wm_cursor *in, wm_pickle **value)
{
    machine self = {.shared = unpickler, .arena = unpickler->arena, .in = in};
    while (wm_cursor_limit(in, unpickler->limits, WM_LIMIT_PICKLE_STEPS, ++unpickler->steps)) {
        uint8_t opcode = (uint8_t)wm_cursor_uint(in, 1);
        if (opcode == '.') {
            break;
        }
        step(&self, opcode);
    }
    wm_pickle *result = pop(&self);
    *value = result == &self.dummy ? NULL : result;
    return in->status;
}

wm_pickle *wm_pickle_item(const wm_pickle *sequence, size_t index)
{
    return sequence && sequence->kind == WM_PICKLE_SEQUENCE && index < sequence->as.items.count
               ? sequence->as.items.items[index]
               : NULL;
}

const char *wm_pickle_text(const wm_pickle *value, wm_pickle_kind kind)
{
    return value && value->kind == kind ? value->as.text.data : NULL;
}

wm_pickle *wm_pickle_arguments(const wm_pickle *value, const char *function)
{
    const char *name = wm_pickle_class(value);
    return name && strcmp(name, function) == 0 ? value->as.call->arguments : NULL;
}

bool wm_pickle_shape(const wm_pickle *value, int64_t *shape, size_t *rank)
{
    if (!value || value->kind != WM_PICKLE_SEQUENCE || value->as.items.count > WM_RANK_MAX) {
        return false;
    }
    *rank = value->as.items.count;
    for (size_t i = 0; i < *rank; i++) {
        const wm_pickle *extent = value->as.items.items[i];
        if (extent->kind != WM_PICKLE_INT) {
            return false;
        }
        shape[i] = extent->as.integer;
    }
    return true;
}

/* Searches the first `most` pairs, if there are any. */
static wm_pickle *find_key(const wm_pickles *pairs, size_t most, const char *key)
{
    for (size_t i = 0; pairs && i < pairs->count / 2 && i < most; i++) {
        const char *name = wm_pickle_text(pairs->items[2 * i], WM_PICKLE_STRING);
        if (name && strcmp(name, key) == 0) {
            return pairs->items[2 * i + 1];
        }
    }
    return NULL;
}

wm_pickle *wm_pickle_find(const wm_pickle *dict, const char *key)
{
    return dict && dict->kind == WM_PICKLE_DICT ? find_key(&dict->as.items, SIZE_MAX, key) : NULL;
}

const wm_pickles *wm_pickle_pairs(const wm_pickle *value)
{
    if (wm_pickle_arguments(value, "collections.OrderedDict")) {
        return &value->as.call->pairs;
    }
    return value && value->kind == WM_PICKLE_DICT ? &value->as.items : NULL;
}

const char *wm_pickle_class(const wm_pickle *object)
{
    return object && object->kind == WM_PICKLE_CALL
               ? wm_pickle_text(object->as.call->function, WM_PICKLE_GLOBAL)
               : NULL;
}

wm_pickle *wm_pickle_state(const wm_pickle *object)
{
    return object && object->kind == WM_PICKLE_CALL ? object->as.call->state : NULL;
}

wm_pickle *wm_pickle_field(const wm_pickle *record, const char *key)
{
    enum {
        MAX_FIELDS = 64
    };
    const wm_pickles *pairs = wm_pickle_pairs(record);
    if (!pairs) {
        /* An object with slots has them in the second of two dicts. */
        const wm_pickle *state = wm_pickle_state(record);
        const wm_pickle *slots = wm_pickle_item(state, 1);
        pairs = wm_pickle_pairs(slots ? slots : state);
    }
    return find_key(pairs, MAX_FIELDS, key);
}

bool wm_pickle_count(const wm_pickle *value, uint64_t *count)
{
    if (!value || value->kind != WM_PICKLE_INT || value->as.integer < 0) {
        return false;
    }
    *count = (uint64_t)value->as.integer;
    return true;
}
