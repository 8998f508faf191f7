/* Makes one model of a pipeline's open components. */
#include "catalog/pipeline.h"
#include "open/finish.h"
#include "scheme/scheme.h"

static wm_status add_files_and_metadata(wm_catalog *whole, const wm_component *component,
                                        wm_error *error)
{
    wm_arena *arena = whole->arena;
    const wm_catalog *part = &component->model.catalog;
    TRY_ALLOC(VECTOR_APPEND(arena, &whole->files, &part->files) &&
                  VECTOR_APPEND(arena, &whole->sources, &part->sources),
              error);
    /* Name the component, since components have files and tensors of the same names. */
    for (size_t i = 0; i < part->diagnostics.count; i++) {
        wm_diagnostic added = part->diagnostics.items[i];
        if (!wm_starts_with(added.message, part->settings->folder)) {
            added.message = wm_arena_format(arena, "%s: %s", component->name, added.message);
        }
        TRY_ALLOC(added.message && VECTOR_PUSH(arena, &whole->diagnostics, added), error);
    }
    for (size_t i = 0; i < part->metadata.count; i++) {
        const wm_member *member = &part->metadata.items[i];
        const char *key = wm_arena_format(arena, "%s.%s", component->name, member->key);
        TRY(wm_catalog_add_metadata(whole, key, member->value, error));
    }
    whole->incomplete |= part->incomplete;
    whole->traits |= part->traits & WM_FORMAT_GRAPH;
    if (!wm_format_has(part, WM_FORMAT_NAMED_DTYPES)) {
        whole->traits &= ~(uint32_t)WM_FORMAT_NAMED_DTYPES;
    }
    return WM_STATUS_OK;
}

static wm_status add_tensors(wm_catalog *whole, const wm_component *component, wm_error *error)
{
    const wm_catalog *part = &component->model.catalog;
    size_t first = whole->entries.count;
    TRY(wm_catalog_limit(whole, WM_LIMIT_TENSORS, (uint64_t)first + part->entries.count,
                         whole->files.items[0], error));
    wm_builder name = {.arena = whole->arena};
    for (size_t i = 0; i < part->entries.count; i++) {
        wm_tensor *copy;
        TRY(wm_make_copy(whole->arena, part->entries.items[i].tensor, &copy, error));
        name.count = 0;
        wm_builder_format(&name, "%s.%s", component->name, copy->name);
        TRY_ALLOC(!name.failed, error);
        TRY(wm_tensor_rename(whole->arena, copy, (wm_text){name.items, name.count}, error));
        TRY(wm_catalog_append(whole, copy, error));
    }
    for (size_t i = 0; i < part->entries.count; i++) {
        const wm_tensor *tied = part->entries.items[i].tensor->tied_to;
        size_t position = tied ? wm_catalog_position(part, wm_tensor_text(tied)) : WM_TABLE_ABSENT;
        if (position != WM_TABLE_ABSENT) {
            whole->entries.items[first + i].tensor->tied_to =
                whole->entries.items[first + position].tensor;
        }
    }
    return WM_STATUS_OK;
}

static wm_status join(wm_catalog *whole, wm_error *error)
{
    const wm_pipeline *pipeline = whole->pipeline;
    wm_name_set globals = {0};
    whole->traits = WM_FORMAT_NAMED_DTYPES;
    TRY(wm_catalog_add_metadata(whole, "model_index", *pipeline->index, error));
    for (size_t i = 0; i < pipeline->components.count; i++) {
        wm_component *component = pipeline->components.items[i];
        wm_catalog *part = &component->model.catalog;
        if (component->kind != WM_COMPONENT_WEIGHTS) {
            continue;
        }
        /* Each has its own quantisation config. */
        TRY(wm_catalog_index(part, error));
        TRY(wm_resolve_schemes(part, error));
        wm_catalog_repair_ties(part);
        component->model.metadata = wm_object_value(&part->metadata);
        TRY(add_files_and_metadata(whole, component, error));
        TRY(wm_catalog_add_globals(whole, &part->globals, &globals, error));
        TRY(add_tensors(whole, component, error));
    }
    return WM_STATUS_OK;
}

wm_status wm_join_pipeline(wm_model *model, const char **root, wm_error *error)
{
    const wm_component *chosen = *root ? wm_find_component(model->catalog.pipeline, *root) : NULL;
    if (!chosen) {
        return join(&model->catalog, error);
    }
    *root += strlen(chosen->name);
    *root += **root == '.';
    model->settings.folder = chosen->model.settings.folder;
    model->settings.address = chosen->model.settings.address;
    wm_diagnostics added = model->catalog.diagnostics;
    model->catalog = chosen->model.catalog;
    model->catalog.settings = &model->settings;
    TRY_ALLOC(VECTOR_APPEND(model->catalog.arena, &model->catalog.diagnostics, &added), error);
    return WM_STATUS_OK;
}
