/* Turns the front matter of a model card into GGUF's general keys. */
#include "gguf/card.h"

#include "base/address.h"
#include "base/utf8.h"
#include "catalog/ledger.h"
#include "catalog/place.h"
#include "catalog/sidecar.h"
#include "gguf/label.h"
#include "gguf/merged_card.h"
#include "syntax/yaml.h"

typedef struct card_job {
    wm_catalog *draft;
    wm_error *error;
    wm_value card;
} card_job;

/* A key, after "general.", and the names that cards give it. */
typedef struct card_field {
    const char *key;
    const char *const *names;
} card_field;

static const card_field string_fields[] = {
    {"author", GLOBS("author", "model_author", "model_creator")},
    {"version", GLOBS("version", "model_version")},
    {"organization", GLOBS("organization", "model_organization")},
    {"description", GLOBS("description", "model_description")},
    {"license", GLOBS("license")},
    {"license.name", GLOBS("license_name")},
    {"license.link", GLOBS("license_link")},
};

static const card_field lists[] = {
    {"tags", GLOBS("tags", "pipeline_tag")},
    {"languages", GLOBS("languages", "language")},
};

static const struct origin {
    card_field field;
    const char *hub_folder;
} origins[] = {
    {{"base_model", GLOBS("base_model", "base_models")}, WM_HUB},
    {{"dataset", GLOBS("datasets", "dataset")}, WM_HUB "datasets/"},
};

/* ---- Reading ---- */

wm_status wm_read_card(wm_catalog *draft, const wm_settings *place, wm_value *card, wm_error *error)
{
    const char *path = wm_path_join(draft->arena, place->folder ? place->folder : "", WM_CARD_FILE);
    wm_text text;
    wm_error fault = {0};
    TRY_ALLOC(path, error);
    *card = (wm_value){0};
    wm_status status = wm_sidecar_text(place, draft->arena, WM_CARD_FILE, &text, &fault);
    if (!status && text.data) {
        status = wm_yaml_read_front_matter(text, path, &place->limits, draft->arena, card, &fault);
    }
    if (!status && card->type != WM_VALUE_OBJECT && card->type != WM_VALUE_NULL) {
        status = FAIL(&fault, WM_ERR_FORMAT, "%s has front matter without keys.", path);
    }
    if (status == WM_ERR_FORMAT || status == WM_ERR_LIMIT) {
        *card = (wm_value){0};
        return wm_catalog_diagnose(draft, WM_CODE_BAD_CARD, error,
                                   "%s The output lacks the card's name, licence and tags",
                                   fault.message);
    }
    if (status && error) {
        *error = fault;
    }
    return status;
}

/* Appends the string, or list of strings, that the card has under `name`. */
static wm_status gather(card_job *self, const char *name, wm_strings *strings)
{
    wm_value list = wm_as_list(wm_value_find(&self->card, name));
    bool is_whole = true;
    for (size_t i = 0; i < list.count; i++) {
        const wm_value *item = &list.as.items[i];
        if (item->count && item->type == WM_VALUE_STRING) {
            TRY_ALLOC(VECTOR_PUSH(self->draft->arena, strings, item->as.string), self->error);
        } else if (item->count) {
            is_whole = false;
        }
    }
    if (is_whole) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        self->draft, WM_CODE_METADATA_LEFT_OUT, self->error,
        WM_CARD_FILE " has more than text under %s, and the GGUF gets only text", name);
}

/* From the first of the names that the card has. */
static wm_status gather_first(card_job *self, const char *const *names, wm_strings *strings)
{
    *strings = (wm_strings){0};
    for (; *names && !strings->count; names++) {
        TRY(gather(self, *names, strings));
    }
    return WM_STATUS_OK;
}

/* The same, joined by commas. */
static wm_status read_joined(card_job *self, const char *const *names, const char **joined)
{
    wm_strings parts;
    TRY(gather_first(self, names, &parts));
    wm_builder text = {.arena = self->draft->arena};
    for (size_t i = 0; i < parts.count; i++) {
        wm_builder_format(&text, "%s%s", i ? "," : "", parts.items[i]);
    }
    TRY_ALLOC(!text.failed, self->error);
    *joined = parts.count ? text.items : "";
    return WM_STATUS_OK;
}

/* ---- Writing ---- */

static wm_status add(card_job *self, const char *key, wm_value value)
{
    TRY_ALLOC(key, self->error);
    return wm_catalog_add_metadata(
        self->draft, wm_arena_format(self->draft->arena, "general.%s", key), value, self->error);
}

/* A NULL string means that its allocation failed. An empty string adds nothing, nor does one that
 * is not UTF-8, as a folder's name may be. */
static wm_status add_string(card_job *self, const char *key, const char *string)
{
    TRY_ALLOC(string, self->error);
    wm_text text = wm_text_of(string);
    if (!text.size || !wm_utf8_valid(text.data, text.size)) {
        return WM_STATUS_OK;
    }
    return add(self, key, wm_string_value(text));
}

/* Empty unless the config was saved from a repository. */
static wm_text name_in_config(const wm_value *config)
{
    const char *saved_from = wm_find_string(config, "_name_or_path");
    wm_repository repository;
    return saved_from && wm_split_repository(saved_from, &repository) ? repository.name
                                                                      : wm_text_of("");
}

static wm_text name_of_place(const wm_settings *place)
{
    wm_repository repository;
    wm_repository_of(place, &repository);
    return repository.name;
}

const char *wm_default_title(wm_arena *arena, const wm_settings *place, const wm_value *config)
{
    wm_text name = name_in_config(config);
    return wm_title(arena, name.size ? name : name_of_place(place));
}

static wm_status add_name_and_size(card_job *self, const wm_settings *place, const wm_value *config)
{
    wm_arena *arena = self->draft->arena;
    const wm_text names[] = {name_in_config(config), name_of_place(place)};
    const char *name;
    TRY(read_joined(self, GLOBS("name", "model_name"), &name));
    if (!*name) {
        name = wm_default_title(arena, place, config);
        TRY_ALLOC(name, self->error);
    }
    /* A GGUF base may need a name that selects its tokenisation, which the merged card keeps. */
    bool is_from_gguf = wm_format_has(self->draft, WM_FORMAT_GGUF_KEYS);
    TRY(add_string(self, "name", is_from_gguf ? name : wm_neutral_name(arena, name)));
    const char *size;
    TRY(read_joined(self, GLOBS("size_label", "model_size_label"), &size));
    if (!*size) {
        size = wm_size_label(self->draft, names, COUNT_OF(names));
    }
    return add_string(self, "size_label", size);
}

static wm_status add_list(card_job *self, const card_field *field)
{
    wm_strings strings = {0};
    for (const char *const *name = field->names; *name; name++) {
        TRY(gather(self, *name, &strings));
    }
    if (!strings.count) {
        return WM_STATUS_OK;
    }
    wm_value *items = ARENA_ARRAY(self->draft->arena, wm_value, strings.count);
    TRY_ALLOC(items, self->error);
    for (size_t i = 0; i < strings.count; i++) {
        items[i] = wm_name_value(strings.items[i]);
    }
    return add(self, field->key, wm_array_value(items, strings.count));
}

/* `id` is a repository on the Hub, an address, or only a name. */
static wm_status add_origin(card_job *self, const struct origin *origin, size_t index,
                            const char *id)
{
    static const char *const parts[] = {"name", "organization", "repo_url"};
    wm_arena *arena = self->draft->arena;
    if (wm_starts_with(id, origin->hub_folder)) {
        id += strlen(origin->hub_folder);
    }
    const char *texts[] = {"", "", ""};
    wm_repository repository;
    if (strstr(id, "://")) {
        char *address = wm_arena_string(arena, id);
        TRY_ALLOC(address, self->error);
        wm_strip_secrets(address);
        texts[2] = address;
    } else if (wm_split_repository(id, &repository) && !strchr(id, ' ')) {
        texts[0] = wm_title(arena, repository.name);
        texts[1] = wm_title(arena, repository.owner);
        texts[2] =
            repository.owner.size ? wm_arena_format(arena, "%s%s", origin->hub_folder, id) : "";
    } else {
        texts[0] = id;
    }
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        TRY(add_string(self,
                       wm_arena_format(arena, "%s.%zu.%s", origin->field.key, index, parts[i]),
                       texts[i]));
    }
    return WM_STATUS_OK;
}

static wm_status add_origins(card_job *self, const struct origin *origin)
{
    wm_strings ids;
    TRY(gather_first(self, origin->field.names, &ids));
    if (ids.count) {
        TRY(add(self, wm_arena_format(self->draft->arena, "%s.count", origin->field.key),
                wm_u32_value(ids.count)));
    }
    for (size_t i = 0; i < ids.count; i++) {
        TRY(add_origin(self, origin, i, ids.items[i]));
    }
    return WM_STATUS_OK;
}

static wm_status add_keys(card_job *self, const wm_settings *place, const wm_value *config)
{
    TRY(add_string(self, "type", "model"));
    TRY(add_name_and_size(self, place, config));
    for (size_t i = 0; i < COUNT_OF(string_fields); i++) {
        const char *joined;
        TRY(read_joined(self, string_fields[i].names, &joined));
        TRY(add_string(self, string_fields[i].key, joined));
    }
    for (size_t i = 0; i < COUNT_OF(origins); i++) {
        TRY(add_origins(self, &origins[i]));
    }
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        TRY(add_list(self, &lists[i]));
    }
    return WM_STATUS_OK;
}

wm_status wm_write_card_keys(wm_catalog *draft, const wm_settings *place, const wm_value *config,
                             wm_error *error)
{
    card_job self = {.draft = draft, .error = error};
    if (wm_has_merged_card(draft)) {
        TRY(wm_merged_card(draft, config, &self.card, error));
    } else {
        TRY(wm_read_card(draft, place, &self.card, error));
    }
    return add_keys(&self, place, config);
}

wm_status wm_replace_card_keys(wm_catalog *draft, wm_error *error)
{
    static const char *const outdated[] = {
        "general.type",         "general.name",         "general.basename",
        "general.finetune",     "general.size_label",   "general.author",
        "general.version",      "general.organization", "general.description",
        "general.quantized_by", "general.license*",     "general.url",
        "general.doi",          "general.uuid",         "general.repo_url",
        "general.source.*",     "general.base_model.*", "general.dataset*",
        "general.tags",         "general.languages",    NULL};
    card_job self = {.draft = draft, .error = error};
    TRY(wm_merged_card(draft, NULL, &self.card, error));
    wm_remove_members(&draft->metadata, outdated);
    return add_keys(&self, draft->settings, NULL);
}
