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

/* Escapes control characters and invalid UTF-8. `safe` must be four times as large as `text`. */
void make_printable(const char *text, char *safe);
const char *printable(const char *text);

const char *format_size(uint64_t bytes);   /* "1.21 GiB" */
const char *format_count(uint64_t number); /* "90,427" */
/* "1 file", "2 files" */
const char *format_counted(uint64_t number, const char *noun);

/* The shortest decimal that round-trips as a double, or as a float. */
void put_real(double value, bool is_float);

/* NULL is written as null. */
void json_string(const char *text);
/* JSON has no NaN or infinity, so those are written as the strings that name them. */
void json_real(double value, bool is_float);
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
