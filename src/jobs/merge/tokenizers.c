/* Compares the vocabularies, the added tokens and the chat templates of two models. */
#include "merge/tokenizers.h"

#include "catalog/title.h"
#include "check/token_ids.h"
#include "eval/texts.h"

#define REMEDY ". To keep that tokenizer, name its model first, or give the base its files"

typedef struct side {
    const char *title;
    const wm_encoder *encoder; /* NULL without a tokenizer */
} side;

typedef struct comparison {
    side leader;
    side other;
    size_t vocab_size; /* 0 if it is not known */
    wm_arena arena;
    wm_catalog *merged;
    wm_error *error;
} comparison;

/* Embeddings of one size may still have their rows for different tokens. */
static wm_status compare_vocabularies(comparison *self)
{
    wm_token_ids leaders = {0};
    wm_token_ids others = {0};
    wm_text text = wm_measurement_text();
    bool agree;
    TRY(wm_encode_text(self->leader.encoder, text, &self->arena, &leaders, self->error));
    TRY(wm_encode_text(self->other.encoder, text, &self->arena, &others, self->error));
    TRY(wm_ids_agree(&leaders, &others, self->vocab_size, &self->arena, &agree, self->error));
    if (!agree) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s has another tokenizer than %s, so the rows of their embeddings are for "
                    "different tokens. Only models of one vocabulary can be merged.",
                    self->other.title, self->leader.title);
    }
    return WM_STATUS_OK;
}

/* A fine-tune may rename reserved tokens, or add its own in the embedding's padding rows. The
 * merge would then emit ids that its tokenizer misreads, such as a stop token. */
static wm_status compare_added_tokens(const comparison *self)
{
    const wm_token *first = NULL;
    size_t count = 0;
    for (size_t id = 0; wm_encoder_token(self->other.encoder, id); id++) {
        const wm_token *token = wm_encoder_token(self->other.encoder, id);
        const wm_token *kept = wm_encoder_token(self->leader.encoder, id);
        if (wm_token_is_added(token) && !(kept && wm_text_equal(kept->text, token->text))) {
            first = first ? first : token;
            count++;
        }
    }
    if (!count) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        self->merged, WM_CODE_WRONG_TOKENIZER, self->error,
        "the merge has the tokenizer of %s, which lacks %zu of the added tokens of %s or gives "
        "them other ids, such as '%.60s'. Give the models the same tokenizer files",
        self->leader.title, count, self->other.title, first->text.data);
}

static wm_status compare_templates(const comparison *self)
{
    const wm_members *kept = wm_encoder_templates(self->leader.encoder);
    const wm_members *templates = wm_encoder_templates(self->other.encoder);
    for (size_t i = 0; i < templates->count; i++) {
        const wm_member *template = &templates->items[i];
        const wm_value *namesake = wm_member_value(kept, template->key);
        if (!namesake || !wm_values_equal(namesake, &template->value)) {
            return wm_catalog_diagnose(
                self->merged, WM_CODE_TOKENIZER_CONFLICT, self->error,
                "the merge has the tokenizer of %s, which lacks the chat template of %s" REMEDY,
                self->leader.title, self->other.title);
        }
    }
    return WM_STATUS_OK;
}

static wm_status compare(comparison *self, const wm_model *other, const wm_model *leader)
{
    TRY(wm_find_encoder(other, &self->arena, &self->other.encoder, self->error));
    TRY(wm_find_encoder(leader, &self->arena, &self->leader.encoder, self->error));
    if (!self->other.encoder) {
        return WM_STATUS_OK;
    }
    if (!self->leader.encoder) {
        return wm_catalog_diagnose(self->merged, WM_CODE_TOKENIZER_CONFLICT, self->error,
                                   "the merge does not get the tokenizer of %s, although %s has "
                                   "none that can be run" REMEDY,
                                   self->other.title, self->leader.title);
    }
    if (self->vocab_size) {
        TRY(compare_vocabularies(self));
    }
    TRY(compare_added_tokens(self));
    return compare_templates(self);
}

wm_status wm_compare_tokenizers(const wm_operand *other, const wm_operand *leader,
                                wm_catalog *merged, wm_error *error)
{
    comparison self = {.leader.title = wm_model_title(leader->model),
                       .other.title = wm_model_title(other->model),
                       .vocab_size = leader->config.hparams.vocab_size,
                       .merged = merged,
                       .error = error};
    wm_status status = compare(&self, other->model, leader->model);
    wm_arena_free(&self.arena);
    return status;
}
