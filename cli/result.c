/* Reading and printing the reports that the library's jobs give. */
#include <string.h>

#include "cli.h"
#include "print.h"

uint64_t number_in(const wm_value *object, const char *key)
{
    return wm_value_uint(wm_value_find(object, key));
}

const char *text_in(const wm_value *object, const char *key)
{
    return wm_value_string(wm_value_find(object, key));
}

double real_in(const wm_value *object, const char *key)
{
    return wm_value_float(wm_value_find(object, key));
}

bool flag_in(const wm_value *object, const char *key)
{
    return wm_value_bool(wm_value_find(object, key));
}

size_t count_in(const wm_value *object, const char *key)
{
    return wm_value_count(wm_value_find(object, key));
}

bool is_null_in(const wm_value *object, const char *key)
{
    return wm_value_type_of(wm_value_find(object, key)) == WM_VALUE_NULL;
}

const char *format_number_in(const wm_value *object, const char *key)
{
    const wm_value *value = wm_value_find(object, key);
    wm_value_type type = wm_value_type_of(value);
    return type == WM_VALUE_NULL    ? "-"
           : type == WM_VALUE_FLOAT ? format_string("%.5g", wm_value_float(value))
                                    : format_count(wm_value_uint(value));
}

bool finding_unless(const wm_report *report, const char *key)
{
    bool truth = flag_in(wm_report_value(report), key);
    if (!truth) {
        note_finding();
    }
    return truth;
}

static void print_paths(const wm_value *paths, const char *action)
{
    for (size_t i = 0; i < wm_value_count(paths); i++) {
        put_format("%s %s\n", action, printable(wm_value_string(item_of(paths, i))));
    }
}

void print_replaced_and_removed(const wm_value *result)
{
    const wm_value *written = wm_value_find(result, "written");
    bool is_dry_run = written && !wm_value_bool(written);
    print_paths(wm_value_find(result, "replaced"), is_dry_run ? "would replace" : "replaced");
    print_paths(wm_value_find(result, "removed"), is_dry_run ? "would remove" : "removed");
}

bool report_as_json(const arguments *args, const wm_report *report)
{
    const wm_value *result = wm_report_value(report);
    show_report_diagnostics(report);
    if (!has_option(args, "json")) {
        return false;
    }
    put("{");
    for (size_t i = 0; i < wm_value_count(result); i++) {
        const char *key = wm_value_key(result, i);
        if (strcmp(key, "diagnostics") == 0 || strcmp(key, "warnings") == 0) {
            continue;
        }
        json_string(key);
        put(": ");
        json_value(item_of(result, i));
        put(",\n");
    }
    json_diagnostics();
    put("}\n");
    return true;
}
