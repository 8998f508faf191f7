/* Finds the name that a mistyped one was meant to be. */
#include <stdlib.h>
#include <string.h>

#include "cli.h"

enum {
    LONGEST = 255
};

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* The Damerau-Levenshtein distance. If it exceeds `max`, gives any number that does. */
static size_t distance(const char *a, const char *b, size_t max)
{
    size_t rows[3][LONGEST + 1];
    size_t height = strlen(a);
    size_t width = strlen(b);
    if (height > LONGEST || width > LONGEST || height > width + max || width > height + max) {
        return max + 1;
    }
    for (size_t j = 0; j <= width; j++) {
        rows[0][j] = j;
    }
    for (size_t i = 1; i <= height; i++) {
        size_t *row = rows[i % 3];
        const size_t *above = rows[(i - 1) % 3];
        size_t nearest = row[0] = i;
        for (size_t j = 1; j <= width; j++) {
            row[j] =
                smaller(smaller(row[j - 1], above[j]) + 1, above[j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
                row[j] = smaller(row[j], rows[(i - 2) % 3][j - 2] + 1);
            }
            nearest = smaller(nearest, row[j]);
        }
        if (nearest > max + 1) {
            return max + 1;
        }
    }
    return rows[height % 3][width];
}

void consider_name(suggestion *self, const char *name)
{
    size_t length = strlen(self->typed);
    size_t max = self->best ? self->distance - 1 : smaller(length / 4 + 1, 6);
    /* A name that lacks only a prefix or a suffix such as ".weight" counts as distance 1. */
    size_t away = length > 3 && strstr(name, self->typed) ? 1 : distance(self->typed, name, max);
    if (away && away <= max) {
        self->best = name;
        self->distance = away;
    }
}

const char *format_suggestion(const suggestion *self, const char *prefix)
{
    return self->best ? format_string(" Did you mean '%s%s'?", prefix, self->best) : "";
}
