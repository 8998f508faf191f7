/* Building reports. */
#include "catalog/report.h"

#include "base/arguments.h"

wm_status wm_report_start_on(wm_owner *subject, wm_report **report, wm_error *error)
{
    *report = wm_owner_new(sizeof **report);
    TRY_ALLOC(*report && wm_owner_hold(wm_report_arena(*report), subject), error);
    (*report)->owner.inputs = subject->inputs;
    (*report)->owner.allows_outside_links = subject->allows_outside_links;
    (*report)->owner.wording = subject->wording;
    return WM_STATUS_OK;
}

wm_status wm_report_start(const wm_model *model, wm_report **report, wm_error *error)
{
    *report = NULL;
    REQUIRE(model, "the model", error);
    TRY(wm_report_start_on(model->settings.owner, report, error));
    if (model->settings.store) {
        (*report)->store_warnings = wm_store_warnings_from_now(model->settings.store->warnings);
    }
    return wm_record_folder(model, error);
}

static void collect_store_warnings(wm_report *report)
{
    wm_diagnostics recorded = {0};
    report->failed |=
        !wm_store_warnings_collect(&report->store_warnings, wm_report_arena(report), &recorded);
    wm_report_repeat(report, recorded.items, recorded.count);
}

wm_status wm_report_finish(wm_report *report, wm_status status, wm_report **result, wm_error *error)
{
    if (report && report->writes) {
        wm_report_set(report, "replaced", wm_list_value(&report->replaced));
        wm_report_set(report, "removed", wm_list_value(&report->removed));
    }
    if (report) {
        collect_store_warnings(report);
        wm_report_set(report, "diagnostics", wm_list_value(&report->diagnostics));
        wm_report_set(report, "warnings", wm_list_value(&report->warnings));
        report->value = wm_object_value(&report->members);
    }
    if (!status && (!report || report->failed)) {
        status = FAIL_MEMORY(error);
    }
    if (report) {
        wm_reword_error(status, error, report->owner.wording);
    }
    if (result) {
        *result = status ? NULL : report;
    }
    if (status || !result) {
        wm_report_release(report);
    }
    return status;
}

wm_status wm_report_reserve(wm_report *report, wm_error *error)
{
    collect_store_warnings(report);
    /* These are the keys that wm_report_finish() adds. */
    TRY_ALLOC(!report->failed && VECTOR_RESERVE(wm_report_arena(report), &report->members, 4),
              error);
    return WM_STATUS_OK;
}

void wm_report_set(wm_report *report, const char *key, wm_value value)
{
    report->failed |=
        !VECTOR_PUSH(wm_report_arena(report), &report->members, (wm_member){key, value});
}

void wm_report_push(wm_report *report, wm_list *list, wm_value value)
{
    report->failed |= !VECTOR_PUSH(wm_report_arena(report), list, value);
}

static wm_value formatted(wm_report *report, const char *format, va_list arguments) WM_PRINTF(2, 0);

static wm_value formatted(wm_report *report, const char *format, va_list arguments)
{
    const char *text = wm_arena_vformat(wm_report_arena(report), format, arguments);
    report->failed |= !text;
    return wm_name_value(text ? text : "");
}

wm_value wm_report_format(wm_report *report, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    wm_value text = formatted(report, format, arguments);
    va_end(arguments);
    return text;
}

void wm_report_push_message(wm_report *report, wm_list *list, wm_value message)
{
    const char *text = wm_reword(wm_report_arena(report), message.as.string, report->owner.wording);
    report->failed |= !text;
    wm_report_push(report, list, wm_name_value(text ? text : ""));
}

void wm_report_diagnose(wm_report *report, wm_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *text = formatted(report, format, arguments).as.string;
    va_end(arguments);
    text = wm_reword(wm_report_arena(report), text, report->owner.wording);
    report->failed |= !text;
    wm_value message = wm_name_value(text);
    bool is_note = wm_codes[code].level == WM_LEVEL_NOTE;
    wm_report_push(report, &report->diagnostics,
                   RECORD(report, {"code", wm_name_value(wm_codes[code].name)},
                          {"level", wm_name_value(is_note ? "note" : "warning")},
                          {"message", message}));
    if (!is_note) {
        wm_report_push(report, &report->warnings, message);
    }
}

void wm_report_repeat(wm_report *report, const wm_diagnostic *recorded, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        wm_report_diagnose(report, wm_find_code(recorded[i].code), "%s", recorded[i].message);
    }
}

wm_value wm_report_shape(wm_report *report, const wm_tensor *tensor)
{
    wm_list shape = {0};
    for (size_t i = 0; i < tensor->rank; i++) {
        wm_report_push(report, &shape, wm_int_value(tensor->shape[i]));
    }
    return wm_list_value(&shape);
}

wm_value wm_report_record(wm_report *report, const wm_member *members, size_t count)
{
    wm_member *kept = wm_arena_copy(wm_report_arena(report), members, count * sizeof *members);
    report->failed |= !kept;
    return wm_object_value(&(wm_members){kept, kept ? count : 0, 0});
}

const wm_value *wm_report_value(const wm_report *report)
{
    return report ? &report->value : NULL;
}

void wm_report_release(wm_report *report)
{
    if (report) {
        wm_owner_release(&report->owner);
    }
}
