/* Takes a text through an encoder's stages, which appear here from the last to the first. */
#include "tokenizer/encoder_stages.h"

/* A part of the text, between added tokens. */
typedef struct fragment {
    wm_text text;
    bool begins_text;
} fragment;

/* The working memory of one word step. */
typedef struct step_work {
    wm_word_search search;
    wm_builder spelling;
} step_work;

typedef struct encoding {
    const wm_encoder *encoder;
    wm_arena *arena; /* of `ids` */
    wm_token_ids *ids;
    wm_error *error;
    wm_builder normalised[2];
    step_work *steps;
    wm_subword_work subwords;
} encoding;

static fragment part_of(fragment whole, size_t start, size_t end)
{
    return (fragment){wm_text_between(whole.text, start, end), whole.begins_text && !start};
}

static wm_status add_ids(encoding *self, const int32_t *ids, size_t count)
{
    TRY_ALLOC(VECTOR_RESERVE(self->arena, self->ids, count), self->error);
    for (size_t i = 0; i < count; i++) {
        self->ids->items[self->ids->count++] = ids[i];
    }
    return WM_STATUS_OK;
}

/* ---- Words ---- */

static wm_status encode_from_step(encoding *self, size_t index, fragment piece);

static wm_status split_by_pattern(encoding *self, size_t index, fragment piece)
{
    bool keeps_gaps = self->encoder->word_steps.items[index].kind == WM_WORDS_ISOLATE;
    wm_word_search *search = &self->steps[index].search;
    TRY_ALLOC(wm_start_word_search(search, piece.text), self->error);
    for (size_t done = 0; done < piece.text.size;) {
        size_t start;
        size_t end;
        TRY_ALLOC(wm_find_word(search, done, &start, &end), self->error);
        if (keeps_gaps) {
            TRY(encode_from_step(self, index + 1, part_of(piece, done, start)));
        }
        TRY(encode_from_step(self, index + 1, part_of(piece, start, end)));
        done = end;
    }
    return WM_STATUS_OK;
}

static wm_status spell_spaces(encoding *self, size_t index, fragment piece)
{
    const wm_word_step *step = &self->encoder->word_steps.items[index];
    const wm_normaliser respelling = {WM_NORMALISE_REPLACE_SPACES, wm_text_of(step->space)};
    bool wants_prefix =
        step->prefix == WM_PREFIX_ALWAYS || (step->prefix == WM_PREFIX_FIRST && piece.begins_text);
    bool has_prefix = wm_text_starts(piece.text, " ") || wm_text_starts(piece.text, step->space);
    wm_builder *out = &self->steps[index].spelling;
    out->count = 0;
    if (wants_prefix && !has_prefix) {
        wm_builder_string(out, step->space);
    }
    wm_apply_normaliser(&respelling, piece.text, out);
    TRY_ALLOC(!out->failed, self->error);
    piece.text = (wm_text){out->items, out->count};
    return encode_from_step(self, index + 1, piece);
}

static wm_status encode_from_step(encoding *self, size_t index, fragment piece)
{
    const wm_encoder *encoder = self->encoder;
    if (!piece.text.size) {
        return WM_STATUS_OK;
    }
    if (index == encoder->word_steps.count) {
        TRY(wm_cut_word(&encoder->subwords, piece.text, &self->subwords, self->error));
        return add_ids(self, self->subwords.ids.items, self->subwords.ids.count);
    }
    if (encoder->word_steps.items[index].kind == WM_WORDS_SPELL_SPACES) {
        return spell_spaces(self, index, piece);
    }
    return split_by_pattern(self, index, piece);
}

static wm_status encode_words(encoding *self, fragment piece)
{
    return encode_from_step(self, 0, piece);
}

/* ---- Added tokens ---- */

/* The longest that begins at `start`, or NULL. */
static const wm_added_token *match_added(const wm_added_tokens *added, wm_text text, size_t start,
                                         size_t *end)
{
    size_t longest = (size_t)wm_min(added->longest[(uint8_t)text.data[start]], text.size - start);
    for (size_t size = longest; size; size--) {
        if (!added->has_size[size]) {
            continue;
        }
        const wm_added_token *found =
            MAP_FIND(&added->tokens, wm_text_between(text, start, start + size));
        if (found) {
            *end = start + size;
            return found;
        }
    }
    return NULL;
}

static bool touches_word(wm_text text, size_t start, size_t end)
{
    return (start && wm_is_word_character(wm_previous_character(text, &start))) ||
           (end < text.size && wm_is_word_character(wm_next_character(text, &end)));
}

/* Gives the added tokens their ids, and what lies between them to `encode_gap`. */
static wm_status split_at_added(encoding *self, const wm_added_tokens *added, fragment piece,
                                wm_status (*encode_gap)(encoding *, fragment))
{
    wm_text text = piece.text;
    size_t done = 0;
    size_t spaces_end = 0; /* so that no white space is scanned twice */
    for (size_t start = 0, end = 0; start < text.size; start = end) {
        end = start + 1;
        const wm_added_token *token = match_added(added, text, start, &end);
        if (!token || (token->is_whole_word && touches_word(text, start, end))) {
            continue;
        }
        /* A token of white space can lie in what the one before it has taken in. */
        if (done < start) {
            fragment gap = part_of(piece, done, start);
            if (token->strips_left) {
                gap.text.size = wm_skip_spaces_back(gap.text, gap.text.size);
            }
            TRY(encode_gap(self, gap));
        }
        TRY(add_ids(self, &token->id, 1));
        done = end;
        if (token->strips_right) {
            spaces_end = wm_skip_spaces(text, (size_t)wm_max(spaces_end, end));
            done = spaces_end;
        }
    }
    return encode_gap(self, part_of(piece, done, text.size));
}

/* ---- Normalising ---- */

wm_status wm_run_normalisers(const wm_encoder *self, wm_text *text, wm_builder buffers[2],
                             wm_error *error)
{
    for (size_t i = 0; i < self->normalisers.count && text->size; i++) {
        wm_builder *out = &buffers[i % 2];
        out->count = 0;
        wm_builder_string(out, "");
        wm_apply_normaliser(&self->normalisers.items[i], *text, out);
        TRY_ALLOC(!out->failed, error);
        *text = (wm_text){out->items, out->count};
    }
    return WM_STATUS_OK;
}

static wm_status normalise_and_encode(encoding *self, fragment piece)
{
    TRY(wm_run_normalisers(self->encoder, &piece.text, self->normalised, self->error));
    return split_at_added(self, &self->encoder->normalised_tokens, piece, encode_words);
}

/* ---- The whole text ---- */

static wm_status encode_with(encoding *self, wm_text text, wm_arena *scratch)
{
    const wm_encoder *encoder = self->encoder;
    self->normalised[0].arena = scratch;
    self->normalised[1].arena = scratch;
    self->subwords.arena = scratch;
    self->steps = ARENA_ARRAY(scratch, step_work, encoder->word_steps.count);
    TRY_ALLOC(self->steps, self->error);
    for (size_t i = 0; i < encoder->word_steps.count; i++) {
        self->steps[i] = (step_work){
            .search = {.pattern = encoder->word_steps.items[i].pattern, .arena = scratch},
            .spelling = {.arena = scratch}};
    }
    return split_at_added(self, &encoder->raw_tokens, (fragment){text, true}, normalise_and_encode);
}

wm_status wm_encode_text(const wm_encoder *self, wm_text text, wm_arena *arena, wm_token_ids *ids,
                         wm_error *error)
{
    if (!text.size) {
        return WM_STATUS_OK;
    }
    if (!wm_utf8_valid(text.data, text.size)) {
        return FAIL(error, WM_ERR_FORMAT, "the text is not valid UTF-8. Save it in that encoding.");
    }
    wm_arena scratch = {0};
    encoding work = {.encoder = self, .arena = arena, .ids = ids, .error = error};
    wm_status status = encode_with(&work, text, &scratch);
    wm_arena_free(&scratch);
    return status;
}

int32_t wm_encoder_first_token(const wm_encoder *self)
{
    return self->first_token;
}

const wm_token *wm_encoder_token(const wm_encoder *self, size_t id)
{
    return id < self->token_count ? &self->tokens[id] : NULL;
}

const wm_members *wm_encoder_templates(const wm_encoder *self)
{
    return &self->templates;
}
