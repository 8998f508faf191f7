/* Shows diagnostics as they come, and keeps them for the JSON object that ends a command. */
#include <string.h>

#include "cli.h"
#include "print.h"

enum {
    MAX_SHOWN = 12 /* of a model's */
};

typedef struct kept {
    wm_diagnostic diagnostic;
    struct kept *next;
} kept;

static kept *first;
static kept **last = &first;
static bool prints_json_refusals;

static const char *const level_names[] = {
    [WM_LEVEL_NOTE] = "note", [WM_LEVEL_WARNING] = "warning", [WM_LEVEL_ERROR] = "error"};

static void keep(wm_diagnostic diagnostic)
{
    *last = allocate(1, sizeof **last);
    (*last)->diagnostic = diagnostic;
    last = &(*last)->next;
}

static void show(wm_diagnostic diagnostic)
{
    print_diagnostic(diagnostic.level, "%s [%s]", diagnostic.message, diagnostic.code);
}

void warn(const char *code, const char *message)
{
    wm_diagnostic diagnostic = {code, message, WM_LEVEL_WARNING};
    keep(diagnostic);
    show(diagnostic);
}

void keep_model_diagnostics(const wm_model *model)
{
    for (size_t i = 0; i < wm_model_diagnostic_count(model); i++) {
        keep(*wm_model_diagnostic(model, i));
    }
}

void show_model_diagnostics(const wm_model *model)
{
    size_t count = wm_model_diagnostic_count(model);
    keep_model_diagnostics(model);
    for (size_t i = 0; i < count && i < MAX_SHOWN; i++) {
        show(*wm_model_diagnostic(model, i));
    }
    if (count > MAX_SHOWN) {
        print_diagnostic(WM_LEVEL_WARNING, "and %zu more; 'info --json' lists them all",
                         count - MAX_SHOWN);
    }
}

void show_report_diagnostics(const wm_report *report)
{
    const wm_value *all = wm_value_find(wm_report_value(report), "diagnostics");
    for (size_t i = 0; i < wm_value_count(all); i++) {
        const wm_value *each = item_of(all, i);
        bool is_note = strcmp(text_in(each, "level"), level_names[WM_LEVEL_NOTE]) == 0;
        wm_diagnostic diagnostic = {text_in(each, "code"), text_in(each, "message"),
                                    is_note ? WM_LEVEL_NOTE : WM_LEVEL_WARNING};
        keep(diagnostic);
        show(diagnostic);
    }
}

void json_diagnostics(void)
{
    put("\"diagnostics\": [");
    for (const kept *each = first; each; each = each->next) {
        put_format(
            "%s{\"code\": \"%s\", \"level\": \"%s\", \"message\": ", each == first ? "" : ", ",
            each->diagnostic.code, level_names[each->diagnostic.level]);
        json_string(each->diagnostic.message);
        put("}");
    }
    put("], \"warnings\": [");
    const char *separator = "";
    for (const kept *each = first; each; each = each->next) {
        if (each->diagnostic.level == WM_LEVEL_WARNING) {
            put(separator);
            json_string(each->diagnostic.message);
            separator = ", ";
        }
    }
    put("]");
}

void enable_json_refusals(void)
{
    prints_json_refusals = true;
}

void json_refusal(const wm_error *error)
{
    if (prints_json_refusals && wm_error_code(error)) {
        keep((wm_diagnostic){wm_error_code(error), error->message, WM_LEVEL_ERROR});
        put("{");
        json_diagnostics();
        put("}\n");
        flush_output();
    }
}
