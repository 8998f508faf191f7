/* Buffered output, and the formatting of numbers and names. */
#include "print.h"

#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* stdio locks the stream at each call, which would dominate a listing of a million names. */
static char buffer[64 << 10];
static size_t buffered;

static void write_out(const void *data, size_t size)
{
    if (fwrite(data, 1, size, stdout) == size && fflush(stdout) == 0) {
        return;
    }
    /* A closed pipe means that the reader has finished. Windows reports it as EINVAL. */
    if (errno == EPIPE || errno == EINVAL) {
        finish_at_once();
    }
    die(EXIT_IO, "cannot write the output: %s", strerror(errno));
}

void flush_output(void)
{
    write_out(buffer, buffered);
    buffered = 0;
}

void put_bytes(const void *data, size_t size)
{
    if (size > sizeof buffer - buffered) {
        flush_output();
    }
    if (size > sizeof buffer) {
        write_out(data, size);
        return;
    }
    memcpy(buffer + buffered, data, size);
    buffered += size;
}

void put(const char *text)
{
    put_bytes(text, strlen(text));
}

void put_format(const char *format, ...)
{
    va_list list;
    va_start(list, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, list);
    va_end(list);
    char *text = allocate(size + 1, 1);
    va_start(list, format);
    vsnprintf(text, size + 1, format, list);
    va_end(list);
    put_bytes(text, size);
    free(text);
}

void put_verdict(bool is_good, const char *text)
{
    put_format("%s%s%s\n", style(stdout, is_good ? GREEN : RED), text, style(stdout, PLAIN));
}

void put_count(uint64_t number)
{
    char digits[20];
    size_t start = sizeof digits;
    do {
        digits[--start] = (char)('0' + number % 10);
        number /= 10;
    } while (number);
    put_bytes(digits + start, sizeof digits - start);
}

/* The length of the well-formed UTF-8 character at `text`, or 0. A NUL follows the text. */
static size_t character_length(const unsigned char *text)
{
    size_t length = text[0] < 0x80   ? 1
                    : text[0] < 0xC2 ? 0
                    : text[0] < 0xE0 ? 2
                    : text[0] < 0xF0 ? 3
                    : text[0] < 0xF5 ? 4
                                     : 0;
    unsigned low = text[0] == 0xE0 ? 0xA0 : text[0] == 0xF0 ? 0x90 : 0x80;
    unsigned high = text[0] == 0xED ? 0x9F : text[0] == 0xF4 ? 0x8F : 0xBF;
    for (size_t i = 1; i < length; i++) {
        if (text[i] < low || text[i] > high) {
            return 0;
        }
        low = 0x80;
        high = 0xBF;
    }
    return length;
}

static uint32_t code_point(const unsigned char *text, size_t length)
{
    uint32_t code = length == 1 ? text[0] : text[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        code = code << 6 | (text[i] & 0x3FU);
    }
    return code;
}

/* Control characters, and also Unicode's line separators and bidirectional controls. */
static bool is_control(uint32_t code)
{
    if (code < 0xA0) {
        return code < ' ' || code >= 0x7F;
    }
    return code == 0x61C || code == 0x200E || code == 0x200F ||
           (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
}

static size_t printable_length(const char *text)
{
    const unsigned char *at = (const unsigned char *)text;
    size_t length = character_length(at);
    while (length && !is_control(code_point(at, length))) {
        at += length;
        length = character_length(at);
    }
    return (size_t)(at - (const unsigned char *)text);
}

void make_printable(const char *text, char *safe)
{
    while (*text) {
        size_t length = printable_length(text);
        memcpy(safe, text, length);
        safe += length;
        text += length;
        if (*text) {
            unsigned char byte = (unsigned char)*text++;
            safe += byte == '\n' ? snprintf(safe, 5, "\\n") : snprintf(safe, 5, "\\x%02x", byte);
        }
    }
    *safe = '\0';
}

const char *printable(const char *text)
{
    if (!text[printable_length(text)]) {
        return text;
    }
    char *safe = allocate(strlen(text) + 1, 4);
    make_printable(text, safe);
    return safe;
}

const char *format_size(uint64_t bytes)
{
    if (bytes < 1024) {
        return format_string("%" PRIu64 " B", bytes);
    }
    double size = (double)bytes / 1024;
    const char *unit = "KMGTPE";
    for (; size >= 1023.5; unit++) {
        size /= 1024;
    }
    return format_string("%.*f %ciB", size < 9.995 ? 2 : size < 99.95 ? 1 : 0, size, *unit);
}

const char *format_count(uint64_t number)
{
    if (number < 1000) {
        return format_string("%" PRIu64, number);
    }
    return format_string("%s,%03" PRIu64, format_count(number / 1000), number % 1000);
}

const char *format_counted(uint64_t number, const char *noun)
{
    return format_string("%s %s%s", format_count(number), noun, number == 1 ? "" : "s");
}

static bool is_finite(double value)
{
    return fabs(value) < HUGE_VAL;
}

void put_real(double value, bool is_float)
{
    if (!is_finite(value)) {
        put(value != value ? "NaN" : value < 0 ? "-Infinity" : "Infinity");
        return;
    }
    char text[32];
    for (int digits = is_float ? 6 : 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (is_float ? strtof(text, NULL) == (float)value : strtod(text, NULL) == value) {
            break;
        }
    }
    put(text);
    if (!strpbrk(text, ".e")) {
        put(".0");
    }
}

void json_real(double value, bool is_float)
{
    const char *quote = is_finite(value) ? "" : "\"";
    put(quote);
    put_real(value, is_float);
    put(quote);
}

static void json_bytes(const char *text, size_t size)
{
    const unsigned char *at = (const unsigned char *)text;
    const unsigned char *end = at + size;
    put_bytes("\"", 1);
    while (at < end) {
        const unsigned char *start = at;
        while (*at >= ' ' && *at < 0x7F && *at != '"' && *at != '\\') {
            at++;
        }
        put_bytes(start, (size_t)(at - start));
        if (at == end) {
            break;
        }
        size_t length = character_length(at);
        if (!length) {
            put("\\ufffd");
        } else if (*at == '"' || *at == '\\' || *at == '\n') {
            put_format("\\%c", *at == '\n' ? 'n' : *at);
        } else if (is_control(code_point(at, length))) {
            put_format("\\u%04" PRIx32, code_point(at, length));
        } else {
            put_bytes(at, length);
        }
        at += length ? length : 1;
    }
    put_bytes("\"", 1);
}

void json_string(const char *text)
{
    if (text) {
        json_bytes(text, strlen(text));
    } else {
        put("null");
    }
}

static void json_container(const wm_value *value, bool is_object)
{
    put(is_object ? "{" : "[");
    for (size_t i = 0; i < wm_value_count(value); i++) {
        put(i ? ", " : "");
        if (is_object) {
            json_string(wm_value_key(value, i));
            put(": ");
        }
        json_value(item_of(value, i));
    }
    put(is_object ? "}" : "]");
}

void json_value(const wm_value *value)
{
    switch (wm_value_type_of(value)) {
    case WM_VALUE_BOOL:
        put(wm_value_bool(value) ? "true" : "false");
        break;
    case WM_VALUE_INT:
        put_format("%" PRId64, wm_value_int(value));
        break;
    case WM_VALUE_UINT:
        put_count(wm_value_uint(value));
        break;
    case WM_VALUE_FLOAT:
        json_real(wm_value_float(value), wm_value_dtype(value) == WM_DTYPE_F32);
        break;
    case WM_VALUE_STRING:
        json_bytes(wm_value_string(value), wm_value_count(value));
        break;
    case WM_VALUE_ARRAY:
    case WM_VALUE_OBJECT:
        json_container(value, wm_value_type_of(value) == WM_VALUE_OBJECT);
        break;
    default:
        put("null");
    }
}
