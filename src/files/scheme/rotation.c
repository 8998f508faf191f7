/* Weights that have a Hadamard rotation folded into them. They have the usual names and shapes, and
 * are right only if the runtime rotates their inputs too. A GGUF says so in its keys, and a folder
 * in a file beside the weights. */
#include "catalog/sidecar.h"
#include "catalog/title.h"
#include "scheme/scheme.h"

static bool has_rotation_keys(const wm_catalog *catalog)
{
    const wm_members *keys = wm_source_metadata(catalog);
    for (size_t i = 0; i < keys->count; i++) {
        if (wm_starts_with(keys->items[i].key, WM_ROTATION_KEYS)) {
            return true;
        }
    }
    return false;
}

wm_status wm_note_rotation(wm_catalog *catalog, wm_error *error)
{
    if (!has_rotation_keys(catalog)) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(catalog, WM_CODE_ROTATED_WEIGHTS, error,
                               "%s has " WM_ROTATION_KEYS "* keys, so its matrices are rotated. "
                               "Their values are not the original model's, and older builds of "
                               "llama.cpp load them and give nonsense",
                               wm_catalog_title(catalog));
}

wm_status wm_require_unrotated(wm_catalog *catalog, wm_error *error)
{
    bool has_keys = has_rotation_keys(catalog);
    wm_source *packing = NULL;
    if (!has_keys && !wm_format_has(catalog, WM_FORMAT_OWN_SETTINGS)) {
        TRY(wm_sidecar_open(catalog->settings, catalog->arena, WM_ROTATION_FILE, &packing, error));
    }
    if (!has_keys && !packing) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(catalog, WM_CODE_FOREIGN_LAYOUT, error,
                               "%s says that the weights are rotated, so they are wrong where "
                               "their inputs are not. Start from the unrotated model",
                               packing ? packing->name : wm_catalog_title(catalog));
}
