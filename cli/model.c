/* Opening a model with the common options, and the output that several commands share. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"
#include "print.h"

static const flag_option open_flags[] = {
    {"single", WM_OPEN_SINGLE},
    {"partial", WM_OPEN_PARTIAL},
    {"strict", WM_OPEN_STRICT},
    {"no-mmap", WM_OPEN_NO_MMAP},
    {"dequantize", WM_OPEN_DEQUANTIZE},
    {"standard", WM_OPEN_STANDARD},
    {"anonymous", WM_OPEN_ANONYMOUS},
    {"direct", WM_OPEN_DIRECT},
    {0},
};

static const wm_limit *parse_limits(const arguments *args, uint32_t *count)
{
    string_list given = option_values(args, "limit");
    wm_limit *limits = allocate(given.count, sizeof *limits);
    for (size_t i = 0; i < given.count; i++) {
        const char *value;
        limits[i].name = split_pair(given.items[i], "limit", &value);
        limits[i].value = parse_size(value, "limit");
    }
    *count = (uint32_t)given.count;
    return limits;
}

/* A scale is for the adapter before it, or else for the first. */
static void parse_adapters(const arguments *args, wm_open_options *options)
{
    string_list locations = option_values(args, "lora");
    double *scales = allocate(locations.count + 1, sizeof *scales);
    for (size_t i = 0; i < locations.count; i++) {
        locations.items[i] = expand_home(locations.items[i]);
        scales[i] = 1;
    }
    size_t seen = 0;
    for (size_t i = 0; i < args->names.count; i++) {
        const char *text = args->values.items[i];
        char *end;
        seen += strcmp(args->names.items[i], "lora") == 0;
        if (strcmp(args->names.items[i], "lora-scale") != 0) {
            continue;
        }
        scales[seen ? seen - 1 : 0] = strtod(text, &end);
        if (!*text || *end || !locations.count) {
            die(EXIT_USAGE, "--lora-scale takes a number, and goes with --lora");
        }
    }
    options->loras = locations.items;
    options->lora_scales = scales;
    options->lora_count = locations.count;
}

/* Each --allow has one code, or several with commas between. */
static void parse_allowed(const arguments *args, wm_open_options *options)
{
    string_list given = option_values(args, "allow");
    size_t max = 0;
    for (size_t i = 0; i < given.count; i++) {
        max += strlen(given.items[i]) + 1;
    }
    const char **codes = allocate(max, sizeof *codes);
    for (size_t i = 0; i < given.count; i++) {
        char *code = format_string("%s", given.items[i]);
        for (char *comma; (comma = strchr(code, ',')); code = comma + 1) {
            *comma = '\0';
            codes[options->allow_count++] = code;
        }
        codes[options->allow_count++] = code;
    }
    options->allow = codes;
}

static void show_notice(void *context, const char *message)
{
    (void)context;
    print_diagnostic(WM_LEVEL_WARNING, "%s", message);
}

wm_open_options open_options(const arguments *args, const char *location)
{
    wm_open_options options = {.struct_size = sizeof options,
                               .threads = (uint32_t)option_number(args, "threads", 1024)};
    options.root = option_value(args, "root");
    options.revision = option_value(args, "revision");
    options.timeout_seconds = (uint32_t)option_number(args, "timeout", 86400);
    options.attempts = (uint32_t)option_number(args, "attempts", 1000);
    options.notice = show_notice;
    options.limits = parse_limits(args, &options.limit_count);
    parse_allowed(args, &options);
    /* With several models, adapters apply to the first. */
    if (location == args->operands.items[0]) {
        parse_adapters(args, &options);
    }
    options.flags = option_flags(args, open_flags) | WM_OPEN_COMMAND_LINE_WORDING;
    return options;
}

wm_model *open_model(const arguments *args, const char *location)
{
    wm_open_options options = open_options(args, location);
    wm_model *model;
    wm_error error;
    require(wm_model_open(location, &options, &model, &error), &error);
    show_model_diagnostics(model);
    return model;
}

const wm_value *item_of(const wm_value *value, size_t index)
{
    wm_error error;
    const wm_value *item = wm_value_item(value, index, &error);
    if (!item) {
        require(error.status, &error);
    }
    return item;
}

size_t stack_end(const wm_layers *layers, size_t first)
{
    const char *stack = wm_layer_stack(wm_layers_get(layers, first));
    size_t end = first + 1;
    while (end < wm_layers_count(layers) &&
           strcmp(wm_layer_stack(wm_layers_get(layers, end)), stack) == 0) {
        end++;
    }
    return end;
}

void json_model_strings(const char *key, const wm_model *model,
                        const char *(*item)(const wm_model *, size_t))
{
    put_format("\"%s\": [", key);
    for (size_t i = 0; item(model, i); i++) {
        put(i ? ", " : "");
        json_string(item(model, i));
    }
    put("]");
}

void json_tensor_members(const wm_tensor *tensor)
{
    put("\"name\": ");
    json_string(wm_tensor_name(tensor));
    put(", \"dtype\": ");
    json_string(wm_tensor_dtype_name(tensor));
    put(", \"shape\": [");
    for (size_t i = 0; i < wm_tensor_rank(tensor); i++) {
        if (i) {
            put(", ");
        }
        put_count((uint64_t)wm_tensor_shape(tensor)[i]);
    }
    put("], \"size_bytes\": ");
    put_count(wm_tensor_bytes(tensor));
    if (wm_tensor_tied_to(tensor)) {
        put(", \"tied_to\": ");
        json_string(wm_tensor_name(wm_tensor_tied_to(tensor)));
    }
}

const char *format_shape(const wm_tensor *tensor)
{
    enum {
        LONGEST_DIMENSION = 22
    };
    char *text = allocate(wm_tensor_rank(tensor) + 1, LONGEST_DIMENSION);
    char *end = text;
    *end++ = '[';
    for (size_t i = 0; i < wm_tensor_rank(tensor); i++) {
        end += snprintf(end, LONGEST_DIMENSION, "%s%" PRId64, i ? ", " : "",
                        wm_tensor_shape(tensor)[i]);
    }
    *end = ']';
    return text;
}

const char *format_tie(const wm_tensor *tensor)
{
    const wm_tensor *tied = wm_tensor_tied_to(tensor);
    return tied ? format_string("tied to %s", wm_tensor_name(tied)) : "";
}
