/* Writes strict JSON for files, and JSON or text that is safe to show on a terminal. */
#include "syntax/json_write.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/arguments.h"
#include "base/utf8.h"

typedef struct printer {
    wm_print_fn print;
    void *context;
    enum {
        FILE_JSON,
        TERMINAL_JSON,
        TERMINAL_TEXT
    } dialect;
    int indent; /* of the current line; negative if all is on one */
} printer;

static void put(const printer *out, const char *text)
{
    out->print(out->context, text, strlen(text));
}

/* A terminal also acts on DEL, C1 controls, line separators and bidirectional controls. */
static bool needs_escape(const printer *out, uint32_t code)
{
    if (code < 0x7F) {
        return code < ' ' || (out->dialect != TERMINAL_TEXT && (code == '"' || code == '\\'));
    }
    return out->dialect != FILE_JSON &&
           (code < 0xA0 || code == 0x61C || code == 0x200E || code == 0x200F ||
            (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069));
}

static void put_escaped(const printer *out, wm_text text)
{
    size_t written = 0;
    for (size_t at = 0; at < text.size;) {
        uint32_t code = (unsigned char)text.data[at];
        size_t length = code < 0x80 ? 1 : wm_utf8_decode(text.data + at, text.size - at, &code);
        if (length && !needs_escape(out, code)) {
            at += length;
            continue;
        }
        char escape[12];
        code = length ? code : WM_REPLACEMENT_CHARACTER;
        if (code == '"' || code == '\\' || (code == '\n' && out->dialect != FILE_JSON)) {
            snprintf(escape, sizeof escape, "\\%c", code == '\n' ? 'n' : (char)code);
        } else if (out->dialect == TERMINAL_TEXT) {
            snprintf(escape, sizeof escape, "\\x%02x", (unsigned char)text.data[at]);
            length = 1;
        } else {
            snprintf(escape, sizeof escape, "\\u%04" PRIx32, code);
        }
        out->print(out->context, text.data + written, at - written);
        put(out, escape);
        at += length ? length : 1;
        written = at;
    }
    out->print(out->context, text.data + written, text.size - written);
}

static void put_string(const printer *out, wm_text text)
{
    put(out, "\"");
    put_escaped(out, text);
    put(out, "\"");
}

static void put_real(const printer *out, double real, bool is_float)
{
    static const char *const not_finite[][3] = {
        [FILE_JSON] = {"null", "1e999", "-1e999"},
        [TERMINAL_JSON] = {"\"NaN\"", "\"Infinity\"", "\"-Infinity\""},
        [TERMINAL_TEXT] = {"NaN", "Infinity", "-Infinity"}};
    if (!(fabs(real) < HUGE_VAL)) {
        put(out, not_finite[out->dialect][real > 0 ? 1 : real < 0 ? 2 : 0]);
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
    out->print(out->context, text, whole);
    put(out, !text[whole] ? ".0" : text[whole] == 'e' ? "" : ".");
    put(out, text + whole + strcspn(text + whole, "0123456789e"));
}

static wm_status put_value(const printer *out, const wm_value *value, wm_error *error);

static void new_line(const printer *out)
{
    for (int i = 0; i <= out->indent; i++) {
        put(out, i ? " " : "\n");
    }
}

static void start_item(const printer *out, size_t index)
{
    put(out, !index ? "" : out->dialect == FILE_JSON ? "," : ", ");
    new_line(out);
}

static wm_status put_item(void *context, size_t index, const wm_value *item, wm_error *error)
{
    start_item(context, index);
    return put_value(context, item, error);
}

static wm_status put_container(const printer *out, const wm_value *value, wm_error *error)
{
    bool is_object = value->type == WM_VALUE_OBJECT;
    printer inner = *out;
    inner.indent += out->indent < 0 ? 0 : 2;
    put(out, is_object ? "{" : "[");
    for (size_t i = 0; is_object && i < value->count; i++) {
        start_item(&inner, i);
        put_string(out, wm_text_of(value->as.members[i].key));
        put(out, out->dialect == FILE_JSON && out->indent < 0 ? ":" : ": ");
        TRY(put_value(&inner, &value->as.members[i].value, error));
    }
    if (!is_object) {
        TRY(wm_value_each(value, put_item, &inner, error));
    }
    if (value->count) {
        new_line(out);
    }
    put(out, is_object ? "}" : "]");
    return WM_STATUS_OK;
}

static wm_status put_value(const printer *out, const wm_value *value, wm_error *error)
{
    char digits[24];
    switch (wm_value_type_of(value)) {
    case WM_VALUE_BOOL:
        put(out, value->as.integer ? "true" : "false");
        break;
    case WM_VALUE_INT:
        snprintf(digits, sizeof digits, "%" PRId64, value->as.integer);
        put(out, digits);
        break;
    case WM_VALUE_UINT:
        snprintf(digits, sizeof digits, "%" PRIu64, value->as.large);
        put(out, digits);
        break;
    case WM_VALUE_FLOAT:
        put_real(out, value->as.real, value->dtype == WM_DTYPE_F32);
        break;
    case WM_VALUE_STRING:
        put_string(out, (wm_text){value->as.string, value->count});
        break;
    case WM_VALUE_ARRAY:
    case WM_VALUE_OBJECT:
        return put_container(out, value, error);
    default:
        put(out, "null");
    }
    return WM_STATUS_OK;
}

/* ---- For files ---- */

static void append(void *builder, const void *text, size_t size)
{
    wm_builder_add(builder, text, size);
}

void wm_json_write_escaped(wm_builder *out, wm_text text)
{
    put_escaped(&(printer){append, out, FILE_JSON, -1}, text);
}

void wm_json_write_string(wm_builder *out, wm_text text)
{
    put_string(&(printer){append, out, FILE_JSON, -1}, text);
}

wm_status wm_json_write(wm_builder *out, const wm_value *value, bool indented, wm_error *error)
{
    TRY(put_value(&(printer){append, out, FILE_JSON, indented ? 0 : -1}, value, error));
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

/* ---- For a terminal ---- */

wm_status wm_print_value(const wm_value *value, wm_print_fn print, void *context, wm_error *error)
{
    REQUIRE(print, "the function that prints", error);
    return put_value(&(printer){print, context, TERMINAL_JSON, -1}, value, error);
}

void wm_print_text(const char *text, bool as_json, wm_print_fn print, void *context)
{
    if (text && print && as_json) {
        put_string(&(printer){print, context, TERMINAL_JSON, -1}, wm_text_of(text));
    } else if (text && print) {
        put_escaped(&(printer){print, context, TERMINAL_TEXT, -1}, wm_text_of(text));
    }
}

void wm_print_real(double real, wm_dtype dtype, bool as_json, wm_print_fn print, void *context)
{
    if (print) {
        put_real(&(printer){print, context, as_json ? TERMINAL_JSON : TERMINAL_TEXT, -1}, real,
                 dtype == WM_DTYPE_F32);
    }
}
