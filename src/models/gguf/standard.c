/* Maps a model as it is opened. Its config is then read from its new keys, as a GGUF's is, so that
 * it agrees with tensors that have a setting folded in. */
#include "gguf/standard.h"

#include "gguf/mapping.h"
#include "scheme/scheme.h"

wm_status wm_standardise(wm_model *model, wm_error *error)
{
    wm_catalog *catalog = &model->catalog;
    wm_config config = {.arena = catalog->arena,
                        .catalog = catalog,
                        .metadata = &model->metadata,
                        .use = WM_USE_READING};
    if (wm_format_has(catalog, WM_FORMAT_GGUF_KEYS)) {
        return WM_STATUS_OK;
    }
    TRY(wm_dequantize(catalog, error));
    TRY(wm_require_usual_tensors(catalog, &model->metadata, error));
    TRY(wm_read_config(&config, error));
    TRY(wm_require_family(&config, error));
    TRY(wm_check_config(&config, catalog, error));
    TRY(wm_map_to_standard(&config, catalog, error));
    TRY(wm_config_keys(&config, &catalog->metadata, error));
    model->metadata = wm_object_value(&catalog->metadata);
    catalog->is_standard = true;
    return WM_STATUS_OK;
}
