/* Turns the front matter of a model card into GGUF's general keys. */
#include "translate/card.h"

#include "base/address.h"
#include "base/utf8.h"
#include "model/ledger.h"
#include "model/sidecar.h"
#include "syntax/yaml.h"
#include "translate/label.h"

#define CARD_FILE "README.md"
#define HUB "https://huggingface.co/"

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

static const card_field sentences[] = {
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
    {{"base_model", GLOBS("base_model", "base_models")}, HUB},
    {{"dataset", GLOBS("datasets", "dataset")}, HUB "datasets/"},
};

/* ---- Reading ---- */

static wm_status read_card(card_job *self, const wm_settings *place)
{
    wm_arena *arena = self->draft->arena;
    wm_text text;
    wm_error fault = {0};
    wm_status status = wm_sidecar_text(place, arena, CARD_FILE, &text, &fault);
    if (!status && text.data) {
        status =
            wm_yaml_read_front_matter(text, CARD_FILE, &place->limits, arena, &self->card, &fault);
    }
    if (!status && self->card.type != WM_VALUE_OBJECT && self->card.type != WM_VALUE_NULL) {
        status = FAIL(&fault, WM_ERR_FORMAT, CARD_FILE " has front matter without keys.");
    }
    if (status == WM_ERR_FORMAT || status == WM_ERR_LIMIT) {
        self->card = (wm_value){0};
        return wm_catalog_diagnose(self->draft, WM_CODE_BAD_CARD, self->error,
                                   "%s The GGUF lacks the card's name, licence and tags",
                                   fault.message);
    }
    return status ? FAIL(self->error, status, "%s", fault.message) : WM_STATUS_OK;
}

/* Appends what the card has under one name: a string, or a list of them. */
static wm_status gather(card_job *self, const char *name, wm_strings *strings)
{
    const wm_value *value = wm_value_find(&self->card, name);
    bool is_list = wm_value_type_of(value) == WM_VALUE_ARRAY;
    bool is_whole = true;
    for (size_t i = 0; value && i < (is_list ? value->count : 1); i++) {
        const wm_value *item = is_list ? &value->as.items[i] : value;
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
        CARD_FILE " has more than text under %s, and the GGUF gets only text", name);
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
static wm_status read_sentence(card_job *self, const char *const *names, const char **sentence)
{
    wm_strings parts;
    TRY(gather_first(self, names, &parts));
    wm_builder text = {.arena = self->draft->arena};
    for (size_t i = 0; i < parts.count; i++) {
        wm_builder_format(&text, "%s%s", i ? "," : "", parts.items[i]);
    }
    TRY_ALLOC(!text.failed, self->error);
    *sentence = parts.count ? text.items : "";
    return WM_STATUS_OK;
}

/* Splits "owner/name" or "name". False for anything else, such as a path on the author's disk. */
static bool split_repository(const char *id, wm_text *owner, wm_text *name)
{
    const char *slash = strchr(id, '/');
    *owner = (wm_text){id, slash ? (size_t)(slash - id) : 0};
    *name = wm_text_of(slash ? slash + 1 : id);
    return name->size && !strchr("./~", *id) && !strchr(name->data, '/') && !strpbrk(id, "\\:");
}

/* ---- Writing ---- */

static wm_status add(card_job *self, const char *key, wm_value value)
{
    TRY_ALLOC(key, self->error);
    return wm_catalog_add_metadata(
        self->draft, wm_arena_format(self->draft->arena, "general.%s", key), value, self->error);
}

/* NULL is a failed allocation. An empty string adds nothing, and nor does a folder's name that is
 * not UTF-8. */
static wm_status add_string(card_job *self, const char *key, const char *string)
{
    TRY_ALLOC(string, self->error);
    wm_text text = wm_text_of(string);
    if (!text.size || !wm_utf8_valid(text.data, text.size)) {
        return WM_STATUS_OK;
    }
    return add(self, key, wm_string_value(text));
}

static wm_status add_name_and_size(card_job *self, const wm_settings *place, const wm_value *config)
{
    wm_arena *arena = self->draft->arena;
    wm_text names[] = {wm_text_of(""), wm_place_name(place)};
    const char *saved_from = wm_value_string(wm_value_find(config, "_name_or_path"));
    wm_text owner;
    if (saved_from && !split_repository(saved_from, &owner, &names[0])) {
        names[0].size = 0;
    }
    const char *name;
    TRY(read_sentence(self, GLOBS("name", "model_name"), &name));
    if (!*name) {
        name = wm_title(arena, names[0].size ? names[0] : names[1]);
        TRY_ALLOC(name, self->error);
    }
    TRY(add_string(self, "name", wm_inert_name(arena, name)));
    const char *size;
    TRY(read_sentence(self, GLOBS("size_label", "model_size_label"), &size));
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
        items[i] = wm_string_value(wm_text_of(strings.items[i]));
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
    wm_text owner;
    wm_text name;
    if (strstr(id, "://")) {
        char *address = wm_arena_string(arena, id);
        TRY_ALLOC(address, self->error);
        wm_strip_secrets(address);
        texts[2] = address;
    } else if (split_repository(id, &owner, &name) && !strchr(id, ' ')) {
        texts[0] = wm_title(arena, name);
        texts[1] = wm_title(arena, owner);
        texts[2] = owner.size ? wm_arena_format(arena, "%s%s", origin->hub_folder, id) : "";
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
                wm_typed(wm_uint_value(ids.count), WM_DTYPE_U32)));
    }
    for (size_t i = 0; i < ids.count; i++) {
        TRY(add_origin(self, origin, i, ids.items[i]));
    }
    return WM_STATUS_OK;
}

wm_status wm_write_card_keys(wm_catalog *draft, const wm_settings *place, const wm_value *config,
                             wm_error *error)
{
    card_job self = {.draft = draft, .error = error};
    TRY(read_card(&self, place));
    TRY(add_string(&self, "type", "model"));
    TRY(add_name_and_size(&self, place, config));
    for (size_t i = 0; i < COUNT_OF(sentences); i++) {
        const char *sentence;
        TRY(read_sentence(&self, sentences[i].names, &sentence));
        TRY(add_string(&self, sentences[i].key, sentence));
    }
    for (size_t i = 0; i < COUNT_OF(origins); i++) {
        TRY(add_origins(&self, &origins[i]));
    }
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        TRY(add_list(&self, &lists[i]));
    }
    return WM_STATUS_OK;
}
