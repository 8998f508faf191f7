/* weightmap meta: the model's metadata, or one value of it. */
#include <string.h>

#include "cli.h"
#include "print.h"

enum {
    KEY_WIDTH = 40,
    SHORT_STRING = 100,
    SHORT_ARRAY = 8
};

/* A value on one line. Long arrays are not read for this. */
static void print_brief(const wm_value *value)
{
    size_t count = wm_value_count(value);
    wm_value_type type = wm_value_type_of(value);
    if (type == WM_VALUE_STRING && count > SHORT_STRING) {
        size_t cut = SHORT_STRING / 2;
        while (cut > 0 && (wm_value_string(value)[cut] & 0xC0) == 0x80) {
            cut--;
        }
        put_format("%s... (%s)", printable(format_string("%.*s", (int)cut, wm_value_string(value))),
                   format_counted(count, "byte"));
    } else if (type == WM_VALUE_STRING && strlen(wm_value_string(value)) == count) {
        put(printable(wm_value_string(value)));
    } else if (type != WM_VALUE_STRING && count > SHORT_ARRAY) {
        put_format("(%s)", format_counted(count, "item"));
    } else {
        json_value(value);
    }
}

static void print_all(const wm_value *metadata)
{
    int width = 0;
    for (size_t i = 0; i < wm_value_count(metadata); i++) {
        size_t length = strlen(wm_value_key(metadata, i));
        width = length > (size_t)width && length <= KEY_WIDTH ? (int)length : width;
    }
    for (size_t i = 0; i < wm_value_count(metadata); i++) {
        put_format("%-*s  ", width, printable(wm_value_key(metadata, i)));
        print_brief(item_of(metadata, i));
        put("\n");
    }
}

static void print_one(const wm_value *value)
{
    const char *text = wm_value_string(value);
    if (!text) {
        json_value(value);
    } else if (!terminal_columns(stdout)) {
        /* A pipe gets the exact text, such as a chat template. */
        put_bytes(text, wm_value_count(value));
    } else {
        for (const char *end = text + wm_value_count(value); text < end;
             text += strcspn(text, "\n") + 1) {
            size_t length = strcspn(text, "\n");
            put(printable(format_string("%.*s", (int)length, text)));
            put(text + length < end ? "\n" : "");
        }
    }
    put("\n");
}

static void run(const arguments *args)
{
    const wm_model *model = open_model(args, args->operands.items[0]);
    const wm_value *metadata = wm_model_metadata(model);
    const char *key = args->operands.count > 1 ? args->operands.items[1] : NULL;
    const wm_value *value = key ? wm_value_find(metadata, key) : metadata;
    if (!value) {
        die(EXIT_INPUT, "%s has no metadata key '%s'. Leave the key out to list them.",
            wm_model_file(model, 0), key);
    }
    if (has_option(args, "json")) {
        put("{\"metadata\": ");
        if (key) {
            put("{");
            json_string(key);
            put(": ");
        }
        json_value(value);
        put(key ? "}, " : ", ");
        json_diagnostics();
        put("}\n");
    } else if (key) {
        print_one(value);
    } else {
        print_all(metadata);
    }
}

const command meta_command = {
    .name = "meta",
    .operands = "SRC [KEY]",
    .summary = "Show the metadata, or one value in full",
    .examples = "model.safetensors\nmodel.safetensors format\n",
    .min_operands = 1,
    .max_operands = 2,
    .run = run,
};
