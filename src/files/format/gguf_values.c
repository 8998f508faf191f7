/* A string is a length and bytes. An array is a u32 item type, a count and the items. */
#include "format/gguf_values.h"

#include "base/checked.h"
#include "format/format.h"
#include "format/ggml_types.h"

enum {
    SHORT_ARRAY = 64
};

typedef struct lazy_array {
    wm_lazy_items lazy;
    wm_gguf_input input; /* with its cursor closed */
    uint64_t start;
    uint64_t end;
    uint64_t item_type;
} lazy_array;

/* Checks that `count` items of at least `size` bytes fit in the file and in the limit. */
static bool expect(wm_gguf_input *input, uint64_t count, size_t size)
{
    wm_cursor *in = &input->in;
    return wm_cursor_expect(in, count, size) &&
           wm_cursor_limit(in, input->limits, WM_LIMIT_HEADER_BYTES,
                           wm_cursor_offset(in) + count * size);
}

wm_text wm_gguf_string(wm_gguf_input *input)
{
    uint64_t size = wm_cursor_uint(&input->in, input->count_width);
    const char *data = expect(input, size, 1) ? wm_cursor_take(&input->in, size) : NULL;
    return data ? (wm_text){data, (size_t)size} : (wm_text){"", 0};
}

static void skip_strings(wm_gguf_input *input, uint64_t count)
{
    wm_cursor *in = &input->in;
    bool usual = input->count_width == 8 && !in->big_endian;
    for (; count && !in->status; count--) {
        /* A tokenizer has hundreds of thousands, so those in the buffer take a fast path. */
        char *at = in->at;
        for (; usual && count > 1 && in->end - at >= 8 &&
               wm_load64(at) <= (uint64_t)(in->end - at - 8);
             count--) {
            at += 8 + wm_load64(at);
        }
        in->at = at;
        wm_gguf_string(input);
    }
}

static wm_value read_number(wm_cursor *in, wm_dtype dtype)
{
    uint64_t bits = wm_cursor_uint(in, wm_dtypes[dtype].block_bytes);
    return wm_typed(wm_stored_number(dtype, bits), dtype);
}

static void read_typed(wm_gguf_input *input, uint64_t type, uint64_t depth, wm_value *value);

static const wm_value *read_items(wm_gguf_input *input, uint64_t type, size_t count, uint64_t depth)
{
    wm_value *items = ARENA_ARRAY(input->arena, wm_value, count);
    for (size_t i = 0; wm_cursor_need(&input->in, items) && i < count && !input->in.status; i++) {
        read_typed(input, type, depth, &items[i]);
    }
    return items;
}

static wm_status read_lazy_items(const wm_lazy_items *lazy, size_t count, wm_arena *arena,
                                 wm_item_fn take, void *context, wm_error *error)
{
    const lazy_array *self = (const lazy_array *)lazy;
    wm_arena scratch = {0};
    wm_gguf_input input = self->input;
    wm_cursor *in = &input.in;
    input.arena = arena ? arena : &scratch;
    wm_cursor_open_whole(in, self->input.in.source, self->start, self->end, error);
    in->big_endian = self->input.in.big_endian;
    for (size_t i = 0; i < count && !in->status; i++) {
        wm_value item;
        read_typed(&input, self->item_type, 0, &item);
        if (!in->status) {
            wm_cursor_note(in, take(context, i, &item, error));
        }
    }
    wm_arena_free(&scratch);
    TRY(wm_cursor_close(in));
    return wm_source_check(in->source, error);
}

static void read_array(wm_gguf_input *input, uint64_t depth, wm_value *value)
{
    wm_cursor *in = &input->in;
    uint64_t type = wm_cursor_uint(in, 4);
    uint64_t count = wm_cursor_uint(in, input->count_width);
    wm_dtype dtype = wm_dtype_from_gguf_value(type);
    size_t least = dtype ? wm_dtypes[dtype].block_bytes : input->count_width;
    if (!expect(input, count, least) ||
        !wm_cursor_limit(in, input->limits, WM_LIMIT_NESTING, depth)) {
        return;
    }
    *value = (wm_value){.type = WM_VALUE_ARRAY, .dtype = (uint8_t)dtype, .count = (size_t)count};
    if (count <= SHORT_ARRAY || (!dtype && type != WM_GGUF_STRING)) {
        value->as.items = read_items(input, type, value->count, depth + 1);
        return;
    }
    lazy_array *lazy = ARENA_NEW(input->arena, lazy_array);
    if (!wm_cursor_need(
            in, lazy && wm_value_defer(value, input->arena, &lazy->lazy, read_lazy_items))) {
        return;
    }
    lazy->input = *input;
    lazy->item_type = type;
    lazy->start = wm_cursor_offset(in);
    if (dtype) {
        wm_cursor_skip(in, count * least);
    } else {
        skip_strings(input, count);
    }
    lazy->end = wm_cursor_offset(in);
}

static void read_typed(wm_gguf_input *input, uint64_t type, uint64_t depth, wm_value *value)
{
    wm_cursor *in = &input->in;
    *value = (wm_value){0};
    if (type == WM_GGUF_STRING) {
        wm_text text = wm_gguf_string(input);
        text.data = wm_arena_copy(input->arena, text.data, text.size);
        if (wm_cursor_need(in, text.data)) {
            *value = wm_string_value(text);
        }
    } else if (type == WM_GGUF_ARRAY) {
        read_array(input, depth, value);
    } else if (wm_dtype_from_gguf_value(type)) {
        *value = read_number(in, wm_dtype_from_gguf_value(type));
    } else {
        wm_cursor_note(in, FAIL(in->error, WM_ERR_FORMAT,
                                "%s has metadata of the unknown type %" PRIu64 " near byte %" PRIu64
                                ". The file is damaged: download it again.",
                                in->source->name, type, wm_cursor_offset(in)));
    }
}

void wm_gguf_value(wm_gguf_input *input, wm_value *value)
{
    read_typed(input, wm_cursor_uint(&input->in, 4), 0, value);
}
