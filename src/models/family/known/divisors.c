/* llama.cpp takes some kinds of RoPE scaling as a tensor, with a divisor for each frequency. */
#include "family/known/divisors.h"

#include "base/bytes.h"

wm_status wm_add_divisors(wm_catalog *draft, const char *name, const wm_divisors *divisors,
                          wm_error *error)
{
    wm_tensor *tensor;
 TRY(wm_make_floats(draft->arena, draft->settings->owner, name, divisors->items, divisors->count,
                         &tensor, error));
    return wm_catalog_append(draft, tensor, error);
}

wm_status wm_read_divisors(const wm_config *config, const char *name, wm_divisors *divisors,
                           wm_error *error)
{
    const wm_tensor *tensor = wm_catalog_named(config->catalog, name);
    uint64_t count = tensor ? wm_tensor_value_count(tensor) : 0;
    *divisors = (wm_divisors){0};
    if (!count || count > WM_MAX_FREQUENCIES || tensor->dtype != WM_DTYPE_F32) {
        return WM_STATUS_OK;
    }
    TRY(wm_tensor_read(tensor, divisors->items, (size_t)tensor->bytes, NULL, error));
    divisors->count = (int64_t)count;
    for (size_t i = 0; i < count; i++) {
        divisors->items[i] = wm_load_float(&divisors->items[i]);
    }
    return WM_STATUS_OK;
}

void wm_refuse_divisors(wm_config *config, const char *name)
{
    wm_config_fail(config, WM_ERR_UNSUPPORTED,
                   "%s has no %s that a rope scaling of transformers gives. Leave out --target to "
                   "keep llama.cpp's names.", config->file, name);
}
