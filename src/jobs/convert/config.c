/* Updates config.json to match the output: its dtype, its quantisation and its layers. */
#include "catalog/ledger.h"
#include "convert/passes.h"
#include "family/truncate.h"

/* These describe the source's quantisation. */
static const char *const quantisation[] = {
    "quantization_config",     "compression_config", "quantization", "quantize_config",
    "_pre_quantization_dtype", "expert_dtype",       "scale_fmt",    NULL};

void wm_remove_quantisation(wm_value *config)
{
    wm_member *members = (wm_member *)config->as.members;
    size_t kept = 0;
    for (size_t i = 0; i < config->count; i++) {
        if (wm_globs_match(quantisation, members[i].key)) {
            continue;
        }
        if (members[i].value.type == WM_VALUE_OBJECT) {
            wm_remove_quantisation(&members[i].value);
        }
        members[kept++] = members[i];
    }
    config->count = kept;
}

const char *wm_torch_dtype_name(wm_dtype dtype)
{
    switch (dtype) {
    case WM_DTYPE_F16:
        return "float16";
    case WM_DTYPE_BF16:
        return "bfloat16";
    case WM_DTYPE_F32:
        return "float32";
    case WM_DTYPE_F64:
        return "float64";
    default:
        return NULL;
    }
}

static void correct(const wm_request *request, wm_value *config)
{
    const char *dtype = wm_torch_dtype_name(request->dtype);
    wm_member *members = (wm_member *)config->as.members;
    if (request->first_layers) {
        wm_truncate_settings(config, request->first_layers);
    }
    for (size_t i = 0; i < config->count; i++) {
        const char *key = members[i].key;
        wm_value *value = &members[i].value;
        if (dtype && (strcmp(key, "torch_dtype") == 0 || strcmp(key, "dtype") == 0)) {
            *value = wm_name_value(dtype);
        } else if (wm_ends_with(key, "_config") && value->type == WM_VALUE_OBJECT) {
            correct(request, value);
        }
    }
}

wm_status wm_correct_config(const wm_request *request, wm_catalog *draft, wm_value *config,
                            wm_error *error)
{
    bool is_shorter_model = request->first_layers && request->options.flags & WM_CONVERT_KEEP_REST;
    if (request->options.layers && !is_shorter_model &&
        draft->entries.count < request->model->catalog.entries.count) {
        TRY(wm_catalog_diagnose(
            draft, WM_CODE_PARTIAL_OUTPUT, error,
            "the output is only a part of the model that its config.json "
            "describes; --layers 0-N with --keep-rest makes a shorter one that loads"));
    }
    if (is_shorter_model) {
        TRY(wm_check_last_layer(request, draft, error));
    }
    if (wm_catalog_has_flag(draft, WM_OPEN_DEQUANTIZE)) {
        wm_remove_quantisation(config);
    }
    correct(request, config);
    return WM_STATUS_OK;
}
