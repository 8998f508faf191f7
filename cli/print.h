/* Standard output: text that is safe for a terminal, aligned tables, and strict JSON. */
#ifndef CLI_PRINT_H
#define CLI_PRINT_H

#include "cli.h"

void put_bytes(const void *data, size_t size);
void put(const char *text);
void put_format(const char *format, ...) CLI_PRINTF(1, 2);
/* A closing line, in green or red. */
void put_verdict(bool is_good, const char *text);
void put_count(uint64_t number);
void flush_output(void);

/* Escapes control characters and invalid UTF-8, and gives the length. `safe` is NULL, or four times
 * as large as `text`. */
size_t make_printable(const char *text, char *safe);
const char *printable(const char *text);

const char *format_size(uint64_t bytes);   /* "1.21 GiB" */
const char *format_count(uint64_t number); /* "90,427" */
/* "1 file", "2 files" */
const char *format_counted(uint64_t number, const char *noun);

void put_real(double value, wm_dtype dtype, bool as_json);

/* NULL is written as null. */
void json_string(const char *text);
void json_value(const wm_value *value);

enum {
    TABLE_COLUMNS = 8
};

typedef struct table {
    const char *alignment; /* a letter for each column: l or r */
    bool has_heading;
    size_t widths[TABLE_COLUMNS];
    const char **cells;
    size_t count;
    size_t capacity;
} table;

/* One string for each column. Cells are made printable. */
void table_row(table *self, const char *const *cells);
#define TABLE_ROW(self, ...) table_row(self, (const char *[TABLE_COLUMNS]){__VA_ARGS__})
size_t table_width(const table *self);
void table_print(const table *self);

#endif
