/* llama.cpp's rule for the white space after added tokens. */
#include "tokenizer/stripping.h"

#include "model/ledger.h"

#define NAME_KEY "general.name"
#define WORD "Phi-3"

static const char *const exempt[] = {"<unk>", "<s>", "<|endoftext|>"};

bool wm_token_strips(const wm_token *token)
{
    return wm_token_is_added(token) &&
           !wm_any_glob_matches(exempt, COUNT_OF(exempt), token->text.data);
}

/* With the word in its name, llama.cpp refuses a model that lacks one of these. */
static bool has_expected_tokens(const wm_vocabulary *vocabulary)
{
    for (size_t i = 0; i < COUNT_OF(exempt); i++) {
        if (wm_vocabulary_find(vocabulary, wm_text_of(exempt[i])) == WM_NO_TOKEN) {
            return false;
        }
    }
    return vocabulary->algorithm == WM_ALGORITHM_SENTENCEPIECE &&
           wm_vocabulary_find(vocabulary, wm_text_of("</s>")) != WM_NO_TOKEN;
}

bool wm_stripping_fits(const wm_vocabulary *vocabulary, const wm_name_set *stripping)
{
    if (!stripping->count || !has_expected_tokens(vocabulary)) {
        return false;
    }
    for (size_t id = 0; id < vocabulary->tokens.count; id++) {
        const wm_token *token = &vocabulary->tokens.items[id];
        if (wm_token_strips(token) !=
            (wm_name_set_find(stripping, token->text) != WM_TABLE_ABSENT)) {
            return false;
        }
    }
    return true;
}

wm_status wm_name_for_stripping(const wm_vocabulary *vocabulary)
{
    wm_catalog *draft = vocabulary->draft;
    wm_value keys = wm_object_value(&draft->metadata);
    const char *old = wm_value_string(wm_value_find(&keys, NAME_KEY));
    const char *name = WORD;
    if (old && strstr(old, "Phi 3")) {
        name = wm_text_replacing(draft->arena, wm_text_of(old), "Phi 3", WORD).data;
    } else if (old) {
        name = wm_arena_format(draft->arena, "%s (" WORD ")", old);
    }
    TRY_ALLOC(name, vocabulary->error);
    return wm_put_member(draft->arena, &draft->metadata, NAME_KEY,
                         wm_string_value(wm_text_of(name)), vocabulary->error);
}

bool wm_name_asks_stripping(const wm_vocabulary *vocabulary, const wm_value *metadata)
{
    const char *name = wm_value_string(wm_value_find(metadata, NAME_KEY));
    return name && wm_globs_match(GLOBS("*[Pp][Hh][Ii]3*", "*[Pp][Hh][Ii]-3*"), name) &&
           has_expected_tokens(vocabulary);
}
