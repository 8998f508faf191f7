/* Writes strict JSON. */
#include "syntax/json_write.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/arguments.h"
#include "base/utf8.h"

void wm_json_write_escaped(wm_builder *out, wm_text text)
{
    size_t written = 0;
    for (size_t at = 0; at < text.size;) {
        uint32_t code = (unsigned char)text.data[at];
        size_t length = code < 0x80 ? 1 : wm_utf8_decode(text.data + at, text.size - at, &code);
        if (length && code >= ' ' && code != '"' && code != '\\') {
            at += length;
            continue;
        }
        wm_builder_add(out, text.data + written, at - written);
        if (length && code >= ' ') {
            wm_builder_add(out, (char[]){'\\', (char)code}, 2);
        } else {
            wm_builder_format(out, "\\u%04" PRIx32,
                              length ? code : (uint32_t)WM_REPLACEMENT_CHARACTER);
        }
        written = ++at;
    }
    wm_builder_add(out, text.data + written, text.size - written);
}

void wm_json_write_string(wm_builder *out, wm_text text)
{
    wm_builder_add(out, "\"", 1);
    wm_json_write_escaped(out, text);
    wm_builder_add(out, "\"", 1);
}

static void write_real(wm_builder *out, double real, bool is_float)
{
    if (!(fabs(real) < HUGE_VAL)) {
        wm_builder_string(out, real > 0 ? "1e999" : real < 0 ? "-1e999" : "null");
        return;
    }
    char text[40];
    for (int digits = is_float ? 6 : 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, real);
        if (is_float ? strtof(text, NULL) == (float)real : strtod(text, NULL) == real) {
            break;
        }
    }
    /* The locale's decimal point may be anything. */
    size_t whole = strspn(text, "-0123456789");
    wm_builder_add(out, text, whole);
    wm_builder_string(out, !text[whole] ? ".0" : text[whole] == 'e' ? "" : ".");
    wm_builder_string(out, text + whole + strcspn(text + whole, "0123456789e"));
}

/* `indent` is negative for none. */
static wm_status write_value(wm_builder *out, const wm_value *value, int indent, wm_error *error);

static void new_line(wm_builder *out, int indent)
{
    if (indent >= 0) {
        wm_builder_format(out, "\n%*s", indent, "");
    }
}

typedef struct container {
    wm_builder *out;
    int indent; /* of its items */
} container;

static void start_item(const container *self, size_t index)
{
    wm_builder_string(self->out, index ? "," : "");
    new_line(self->out, self->indent);
}

static wm_status write_item(void *context, size_t index, const wm_value *item, wm_error *error)
{
    const container *self = context;
    start_item(self, index);
    return write_value(self->out, item, self->indent, error);
}

static wm_status write_members(const container *self, const wm_value *object, wm_error *error)
{
    for (size_t i = 0; i < object->count; i++) {
        start_item(self, i);
        wm_json_write_string(self->out, wm_text_of(object->as.members[i].key));
        wm_builder_string(self->out, self->indent < 0 ? ":" : ": ");
        TRY(write_value(self->out, &object->as.members[i].value, self->indent, error));
    }
    return WM_STATUS_OK;
}

static wm_status write_container(wm_builder *out, const wm_value *value, int indent,
                                 wm_error *error)
{
    bool is_object = value->type == WM_VALUE_OBJECT;
    container self = {.out = out, .indent = indent < 0 ? indent : indent + 2};
    wm_builder_string(out, is_object ? "{" : "[");
    if (is_object) {
        TRY(write_members(&self, value, error));
    } else {
        TRY(wm_value_each(value, write_item, &self, error));
    }
    new_line(out, value->count ? indent : -1);
    wm_builder_string(out, is_object ? "}" : "]");
    return WM_STATUS_OK;
}

static wm_status write_value(wm_builder *out, const wm_value *value, int indent, wm_error *error)
{
    switch (value->type) {
    case WM_VALUE_BOOL:
        wm_builder_string(out, value->as.integer ? "true" : "false");
        break;
    case WM_VALUE_INT:
        wm_builder_format(out, "%" PRId64, value->as.integer);
        break;
    case WM_VALUE_UINT:
        wm_builder_format(out, "%" PRIu64, value->as.large);
        break;
    case WM_VALUE_FLOAT:
        write_real(out, value->as.real, value->dtype == WM_DTYPE_F32);
        break;
    case WM_VALUE_STRING:
        wm_json_write_string(out, (wm_text){value->as.string, value->count});
        break;
    case WM_VALUE_ARRAY:
    case WM_VALUE_OBJECT:
        return write_container(out, value, indent, error);
    default:
        wm_builder_string(out, "null");
    }
    return WM_STATUS_OK;
}

wm_status wm_json_write(wm_builder *out, const wm_value *value, bool indented, wm_error *error)
{
    TRY(write_value(out, value, indented ? 0 : -1, error));
    wm_builder_string(out, indented ? "\n" : "");
    TRY_ALLOC(!out->failed, error);
    return WM_STATUS_OK;
}

static wm_status copy_json(const wm_builder *text, char *buffer, size_t capacity, wm_error *error)
{
    if (capacity <= text->count) {
        return FAIL(error, WM_ERR_ARGUMENT, "the JSON text takes %zu bytes, and the buffer has %zu",
                    text->count + 1, capacity);
    }
    memcpy(buffer, text->items, text->count + 1);
    return WM_STATUS_OK;
}

wm_status wm_value_json(const wm_value *value, char *buffer, size_t capacity, size_t *size,
                        wm_error *error)
{
    REQUIRE(size, "the place for the size", error);
    *size = 0;
    REQUIRE(value, "the value", error);
    wm_arena arena = {0};
    wm_builder text = {.arena = &arena};
    wm_status status = wm_json_write(&text, value, false, error);
    if (!status) {
        *size = text.count + 1;
    }
    if (!status && buffer) {
        status = copy_json(&text, buffer, capacity, error);
    }
    wm_arena_free(&arena);
    return status;
}
