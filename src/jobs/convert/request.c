/* Checks a conversion's options against each other and the source, and resolves them. */
#include "convert/request.h"

#include <stdio.h>

#include "base/address.h"
#include "base/arguments.h"
#include "catalog/pipeline.h"
#include "convert/model_folder.h"
#include "convert/passes.h"
#include "convert/runtime.h"
#include "family/denoisers.h"
#include "tokenizer/vocabulary.h"

/* Some diagnostics are only warnings when inspecting a model, but prevent converting it. */
static wm_status check_source(const wm_model *model, const wm_catalog *draft, wm_error *error)
{
    const wm_diagnostics *reported = &model->catalog.diagnostics;
    for (size_t i = 0; i < reported->count; i++) {
        wm_code code = wm_find_code(reported->items[i].code);
        if (wm_codes[code].flags & WM_STOPS_OUTPUT && !wm_catalog_allows(draft, code)) {
            return wm_refuse(code, reported->items[i].message, error);
        }
    }
    return WM_STATUS_OK;
}

/* ---- The route ---- */

static wm_conversion_route choose_route(const wm_request *request)
{
    const wm_catalog *source = &request->model->catalog;
    if (request->runtime) {
        return WM_ROUTE_TO_RUNTIME;
    }
    if (request->container == WM_CONTAINER_FOLDER && source->pipeline && !request->share) {
        return WM_ROUTE_PIPELINE;
    }
    if (request->container == WM_CONTAINER_GGUF &&
        !(request->options.flags & WM_CONVERT_CONTAINER_ONLY) &&
        !wm_format_has(source, WM_FORMAT_GGUF_KEYS | WM_FORMAT_FINAL_NAMES)) {
        if (request->denoiser && request->path) {
            return WM_ROUTE_DENOISER;
        }
        return request->options.base ? WM_ROUTE_ADAPTER : WM_ROUTE_TO_GGUF;
    }
    return request->options.target ? WM_ROUTE_TO_TRANSFORMERS : WM_ROUTE_COPY;
}

static bool is_for_llama_cpp(const wm_request *request)
{
    return request->route == WM_ROUTE_TO_GGUF || request->route == WM_ROUTE_ADAPTER;
}

/* A pipeline's index plays the part of its weights. No library loads a share directly. */
static const char *weights_name_of(const wm_request *request)
{
    if (request->route == WM_ROUTE_COPY && !request->share) {
        return wm_weights_name_for(request->model->catalog.files.items[0]);
    }
    return request->route == WM_ROUTE_PIPELINE ? WM_PIPELINE_INDEX : wm_weights_names[0];
}

/* ---- Options that do not fit each other, the source or the route ---- */

static wm_status check_arguments(const wm_convert_options *options, wm_error *error)
{
    const uint32_t known = WM_CONVERT_FORCE | WM_CONVERT_DRY_RUN | WM_CONVERT_SATURATE |
                           WM_CONVERT_KEEP_REST | WM_CONVERT_CONTAINER_ONLY |
                           WM_CONVERT_VOCAB_ONLY | WM_CONVERT_CALIBRATE;
    REQUIRE(wm_strings_given(options->only, options->only_count) &&
                wm_strings_given(options->drop, options->drop_count),
            "a glob", error);
    REQUIRE(wm_pairs_given(options->renames, options->rename_count), "a side of a renaming", error);
    REQUIRE(wm_keys_given(options->metadata, options->metadata_count), "a key of the metadata",
            error);
    REQUIRE(wm_pairs_given(options->tensor_types, options->tensor_type_count), "a glob or its type",
            error);
    TRY(wm_require_local(options->vocab_folder, "--vocab-dir", error));
    if (options->flags & ~known || (options->dtype && !wm_dtype_name(options->dtype))) {
        return FAIL(error, WM_ERR_ARGUMENT, "unknown flag or dtype for a conversion");
    }
    return WM_STATUS_OK;
}

const char *wm_option_for_llama_cpp(const wm_convert_options *options)
{
    const struct {
        bool is_given;
        const char *name;
    } misfits[] = {
        {options->size || options->size_count, "--size"},
        {options->tensor_type_count, "--tensor-type"},
        {options->types_from, "--types-from"},
        {options->imatrix && strcmp(options->imatrix, "none") != 0 &&
             strcmp(options->imatrix, "estimate") != 0,
         "file for --imatrix"},
        {options->layers, "--layers"},
        {options->vocab_folder, "--vocab-dir"},
        {options->base, "--base"},
        {options->flags & WM_CONVERT_CONTAINER_ONLY, "--container-only"},
        {options->flags & WM_CONVERT_VOCAB_ONLY, "--vocab-only"},
    };
    for (size_t i = 0; i < COUNT_OF(misfits); i++) {
        if (misfits[i].is_given) {
            return misfits[i].name;
        }
    }
    return NULL;
}

static wm_status check_target(const wm_request *request, wm_error *error)
{
    const wm_convert_options *options = &request->options;
    const wm_catalog *source = &request->model->catalog;
    if (!request->runtime && strcmp(options->target, "transformers") != 0) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "--target is transformers, mlx or compressed-tensors, and not '%.100s'",
                    options->target);
    }
    if (request->container != WM_CONTAINER_FOLDER) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "--target writes several files, and '%s' names one. Name a folder.",
                    request->path);
    }
    if (request->runtime) {
        return wm_check_runtime_options(request, error);
    }
    if (!wm_format_has(source, WM_FORMAT_GGUF_KEYS)) {
        return FAIL(
            error, WM_ERR_ARGUMENT,
            "--target transformers is for a GGUF, and %s is none. Leave it out to keep the model's "
            "names, or first convert the model to GGUF.",
            source->files.items[0]);
    }
    if (options->flags & WM_CONVERT_CONTAINER_ONLY) {
        return FAIL(error, WM_ERR_ARGUMENT, "give --target or --container-only, not both");
    }
    if (options->dtype && !wm_torch_dtype_name(options->dtype)) {
        return FAIL(
            error, WM_ERR_ARGUMENT,
            "transformers loads no model in %s. Make --dtype one of F16, BF16, F32 and F64.",
            wm_dtype_name(options->dtype));
    }
    return WM_STATUS_OK;
}

static wm_status check_mmproj(const wm_request *request, wm_error *error)
{
    const char *path = request->options.mmproj;
    if (!is_for_llama_cpp(request) || request->options.flags & WM_CONVERT_VOCAB_ONLY) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "--mmproj applies only when a model's weights are translated to GGUF: not to "
                    "a source that is one already, nor with --container-only or --vocab-only. "
                    "Leave it out.");
    }
    const char *suffix = strrchr(wm_path_name(path), '.');
    if (!suffix || !wm_equal_ignoring_case(suffix, ".gguf") || strstr(path, "://") ||
        strstr(path, WM_MIX_MARK)) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "cannot write the projector to '%s'. Give --mmproj one local .gguf file, "
                    "which serves every mix.",
                    path);
    }
    return WM_STATUS_OK;
}

static wm_status resolve_mtp(wm_request *request, wm_error *error)
{
    static const char *const names[] = {
        [WM_MTP_INSIDE] = "inside", [WM_MTP_APART] = "apart", [WM_MTP_NONE] = "none"};
    const char *name = request->options.mtp;
    bool is_gguf_again = request->container == WM_CONTAINER_GGUF &&
                         wm_format_has(&request->model->catalog, WM_FORMAT_GGUF_KEYS);
    if (!name) {
        return WM_STATUS_OK;
    }
    if (request->path && request->route != WM_ROUTE_TO_GGUF && !is_gguf_again) {
        return FAIL(
            error, WM_ERR_ARGUMENT,
            "--mtp applies only when a model is written as a GGUF that runs. Leave it out.");
    }
    for (request->mtp = WM_MTP_INSIDE; request->mtp < COUNT_OF(names); request->mtp++) {
        if (strcmp(name, names[request->mtp]) == 0) {
            return WM_STATUS_OK;
        }
    }
    return FAIL(error, WM_ERR_ARGUMENT, "--mtp is inside, apart or none, and not '%.100s'", name);
}

static wm_status check_pipeline(const wm_request *request, wm_error *error)
{
    const wm_catalog *source = &request->model->catalog;
    if (request->options.layers) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "each component of %s has its own layers. With --layers, pick one with --root.",
                    source->files.items[0]);
    }
    for (size_t i = 0; i < source->pipeline->components.count; i++) {
        const wm_component *component = source->pipeline->components.items[i];
        const wm_catalog *part = &component->model.catalog;
        if (component->kind == WM_COMPONENT_WEIGHTS &&
            wm_format_has(part, WM_FORMAT_GRAPH | WM_FORMAT_OWN_SETTINGS)) {
            return FAIL(error, WM_ERR_UNSUPPORTED,
                        "%s is %s, so diffusers would not load its tensors as %s. Name a "
                        ".safetensors file as the output, or convert the original pipeline.",
                        part->files.items[0], part->format, component->name);
        }
    }
    return WM_STATUS_OK;
}

static wm_status check_route(const wm_request *request, wm_error *error)
{
    const wm_catalog *source = &request->model->catalog;
    if (request->options.target) {
        TRY(check_target(request, error));
    }
    if (request->options.mmproj) {
        TRY(check_mmproj(request, error));
    }
    if (source->is_standard &&
        (is_for_llama_cpp(request) || request->container == WM_CONTAINER_FOLDER)) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "a GGUF that runs and a folder with a config are made from the model's own "
                    "names. Leave out --standard.");
    }
    if (request->route == WM_ROUTE_PIPELINE) {
        return check_pipeline(request, error);
    }
    bool must_run = request->path && is_for_llama_cpp(request);
    if (must_run && source->pipeline) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "%s is a diffusers pipeline, which llama.cpp does not run. Convert it to a "
                    "folder, pick one component with --root, or keep the tensors alone with "
                    "--container-only.",
                    source->files.items[0]);
    }
    if (must_run && wm_format_has(source, WM_FORMAT_GRAPH)) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "%s is an exported graph, whose weights may be renamed, fused or transposed. "
                    "Convert the model that it was exported from, or keep the tensors alone with "
                    "--container-only.",
                    source->files.items[0]);
    }
    return WM_STATUS_OK;
}

static wm_status check_dtype(const wm_request *request, wm_error *error)
{
    const wm_convert_options *options = &request->options;
    if (options->quant && options->dtype) {
        return FAIL(error, WM_ERR_ARGUMENT, "give --quant or --dtype, not both");
    }
    if (request->container != WM_CONTAINER_GGUF && !request->runtime &&
        (options->quant || wm_is_blocks(options->dtype) ||
         options->flags & WM_CONVERT_VOCAB_ONLY)) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "--quant, block dtypes and --vocab-only need an output that ends in .gguf. For "
                    "safetensors, use --dtype with a float type, or --quant with a --target.");
    }
    return WM_STATUS_OK;
}

/* Refuses options that the route has no use for. */
static wm_status check_needed(const wm_request *request, wm_error *error)
{
    const wm_convert_options *options = &request->options;
    wm_dtype dtype = request->dtype;
    bool refines =
        request->has_sizes || options->imatrix || options->tensor_type_count || options->types_from;
    if (request->route == WM_ROUTE_ADAPTER &&
        (refines || options->mmproj || options->vocab_folder ||
         options->flags & WM_CONVERT_VOCAB_ONLY ||
         (dtype && dtype != WM_DTYPE_F32 && dtype != WM_DTYPE_F16 && dtype != WM_DTYPE_BF16))) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "an adapter has no tokenizer or projector, and its rows are too short for "
                    "blocks. With --base, choose only a --dtype: F32, F16 or BF16.");
    }
    if (request->route != WM_ROUTE_TO_GGUF &&
        ((options->vocab_folder && !options->target) || options->context_length ||
         options->norm_eps > 0 || options->rope_base > 0)) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "--vocab-dir, --context-length, --norm-eps and --rope-base apply only when a "
                    "model is translated to GGUF, and the first also with --target. Change "
                    "existing keys with --set.");
    }
    if (refines && request->container != WM_CONTAINER_GGUF && !request->runtime) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "--size, --imatrix, --tensor-type and --types-from need an output that ends "
                    "in .gguf");
    }
    if (request->has_sizes && (options->quant || options->dtype)) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "--size chooses the types, so leave out --quant and --dtype. --tensor-type "
                    "fixes some of them.");
    }
    if (options->imatrix && !request->quantises) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "--imatrix guides quantising, and none is asked for. Add --quant or --size.");
    }
    return WM_STATUS_OK;
}

static wm_status check_calibration(const wm_request *request, wm_error *error)
{
    const wm_convert_options *options = &request->options;
    if (!request->calibrates) {
        if (options->text || options->tokens) {
            return FAIL(error, WM_ERR_ARGUMENT,
                        "--text and --tokens are for --calibrate. Add that.");
        }
        return WM_STATUS_OK;
    }
    if (!request->quantises || request->route == WM_ROUTE_ADAPTER) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "--calibrate guides the quantising of a model as a GGUF, and none is asked "
                    "for. Name a .gguf file, and add --quant or --size.");
    }
    if (options->imatrix) {
        return FAIL(error, WM_ERR_ARGUMENT, "give --calibrate or --imatrix, not both");
    }
    return wm_require_local(options->text, "--text", error);
}

/* ---- Dtypes, and the variants ---- */

/* In a GGUF that runs, vectors stay F32 whatever is asked for. */
static bool dtype_names_a_mix(const wm_request *request)
{
    wm_dtype dtype = request->options.dtype;
    if (!dtype || request->container != WM_CONTAINER_GGUF || request->route == WM_ROUTE_ADAPTER) {
        return false;
    }
    return request->route == WM_ROUTE_TO_GGUF || request->route == WM_ROUTE_DENOISER ||
           wm_is_blocks(dtype) || wm_format_has(&request->model->catalog, WM_FORMAT_GGUF_KEYS);
}

/* Sets *mixes to a list of their names, or NULL. For an adapter, a mix names a dtype. */
static wm_status resolve_types(wm_request *request, const char **mixes, wm_error *error)
{
    const wm_convert_options *options = &request->options;
    *mixes = NULL;
    if (request->route == WM_ROUTE_ADAPTER && options->quant) {
        const wm_mix *mix;
        TRY(wm_find_mix(options->quant, &mix, error));
        request->dtype = mix->dtype;
    } else if (dtype_names_a_mix(request)) {
        *mixes = wm_dtype_name(options->dtype);
    } else {
        *mixes = options->quant;
        request->dtype = options->dtype;
    }
    request->has_sizes = options->size || options->size_count;
    request->quantises =
        *mixes || request->has_sizes || options->tensor_type_count || options->types_from;
    request->calibrates = options->flags & WM_CONVERT_CALIBRATE;
    const char *imatrix = options->imatrix ? options->imatrix : "estimate";
    request->estimates_importance = request->quantises && strcmp(imatrix, "estimate") == 0;
    if (strcmp(imatrix, "estimate") != 0 && strcmp(imatrix, "none") != 0) {
        request->imatrix = imatrix;
    }
    return WM_STATUS_OK;
}

/* `name`, unless it is NULL, replaces each {quant} in the path. */
static wm_status add_variant(wm_request *request, wm_arena *arena, const char *name,
                             wm_variant variant, wm_error *error)
{
    bool is_size = variant.size || variant.as_large_as;
    for (size_t i = 0; i < request->variants.count; i++) {
        const wm_variant *other = &request->variants.items[i];
        if (other->mix == variant.mix && other->size == variant.size &&
            other->as_large_as == variant.as_large_as && other->quant == variant.quant) {
            return FAIL(error, WM_ERR_ARGUMENT, "%s has %s twice", is_size ? "--size" : "--quant",
                        variant.mix ? variant.mix->name : name);
        }
    }
    variant.path = request->path;
    if (name && request->path) {
        variant.path = wm_text_replacing(arena, wm_text_of(request->path), WM_MIX_MARK, name).data;
        TRY_ALLOC(variant.path, error);
    }
    if (request->variants.count && !(request->path && strstr(request->path, WM_MIX_MARK))) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "several %s are for a conversion with a file for each. Put " WM_MIX_MARK
                    " in the output's name, as in 'model-" WM_MIX_MARK "%s'.",
                    is_size ? "sizes" : "mixes", request->runtime ? "" : ".gguf");
    }
    TRY_ALLOC(VECTOR_PUSH(arena, &request->variants, variant), error);
    return WM_STATUS_OK;
}

static wm_status add_mixes(wm_request *request, wm_arena *arena, const char *list, wm_error *error)
{
    while (list) {
        size_t size = strcspn(list, ",");
        const char *name = wm_arena_copy(arena, list, size);
        wm_variant variant = {0};
        TRY_ALLOC(name, error);
        if (request->runtime) {
            TRY(wm_find_runtime_quant(request->runtime, name, &variant.quant, error));
        } else {
            TRY(wm_find_mix(name, &variant.mix, error));
        }
        TRY(add_variant(request, arena, name, variant, error));
        list = list[size] ? list + size + 1 : NULL;
    }
    return WM_STATUS_OK;
}

/* In the largest unit that divides it, as it was most likely typed: "90MiB", "4500MB". */
static wm_size_text name_of_size(uint64_t bytes)
{
    static const struct {
        const char *name;
        uint64_t bytes;
    } units[] = {{"GiB", 1 << 30}, {"GB", 1000000000}, {"MiB", 1 << 20}, {"MB", 1000000},
                 {"KiB", 1 << 10}, {"KB", 1000},       {"B", 1}};
    size_t unit = 0;
    while (bytes % units[unit].bytes) {
        unit++;
    }
    wm_size_text size;
    snprintf(size.text, sizeof size.text, "%" PRIu64 "%s", bytes / units[unit].bytes,
             units[unit].name);
    return size;
}

static wm_status add_size(wm_request *request, wm_arena *arena, wm_size_limit limit,
                          wm_error *error)
{
    wm_variant variant = {.size = limit.bytes};
    if (!limit.bytes == !limit.mix) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "--size takes a size above zero, such as 4GiB, or a mix");
    }
    if (limit.mix) {
        TRY(wm_find_mix(limit.mix, &variant.as_large_as, error));
    }
    wm_size_text size = name_of_size(limit.bytes);
    return add_variant(request, arena, limit.mix ? limit.mix : size.text, variant, error);
}

static wm_status add_variants(wm_request *request, wm_arena *arena, const char *mixes,
                              wm_error *error)
{
    const wm_convert_options *options = &request->options;
    REQUIRE(options->sizes || !options->size_count, "`sizes`", error);
    TRY(add_mixes(request, arena, mixes, error));
    if (options->size) {
        TRY(add_size(request, arena, (wm_size_limit){.bytes = options->size}, error));
    }
    for (size_t i = 0; i < options->size_count; i++) {
        TRY(add_size(request, arena, options->sizes[i], error));
    }
    if (request->variants.count) {
        return WM_STATUS_OK;
    }
    return add_variant(request, arena, NULL, (wm_variant){0}, error);
}

wm_status wm_resolve_request(wm_request *request, wm_catalog *draft, wm_error *error)
{
    const wm_convert_options *options = &request->options;
    request->container = WM_CONTAINER_GGUF;
    if (request->path) {
        TRY(wm_read_allowed(draft->arena, options->allow, options->allow_count, &draft->allowed,
                            error));
        TRY(check_source(request->model, draft, error));
        TRY(wm_resolve_container(request, draft, error));
    }
    request->runtime = wm_find_runtime(options->target);
    request->denoiser = wm_find_denoiser(&request->model->catalog);
    request->route = choose_route(request);
    request->weights_name =
        request->container == WM_CONTAINER_FOLDER ? weights_name_of(request) : NULL;
    request->selected = request->share ? request->share->tensors : NULL;
    TRY(check_arguments(options, error));
    TRY(check_route(request, error));
    TRY(resolve_mtp(request, error));
    TRY(check_dtype(request, error));
    TRY(wm_check_adapter(request, draft, error));
    const char *mixes;
    TRY(resolve_types(request, &mixes, error));
    TRY(check_needed(request, error));
    TRY(check_calibration(request, error));
    TRY(add_variants(request, draft->arena, mixes, error));
    return wm_resolve_layers(request, draft, error);
}
