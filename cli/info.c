/* weightmap info: a model in a few lines. */
#include <stdlib.h>
#include <string.h>

#include "cli.h"
#include "print.h"

enum {
    MAX_DTYPES = 256
};

typedef struct dtype_total {
    const char *name;
    uint64_t tensors;
    uint64_t bytes;
} dtype_total;

typedef struct summary {
    const wm_model *model;
    wm_layers *layers;
    uint64_t parameters;
    const char *family;     /* or NULL */
    const wm_value *config; /* or NULL */
    const wm_value *adapter;
    dtype_total dtypes[MAX_DTYPES];
    size_t dtype_count;
} summary;

static int by_bytes(const void *left, const void *right)
{
    const dtype_total *a = left;
    const dtype_total *b = right;
    return a->bytes == b->bytes ? strcmp(a->name, b->name) : a->bytes < b->bytes ? 1 : -1;
}

static void total_dtypes(summary *self)
{
    for (size_t i = 0; i < wm_model_tensor_count(self->model); i++) {
        const wm_tensor *tensor = wm_model_tensor(self->model, i);
        const char *name = wm_tensor_dtype_name(tensor);
        size_t at = 0;
        while (at < self->dtype_count && at < MAX_DTYPES - 1 &&
               strcmp(self->dtypes[at].name, name) != 0) {
            at++;
        }
        if (at == self->dtype_count) {
            self->dtypes[self->dtype_count++].name = at < MAX_DTYPES - 1 ? name : "others";
        }
        self->dtypes[at].tensors++;
        self->dtypes[at].bytes += wm_tensor_tied_to(tensor) ? 0 : wm_tensor_bytes(tensor);
    }
    qsort(self->dtypes, self->dtype_count, sizeof self->dtypes[0], by_bytes);
}

static void print_json(const summary *self)
{
    const wm_model *model = self->model;
    put("{\"format\": ");
    json_string(wm_model_format(model));
    put_format(", \"tensor_count\": %zu, \"parameter_count\": %" PRIu64
               ", \"buffer_count\": %" PRIu64 ", \"total_bytes\": %" PRIu64,
               wm_model_tensor_count(model), self->parameters, wm_model_count_buffers(model),
               wm_model_bytes(model));
    put(", \"bytes_by_dtype\": {");
    for (size_t i = 0; i < self->dtype_count; i++) {
        put(i ? ", " : "");
        json_string(self->dtypes[i].name);
        put_format(": %" PRIu64, self->dtypes[i].bytes);
    }
    put_format("}, \"layer_count\": %zu, \"stacks\": {", wm_layers_count(self->layers));
    for (size_t i = 0; i < wm_layers_count(self->layers); i = stack_end(self->layers, i)) {
        put(i ? ", " : "");
        json_string(wm_layer_stack(wm_layers_get(self->layers, i)));
        put_format(": %zu", stack_end(self->layers, i) - i);
    }
    put("}, \"family\": ");
    json_string(self->family);
    put(", \"config\": ");
    json_value(self->config);
    put(", \"adapter\": ");
    json_value(self->adapter);
    put(", ");
    json_model_strings("files", model, wm_model_file);
    put(", ");
    json_model_strings("foreign_globals", model, wm_model_global);
    put(", ");
    json_diagnostics();
    put("}\n");
}

static const char *format_parameters(uint64_t count)
{
    if (count < 1000000) {
        return format_count(count);
    }
    bool billions = count >= 1000000000;
    return format_string("%s (%.1f %s)", format_count(count),
                         (double)count / (billions ? 1e9 : 1e6), billions ? "billion" : "million");
}

static void add_family(table *facts, const summary *self)
{
    static const wm_pair sizes[] = {
        {"hidden_size", "width"},
        {"num_attention_heads", "heads"},
        {"num_key_value_heads", "KV heads"},
        {"head_dim", "head size"},
        {"intermediate_size", "feed-forward"},
        {"num_local_experts", "experts"},
        {"num_experts_per_tok", "experts used"},
        {"vocab_size", "vocabulary"},
        {"max_position_embeddings", "context"},
    };
    const char *type = text_in(self->config, "model_type");
    if (!type) {
        type = text_in(wm_model_metadata(self->model), "general.architecture");
    }
    if (self->family) {
        bool is_wrapped = type && strcmp(type, self->family) != 0;
        TABLE_ROW(facts, "family",
                  is_wrapped ? format_string("%s, inside %s", self->family, type) : self->family);
    } else if (type) {
        TABLE_ROW(facts, "family", format_string("%s (not known)", type));
    }
    for (size_t i = 0; type && i < COUNT_OF(sizes); i++) {
        uint64_t size = number_in(self->config, sizes[i].key);
        if (size) {
            TABLE_ROW(facts, format_string("  %s", sizes[i].value), format_count(size));
        }
    }
}

static void add_adapter(table *facts, const wm_value *adapter)
{
    const char *base = text_in(adapter, "base");
    if (!text_in(adapter, "method")) {
        return;
    }
    TABLE_ROW(facts, "adapter", text_in(adapter, "method"));
    TABLE_ROW(facts, "  base", base && *base ? base : "not recorded");
    for (size_t i = 0; wm_value_key(adapter, i); i++) {
        double number = wm_value_float(item_of(adapter, i));
        if (number != 0) {
            TABLE_ROW(facts, format_string("  %s", wm_value_key(adapter, i)),
                      format_string("%g", number));
        }
    }
}

static void print_text(const summary *self)
{
    const wm_model *model = self->model;
    table facts = {.alignment = "ll"};
    size_t files = wm_model_file_count(model);
    TABLE_ROW(&facts, "format", wm_model_format(model));
    TABLE_ROW(&facts, "files",
              files == 1 ? wm_model_file(model, 0)
                         : format_string("%s and %zu more", wm_model_file(model, 0), files - 1));
    add_adapter(&facts, self->adapter);
    add_family(&facts, self);
    TABLE_ROW(&facts, "tensors", format_count(wm_model_tensor_count(model)));
    TABLE_ROW(&facts, "parameters", format_parameters(self->parameters));
    if (wm_model_count_buffers(model)) {
        TABLE_ROW(&facts, "buffer values", format_parameters(wm_model_count_buffers(model)));
    }
    TABLE_ROW(&facts, "size",
              format_string("%s (%s)", format_size(wm_model_bytes(model)),
                            format_counted(wm_model_bytes(model), "byte")));
    for (size_t i = 0; i < self->dtype_count; i++) {
        const dtype_total *dtype = &self->dtypes[i];
        TABLE_ROW(&facts, format_string("  %s", dtype->name),
                  format_string("%s in %s", format_size(dtype->bytes),
                                format_counted(dtype->tensors, "tensor")));
    }
    for (size_t i = 0; i < wm_layers_count(self->layers); i = stack_end(self->layers, i)) {
        const char *stack = wm_layer_stack(wm_layers_get(self->layers, i));
        TABLE_ROW(
            &facts, i ? "" : "layers",
            format_string("%zu%s%s", stack_end(self->layers, i) - i, *stack ? " in " : "", stack));
    }
    for (size_t i = 0; i < wm_model_global_count(model); i++) {
        TABLE_ROW(&facts, i ? "" : "foreign globals", wm_model_global(model, i));
    }
    table_print(&facts);
}

/* A config that cannot be read is only a warning, since the rest is useful without it. */
static void find_config(summary *self)
{
    wm_report *report;
    wm_error error;
    if (wm_model_config(self->model, &report, &error)) {
        warn("bad-setting", format_string("%s", error.message));
        return;
    }
    show_report_diagnostics(report);
    self->adapter = wm_value_find(wm_report_value(report), "adapter");
    self->family = text_in(wm_report_value(report), "family");
    self->config = wm_value_find(wm_report_value(report), "config");
}

static void run(const arguments *args)
{
    summary self = {.model = open_model(args, args->operands.items[0])};
    wm_error error;
    require(wm_layers_find(self.model, NULL, &self.layers, &error), &error);
    require(wm_model_count_parameters(self.model, &self.parameters, &error), &error);
    find_config(&self);
    total_dtypes(&self);
    if (has_option(args, "json")) {
        print_json(&self);
    } else {
        print_text(&self);
    }
}

const command info_command = {
    .name = "info",
    .operands = "SRC",
    .summary = "Show the format, family, files, parameters, dtypes and layer stacks",
    .examples = "./model\nmodel.safetensors --json\n",
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
