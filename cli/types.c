/* Shows the types that a conversion has chosen. */
#include <stdlib.h>
#include <string.h>

#include "cli.h"
#include "print.h"

/* Tensors of one type whose names differ only in their first number. */
typedef struct kind {
    const char *pattern;
    const char *dtype;
    const char *closed; /* the runs of numbers before the last, each with a comma */
    unsigned long first;
    unsigned long last;
    bool is_numbered;
} kind;

static const char *numbers_of(const kind *self)
{
    if (!self->is_numbered) {
        return "";
    }
    if (self->first == self->last) {
        return format_string("%s%lu", self->closed, self->first);
    }
    return format_string("%s%lu-%lu", self->closed, self->first, self->last);
}

static kind kind_of(const wm_value *tensor)
{
    const char *name = text_in(tensor, "name");
    size_t before = strcspn(name, "0123456789");
    char *after;
    unsigned long number = strtoul(name + before, &after, 10);
    bool is_numbered = before && name[before - 1] == '.' && *after == '.';
    const char *pattern = is_numbered ? format_string("%.*s*%s", (int)before, name, after) : name;
    return (kind){pattern, text_in(tensor, "dtype"), "", number, number, is_numbered};
}

static int by_pattern(const void *left, const void *right)
{
    const kind *a = left;
    const kind *b = right;
    int order = strcmp(a->pattern, b->pattern);
    order = order ? order : strcmp(a->dtype, b->dtype);
    return order ? order : (a->first > b->first) - (a->first < b->first);
}

static void print_choice(const wm_value *tensors)
{
    size_t count = wm_value_count(tensors);
    kind *kinds = allocate(count, sizeof *kinds);
    for (size_t i = 0; i < count; i++) {
        kinds[i] = kind_of(item_of(tensors, i));
    }
    qsort(kinds, count, sizeof *kinds, by_pattern);
    table rows = {.alignment = "lll", .has_heading = true};
    TABLE_ROW(&rows, "tensor", "type", "layers");
    for (size_t i = 0; i < count;) {
        kind *run = &kinds[i++];
        for (; i < count && !strcmp(kinds[i].pattern, run->pattern) &&
               !strcmp(kinds[i].dtype, run->dtype);
             i++) {
            if (kinds[i].first != run->last + 1) {
                run->closed = format_string("%s,", numbers_of(run));
                run->first = kinds[i].first;
            }
            run->last = kinds[i].first;
        }
        TABLE_ROW(&rows, run->pattern, run->dtype, numbers_of(run));
    }
    table_print(&rows);
    put("\n");
}

void print_types(const wm_value *outputs, bool shows_all)
{
    for (size_t i = 0; i < wm_value_count(outputs); i++) {
        const wm_value *output = item_of(outputs, i);
        const wm_value *tensors = wm_value_find(output, "tensors");
        const char *mix = text_in(output, "quant");
        if (!mix && wm_value_count(outputs) > 1) {
            mix = printable(text_in(output, "path"));
        }
        if (shows_all) {
            print_choice(tensors);
        }
        put_format("%s%s%.2f bits for each weight\n", mix ? mix : "", mix ? ": " : "",
                   real_in(output, "bits_per_weight"));
    }
}
