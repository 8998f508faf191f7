/* The table of tokens. */
#include "tokenizer/vocabulary.h"

const wm_special_names wm_specials[WM_SPECIAL_COUNT] = {
    {"bos_token", "bos_token_id", "tokenizer.ggml.bos_token_id"},
    {"eos_token", "eos_token_id", "tokenizer.ggml.eos_token_id"},
    {"unk_token", "unk_token_id", "tokenizer.ggml.unknown_token_id"},
    {"pad_token", "pad_token_id", "tokenizer.ggml.padding_token_id"},
    {"sep_token", "sep_token_id", "tokenizer.ggml.seperator_token_id"}, /* llama.cpp's spelling */
    {"mask_token", "mask_token_id", "tokenizer.ggml.mask_token_id"},
    {NULL, NULL, "tokenizer.ggml.eot_token_id"},
    {NULL, NULL, "tokenizer.ggml.eom_token_id"},
};

const char *const wm_prepend_schemes[WM_PREFIX_COUNT] = {"never", "first", "always"};

void wm_vocabulary_init(wm_vocabulary *self, wm_catalog *draft, wm_error *error)
{
    *self = (wm_vocabulary){.draft = draft, .error = error, .file = draft->files.items[0]};
    for (size_t i = 0; i < WM_SPECIAL_COUNT; i++) {
        self->specials[i] = WM_NO_TOKEN;
    }
}

static uint64_t hash_of(const wm_vocabulary *self, wm_text text)
{
    return wm_hash(self->draft->settings->hash_key, text);
}

wm_status wm_vocabulary_set(wm_vocabulary *self, uint64_t id, wm_token token)
{
    wm_arena *arena = self->draft->arena;
    TRY(wm_catalog_limit(self->draft, WM_LIMIT_TOKENS, wm_min(id, UINT64_MAX - 1) + 1, self->file,
                         self->error));
    if (id >= self->tokens.count) {
        TRY_ALLOC(VECTOR_RESERVE(arena, &self->tokens, (size_t)id + 1 - self->tokens.count),
                  self->error);
    }
    while (self->tokens.count <= id) {
        self->tokens.items[self->tokens.count++] = (wm_token){{"", 0}, 0, WM_TOKEN_ABSENT};
    }
    token.text.data = wm_arena_copy(arena, token.text.data, token.text.size);
    TRY_ALLOC(token.text.data, self->error);
    self->tokens.items[id] = token;
    if (self->ids.name_at) {
        TRY_ALLOC(wm_table_reserve(&self->ids, arena, 1), self->error);
        wm_table_insert(&self->ids, hash_of(self, token.text), (size_t)id);
    }
    return WM_STATUS_OK;
}

wm_text wm_text_replacing(wm_arena *arena, wm_text text, const char *old, const char *new)
{
    wm_builder out = {.arena = arena};
    wm_builder_string(&out, "");
    while (text.size) {
        size_t step = 1;
        if (wm_text_starts(text, old)) {
            step = strlen(old);
            wm_builder_string(&out, new);
        } else {
            wm_builder_add(&out, text.data, 1);
        }
        text = (wm_text){text.data + step, text.size - step};
    }
    return (wm_text){out.failed ? NULL : out.items, out.count};
}

wm_status wm_vocabulary_set_replacing(wm_vocabulary *self, uint64_t id, wm_token token,
                                      const char *old, const char *new)
{
    token.text = wm_text_replacing(self->draft->arena, token.text, old, new);
    TRY_ALLOC(token.text.data, self->error);
    return wm_vocabulary_set(self, id, token);
}

wm_status wm_vocabulary_add_merge(wm_vocabulary *self, wm_text left, wm_text right)
{
    wm_arena *arena = self->draft->arena;
    size_t size = left.size + 1 + right.size;
    char *text = wm_arena_alloc(arena, size + 1);
    TRY_ALLOC(text && VECTOR_PUSH(arena, &self->merges, wm_string_value((wm_text){text, size})),
              self->error);
    memcpy(text, left.data, left.size);
    text[left.size] = ' ';
    memcpy(text + left.size + 1, right.data, right.size);
    text[size] = '\0';
    return WM_STATUS_OK;
}

static wm_text text_at(const void *context, size_t id)
{
    const wm_vocabulary *self = context;
    return self->tokens.items[id].text;
}

wm_status wm_vocabulary_index(wm_vocabulary *self)
{
    self->ids = (wm_table){.name_at = text_at, .context = self};
    TRY_ALLOC(wm_table_reserve(&self->ids, self->draft->arena, self->tokens.count), self->error);
    for (size_t id = 0; id < self->tokens.count; id++) {
        if (self->tokens.items[id].type) {
            wm_table_insert(&self->ids, hash_of(self, self->tokens.items[id].text), id);
        }
    }
    return WM_STATUS_OK;
}

int64_t wm_vocabulary_find(const wm_vocabulary *self, wm_text text)
{
    size_t id = wm_table_find(&self->ids, text, hash_of(self, text));
    return id < self->tokens.count ? (int64_t)id : WM_NO_TOKEN;
}

const wm_token *wm_vocabulary_token(const wm_vocabulary *self, int64_t id)
{
    bool exists = (uint64_t)id < self->tokens.count && self->tokens.items[id].type;
    return exists ? &self->tokens.items[id] : NULL;
}

bool wm_token_has_bars(const wm_token *token)
{
    return wm_glob_matches("<|*|>", token->text.data) ||
           wm_glob_matches(u8"<\uFF5C*\uFF5C>", token->text.data);
}

bool wm_templates_mention(const wm_vocabulary *self, const char *text)
{
    for (size_t i = 0; i < self->templates.count; i++) {
        if (strstr(self->templates.items[i].value.as.string, text)) {
            return true;
        }
    }
    return false;
}
