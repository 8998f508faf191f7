/* A diffusion model's denoiser, as the GGUF that diffusers and ComfyUI-GGUF read. They take its
 * tensors under their own names, and decode only linear layers. */
#include "catalog/ledger.h"
#include "catalog/title.h"
#include "convert/outputs.h"
#include "family/denoisers.h"
#include "scheme/group.h"
#include "scheme/scheme.h"
#include "tensor/quantised.h"

static const wm_dtype decoded[] = {WM_DTYPE_F32,    WM_DTYPE_F16,  WM_DTYPE_BF16, WM_DTYPE_Q8_0,
                                   WM_DTYPE_Q6_K,   WM_DTYPE_Q5_K, WM_DTYPE_Q5_1, WM_DTYPE_Q5_0,
                                   WM_DTYPE_Q4_K,   WM_DTYPE_Q4_1, WM_DTYPE_Q4_0, WM_DTYPE_IQ4_NL,
                                   WM_DTYPE_IQ4_XS, WM_DTYPE_Q3_K, WM_DTYPE_Q2_K};

static wm_status check_mix(const wm_mix *mix, wm_error *error)
{
    for (size_t i = 0; i < COUNT_OF(decoded); i++) {
        if (decoded[i] == mix->dtype) {
            return WM_STATUS_OK;
        }
    }
    return FAIL(error, WM_ERR_ARGUMENT,
                "diffusers does not decode %s. Give --quant a mix from Q2_K to Q8_0, or IQ4_XS.",
                mix->name);
}

/* Text encoders and a VAE, beside a denoiser that has its root. */
static wm_status leave_others_out(wm_catalog *draft, wm_error *error)
{
    static const wm_ledger_rule note = {NULL, WM_CODE_LEFT_OUT,
                                        "which is not of the denoiser: left out"};
    static const wm_ledger_rule warning = {
        NULL, WM_CODE_PARTIAL_OUTPUT,
        "which an adapter changes, and which is not of the denoiser: left out. A .safetensors "
        "output has all of it."};
    wm_ledger ledger = {.catalog = draft, .place = wm_catalog_title(draft)};
    wm_ledger adapted = ledger;
    size_t kept = 0;
    if (!wm_catalog_any_matches(draft, WM_DENOISER_ROOT "*")) {
        return WM_STATUS_OK;
    }
    for (size_t i = 0; i < draft->entries.count; i++) {
        const wm_tensor *tensor = draft->entries.items[i].tensor;
        if (wm_starts_with(tensor->name, WM_DENOISER_ROOT)) {
            draft->entries.items[kept++] = draft->entries.items[i];
        } else {
            TRY(wm_ledger_enter(tensor->flags & WM_TENSOR_ADAPTED ? &adapted : &ledger,
                                tensor->name, error));
        }
    }
    draft->entries.count = kept;
    TRY(wm_ledger_report_unused(&adapted, &warning, error));
    return wm_ledger_report_unused(&ledger, &note, error);
}

/* As for a language model, the medium and large mixes give attention's values more bits. */
static wm_dtype dtype_in_mix(const wm_mix *mix, const char *name)
{
    if (!wm_globs_match(GLOBS("*_K_[ML]"), mix->name) || !wm_is_value_projection(name)) {
        return mix->dtype;
    }
    if (mix->dtype == WM_DTYPE_Q3_K) {
        return wm_ends_with(mix->name, "L") ? WM_DTYPE_Q5_K : WM_DTYPE_Q4_K;
    }
    return mix->dtype == WM_DTYPE_Q4_K ? WM_DTYPE_Q5_K : WM_DTYPE_Q6_K;
}

/* The readers take BF16 for a quantised type, so only the blocks' linear layers may have it. */
static wm_dtype choose_dtype(const wm_denoiser *denoiser, const wm_mix *mix,
                             const wm_tensor *tensor, size_t *forced)
{
    if (tensor->rank < 2 || !wm_ends_with(tensor->name, ".weight")) {
        return WM_DTYPE_F32;
    }
    wm_dtype spared = tensor->dtype == WM_DTYPE_F16 ? WM_DTYPE_F16 : WM_DTYPE_F32;
    if (tensor->rank > 2 || !wm_is_in_block(denoiser, tensor->name)) {
        return spared;
    }
    if (!mix) {
        return tensor->dtype == WM_DTYPE_BF16 || wm_is_narrow_float(tensor->dtype) ? WM_DTYPE_BF16
                                                                                   : spared;
    }
    wm_dtype wanted = dtype_in_mix(mix, tensor->name);
    wm_dtype dtype = wm_fallback_type(wanted, tensor->shape[1]);
    *forced += dtype != wanted;
    return dtype;
}

static wm_status encode_tensors(const wm_request *request, wm_output *output, wm_error *error)
{
    wm_catalog *catalog = &output->catalog;
    wm_dtype *dtypes = ARENA_ARRAY(catalog->arena, wm_dtype, catalog->entries.count);
    TRY_ALLOC(dtypes, error);
    for (size_t i = 0; i < catalog->entries.count; i++) {
        dtypes[i] =
            choose_dtype(request->denoiser, output->quantising.mix,
                         catalog->entries.items[i].tensor, &output->quantising.forced_count);
    }
    bool is_widened;
    TRY(wm_check_merged_types(request, catalog, dtypes, &is_widened, error));
    TRY(wm_skip_rounding(request, catalog, error));
    for (size_t i = 0; i < catalog->entries.count; i++) {
        wm_tensor **tensor = &catalog->entries.items[i].tensor;
        if (dtypes[i] != (*tensor)->dtype) {
            TRY(wm_make_quantised(catalog->arena, *tensor, dtypes[i], NULL, tensor, error));
        }
    }
    return WM_STATUS_OK;
}

static wm_status add_output(const wm_request *request, const wm_catalog *draft,
                            const wm_variant *variant, wm_outputs *outputs, wm_error *error)
{
    const wm_mix *mix = variant->mix;
    wm_output *output;
    if (mix) {
        TRY(check_mix(mix, error));
    }
    TRY(wm_add_output(draft, variant->path, NULL, outputs, &output, error));
    wm_catalog *catalog = &output->catalog;
    output->quantising.mix = mix;
    TRY(encode_tensors(request, output, error));
    if (output->quantising.forced_count) {
        TRY(wm_catalog_diagnose(catalog, WM_CODE_FORCED_TYPE, error,
                                "%zu matrices have rows that are not whole blocks of their type, "
                                "and get one with shorter blocks",
                                output->quantising.forced_count));
    }
    TRY(wm_put_type_keys(catalog, mix, true, error));
    TRY(wm_edit_metadata(request, catalog, error));
    return wm_lay_out_gguf(catalog, output->path, 0, &output->files, error);
}

wm_status wm_add_denoisers(const wm_request *request, wm_catalog *draft, wm_outputs *outputs,
                           wm_error *error)
{
    const wm_convert_options *options = &request->options;
    const char *misfit = request->calibrates        ? "--calibrate"
                         : options->max_shard_bytes ? "--max-shard-size"
                                                    : wm_option_for_llama_cpp(options);
    if (misfit) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "%s is a diffusion model, whose GGUF takes no %s. Leave it out.",
                    wm_catalog_title(draft), misfit);
    }
    TRY(leave_others_out(draft, error));
    TRY(wm_catalog_sort(draft, error));
    TRY(wm_dequantize(draft, error));
    TRY(wm_carry_metadata(request, draft, error));
    TRY(wm_put_member(draft->arena, &draft->metadata, "general.architecture",
                      wm_name_value(request->denoiser->name), error));
    for (size_t i = 0; i < request->variants.count; i++) {
        TRY(add_output(request, draft, &request->variants.items[i], outputs, error));
    }
    return WM_STATUS_OK;
}
