/* Lays out a diffusers pipeline. Each component is converted as a model's folder is, by a job of
 * its own, and the pipeline's job keeps the index and the files beside that. */
#include "catalog/pipeline.h"

#include "catalog/ledger.h"
#include "catalog/sidecar.h"
#include "convert/conversion.h"
#include "convert/model_folder.h"
#include "syntax/json_write.h"

/* What is copied beyond the files of any model's folder. */
static const char *const code[] = {"*.py", NULL};
static const char *const plain_files[] = {"*.py",  "*.json",   "*.txt",         "*.model", "*.bin",
                                          "*.pt*", "*.np[yz]", "*.safetensors", NULL};
static const char *const plain_configs[] = {"scheduler_config.json", "guider_config.json"};

bool wm_writes_pipeline(const wm_job *job)
{
    return job->model->catalog.pipeline && job->target == WM_OUTPUT_FOLDER && !job->share;
}

wm_status wm_check_pipeline(const wm_job *job)
{
    const wm_pipeline *pipeline = job->model->catalog.pipeline;
    const char *index = job->draft.files.items[0];
    if (job->output && job->translates) {
        return FAIL(job->error, WM_ERR_UNSUPPORTED,
                    "%s is a diffusers pipeline, which llama.cpp does not run. Convert it to a "
                    "folder, pick one component with --root, or keep the tensors alone with "
                    "--container-only.",
                    index);
    }
    if (!wm_writes_pipeline(job)) {
        return WM_STATUS_OK;
    }
    if (job->options.layers) {
        return FAIL(job->error, WM_ERR_ARGUMENT,
                    "each component of %s has its own layers. With --layers, pick one with --root.",
                    index);
    }
    for (size_t i = 0; i < pipeline->components.count; i++) {
        const wm_component *component = pipeline->components.items[i];
        const wm_catalog *part = &component->model.catalog;
        if (component->kind == WM_COMPONENT_WEIGHTS &&
            wm_format_has(part, WM_FORMAT_GRAPH | WM_FORMAT_OWN_SETTINGS)) {
            return FAIL(job->error, WM_ERR_UNSUPPORTED,
                        "%s is %s, so diffusers would not load its tensors as %s. Name a "
                        ".safetensors file as the output, or convert the original pipeline.",
                        part->files.items[0], part->format, component->name);
        }
    }
    return WM_STATUS_OK;
}

static wm_status add_extra(wm_job *job, const char *name)
{
    TRY_ALLOC(name, job->error);
    if (wm_companion_of(name) || wm_strings_contain(&job->accounted, name) ||
        !wm_path_stays_inside(name)) {
        return WM_STATUS_OK;
    }
    TRY_ALLOC(VECTOR_PUSH(job->draft.arena, &job->accounted, name), job->error);
    return wm_lay_out_copy(job, name);
}

/* `module` may name a file of custom code, which is then found even without a listing. */
static wm_status add_files(wm_job *job, const char *const *globs, const char *module)
{
    wm_strings names = {0};
    TRY(wm_sidecar_list(job->draft.settings, job->draft.arena, "", &names, job->error));
    for (size_t i = 0; i < names.count; i++) {
        if (*names.items[i] != '.' && wm_globs_match(globs, names.items[i])) {
            TRY(add_extra(job, names.items[i]));
        }
    }
    if (module && !wm_globs_match(GLOBS("diffusers", "transformers"), module)) {
        TRY(add_extra(job, wm_arena_format(job->draft.arena, "%s.py", module)));
    }
    return wm_lay_out_sidecars(job);
}

static wm_status lay_out_plain(wm_job *job, const wm_component *component)
{
    for (size_t i = 0; i < COUNT_OF(plain_configs); i++) {
        TRY(add_extra(job, plain_configs[i]));
    }
    TRY(add_files(job, plain_files, component->library));
    if (job->files.count) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(&job->draft, WM_CODE_PARTIAL_OUTPUT, job->error,
                               "%s has no files, so diffusers loads the output only if it is given "
                               "the component %s",
                               job->draft.settings->folder, component->name);
}

static wm_status lay_out_weights(wm_job *job, const wm_component *component)
{
    TRY(wm_catalog_index(&job->draft, job->error));
    TRY(wm_carry_metadata(job));
    TRY(wm_describe_output(job));
    TRY(add_files(job, code, component->library));
    return wm_lay_out_safetensors(&job->draft, job->weights_path, job->options.max_shard_bytes,
                                  false, &job->files, job->error);
}

/* Moves the component's tensors from the pipeline's draft to its own, without their prefix. */
static wm_status take_tensors(wm_catalog *whole, wm_job *job, const char *component)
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
        TRY(wm_catalog_append(&job->draft, tensor, job->error));
    }
    whole->entries.count = kept;
    return WM_STATUS_OK;
}

static wm_status switch_off(wm_job *whole, wm_members *index, const char *component)
{
    static const wm_value nulls[2] = {{.type = WM_VALUE_NULL}, {.type = WM_VALUE_NULL}};
    if (wm_find_member(index, component)) {
        wm_value off = {.type = WM_VALUE_ARRAY, .count = 2, .as.items = nulls};
        TRY(wm_put_member(whole->draft.arena, index, component, off, whole->error));
    }
    return wm_catalog_diagnose(
        &whole->draft, WM_CODE_PARTIAL_OUTPUT, whole->error,
        "the output has no %s, so diffusers runs it only if that is optional "
        "or is given to from_pretrained",
        component);
}

static wm_status lay_out_component(wm_job *whole, const wm_component *component, wm_members *index)
{
    wm_arena *arena = whole->draft.arena;
    wm_job *job = ARENA_NEW(arena, wm_job);
    const char *output = wm_path_join(arena, whole->output, component->name);
    TRY_ALLOC(job && output && VECTOR_PUSH(arena, &whole->accounted, component->name),
              whole->error);
    *job = (wm_job){.model = &component->model,
                    .options = whole->options,
                    .error = whole->error,
                    .target = WM_OUTPUT_FOLDER,
                    .output = output,
                    .replaces_pipeline = whole->replaces_pipeline,
                    .draft = wm_catalog_draft(&component->model.catalog, arena)};
    bool is_plain = component->kind == WM_COMPONENT_PLAIN;
    if (is_plain) {
        job->draft.files = whole->draft.files;
    } else {
        if (component->kind == WM_COMPONENT_WEIGHTS) {
            TRY(take_tensors(&whole->draft, job, component->name));
        }
        if (!job->draft.entries.count) {
            return switch_off(whole, index, component->name);
        }
    }
    job->weights_path = wm_path_join(arena, output, wm_weights_name_for(job->draft.files.items[0]));
    TRY_ALLOC(job->weights_path && VECTOR_PUSH(arena, &whole->components, job), job->error);
    return is_plain ? lay_out_plain(job, component) : lay_out_weights(job, component);
}

wm_status wm_lay_out_pipeline(wm_job *job)
{
    wm_arena *arena = job->draft.arena;
    const wm_pipeline *pipeline = job->model->catalog.pipeline;
    size_t count = pipeline->index->count;
    wm_members index = {
        wm_arena_copy(arena, pipeline->index->as.members, count * sizeof(wm_member)), count, count};
    /* The index plays the part of the weights: if it exists, so does an older output. */
    job->weights_path = wm_path_join(arena, job->output, WM_PIPELINE_INDEX);
    TRY_ALLOC(index.items && job->weights_path, job->error);
    job->replaces_pipeline = wm_os_kind_of(job->weights_path) != WM_OS_ABSENT;
    for (size_t i = 0; i < pipeline->components.count; i++) {
        TRY(lay_out_component(job, pipeline->components.items[i], &index));
    }
    if (job->draft.entries.count) {
        return FAIL(
            job->error, WM_ERR_ARGUMENT,
            "--rename puts %.200s in no component of the pipeline. Keep its prefix, or name "
            "a .safetensors file as the output.",
            job->draft.entries.items[0].tensor->name);
    }
    /* A custom pipeline's class is [module, class]. */
    const wm_value *class_name = wm_value_find(pipeline->index, "_class_name");
    bool is_custom = wm_value_type_of(class_name) == WM_VALUE_ARRAY && class_name->count;
    TRY(add_files(job, code, is_custom ? wm_value_string(class_name->as.items) : NULL));

    wm_value written = wm_object_value(&index);
    wm_builder text = {.arena = arena};
    wm_output_file file = {.path = job->weights_path};
    TRY(wm_json_write(&text, &written, true, job->error));
    TRY(wm_output_set_header(&file, &text, 1, job->error));
    TRY_ALLOC(VECTOR_PUSH(arena, &job->files, file), job->error);
    return WM_STATUS_OK;
}
