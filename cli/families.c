/* weightmap families: the kinds of model that are known. */
#include "cli.h"
#include "print.h"

static const char *joined(const wm_value *names)
{
    const char *text = "";
    for (size_t i = 0; i < wm_value_count(names); i++) {
        text = format_string("%s%s%s", text, i ? ", " : "", wm_value_string(item_of(names, i)));
    }
    return text;
}

static void run(const arguments *args)
{
    wm_report *report;
    wm_error error;
    require(wm_list_families(&report, &error), &error);
    if (report_as_json(args, report)) {
        return;
    }
    const wm_value *families = wm_value_find(wm_report_value(report), "families");
    table rows = {.alignment = "llll", .has_heading = true};
    TABLE_ROW(&rows, "model_type", "in llama.cpp", "converts", "also under");
    for (size_t i = 0; i < wm_value_count(families); i++) {
        const wm_value *family = item_of(families, i);
        const char *name = text_in(family, "name");
        const char *setting = text_in(family, "setting");
        TABLE_ROW(&rows, setting ? format_string("%s with %s", name, setting) : name,
                  text_in(family, "architecture"), flag_in(family, "converts") ? "yes" : "no",
                  joined(wm_value_find(family, "wrappers")));
    }
    table_print(&rows);
}

const command families_command = {
    .name = "families",
    .operands = "",
    .summary = "List the model families that are known",
    .examples = "\n--json\n",
    .opens_no_model = true,
    .run = run,
};
