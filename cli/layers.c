/* weightmap layers: the tensors and bytes of each layer. */
#include <stdlib.h>
#include <string.h>

#include "cli.h"
#include "fold.h"
#include "print.h"

enum {
    LONGEST_BAR = 24,
    SHORTEST_BAR = 6,
    BAR_COLUMN = 6
};

typedef struct view {
    table rows;
    bool fold;
    uint64_t total;
    uint64_t *row_bytes; /* the share of the model that each row stands for */
    size_t row_count;
} view;

static void json_tensors(const wm_layer *layer, const char *role, bool *first)
{
    for (size_t i = 0; i < wm_layer_tensor_count(layer); i++) {
        put(*first ? "\n  {" : ",\n  {");
        *first = false;
        json_tensor_members(wm_layer_tensor(layer, i));
        put(", \"short_name\": ");
        json_string(wm_layer_short_name(layer, i));
        put(role);
    }
}

static void print_json(const wm_model *model, const wm_layers *layers)
{
    put("{\"layers\": [");
    for (size_t i = 0; i < wm_layers_count(layers); i++) {
        const wm_layer *layer = wm_layers_get(layers, i);
        put(i ? ",\n{\"name\": " : "\n{\"name\": ");
        json_string(wm_layer_name(layer));
        put(", \"stack\": ");
        json_string(wm_layer_stack(layer));
        put_format(", \"number\": %" PRId64 ", \"total_bytes\": %" PRIu64 ", \"tensors\": [",
                   wm_layer_number(layer), wm_layer_bytes(layer));
        bool first = true;
        json_tensors(layer, "}", &first);
        put("]}");
    }
    put("],\n\"other\": [");
    bool first = true;
    json_tensors(wm_layers_embeddings(layers), ", \"embedding\": true}", &first);
    json_tensors(wm_layers_rest(layers), ", \"embedding\": false}", &first);
    put_format("],\n\"total_bytes\": %" PRIu64 ", ", wm_model_bytes(model));
    json_diagnostics();
    put("}\n");
}

static const char *sized(size_t times, uint64_t bytes)
{
    return times == 1 ? format_size(bytes) : format_string("%zu x %s", times, format_size(bytes));
}

static void add_tensors(view *self, const wm_layer *layer, size_t layer_times)
{
    for (size_t first = 0; first < wm_layer_tensor_count(layer);) {
        repeat found = self->fold ? fold_experts(layer, first) : (repeat){.rows = 1, .times = 1};
        for (size_t i = first; i < first + found.rows; i++) {
            const wm_tensor *tensor = wm_layer_tensor(layer, i);
            const char *name = wm_layer_short_name(layer, i);
            if (found.times > 1) {
                const char *number = name + found.number_at;
                name = format_string("%.*s{%" PRIu64 "..%" PRIu64 "}%s", (int)found.number_at, name,
                                     found.first_number, found.first_number + found.times - 1,
                                     number + strcspn(number, "."));
            }
            uint64_t bytes = wm_tensor_bytes(tensor);
            self->row_bytes[self->row_count++] =
                wm_tensor_tied_to(tensor) ? 0 : bytes * found.times * layer_times;
            TABLE_ROW(&self->rows, format_string("  %s", name), wm_tensor_dtype_name(tensor),
                      format_shape(tensor), sized(found.times, bytes), "", "", "",
                      format_tie(tensor));
        }
        first += found.rows * found.times;
    }
}

static void add_group(view *self, const char *title, const wm_layer *layer, size_t times)
{
    if (!wm_layer_tensor_count(layer)) {
        return;
    }
    uint64_t bytes = wm_layer_bytes(layer) * times;
    const char *share =
        format_string("%.1f%%", self->total ? 100 * (double)bytes / (double)self->total : 0);
    TABLE_ROW(&self->rows, "");
    TABLE_ROW(&self->rows, title, "", "", times > 1 ? sized(times, wm_layer_bytes(layer)) : "",
              format_size(bytes), share);
    self->row_count++;
    self->row_bytes[self->row_count++] = bytes;
    add_tensors(self, layer, times);
}

/* "model.layers.{0..2,5}": the layers that are like the one at `first`. `next` chains them. */
static const char *folded_title(const wm_layers *layers, const size_t *next, size_t first,
                                size_t times)
{
    const wm_layer *layer = wm_layers_get(layers, first);
    if (times == 1) {
        return wm_layer_name(layer);
    }
    const char *stack = wm_layer_stack(layer);
    size_t room = strlen(stack) + 24 * (times + 1);
    char *title = allocate(room, 1);
    size_t length = (size_t)snprintf(title, room, "%s%s{", stack, *stack ? "." : "");
    size_t at = first;
    do {
        int64_t low = wm_layer_number(wm_layers_get(layers, at));
        int64_t high = low;
        for (at = next[at]; at && wm_layer_number(wm_layers_get(layers, at)) - 1 == high;
             at = next[at]) {
            high++;
        }
        length +=
            (size_t)snprintf(title + length, room - length,
                             high > low ? "%" PRId64 "..%" PRId64 "," : "%" PRId64 ",", low, high);
    } while (at);
    title[length - 1] = '}';
    return title;
}

static void add_layers(view *self, const wm_layers *layers)
{
    size_t count = wm_layers_count(layers);
    size_t *like = self->fold ? fold_layers(layers) : NULL;
    size_t *next = allocate(count, sizeof *next);
    size_t *others = allocate(count, sizeof *others);
    for (size_t i = count; like && i-- > 0;) {
        if (like[i] != i) {
            next[i] = next[like[i]];
            next[like[i]] = i;
            others[like[i]]++;
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (!like || like[i] == i) {
            add_group(self, folded_title(layers, next, i, others[i] + 1), wm_layers_get(layers, i),
                      others[i] + 1);
        }
    }
    free(like);
    free(next);
    free(others);
}

static void add_bars(view *self, size_t columns)
{
    static const char *const eighths[] = {"", "▏", "▎", "▍", "▌", "▋", "▊", "▉", "█"};
    size_t used = table_width(&self->rows);
    size_t length = columns > used + LONGEST_BAR    ? LONGEST_BAR
                    : columns > used + SHORTEST_BAR ? columns - used
                                                    : SHORTEST_BAR;
    uint64_t largest = 1;
    for (size_t i = 0; i < self->row_count; i++) {
        largest = self->row_bytes[i] > largest ? self->row_bytes[i] : largest;
    }
    for (size_t i = 0; i < self->row_count; i++) {
        size_t filled =
            (size_t)((double)self->row_bytes[i] / (double)largest * (double)(8 * length) + 0.5);
        const char *bar = "";
        for (; filled >= 8; filled -= 8) {
            bar = format_string("%s%s", bar, eighths[8]);
        }
        self->rows.cells[i * TABLE_COLUMNS + BAR_COLUMN] =
            format_string("%s%s", bar, eighths[filled]);
    }
}

/* The same as wm_model_bytes(), with no pass over the tensors. */
static uint64_t total_bytes(const wm_layers *layers)
{
    uint64_t total =
        wm_layer_bytes(wm_layers_embeddings(layers)) + wm_layer_bytes(wm_layers_rest(layers));
    for (size_t i = 0; i < wm_layers_count(layers); i++) {
        total += wm_layer_bytes(wm_layers_get(layers, i));
    }
    return total;
}

static void print_text(const wm_model *model, const wm_layers *layers, bool fold)
{
    view self = {.rows = {.alignment = "lllrrrll"}, .fold = fold, .total = total_bytes(layers)};
    self.row_bytes = allocate(wm_model_tensor_count(model) + 2 * (wm_layers_count(layers) + 2),
                              sizeof *self.row_bytes);
    add_group(&self, "embeddings", wm_layers_embeddings(layers), 1);
    add_layers(&self, layers);
    add_group(&self, wm_layers_count(layers) ? "head and the rest" : "tensors",
              wm_layers_rest(layers), 1);
    if (terminal_columns(stdout)) {
        add_bars(&self, terminal_columns(stdout));
    }
    put_format("%s, %s, %s in %s\n", format_counted(wm_layers_count(layers), "layer"),
               format_counted(wm_model_tensor_count(model), "tensor"), format_size(self.total),
               format_counted(wm_model_file_count(model),
                              format_string("%s file", wm_model_format(model))));
    table_print(&self.rows);
}

static void run(const arguments *args)
{
    wm_layer_options options = {.struct_size = sizeof options,
                                .count = (uint32_t)option_number(args, "count", UINT32_MAX),
                                .prefix = option_value(args, "prefix")};
    const wm_model *model = open_model(args, args->operands.items[0]);
    wm_layers *layers;
    wm_error error;
    require(wm_layers_find(model, &options, &layers, &error), &error);
    if (options.prefix && !wm_layers_count(layers)) {
        warn("idle-option",
             format_string("no layer has the prefix '%s'. 'weightmap info' lists the stacks.",
                           options.prefix));
    } else if (wm_layers_count(layers) < options.count) {
        warn("idle-option",
             format_string("found %s, not %" PRIu32,
                           format_counted(wm_layers_count(layers), "layer"), options.count));
    }
    if (has_option(args, "json")) {
        print_json(model, layers);
    } else {
        print_text(model, layers, !has_option(args, "all"));
    }
}

static const option options[] = {
    {"prefix", "P", "use only the stack P, such as model.layers", 0},
    {"count", "N", "take only the numbers below N as layers", 0},
    {"all", NULL, "do not fold identical layers and experts", 0},
    {0},
};

const command layers_command = {
    .name = "layers",
    .operands = "SRC",
    .summary = "Show the tensors and bytes of each layer",
    .examples = "./model\n./model --prefix model.layers --count 32 --json\n",
    .min_operands = 1,
    .max_operands = 1,
    .options = options,
    .run = run,
};
