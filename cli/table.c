/* Tables whose columns are as wide as their widest cell. */
#include <stdlib.h>
#include <string.h>

#include "print.h"

enum {
    GUTTER = 2,
    WIDEST_COLUMN = 100
};

static size_t width_of(const char *text)
{
    size_t width = 0;
    for (; *text; text++) {
        width += (*text & 0xC0) != 0x80;
    }
    return width;
}

void table_row(table *self, const char *const *cells)
{
    size_t columns = strlen(self->alignment);
    if (self->count + columns > self->capacity) {
        self->capacity = 2 * self->capacity + 16 * columns;
        const char **grown = allocate(self->capacity, sizeof *grown);
        if (self->count) {
            memcpy(grown, self->cells, self->count * sizeof *grown);
        }
        free(self->cells);
        self->cells = grown;
    }
    for (size_t i = 0; i < columns; i++) {
        const char *cell = printable(cells[i] ? cells[i] : "");
        /* One outsize cell should not push every other row off the screen. */
        size_t width = width_of(cell);
        if (width > self->widths[i] && width <= WIDEST_COLUMN) {
            self->widths[i] = width;
        }
        self->cells[self->count++] = cell;
    }
}

size_t table_width(const table *self)
{
    size_t width = 0;
    for (size_t i = 0; self->alignment[i]; i++) {
        width += self->widths[i] ? self->widths[i] + GUTTER : 0;
    }
    return width;
}

void table_print(const table *self)
{
    size_t columns = strlen(self->alignment);
    for (size_t row = 0; row < self->count; row += columns) {
        /* Padding is written only when text follows, so lines have no trailing spaces. */
        size_t pending_spaces = 0;
        bool is_heading = self->has_heading && !row;
        put(is_heading ? style(stdout, BOLD) : "");
        for (size_t i = 0; i < columns; i++) {
            const char *cell = self->cells[row + i];
            size_t width = width_of(cell);
            size_t padding = self->widths[i] > width ? self->widths[i] - width : 0;
            pending_spaces += self->alignment[i] == 'r' ? padding : 0;
            for (; *cell && pending_spaces > 0; pending_spaces--) {
                put_bytes(" ", 1);
            }
            put(cell);
            pending_spaces +=
                (self->alignment[i] == 'r' ? 0 : padding) + (self->widths[i] || *cell ? GUTTER : 0);
        }
        put(is_heading ? style(stdout, PLAIN) : "");
        put("\n");
    }
}
