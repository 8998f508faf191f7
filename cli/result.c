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

const char *figure_in(const wm_value *object, const char *key)
{
    const wm_value *value = wm_value_find(object, key);
    wm_value_type type = wm_value_type_of(value);
    return type == WM_VALUE_NULL    ? "-"
           : type == WM_VALUE_FLOAT ? format_string("%.5g", wm_value_float(value))
                                    : count_words(wm_value_uint(value));
}

bool finding_unless(const wm_report *report, const char *key)
{
    bool truth = wm_value_bool(wm_value_find(wm_report_value(report), key));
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

void print_losses(const wm_value *result)
{
    const wm_value *written = wm_value_find(result, "written");
    bool is_dry_run = written && !wm_value_bool(written);
    print_paths(wm_value_find(result, "replaced"), is_dry_run ? "would replace" : "replaced");
    print_paths(wm_value_find(result, "removed"), is_dry_run ? "would remove" : "removed");
}

void print_warnings(const wm_report *report)
{
    const wm_value *warnings = wm_value_find(wm_report_value(report), "warnings");
    for (size_t i = 0; i < wm_value_count(warnings); i++) {
        warn("%s", wm_value_string(item_of(warnings, i)));
    }
}

void json_all_warnings(const wm_value *own, const wm_model *const *models, size_t count)
{
    size_t written = 0;
    for (size_t m = 0; m < count; m++) {
        for (size_t i = 0; i < wm_model_warning_count(models[m]); i++) {
            put(written++ ? ", " : "");
            json_string(wm_model_warning(models[m], i));
        }
    }
    for (size_t i = 0; i < wm_value_count(own); i++) {
        put(written++ ? ", " : "");
        json_value(item_of(own, i));
    }
}

bool report_as_json(const arguments *args, const wm_report *report, const wm_model *const *models,
                    size_t count)
{
    const wm_value *result = wm_report_value(report);
    const wm_value *warnings = wm_value_find(result, "warnings");
    print_warnings(report);
    if (!has_option(args, "json")) {
        return false;
    }
    put("{");
    for (size_t i = 0; i < wm_value_count(result); i++) {
        if (item_of(result, i) == warnings) {
            continue;
        }
        json_string(wm_value_key(result, i));
        put(": ");
        json_value(item_of(result, i));
        put(",\n");
    }
    put("\"warnings\": [");
    json_all_warnings(warnings, models, count);
    put("]}\n");
    return true;
}
