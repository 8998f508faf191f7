/* A merged model is a new one. It has the adapter's name, authors, datasets and tags, and the base
 * as its parent. Its weights come from both, so it has the licences of both. */
#include "gguf/merged_card.h"

#include "base/utf8.h"
#include "catalog/ledger.h"
#include "catalog/model.h"
#include "catalog/place.h"
#include "catalog/sidecar.h"
#include "gguf/card.h"
#include "gguf/label.h"
#include "os/os.h"
#include "syntax/json_write.h"

#define LAST_LINE "A base model with a LoRA adapter merged in.\n"

typedef struct merging {
    wm_catalog *draft;
    wm_error *error;
    const wm_adapter_merge *merge;
    wm_value base; /* the two cards */
    wm_value adapter;
    wm_members merged;
} merging;

typedef VECTOR(wm_value) values;

bool wm_has_merged_card(const wm_catalog *draft)
{
    const wm_adapter_merge *merge = wm_adapter_merge_of(draft->settings);
    return merge && merge->adapter;
}

static wm_status put(merging *self, const char *key, wm_value value)
{
    return wm_put_member(self->draft->arena, &self->merged, key, value, self->error);
}

/* A GGUF's card is in its keys. */
static wm_status read_keys(const merging *self, const wm_members *keys, wm_value *card)
{
    static const wm_pair names[] = {
        {"general.name", "model_name"},           {"general.size_label", "size_label"},
        {"general.license", "license"},           {"general.license.name", "license_name"},
        {"general.license.link", "license_link"}, {"general.languages", "language"}};
    wm_members members = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const wm_member *key = wm_find_member(keys, names[i].key);
        wm_value value = key ? key->value : (wm_value){0};
        if (value.type == WM_VALUE_ARRAY) {
            const wm_value *items;
            TRY(wm_value_items(&key->value, &items, self->error));
            value = wm_array_value(items, value.count);
        }
        TRY(wm_put_member(self->draft->arena, &members, names[i].value, value, self->error));
    }
    *card = wm_object_value(&members);
    return WM_STATUS_OK;
}

static wm_status read_cards(merging *self)
{
    const wm_catalog *adapter = &self->merge->adapter->catalog;
    wm_settings place = *adapter->settings;
    place.owner = self->draft->settings->owner;
    if (wm_format_has(adapter, WM_FORMAT_GGUF_KEYS)) {
        TRY(read_keys(self, &adapter->metadata, &self->adapter));
    } else {
        TRY(wm_read_card(self->draft, &place, &self->adapter, self->error));
    }
    if (wm_format_has(self->draft, WM_FORMAT_GGUF_KEYS)) {
        return read_keys(self, &self->merge->base_keys, &self->base);
    }
    return wm_read_card(self->draft, self->draft->settings, &self->base, self->error);
}

/* NULL unless the card has text there. */
static const char *name_in(const wm_value *card)
{
    const wm_value *name = wm_value_find(card, "name");
    name = wm_value_string(name) ? name : wm_value_find(card, "model_name");
    return wm_value_string(name) && name->count ? wm_value_string(name) : NULL;
}

static const char *adapter_title(const merging *self)
{
    const wm_catalog *adapter = &self->merge->adapter->catalog;
    wm_repository place;
    wm_repository_of(adapter->settings, &place);
    const char *file = wm_path_name(adapter->files.items[0]);
    if (wm_ends_with(file, ".gguf")) {
        place.name = (wm_text){file, strlen(file) - strlen(".gguf")};
    }
    return wm_title(self->draft->arena, place.name);
}

static wm_status put_name(merging *self, const char *base)
{
    static const char *const unspecific[] = {
        "",       "adapter", "adapters", "lora",    "lora?adapter*", "lora?model", "checkpoint*",
        "final*", "out",     "output",   "outputs", "model",         NULL};
    wm_arena *arena = self->draft->arena;
    const char *name = name_in(&self->adapter) ? name_in(&self->adapter) : adapter_title(self);
    TRY_ALLOC(name, self->error);
    name = wm_neutral_name(arena, wm_utf8_valid(name, strlen(name)) ? name : "");
    const char *lower = name ? wm_arena_lower_case(arena, name) : NULL;
    const char *neutral_base = wm_neutral_name(arena, base);
    TRY_ALLOC(lower && neutral_base, self->error);
    /* llama.cpp chooses tokenisation by some words in general.name, so the base's must stay. */
    if (wm_globs_match(unspecific, lower) || strcmp(neutral_base, base) != 0) {
        name = wm_arena_format(arena, "%s%s%s", base, *base && *name ? " " : "", name);
        TRY_ALLOC(name, self->error);
    }
    return put(self, "model_name", wm_name_value(name));
}

static wm_status put_parent(merging *self, const char *title)
{
    const char *named = self->merge->base_name;
    wm_repository found;
    bool is_known = !wm_format_has(self->draft, WM_FORMAT_GGUF_KEYS) &&
                    wm_repository_of(self->draft->settings, &found);
    if (!is_known && named) {
        is_known = wm_repository_at(named, &found) ||
                   (wm_split_repository(named, &found) && found.owner.size);
    }
    if (!is_known) {
        /* The Hub requires base_model to be a repository, and ignores base_models. */
        return put(self, "base_models", wm_name_value(title));
    }
    const char *id = wm_arena_format(self->draft->arena, "%.*s%s%.*s", TEXT_ARGS(found.owner),
                                     found.owner.size ? "/" : "", TEXT_ARGS(found.name));
    TRY_ALLOC(id, self->error);
    return put(self, "base_model", wm_name_value(id));
}

/* Appends the strings that a card has under a key, except duplicates and `unwanted` ones. */
static wm_status gather(const merging *self, const wm_value *card, const char *key,
                        const char *const *unwanted, wm_name_set *seen, values *items)
{
    wm_value list = wm_as_list(wm_value_find(card, key));
    for (size_t i = 0; i < list.count; i++) {
        const char *text = wm_value_string(&list.as.items[i]);
        if (!text || !*text || wm_globs_match(unwanted, text)) {
            continue;
        }
        size_t number = wm_name_set_add(seen, self->draft->arena, wm_text_of(text));
        TRY_ALLOC(number != WM_TABLE_ABSENT, self->error);
        if (number == items->count) {
            TRY_ALLOC(VECTOR_PUSH(self->draft->arena, items, wm_name_value(text)), self->error);
        }
    }
    return WM_STATUS_OK;
}

typedef struct field {
    const char *key;
    enum {
        ADAPTERS,
        ADAPTERS_OR_BASES,
        BOTH
    } source;
    bool is_list;
} field;

static wm_status put_field(merging *self, const field *row)
{
    const char *const *unwanted =
        strcmp(row->key, "tags") == 0 ? GLOBS("base_model:*", "lora", "peft") : NULL;
    wm_name_set seen = {0};
    values items = {0};
    if (row->source == BOTH) {
        TRY(gather(self, &self->base, row->key, unwanted, &seen, &items));
    }
    TRY(gather(self, &self->adapter, row->key, unwanted, &seen, &items));
    if (row->source == ADAPTERS_OR_BASES && !items.count) {
        TRY(gather(self, &self->base, row->key, unwanted, &seen, &items));
    }
    if (!items.count) {
        return WM_STATUS_OK;
    }
    bool is_list = row->is_list || items.count > 1;
    return put(self, row->key, is_list ? wm_array_value(items.items, items.count) : items.items[0]);
}

wm_status wm_merged_card(wm_catalog *draft, const wm_value *config, wm_value *card, wm_error *error)
{
    static const field fields[] = {
        {"license", BOTH, false},
        {"license_name", BOTH, false},
        {"license_link", BOTH, false},
        {"size_label", ADAPTERS_OR_BASES, false},
        {"language", ADAPTERS_OR_BASES, true},
        {"pipeline_tag", ADAPTERS_OR_BASES, false},
        {"author", ADAPTERS, false},
        {"version", ADAPTERS, false},
        {"organization", ADAPTERS, false},
        {"description", ADAPTERS, false},
        {"datasets", ADAPTERS, true},
        {"tags", ADAPTERS, true},
    };
    merging self = {.draft = draft, .error = error, .merge = wm_adapter_merge_of(draft->settings)};
    TRY(read_cards(&self));
    const char *base = name_in(&self.base);
    base = base ? base : wm_default_title(draft->arena, draft->settings, config);
    TRY_ALLOC(base, error);
    base = wm_utf8_valid(base, strlen(base)) ? base : "";
    TRY(put_name(&self, base));
    TRY(put_parent(&self, base));
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        TRY(put_field(&self, &fields[i]));
    }
    *card = wm_object_value(&self.merged);
    return WM_STATUS_OK;
}

wm_status wm_write_merged_card(wm_catalog *draft, wm_builder *text, wm_error *error)
{
    const wm_value *config = NULL;
    wm_value card;
    if (!wm_format_has(draft, WM_FORMAT_OWN_SETTINGS)) {
        TRY(wm_sidecar_json(draft->settings, draft->arena, "config.json", &config, error));
    }
    TRY(wm_merged_card(draft, config, &card, error));
    wm_builder_string(text, "---\n");
    /* JSON's strings and lists are YAML too. */
    for (size_t i = 0; wm_value_key(&card, i); i++) {
        wm_builder_format(text, "%s: ", wm_value_key(&card, i));
        TRY(wm_json_write(text, &card.as.members[i].value, false, error));
        wm_builder_string(text, "\n");
    }
    wm_builder_format(text, "---\n\n# %s\n\n" LAST_LINE,
                      name_in(&card) ? name_in(&card) : "Merged model");
    TRY_ALLOC(!text->failed, error);
    return WM_STATUS_OK;
}

wm_status wm_find_other_card(wm_arena *arena, const char *folder, bool *found, wm_error *error)
{
    const char *path = wm_path_join(arena, folder, WM_CARD_FILE);
    char ending[sizeof LAST_LINE - 1];
    wm_source *source;
    TRY_ALLOC(path, error);
    *found = wm_os_kind_of(path) == WM_OS_REGULAR;
    if (!*found) {
        return WM_STATUS_OK;
    }
    TRY(wm_file_source(arena, path, &source, error));
    if (source->size >= sizeof ending) {
        TRY(wm_source_read(source, source->size - sizeof ending, ending, sizeof ending, error));
        *found = memcmp(ending, LAST_LINE, sizeof ending) != 0;
    }
    return WM_STATUS_OK;
}
