/* Opens a diffusers pipeline. Its index is a JSON object, in which a component is
 *
 *     "unet": ["diffusers", "UNet2DConditionModel"]
 *
 * and one that is switched off is [null, null]. Any other member is a setting. */
#include "catalog/pipeline.h"

#include "assemble/shards.h"
#include "catalog/sidecar.h"
#include "open/claim.h"
#include "open/other_saves.h"
#include "syntax/json.h"

enum {
    MAX_COMPONENTS = 256
};

/* These need no weights. Some audio tokenizers have them even so, and then a config.json too. */
static const char *const weightless_classes[] = {"*Tokenizer*",       "*Scheduler*", "*Processor*",
                                                 "*FeatureExtractor", "*Guidance",   NULL};
/* An auxiliary file, such as a LoRA or a VAE, beside the index is not the whole model. */
static const char *const auxiliary_files[] = {
    "lora*", "*[._-][Ll]o[Rr][Aa][._-]*", "*adapter*", "learned_embeds*", "vae*", "*_vae.*", "ae.*",
    NULL};

static wm_status new_component(wm_catalog *catalog, const char *name, const char *library,
                               wm_component **made, wm_error *error)
{
    wm_arena *arena = catalog->arena;
    bool is_repeated = false;
    for (size_t i = 0; i < catalog->pipeline->components.count; i++) {
        is_repeated |= strcmp(catalog->pipeline->components.items[i]->name, name) == 0;
    }
    if (is_repeated || catalog->pipeline->components.count == MAX_COMPONENTS ||
        !wm_path_stays_inside(name) || strpbrk(name, "./\\")) {
        return FAIL(error, WM_ERR_FORMAT,
                    "%s has the component '%.200s', and there can be only %d, each with a plain "
                    "name of its own. Correct that file, or open one component's folder.",
                    catalog->files.items[0], name, MAX_COMPONENTS);
    }
    wm_component *component = ARENA_NEW(arena, wm_component);
    const char *folder = wm_path_join(arena, catalog->settings->folder, name);
    TRY_ALLOC(component && folder, error);
    component->name = name;
    component->library = library;
    wm_model *model = &component->model;
    model->owner.wording = catalog->settings->owner->wording;
    model->settings = *catalog->settings;
    model->settings.location = model->settings.folder = folder;
    model->catalog = (wm_catalog){.settings = &model->settings, .arena = arena};
    *made = component;
    if (!catalog->settings->address) {
        return WM_STATUS_OK;
    }
    model->settings.address = wm_path_join(arena, catalog->settings->address, name);
    TRY_ALLOC(model->settings.address, error);
    return WM_STATUS_OK;
}

static wm_status has_config(wm_component *component, bool *answer, wm_error *error)
{
    wm_source *config;
    TRY(wm_sidecar_open(&component->model.settings, component->model.catalog.arena, "config.json",
                        &config, error));
    *answer = config != NULL;
    return WM_STATUS_OK;
}

static wm_status open_weights(wm_component *component, const char *class_name, wm_error *error)
{
    wm_catalog *catalog = &component->model.catalog;
    bool may_be_plain = wm_globs_match(weightless_classes, class_name);
    bool is_model;
    TRY(has_config(component, &is_model, error));
    component->kind = WM_COMPONENT_PLAIN;
    if (may_be_plain && !is_model) {
        return WM_STATUS_OK;
    }
    wm_folder folder;
    wm_error problem;
    wm_status status = wm_folder_list(catalog, catalog->settings->folder, &folder, &problem);
    if (status && status != WM_ERR_NOT_FOUND) {
        return wm_pass_on(status, &problem, error);
    }
    const wm_claimant *claim = wm_claim_of_folder(&folder);
    if (claim == &wm_onnx_claimant || claim == &wm_unread_claimant) {
        component->kind = WM_COMPONENT_WEIGHTS;
        return claim->open(catalog, &folder, error);
    }
    if (folder.names.count) {
        component->kind = WM_COMPONENT_WEIGHTS;
        return wm_open_weight_files(catalog, &folder, error);
    }
    /* Any other class is taken for a model, unless it has a *_config.json and no config.json. */
    bool has_settings = wm_first_match(&folder.others, GLOBS("*_config.json")) != NULL;
    if (!may_be_plain && (is_model || !has_settings)) {
        component->kind = WM_COMPONENT_MISSING;
    }
    return WM_STATUS_OK;
}

static wm_status open_component(wm_catalog *catalog, wm_component *component,
                                const char *class_name, wm_error *error)
{
    TRY_ALLOC(VECTOR_PUSH(catalog->arena, &catalog->pipeline->components, component), error);
    wm_error problem;
    wm_status status = open_weights(component, class_name, &problem);
    if (!status && component->kind == WM_COMPONENT_MISSING) {
        return wm_catalog_missing(
            catalog, error, "%s names the component %s, whose weights are missing from %s",
            catalog->files.items[0], component->name, component->model.settings.folder);
    }
    if (!status) {
        return WM_STATUS_OK;
    }
    bool is_lacking = status == WM_ERR_INCOMPLETE ||
                      (status == WM_ERR_FORMAT && !wm_catalog_has_flag(catalog, WM_OPEN_STRICT));
    if (!is_lacking || !wm_catalog_has_flag(catalog, WM_OPEN_PARTIAL)) {
        return wm_pass_on(status, &problem, error);
    }
    component->kind = WM_COMPONENT_MISSING;
    return wm_catalog_missing(catalog, error, "left out: %s", problem.message);
}

/* Several ControlNets or adapters are one component, in the folders NAME, NAME_1, NAME_2... */
static wm_status open_numbered_components(wm_catalog *catalog, const wm_component *first,
                                          wm_error *error)
{
    for (size_t number = 1;; number++) {
        const char *name = wm_arena_format(catalog->arena, "%s_%zu", first->name, number);
        wm_component *next;
        bool is_there;
        TRY_ALLOC(name, error);
        if (wm_value_find(catalog->pipeline->index, name)) {
            return WM_STATUS_OK;
        }
        TRY(new_component(catalog, name, first->library, &next, error));
        TRY(has_config(next, &is_there, error));
        if (!is_there) {
            return WM_STATUS_OK;
        }
        TRY(open_component(catalog, next, "", error));
    }
}

/* NULL if the member is not a component, or is disabled. */
static const char *class_of(const wm_member *member)
{
    const wm_value *pair = &member->value;
    if (*member->key == '_' || pair->type != WM_VALUE_ARRAY || pair->count != 2 ||
        !wm_value_string(&pair->as.items[0])) {
        return NULL;
    }
    return wm_value_string(&pair->as.items[1]);
}

/* With a `root`, only the component that has it. */
static wm_status open_components(wm_catalog *catalog, const char *root, wm_error *error)
{
    const wm_value *index = catalog->pipeline->index;
    for (size_t i = 0; wm_value_key(index, i); i++) {
        const wm_member *member = &index->as.members[i];
        const char *class_name = class_of(member);
        if (!class_name || (root && !wm_is_in_component(root, member->key))) {
            continue;
        }
        wm_component *component;
        TRY(new_component(catalog, member->key, wm_value_string(&member->value.as.items[0]),
                          &component, error));
        TRY(open_component(catalog, component, class_name, error));
        if (!root && wm_starts_with(class_name, "Multi")) {
            TRY(open_numbered_components(catalog, component, error));
        }
    }
    return WM_STATUS_OK;
}

static wm_status open_pipeline(wm_catalog *catalog, const wm_folder *folder, wm_error *error)
{
    const wm_settings *settings = catalog->settings;
    wm_value *index = ARENA_NEW(catalog->arena, wm_value);
    wm_source *source;
    TRY_ALLOC(index, error);
    TRY(wm_folder_open(catalog, folder, WM_PIPELINE_INDEX, &source, error));
    TRY(wm_json_read_file(source, &settings->limits, catalog->arena, index, error));
    /* An index of shards may have any name. */
    if (wm_value_find(index, "weight_map")) {
        wm_index shards;
        TRY(wm_index_read(settings, catalog->arena, source, false, &shards, error));
        return wm_open_indexed(catalog, folder, &shards, error);
    }
    catalog->format = "diffusers";
    catalog->pipeline = ARENA_NEW(catalog->arena, wm_pipeline);
    TRY_ALLOC(catalog->pipeline && VECTOR_PUSH(catalog->arena, &catalog->files, source->name),
              error);
    catalog->pipeline->index = index;
    const char *root = settings->options.root;
    if (root && *root) {
        TRY(open_components(catalog, root, error));
    }
    if (!wm_find_component(catalog->pipeline, NULL)) {
        catalog->pipeline->components.count = 0;
        TRY(open_components(catalog, NULL, error));
        TRY(wm_note_unused_weights(catalog, folder, WM_PIPELINE_INDEX, error));
    }
    if (!wm_find_component(catalog->pipeline, NULL)) {
        return FAIL(error, catalog->incomplete ? WM_ERR_INCOMPLETE : WM_ERR_FORMAT,
                    "%s names no component whose weights are there. Download the pipeline's "
                    "subfolders, or name a file of weights.",
                    source->name);
    }
    return WM_STATUS_OK;
}

/* Many repositories also have the whole model as a single file. If there is exactly one, it is
 * opened, as in any folder. An auxiliary file is opened only if the pipeline cannot be. */
static wm_status open_claimed(wm_catalog *catalog, const wm_folder *folder, wm_error *error)
{
    const char *name;
    wm_status status = wm_folder_choose(catalog, folder, &name, NULL);
    TRY_ALLOC(status != WM_ERR_MEMORY, error);
    if (status || strcmp(catalog->settings->location, catalog->settings->folder) != 0) {
        return open_pipeline(catalog, folder, error);
    }
    if (wm_globs_match(auxiliary_files, name)) {
        wm_catalog empty = *catalog;
        wm_error problem;
        status = open_pipeline(catalog, folder, &problem);
        if (status != WM_ERR_INCOMPLETE && status != WM_ERR_FORMAT) {
            return wm_pass_on(status, &problem, error);
        }
        *catalog = empty;
    }
    return wm_open_weight_files(catalog, folder, error);
}

static wm_bid bid_pipeline(const wm_folder *folder)
{
    return wm_strings_contain(&folder->others, WM_PIPELINE_INDEX) ? WM_BID_LIKELY : WM_BID_NONE;
}

const wm_claimant wm_pipeline_claimant = {WM_PIPELINE_INDEX, bid_pipeline, open_claimed};
