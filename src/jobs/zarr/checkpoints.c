/* Lists the checkpoints of a training run. */
#include "assemble/folder.h"
#include "base/arguments.h"
#include "catalog/report.h"
#include "remote/remote.h"

static wm_status list_folder(wm_model *model, const char *location, wm_folder *folder,
                             wm_error *error)
{
    wm_locator locator = {model->catalog.arena, location, &model->settings.options,
                          &model->settings.limits, error};
    wm_place place;
    bool is_folder;
    TRY(wm_locate(&locator, &place));
    TRY(place.store->is_folder(place.store, place.path, &is_folder, error));
    model->settings.store = place.store;
    return is_folder ? wm_folder_list(&model->catalog, place.path, folder, error) : WM_STATUS_OK;
}

static wm_status run(wm_model *model, const char *location, wm_report *report, wm_error *error)
{
    wm_folder folder = {0};
    wm_list found = {0};
    REQUIRE(location, "the location", error);
    TRY(list_folder(model, location, &folder, error));
    for (size_t i = 0; i < folder.all.count; i++) {
        if (wm_is_checkpoint_name(folder.all.items[i])) {
            const char *path = wm_path_join(model->catalog.arena, location, folder.all.items[i]);
            TRY_ALLOC(path, error);
            wm_report_push(report, &found, wm_name_value(path));
        }
    }
    if (found.count && folder.names.count && !wm_is_checkpoint_name(folder.names.items[0])) {
        wm_report_diagnose(report, WM_CODE_LEFT_OUT,
                           "%s has %s beside its checkpoints, with no step in its name: left out",
                           location, folder.names.items[0]);
    }
    wm_report_set(report, "checkpoints", wm_list_value(&found));
    return WM_STATUS_OK;
}

wm_status wm_list_checkpoints(const char *location, const wm_open_options *options,
                              wm_report **report, wm_error *error)
{
    /* An empty model validates the options and sets up the limits. */
    wm_model *model = NULL;
    wm_report *made = NULL;
    wm_status status = wm_model_new(options, &model, error);
    if (!status) {
        status = wm_report_start(model, &made, error);
    }
    if (!status) {
        status = run(model, location, made, error);
    }
    wm_model_release(model);
    return wm_report_finish(made, status, report, error);
}
