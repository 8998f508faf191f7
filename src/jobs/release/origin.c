/* Where a release comes from: an adapter's base, the model's name, and its parent on the Hub. */
#include "catalog/companion.h"
#include "catalog/place.h"
#include "catalog/sidecar.h"
#include "gguf/merged_card.h"
#include "os/os.h"
#include "release/release.h"

/* A merged model is known by its adapter. */
static const wm_settings *own_place(const wm_catalog *source)
{
    return wm_has_merged_card(source) ? &wm_adapter_merge_of(source->settings)->adapter->settings
                                      : source->settings;
}

/* ---- An adapter's base ---- */

/* An adapter on a server has no say over this machine's files. */
static wm_status locate_base(const wm_model *adapter, wm_arena *arena, const char **location,
                             wm_error *error)
{
    const wm_value *config;
    TRY(wm_sidecar_settings(&adapter->settings, arena, "adapter_config.json", &config, error));
    const char *named = wm_find_string(config, "base_model_name_or_path");
    const char *revision = wm_find_string(config, "revision");
    named = named ? named : wm_find_string(config, "model");
    bool is_local = !strstr(adapter->settings.location, "://");
    if (named && is_local && !strstr(named, "://") && wm_os_kind_of(named) != WM_OS_ABSENT) {
        *location = named;
        return WM_STATUS_OK;
    }
    wm_repository repository;
    if (!named ||
        !(wm_repository_at(named, &repository) || wm_split_repository(named, &repository))) {
        return FAIL(error, WM_ERR_INCOMPLETE,
                    "%s is an adapter, and names no base that is here or on the Hub. Give the base "
                    "as the source, and the adapter as --lora.",
                    adapter->settings.location);
    }
    const char *id = wm_repository_id(arena, repository);
    *location = id ? wm_arena_format(arena, "hf://%s%s%s", id, revision ? "@" : "",
                                     revision ? revision : "")
                   : NULL;
    TRY_ALLOC(*location, error);
    return WM_STATUS_OK;
}

wm_status wm_open_with_base(const wm_model *adapter, wm_model **merged, wm_error *error)
{
    static const uint32_t wordings[] = {[WM_WORDING_PYTHON] = WM_OPEN_PYTHON_WORDING,
                                        [WM_WORDING_COMMAND_LINE] = WM_OPEN_COMMAND_LINE_WORDING};
    wm_open_options options = wm_companion_options(&adapter->settings);
    wm_limit limits[WM_LIMIT_COUNT];
    wm_limits_list(&adapter->settings.limits, limits);
    options.flags = (options.flags & ~(uint32_t)WM_OPEN_COMMAND_LINE_WORDING) |
                    wordings[adapter->owner.wording];
    options.limits = limits;
    options.limit_count = WM_LIMIT_COUNT;
    options.loras = &adapter->settings.location;
    options.lora_count = 1;
    wm_arena arena = {0};
    const char *location;
    wm_status status = locate_base(adapter, &arena, &location, error);
    if (!status) {
        status = wm_model_open(location, &options, merged, error);
    }
    wm_arena_free(&arena);
    return status;
}

/* ---- The name ---- */

static bool suits_a_name(char c)
{
    return wm_is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || strchr("._-", c);
}

/* Each run of other characters becomes a hyphen, but at the ends. */
static const char *as_file_name(wm_arena *arena, wm_text title)
{
    char *name = ARENA_ARRAY(arena, char, (uint64_t)title.size + 1);
    size_t size = 0;
    bool has_gap = false;
    for (size_t i = 0; name && i < title.size; i++) {
        bool is_kept = suits_a_name(title.data[i]) && (size || !strchr(".-", title.data[i]));
        if (is_kept && has_gap && size) {
            name[size++] = '-';
        }
        if (is_kept) {
            name[size++] = title.data[i];
        }
        has_gap = !is_kept;
    }
    return size || !name ? name : "model";
}

/* A GGUF's file name ends in its type, which the new files do not have. */
static wm_text stem_of_gguf(const char *path)
{
    const char *name = wm_path_name(path);
    size_t size = strlen(name);
    for (size_t at = size; at-- > 0;) {
        if (wm_globs_match(GLOBS(".gguf", "[-.][Ff][13][26][-.]*", "[-.][Bb][Ff]16[-.]*",
                                 "[-.][Qq][2-8]_*", "-[0-9]*-of-*"),
                           name + at)) {
            size = at;
        }
    }
    return (wm_text){name, size};
}

static wm_status find_title(wm_release *self, wm_text *title)
{
    const wm_catalog *source = &self->model->catalog;
    wm_repository place;
    bool is_published = wm_repository_of(own_place(source), &place);
    *title = place.name;
    if (wm_has_merged_card(source) && !is_published) {
        wm_catalog draft = wm_catalog_draft(source, self->arena);
        wm_value card;
        TRY(wm_merged_card(&draft, NULL, &card, self->error));
        *title = wm_text_of(wm_find_string(&card, "model_name"));
    } else if (!wm_has_merged_card(source) && wm_format_has(source, WM_FORMAT_OWN_SETTINGS)) {
        *title = stem_of_gguf(source->files.items[0]);
    }
    return WM_STATUS_OK;
}

static bool is_repository(const char *id)
{
    wm_repository parts;
    bool is_plain = wm_split_repository(id, &parts) && *id != '-';
    for (; is_plain && *id; id++) {
        is_plain = suits_a_name(*id) || *id == '/';
    }
    return is_plain;
}

static wm_status check_repository(const wm_release *self, const char *id, const char *option)
{
    if (!id || is_repository(id)) {
        return WM_STATUS_OK;
    }
    return FAIL(self->error, WM_ERR_ARGUMENT,
                "%s takes a repository on the Hub, such as owner/name, and not '%.100s'", option,
                id);
}

wm_status wm_choose_release_name(wm_release *self)
{
    const char *given = self->options.name;
    wm_text title = wm_text_of(given ? given : "");
    TRY(check_repository(self, self->options.repository, "--repo"));
    TRY(check_repository(self, self->options.base_model, "--base-model"));
    if (!given) {
        TRY(find_title(self, &title));
    }
    self->name = as_file_name(self->arena, title);
    TRY_ALLOC(self->name, self->error);
    if (given && strcmp(given, self->name) != 0) {
        return FAIL(self->error, WM_ERR_ARGUMENT,
                    "--name goes into file names, so it has only letters, digits and .-_ in it. "
                    "Make it %.100s, for one.",
                    self->name);
    }
    return WM_STATUS_OK;
}

/* ---- The parent ---- */

wm_status wm_find_parent(wm_release *self)
{
    const wm_catalog *source = &self->model->catalog;
    const char *ancestor = wm_value_string(wm_release_key(self, "general.base_model.0.repo_url"));
    wm_repository repository;
    self->relation = "quantized";
    if (self->options.base_model) {
        self->parent = self->options.base_model;
        self->relation = wm_has_merged_card(source) ? "finetune" : "quantized";
    } else if (!wm_format_has(source, WM_FORMAT_OWN_SETTINGS) &&
               wm_repository_of(own_place(source), &repository)) {
        self->parent = wm_repository_id(self->arena, repository);
        TRY_ALLOC(self->parent, self->error);
    } else if (ancestor && wm_has_merged_card(source) && wm_skip_prefix(&ancestor, WM_HUB)) {
        self->parent = ancestor;
        self->relation = "finetune";
    }
    if (!self->parent || !is_repository(self->parent)) {
        self->parent = NULL;
        wm_report_diagnose(self->conversion.report, WM_CODE_METADATA_LEFT_OUT,
                           "nothing says which repository the model is from, so the card has no "
                           "base_model; name it with --base-model");
    }
    return WM_STATUS_OK;
}
