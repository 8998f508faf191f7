/* Catches misuse of an adapter that is the source, lies beside it, or is in the output's folder. */
#include "adapter/adapter.h"
#include "catalog/sidecar.h"
#include "convert/request.h"

static wm_status check_output_folder(const wm_request *request, wm_catalog *draft, wm_error *error)
{
    const char *config = wm_path_join(draft->arena, request->path, "adapter_config.json");
    TRY_ALLOC(config, error);
    if (wm_os_kind_of(config) != WM_OS_REGULAR) {
        return WM_STATUS_OK;
    }
    return FAIL(error, WM_ERR_ARGUMENT,
                "%s holds an adapter, which transformers would apply a second time to a merged "
                "model there. Choose another folder.",
                request->path);
}

/* Sets *file to NULL unless the subfolder has an adapter with its config. */
static wm_status find_adapter(const wm_catalog *draft, const char *subfolder, const char **file,
                              wm_error *error)
{
    static const char *const names[] = {"adapter_config.json", "adapter_model.safetensors",
                                        "adapter_model.bin", "adapters.safetensors"};
    const wm_settings *settings = draft->settings;
    wm_arena *arena = draft->arena;
    *file = NULL;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *name = wm_path_join(arena, subfolder, names[i]);
        wm_source *source;
        TRY_ALLOC(name, error);
        TRY(wm_sidecar_open(settings, arena, name, &source, error));
        if (i == 0 && !source) {
            break;
        }
        if (i > 0 && source) {
            *file = wm_path_join(arena, settings->folder, name);
            TRY_ALLOC(*file, error);
            break;
        }
    }
    return WM_STATUS_OK;
}

/* The weights may be the adapter's base, or may have it merged in already. verl's merger leaves the
 * adapter in a subfolder. A source given as a file is unambiguous. */
static wm_status check_beside_weights(const wm_request *request, wm_catalog *draft, wm_error *error)
{
    static const char *const places[] = {"", "lora_adapter"};
    const wm_settings *settings = draft->settings;
    if (!request->path || !settings->folder || strcmp(settings->location, settings->folder) != 0 ||
        wm_is_adapter(draft) || wm_format_has(draft, WM_FORMAT_OWN_SETTINGS) ||
        wm_adapter_merge_of(settings)) {
        return WM_STATUS_OK;
    }
    /* On a server, each place costs a request. */
    size_t count = settings->store->is_remote ? 1 : COUNT_OF(places);
    for (size_t i = 0; i < count; i++) {
        const char *file;
        TRY(find_adapter(draft, places[i], &file, error));
        if (file) {
            return wm_catalog_diagnose(
                draft, WM_CODE_ADAPTER_BESIDE_WEIGHTS, error,
                "%s has both weights and an adapter. To merge the two, add --lora %s. For the "
                "weights alone, give %s as the source",
                settings->location, file, draft->files.items[0]);
        }
    }
    return WM_STATUS_OK;
}

/* Suggests --base only if it would succeed. */
static wm_status refuse_lone_adapter(const wm_request *request, wm_catalog *draft, wm_error *error)
{
    bool has_only_factors;
    TRY(wm_examine_adapter(draft, &request->model->catalog, &has_only_factors, error));
    return FAIL(
        error, WM_ERR_UNSUPPORTED,
        "%s is an adapter. Give it as --lora with its base, which 'weightmap info' names.%s",
        draft->files.items[0],
        has_only_factors ? " Add --base instead to make a GGUF of it alone." : "");
}

wm_status wm_check_adapter(const wm_request *request, wm_catalog *draft, wm_error *error)
{
    if (wm_adapter_merge_of(draft->settings) && request->container == WM_CONTAINER_FOLDER) {
        TRY(check_output_folder(request, draft, error));
    }
    if (request->route == WM_ROUTE_ADAPTER) {
        return WM_STATUS_OK;
    }
    if (request->options.base) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "--base makes a .gguf file from PEFT's adapter. To merge an adapter, give the "
                    "base as the source, and the adapter as --lora.");
    }
    if (request->route == WM_ROUTE_TO_GGUF && wm_is_adapter(draft)) {
        return refuse_lone_adapter(request, draft, error);
    }
    return check_beside_weights(request, draft, error);
}
