/* Lays out a diffusers pipeline. Each component is an output of its own, made as a model's folder
 * is, and a last output has the index and the files beside that. */
#include "catalog/pipeline.h"

#include "catalog/ledger.h"
#include "catalog/sidecar.h"
#include "convert/model_folder.h"
#include "convert/outputs.h"

/* What is copied beyond the files of any model's folder. */
static const char *const code[] = {"*.py", NULL};
static const char *const plain_files[] = {"*.py",  "*.json",   "*.txt",         "*.model", "*.bin",
                                          "*.pt*", "*.np[yz]", "*.safetensors", NULL};

static wm_status add_extra(wm_output *output, wm_strings *handled, const char *name,
                           wm_error *error)
{
    TRY_ALLOC(name, error);
    if (wm_companion_of(name) || wm_strings_contain(handled, name) || !wm_path_stays_inside(name)) {
        return WM_STATUS_OK;
    }
    TRY_ALLOC(VECTOR_PUSH(output->catalog.arena, handled, name), error);
    return wm_lay_out_copy(output, output->catalog.settings, name, error);
}

/* `module` may name a file of custom code, which is then found even without a listing. */
static wm_status add_files(const wm_request *request, wm_output *output, wm_strings handled,
                           const char *const *globs, const char *module, wm_error *error)
{
    wm_arena *arena = output->catalog.arena;
    wm_strings names = {0};
    TRY(wm_sidecar_list(output->catalog.settings, arena, "", &names, error));
    for (size_t i = 0; i < names.count; i++) {
        if (*names.items[i] != '.' && wm_globs_match(globs, names.items[i])) {
            TRY(add_extra(output, &handled, names.items[i], error));
        }
    }
    if (module && !wm_globs_match(GLOBS("diffusers", "transformers"), module)) {
        TRY(add_extra(output, &handled, wm_arena_format(arena, "%s.py", module), error));
    }
    return wm_lay_out_sidecars(request, output, &handled, error);
}

static wm_status lay_out_plain(const wm_request *request, const wm_component *component,
                               wm_output *output, wm_error *error)
{
    wm_strings handled = {0};
    TRY(add_extra(output, &handled, "scheduler_config.json", error));
    TRY(add_extra(output, &handled, "guider_config.json", error));
    TRY(add_files(request, output, handled, plain_files, component->library, error));
    if (output->files.count) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(&output->catalog, WM_CODE_PARTIAL_OUTPUT, error,
                               "%s has no files, so diffusers loads the output only if it is given "
                               "the component %s",
                               output->catalog.settings->folder, component->name);
}

static wm_status lay_out_model(const wm_request *request, const wm_component *component,
                               wm_output *output, wm_error *error)
{
    wm_catalog *draft = &output->catalog;
    TRY(wm_catalog_index(draft, error));
    TRY(wm_carry_metadata(request, draft, error));
    TRY(wm_check_cast(request, draft, false, error));
    TRY(wm_choose_dtypes(request, draft, &output->quantising, error));
    TRY(wm_edit_metadata(request, draft, error));
    TRY(add_files(request, output, (wm_strings){0}, code, component->library, error));
    return wm_lay_out_weights(request, output, error);
}

/* Moves the component's tensors from the pipeline's draft to its own, without their prefix. */
static wm_status take_tensors(wm_catalog *whole, const char *component, wm_catalog *draft,
                              wm_error *error)
{
    size_t size = strlen(component);
    size_t kept = 0;
    for (size_t i = 0; i < whole->entries.count; i++) {
        wm_tensor *tensor = whole->entries.items[i].tensor;
        if (!wm_is_in_component(tensor->name, component) || !tensor->name[size]) {
            whole->entries.items[kept++] = whole->entries.items[i];
            continue;
        }
        tensor->name += size + 1;
        tensor->name_size -= (uint32_t)size + 1;
        TRY(wm_catalog_append(draft, tensor, error));
    }
    whole->entries.count = kept;
    return WM_STATUS_OK;
}

static wm_status switch_off(wm_catalog *whole, wm_members *index, const char *component,
                            wm_error *error)
{
    static const wm_value nulls[2] = {{.type = WM_VALUE_NULL}, {.type = WM_VALUE_NULL}};
    if (wm_find_member(index, component)) {
        TRY(wm_put_member(whole->arena, index, component, wm_array_value(nulls, 2), error));
    }
    return wm_catalog_diagnose(whole, WM_CODE_PARTIAL_OUTPUT, error,
                               "the output has no %s, so diffusers runs it only if that is "
                               "optional or is given to from_pretrained",
                               component);
}

static wm_status add_component(const wm_request *request, const wm_component *component,
                               wm_catalog *whole, wm_members *index, wm_outputs *outputs,
                               wm_error *error)
{
    wm_catalog draft = wm_catalog_draft(&component->model.catalog, whole->arena);
    bool is_plain = component->kind == WM_COMPONENT_PLAIN;
    if (component->kind == WM_COMPONENT_WEIGHTS) {
        TRY(take_tensors(whole, component->name, &draft, error));
    }
    if (is_plain) {
        draft.files = whole->files;
    } else if (!draft.entries.count) {
        return switch_off(whole, index, component->name, error);
    }
    /* The same request, of the component alone. */
    wm_request part = *request;
    part.model = &component->model;
    const char *path = wm_path_join(whole->arena, request->path, component->name);
    wm_output *output;
    TRY_ALLOC(path, error);
    TRY(wm_add_output(&draft, path, wm_weights_name_for(draft.files.items[0]), outputs, &output,
                      error));
    return is_plain ? lay_out_plain(&part, component, output, error)
                    : lay_out_model(&part, component, output, error);
}

wm_status wm_add_pipeline(const wm_request *request, wm_catalog *draft, wm_outputs *outputs,
                          wm_error *error)
{
    wm_arena *arena = draft->arena;
    const wm_pipeline *pipeline = request->model->catalog.pipeline;
    size_t count = pipeline->index->count;
    wm_members index = {
        wm_arena_copy(arena, pipeline->index->as.members, count * sizeof(wm_member)), count, count};
    wm_strings components = {0};
    TRY_ALLOC(index.items, error);
    for (size_t i = 0; i < pipeline->components.count; i++) {
        const wm_component *component = pipeline->components.items[i];
        TRY_ALLOC(VECTOR_PUSH(arena, &components, component->name), error);
        TRY(add_component(request, component, draft, &index, outputs, error));
    }
    if (draft->entries.count) {
        return FAIL(
            error, WM_ERR_ARGUMENT,
            "--rename puts %.200s in no component of the pipeline. Keep its prefix, or name "
            "a .safetensors file as the output.",
            draft->entries.items[0].tensor->name);
    }
    wm_output *whole;
    TRY(wm_add_output(draft, request->path, request->weights_name, outputs, &whole, error));
    for (size_t i = 0; i < outputs->count; i++) {
        outputs->items[i]->replaces_pipeline = wm_os_kind_of(whole->weights_path) != WM_OS_ABSENT;
    }
    /* A custom pipeline's class is [module, class]. */
    const wm_value *class_name = wm_value_find(pipeline->index, "_class_name");
    bool is_custom = wm_value_type_of(class_name) == WM_VALUE_ARRAY && class_name->count;
    TRY(add_files(request, whole, components, code,
                  is_custom ? wm_value_string(class_name->as.items) : NULL, error));
    return wm_lay_out_json(arena, whole->weights_path, wm_object_value(&index), &whole->files,
                           error);
}
