/* Chat templates. transformers saves the default one as chat_template.jinja, and the others as
 * additional_chat_templates/NAME.jinja. Only if there is no such file does it look in
 * tokenizer_config.json, where there is one text, or a list of {"name", "template"}. */
#include "catalog/sidecar.h"
#include "tokenizer/reading.h"

#define FOLDER "additional_chat_templates"
#define SUFFIX ".jinja"

static wm_status add(const wm_tokenizer_reading *self, wm_members *templates, const char *name,
                     const wm_value *text)
{
    if (!name || !wm_value_string(text)) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s has a chat_template without a name or a text. Correct it.",
                    self->config_file);
    }
    TRY_ALLOC(VECTOR_PUSH(self->draft->arena, templates, (wm_member){name, *text}), self->error);
    return WM_STATUS_OK;
}

static wm_status add_file(const wm_tokenizer_reading *self, const char *name, const char *file)
{
    wm_arena *arena = self->draft->arena;
    wm_text text;
    TRY_ALLOC(name && file, self->error);
    TRY(wm_sidecar_text(self->request->place, arena, file, &text, self->error));
    if (!text.data) {
        return WM_STATUS_OK;
    }
    if (!text.size) {
        return WM_TOKENIZER_DIAGNOSE(self, WM_CODE_BAD_SETTING,
                                     "the %s beside %s is empty, and is passed over", file,
                                     self->config_file);
    }
    /* Python reads it as text, and a carriage return in a prompt would be another token. */
    text = wm_text_replacing(arena, text, "\r\n", "\n");
    TRY_ALLOC(text.data, self->error);
    text = wm_text_replacing(arena, text, "\r", "\n");
    TRY_ALLOC(text.data, self->error);
    wm_value value = wm_string_value(text);
    return add(self, &self->vocabulary->templates, name, &value);
}

static wm_status add_files(const wm_tokenizer_reading *self)
{
    wm_arena *arena = self->draft->arena;
    TRY(add_file(self, WM_DEFAULT_TEMPLATE, "chat_template" SUFFIX));
    wm_strings names = {0};
    TRY(wm_sidecar_list(self->request->place, arena, FOLDER, &names, self->error));
    for (size_t i = 0; i < names.count; i++) {
        const char *file = names.items[i];
        if (wm_ends_with(file, SUFFIX) && *file != '.') {
            TRY(add_file(self, wm_arena_copy(arena, file, strlen(file) - strlen(SUFFIX)),
                         wm_path_join(arena, FOLDER, file)));
        }
    }
    return WM_STATUS_OK;
}

static wm_status add_setting(const wm_tokenizer_reading *self, const wm_value *setting,
                             wm_members *templates)
{
    wm_value_type type = wm_value_type_of(setting);
    if (type && type < WM_VALUE_ARRAY) {
        return add(self, templates, WM_DEFAULT_TEMPLATE, setting);
    }
    for (size_t i = 0; i < wm_value_count(setting); i++) {
        const wm_value *item = wm_value_item(setting, i, NULL);
        if (type == WM_VALUE_OBJECT) {
            TRY(add(self, templates, wm_value_key(setting, i), item));
        } else {
            TRY(add(self, templates, wm_find_string(item, "name"),
                    wm_value_find(item, "template")));
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_read_chat_templates(wm_tokenizer_reading *self)
{
    wm_members *templates = &self->vocabulary->templates;
    wm_members older = {0};
    TRY(add_files(self));
    TRY(add_setting(self, wm_value_find(self->config, "chat_template"), &older));
    if (!templates->count && !older.count) {
        /* A processor's own file. */
        const wm_value *file;
        TRY(wm_tokenizer_json(self, "chat_template.json", &file));
        TRY(add_setting(self, wm_value_find(file, "chat_template"), &older));
    }
    if (!templates->count) {
        *templates = older;
        return WM_STATUS_OK;
    }
    wm_value newer = wm_object_value(templates);
    for (size_t i = 0; i < older.count; i++) {
        const char *text = wm_find_string(&newer, older.items[i].key);
        if (!text || strcmp(text, older.items[i].value.as.string) != 0) {
            return WM_TOKENIZER_DIAGNOSE(self, WM_CODE_TOKENIZER_CONFLICT,
                                         "%s has another chat_template than the " SUFFIX
                                         " files beside it, which count",
                                         self->config_file);
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_replace_chat_templates(wm_catalog *draft, const wm_settings *place, wm_error *error)
{
    wm_vocabulary vocabulary;
    wm_vocabulary_init(&vocabulary, draft, error);
    wm_tokenizer_request request = {.place = place};
    wm_tokenizer_reading self = {
        .request = &request, .vocabulary = &vocabulary, .draft = draft, .error = error};
    TRY(wm_read_tokenizer_config(&self));
    TRY(wm_read_chat_templates(&self));
    if (!vocabulary.templates.count) {
        return WM_STATUS_OK;
    }
    wm_remove_members(&draft->metadata, GLOBS(WM_TEMPLATE_KEY "*"));
    return wm_write_chat_templates(&vocabulary);
}
