/* Named special tokens, such as eos_token. tokenizer_config.json gives them. The older
 * special_tokens_map.json overrides it, unless it is new enough to have an added_tokens_decoder. */
#include "tokenizer/reading.h"

typedef struct special_files {
    wm_tokenizer_reading *reading;
    const wm_value *first;  /* the file that takes precedence */
    const wm_value *second; /* for the names that it lacks */
    const wm_value *ignored;
} special_files;

const wm_value *wm_find_token_setting(const wm_value *config, const char *name)
{
    const wm_value *own = wm_value_find(config, name);
    return wm_value_type_of(own) ? own : wm_value_find(wm_value_find(config, "text_config"), name);
}

/* A token is its text, or an object with that as its content. */
static const wm_value *content_of(const wm_value *token)
{
    const wm_value *content = wm_value_find(token, "content");
    if (!content) {
        content = token;
    }
    return content && wm_value_string(content) && content->count ? content : NULL;
}

static wm_status add_token(const special_files *self, const wm_value *token, int64_t *id)
{
    const wm_value *content = content_of(token);
    if (!content) {
        return WM_STATUS_OK;
    }
    return wm_add_special_token(self->reading->vocabulary,
                                (wm_text){content->as.string, content->count}, id);
}

static const wm_value *setting(const special_files *self, const char *name)
{
    const wm_value *value = wm_value_find(self->first, name);
    return value ? value : wm_value_find(self->second, name);
}

static const char *name_of(const special_files *self, wm_special special)
{
    bool is_word_piece = self->reading->vocabulary->algorithm == WM_ALGORITHM_WORD_PIECE;
    return is_word_piece && special == WM_SPECIAL_BOS ? "cls_token" : wm_specials[special].name;
}

static wm_status resolve_special(const special_files *self, wm_special special)
{
    wm_tokenizer_reading *reading = self->reading;
    wm_vocabulary *vocabulary = reading->vocabulary;
    const char *name = name_of(self, special);
    const wm_value *given = setting(self, name);
    const char *class_default = reading->class ? reading->class->specials[special] : NULL;
    int64_t *id = &vocabulary->specials[special];
    reading->is_null[special] = given && !content_of(given);
    /* Unigram gives its own unk_id for text without a token, whatever the unk_token is. */
    int64_t named;
    if (special == WM_SPECIAL_UNKNOWN && vocabulary->algorithm == WM_ALGORITHM_UNIGRAM &&
        *id != WM_NO_TOKEN) {
        named = *id;
        id = &named;
    }
    TRY(add_token(self, given, id));
    if (!given && class_default &&
        wm_vocabulary_find(vocabulary, wm_text_of(class_default)) != WM_NO_TOKEN) {
        TRY(wm_add_special_token(vocabulary, wm_text_of(class_default), id));
    }

    const wm_value *stale = content_of(wm_value_find(self->ignored, name));
    int64_t stale_id =
        stale ? wm_vocabulary_find(vocabulary, wm_text_of(stale->as.string)) : WM_NO_TOKEN;
    if (stale && stale_id != *id) {
        TRY(WM_TOKENIZER_DIAGNOSE(reading, WM_CODE_TOKENIZER_CONFLICT,
                                  "special_tokens_map.json gives the %s %s, which does not count, "
                                  "since %s has an added_tokens_decoder",
                                  name, stale->as.string, reading->config_file));
    }
    const wm_value *number =
        wm_find_token_setting(reading->request->config, wm_specials[special].setting);
    bool is_free = special != WM_SPECIAL_EOS || !reading->request->stops_file;
    if (*id == WM_NO_TOKEN && is_free && wm_value_type_of(number) == WM_VALUE_INT) {
        *id = number->as.integer;
    }
    return WM_STATUS_OK;
}

static wm_status add_each(const special_files *self, const wm_value *tokens)
{
    size_t count = wm_value_type_of(tokens) >= WM_VALUE_ARRAY ? tokens->count : 0;
    for (size_t i = 0; i < count; i++) {
        const wm_value *token = wm_value_item(tokens, i, NULL);
        const wm_value *content = content_of(token);
        int64_t id;
        if (tokens->type == WM_VALUE_OBJECT) {
            TRY(add_token(self, token, &id));
        } else if (content) {
            TRY(wm_add_unnamed_token(self->reading, (wm_text){content->as.string, content->count}));
        }
    }
    return WM_STATUS_OK;
}

/* Any other key that ends in "_token" names a special token too, and so may an object of such. */
static wm_status add_other_names(const special_files *self, const wm_value *file)
{
    for (size_t i = 0; wm_value_key(file, i); i++) {
        const char *key = wm_value_key(file, i);
        const wm_value *value = wm_value_item(file, i, NULL);
        int64_t id;
        if (wm_ends_with(key, "_token") && value == setting(self, key)) {
            TRY(add_token(self, value, &id));
        } else if (wm_ends_with(key, "_special_tokens") && value->type == WM_VALUE_OBJECT) {
            TRY(add_each(self, value));
        }
    }
    return WM_STATUS_OK;
}

static const wm_value *if_list(const wm_value *value)
{
    return wm_value_type_of(value) == WM_VALUE_ARRAY ? value : NULL;
}

static bool is_object(const wm_value *value)
{
    return wm_value_type_of(value) == WM_VALUE_OBJECT;
}

/* The special tokens without a name. A list in the map adds to the config's, and any other value
 * replaces it. An object names its tokens, and so is no list. The older key counts only where the
 * newer leaves no value. */
static wm_status add_unnamed(const special_files *self, const wm_value *map)
{
    const wm_value *own = wm_value_find(self->reading->config, "extra_special_tokens");
    const wm_value *older = wm_value_find(self->reading->config, "additional_special_tokens");
    if (older && !wm_value_count(own)) {
        own = older;
        older = NULL;
    }
    const wm_value *more = wm_value_find(map, "extra_special_tokens");
    if (more && !if_list(more)) {
        own = more;
    }
    if (!if_list(more) && (!own || is_object(own))) {
        own = wm_value_find(map, "additional_special_tokens");
        own = own ? own : older;
    }
    TRY(add_each(self, if_list(own)));
    return add_each(self, if_list(more));
}

wm_status wm_read_special_tokens(wm_tokenizer_reading *reading)
{
    const wm_value *map;
    TRY(wm_tokenizer_json(reading, "special_tokens_map.json", &map));
    special_files self = {.reading = reading, .first = map, .second = reading->config};
    if (wm_value_find(reading->config, "added_tokens_decoder")) {
        self = (special_files){.reading = reading, .first = reading->config, .ignored = map};
    }
    for (wm_special special = 0; wm_specials[special].name; special++) {
        TRY(resolve_special(&self, special));
    }
    TRY(add_other_names(&self, self.second));
    TRY(add_other_names(&self, self.first));
    return add_unnamed(&self, self.ignored ? NULL : map);
}
