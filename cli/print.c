/* Buffered output, and the formatting of numbers and names. */
#include "print.h"

#include <errno.h>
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

/* Without `text`, it only measures. */
typedef struct escaped {
    char *text;
    size_t size;
} escaped;

static void add_escaped(void *context, const void *piece, size_t size)
{
    escaped *self = context;
    if (self->text) {
        memcpy(self->text + self->size, piece, size);
        self->text[self->size + size] = '\0';
    }
    self->size += size;
}

size_t make_printable(const char *text, char *safe)
{
    escaped result = {safe, 0};
    wm_print_text(text, false, add_escaped, &result);
    return result.size;
}

const char *printable(const char *text)
{
    size_t size = make_printable(text, NULL);
    if (size == strlen(text)) {
        return text;
    }
    char *safe = allocate(size + 1, 1);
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

static void put_piece(void *context, const void *text, size_t size)
{
    (void)context;
    put_bytes(text, size);
}

void put_real(double value, wm_dtype dtype, bool as_json)
{
    wm_print_real(value, dtype, as_json, put_piece, NULL);
}

void json_string(const char *text)
{
    if (text) {
        wm_print_text(text, true, put_piece, NULL);
    } else {
        put("null");
    }
}

void json_value(const wm_value *value)
{
    wm_error error;
    require(wm_print_value(value, put_piece, NULL, &error), &error);
}
