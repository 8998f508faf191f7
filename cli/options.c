/* The values of the options that were given. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

string_list option_values(const arguments *args, const char *name)
{
    string_list found = {allocate(args->names.count, sizeof(const char *)), 0};
    for (size_t i = 0; i < args->names.count; i++) {
        if (strcmp(args->names.items[i], name) == 0) {
            found.items[found.count++] = args->values.items[i];
        }
    }
    return found;
}

const char *option_value(const arguments *args, const char *name)
{
    const char *last = NULL;
    for (size_t i = args->names.count; i-- > 0;) {
        const char **value = &args->values.items[i];
        if (strcmp(args->names.items[i], name) != 0) {
            continue;
        }
        if (!last) {
            last = *value;
        } else if (strcmp(*value, last) != 0) {
            warn("idle-option", format_string("--%s takes one value, so '%s' gives way to '%s'",
                                              name, *value, last));
            *value = last; /* so that the warning is given once */
        }
    }
    return last;
}

bool has_option(const arguments *args, const char *name)
{
    for (size_t i = 0; i < args->names.count; i++) {
        if (strcmp(args->names.items[i], name) == 0) {
            return true;
        }
    }
    return false;
}

uint64_t option_number(const arguments *args, const char *name, uint64_t max)
{
    const char *text = option_value(args, name);
    if (!text) {
        return 0;
    }
    errno = 0;
    uint64_t number = strtoull(text, NULL, 10);
    if (errno || text[strspn(text, "0123456789")] || number < 1 || number > max) {
        die(EXIT_USAGE, "--%s takes a whole number from 1 to %" PRIu64 ", not '%s'", name, max,
            text);
    }
    return number;
}

uint64_t option_tokens(const arguments *args, const char *name, uint64_t min, uint64_t max)
{
    const char *text = option_value(args, name);
    if (!text) {
        return 0;
    }
    size_t digits = strspn(text, "0123456789");
    const char *suffix = text + digits;
    uint64_t unit = 1;
    if (*suffix && strchr("kKmM", *suffix)) {
        unit = strchr("kK", *suffix) ? 1024 : 1024 * 1024;
        suffix++;
    }
    uint64_t number = strtoull(text, NULL, 10);
    if (!digits || *suffix || number > max / unit || number * unit < min) {
        die(EXIT_USAGE,
            "--%s takes a whole number from %" PRIu64 " to %" PRIu64
            ", such as 8192 or 8k, not '%s'",
            name, min, max, text);
    }
    return number * unit;
}

/* Shells leave the tilde in --output=~/x alone. */
const char *expand_home(const char *path)
{
    if (!path || (strcmp(path, "~") != 0 && strncmp(path, "~/", 2) != 0)) {
        return path;
    }
    const char *home = home_folder();
    if (!home || !*home) {
        die(EXIT_USAGE, "there is no home folder for the ~ in %s. Give the whole path.", path);
    }
    return format_string("%s%s", home, path + 1);
}

const char *option_path(const arguments *args, const char *name)
{
    return expand_home(option_value(args, name));
}

const char *read_text(const char *path)
{
    FILE *file = open_to_read(path);
    char *text = NULL;
    size_t size = 0;
    for (size_t room = 4096; file && !feof(file) && !ferror(file); room *= 2) {
        char *larger = allocate(room + 1, 1);
        if (text) {
            memcpy(larger, text, size);
            free(text);
        }
        text = larger;
        size += fread(text + size, 1, room - size, file);
        if (strlen(text) < size) {
            /* A value is a C string, so the library would see only the start. */
            wm_error error = {WM_ERR_FORMAT, ""};
            snprintf(error.message, sizeof error.message,
                     "%.900s is not UTF-8 text. Save it as UTF-8. [text-encoding]", path);
            require(error.status, &error);
        }
    }
    if (!file || ferror(file)) {
        die(EXIT_IO, "cannot read %s: %s", path, strerror(errno));
    }
    fclose(file);
    return text;
}

wm_dtype option_dtype(const arguments *args, const char *name)
{
    static const char *const aliases[][2] = {{"float16", "F16"},   {"fp16", "F16"},
                                             {"bfloat16", "BF16"}, {"float32", "F32"},
                                             {"fp32", "F32"},      {"float64", "F64"}};
    const char *text = option_value(args, name);
    if (!text) {
        return WM_DTYPE_UNKNOWN;
    }
    for (size_t i = 0; i < COUNT_OF(aliases); i++) {
        text = strcmp(text, aliases[i][0]) == 0 ? aliases[i][1] : text;
    }
    wm_dtype dtype = wm_dtype_from_name(text);
    if (!dtype) {
        die(EXIT_USAGE, "there is no dtype '%s'. Try F32, F16, BF16, F64 or F8_E4M3.", text);
    }
    return dtype;
}

const char *split_pair(const char *text, const char *option_name, const char **value)
{
    const char *equals = strchr(text, '=');
    if (!equals) {
        die(EXIT_USAGE, "--%s takes two parts with '=' between them, not '%s'", option_name, text);
    }
    *value = equals + 1;
    return format_string("%.*s", (int)(equals - text), text);
}

uint64_t parse_size(const char *text, const char *option_name)
{
    static const char units[] = "kmgt";
    char *end;
    double size = strtod(text, &end);
    bool is_number = end != text && (size_t)(end - text) == strspn(text, "0123456789.");
    end += *end == ' ';
    const char *unit = *end ? strchr(units, *end | 0x20) : NULL;
    if (unit) {
        bool binary = (end[1] | 0x20) == 'i';
        end += 1 + binary;
        for (const char *step = units; step <= unit; step++) {
            size *= binary ? 1024 : 1000;
        }
    }
    end += (*end | 0x20) == 'b';
    if (!is_number || *end || size >= 0x1p63) {
        die(EXIT_USAGE, "--%s takes a size such as 4096, 500MB or 8GiB, not '%s'", option_name,
            text);
    }
    return (uint64_t)(size + 0.5);
}

const wm_pair *option_pairs(const arguments *args, const char *name, size_t *count)
{
    string_list given = option_values(args, name);
    wm_pair *pairs = allocate(given.count, sizeof *pairs);
    for (size_t i = 0; i < given.count; i++) {
        pairs[i].key = split_pair(given.items[i], name, &pairs[i].value);
    }
    *count = given.count;
    return pairs;
}

double option_real(const arguments *args, const char *name)
{
    const char *text = option_value(args, name);
    char *end = NULL;
    double value = text ? strtod(text, &end) : 0;
    if (text && (!*text || *end || !(value >= 0 && value < 1e30))) {
        die(EXIT_USAGE, "--%s takes a number from zero up, not '%s'", name, text);
    }
    return value;
}

uint64_t option_size(const arguments *args, const char *name)
{
    const char *text = option_value(args, name);
    return text ? parse_size(text, name) : 0;
}

uint32_t option_flags(const arguments *args, const flag_option *flags)
{
    uint32_t given = 0;
    for (; flags->name; flags++) {
        given |= has_option(args, flags->name) ? flags->flag : 0;
    }
    return given;
}

wm_destination option_destination(const arguments *args, const char *name, bool needed)
{
    wm_destination to = {.path = option_path(args, name), .replace = has_option(args, "force")};
    if (to.path && strcmp(to.path, "-") == 0) {
        warn("idle-option",
             format_string("'-' is taken as a name, since --%s does not write to standard output",
                           name));
    }
    if (needed && !to.path) {
        die(EXIT_USAGE, "name the output with -o, as in 'weightmap %s %s'", args->command->name,
            args->command->operands);
    }
    return to;
}
