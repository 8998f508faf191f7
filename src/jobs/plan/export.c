/* A plan in other programs' forms: Accelerate's device_map, and the topology.yml of cake. */
#include "base/utf8.h"
#include "output/document.h"
#include "plan/plan.h"
#include "syntax/json_write.h"

static wm_status write_device_map(const wm_plan *plan, const wm_value *map)
{
    wm_document document;
    TRY(wm_document_open(&document, plan->arena, plan->guard, plan->options.device_map, NULL));
    TRY(wm_json_write(&document.text, map, true, plan->error));
    return wm_document_close(&document, plan->error);
}

/* YAML forbids these in a file, or takes them for line breaks. */
static bool needs_yaml_escape(uint32_t code)
{
    return (code >= 0x7F && code < 0xA0) || code == 0x2028 || code == 0x2029 || code == 0xFEFF ||
           code == 0xFFFE || code == 0xFFFF;
}

/* A JSON string is a YAML one too, once a few more characters are escaped. */
static void write_yaml_string(wm_builder *out, const char *text, const char *suffix)
{
    wm_builder_string(out, "\"");
    for (wm_text rest = wm_text_of(text); rest.size;) {
        uint32_t code = 0;
        size_t length = wm_utf8_decode(rest.data, rest.size, &code);
        if (length && needs_yaml_escape(code)) {
            wm_builder_format(out, "\\u%04" PRIx32, code);
        } else {
            length = length ? length : 1;
            wm_json_write_escaped(out, (wm_text){rest.data, length});
        }
        rest = (wm_text){rest.data + length, rest.size - length};
    }
    wm_builder_format(out, "%s\"", suffix);
}

static wm_status write_topology(const wm_plan *plan)
{
    wm_document document;
    wm_builder *out = &document.text;
    TRY(wm_document_open(&document, plan->arena, plan->guard, plan->options.topology,
                         "# A topology for cake, by weightmap plan\n"));
    wm_builder_string(out, "# The master runs on the first node.\n");
    for (size_t node = 0; node < plan->options.node_count; node++) {
        const char *name = plan->options.nodes[node].name;
        write_yaml_string(out, name, "");
        wm_builder_string(out, ":\n  host: ");
        write_yaml_string(out, name, strchr(name, ':') ? "" : ":10128");
        wm_builder_string(out, "\n  layers:");
        bool is_empty = true;
        for (size_t i = plan->starts[node]; i < plan->starts[node + 1]; i++) {
            if (plan->groups[i].layer) {
                wm_builder_string(out, "\n    - ");
                write_yaml_string(out, plan->groups[i].name, "");
                is_empty = false;
            }
        }
        wm_builder_string(out, is_empty ? " []\n" : "\n");
    }
    return wm_document_close(&document, plan->error);
}

static wm_status check_files_differ(const wm_plan *plan)
{
    const wm_destination *map = plan->options.device_map;
    const wm_destination *topology = plan->options.topology;
    if (!map || !topology || !map->path || !topology->path) {
        return WM_STATUS_OK;
    }
    const char *first;
    const char *second;
    TRY(wm_os_absolute(map->path, plan->arena, &first, plan->error));
    TRY(wm_os_absolute(topology->path, plan->arena, &second, plan->error));
    if (strcmp(first, second) == 0) {
        return FAIL(plan->error, WM_ERR_ARGUMENT,
                    "%s cannot hold both the device map and the topology. Name two files.",
                    map->path);
    }
    return WM_STATUS_OK;
}

wm_status wm_export_plan(const wm_plan *plan, bool fits)
{
    const wm_plan_options *options = &plan->options;
    if (wm_plans_gguf(options) && options->device_map) {
        return FAIL(plan->error, WM_ERR_ARGUMENT,
                    "a device map is for transformers, and --quant or --size for a GGUF. Give one "
                    "of the two.");
    }
    if (options->device_map && wm_format_has(&plan->model->catalog, WM_FORMAT_OWN_SETTINGS)) {
        return FAIL(plan->error, WM_ERR_UNSUPPORTED,
                    "a device map is for transformers, which would reject the names in %s. Convert "
                    "it with --target transformers, and plan for that.",
                    plan->model->catalog.files.items[0]);
    }
    wm_value map = {0};
    if (!wm_plans_gguf(options) && !wm_plans_rpc(plan)) {
        TRY(wm_make_device_map(plan, &map));
    }
    wm_report_set(plan->report, "device_map", map);
    if (!fits && (options->device_map || options->topology)) {
        wm_report_diagnose(plan->report, WM_CODE_NOT_WRITTEN,
                           "no file is written for a plan that does not fit");
        return WM_STATUS_OK;
    }
    TRY(check_files_differ(plan));
    if (options->device_map) {
        TRY(write_device_map(plan, &map));
    }
    if (options->topology) {
        TRY(write_topology(plan));
    }
    return wm_guard_publish(plan->guard);
}
