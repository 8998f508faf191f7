/* Finds the name that a mistyped one was meant to be. */
#include <stdlib.h>
#include <string.h>

#include "cli.h"

enum {
    LONGEST = 255
};

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* Insertions, deletions, changes and swaps of neighbours. Past `most`, any larger number. */
static size_t distance(const char *a, const char *b, size_t most)
{
    size_t rows[3][LONGEST + 1];
    size_t height = strlen(a);
    size_t width = strlen(b);
    if (height > LONGEST || width > LONGEST || height > width + most || width > height + most) {
        return most + 1;
    }
    for (size_t j = 0; j <= width; j++) {
        rows[0][j] = j;
    }
    for (size_t i = 1; i <= height; i++) {
        size_t *row = rows[i % 3];
        const size_t *above = rows[(i - 1) % 3];
        size_t nearest = row[0] = i;
        for (size_t j = 1; j <= width; j++) {
            row[j] = least(least(row[j - 1], above[j]) + 1, above[j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
                row[j] = least(row[j], rows[(i - 2) % 3][j - 2] + 1);
            }
            nearest = least(nearest, row[j]);
        }
        if (nearest > most + 1) {
            return most + 1;
        }
    }
    return rows[height % 3][width];
}

void consider(suggestion *self, const char *name)
{
    size_t length = strlen(self->typed);
    size_t most = self->best ? self->distance - 1 : least(length / 4 + 1, 6);
    /* A name that lacks just a wrapper or a ".weight" is as good as one slip away. */
    size_t away = length > 3 && strstr(name, self->typed) ? 1 : distance(self->typed, name, most);
    if (away && away <= most) {
        self->best = name;
        self->distance = away;
    }
}

const char *suggestion_words(const suggestion *self, const char *prefix)
{
    return self->best ? format_string(" Did you mean '%s%s'?", prefix, self->best) : "";
}
