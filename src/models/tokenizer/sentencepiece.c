/* Reads SentencePiece's tokenizer.model, a protocol buffer. The fields that matter:
 *
 *     1  a piece     1 text, 2 score (f32), 3 type
 *     2  training    3 algorithm (2 is BPE), 40 to 43 the ids of unknown, BOS, EOS and padding
 *     3  normaliser  2 its table, 3 add a space in front, 4 remove extra spaces
 *
 * A legacy GGML file has the same pieces, as they are printed. */
#include <stdio.h>

#include "syntax/protobuf.h"
#include "tokenizer/reading.h"

/* SentencePiece's defaults. */
static void assume_defaults(wm_vocabulary *self)
{
    self->algorithm = WM_ALGORITHM_SENTENCEPIECE;
    self->prefix = WM_PREFIX_ALWAYS;
    self->adds_bos = true;
    self->specials[WM_SPECIAL_UNKNOWN] = 0;
    self->specials[WM_SPECIAL_BOS] = 1;
    self->specials[WM_SPECIAL_EOS] = 2;
}

static wm_status read_piece(wm_vocabulary *self, wm_message piece)
{
    wm_token token = {{"", 0}, 0, WM_TOKEN_NORMAL};
    for (wm_field each; wm_next_field(&piece, &each);) {
        if (each.number == 1) {
            token.text = each.bytes;
        } else if (each.number == 2 && each.bytes.size == 4) {
            token.score = wm_load_float(each.bytes.data);
        } else if (each.number == 3 && each.integer >= WM_TOKEN_NORMAL &&
                   each.integer <= WM_TOKEN_BYTE) {
            token.type = (wm_token_type)each.integer;
        }
    }
    return wm_vocabulary_set(self, self->tokens.count, token);
}

/* Gives whether the algorithm is BPE. */
static bool read_training(wm_vocabulary *self, wm_message training)
{
    static const wm_special order[] = {WM_SPECIAL_UNKNOWN, WM_SPECIAL_BOS, WM_SPECIAL_EOS,
                                       WM_SPECIAL_PAD};
    bool is_bpe = false;
    for (wm_field each; wm_next_field(&training, &each);) {
        if (each.number == 3) {
            is_bpe = each.integer == 2;
        } else if (each.number >= 40 && each.number <= 43) {
            self->specials[order[each.number - 40]] = (int32_t)each.integer;
        }
    }
    return is_bpe;
}

static void read_normaliser(wm_vocabulary *self, wm_message normaliser)
{
    self->removes_extra_spaces = true;
    for (wm_field each; wm_next_field(&normaliser, &each);) {
        if (each.number == 2) {
            self->charsmap = each.bytes;
        } else if (each.number == 3) {
            self->prefix = each.integer ? WM_PREFIX_ALWAYS : WM_PREFIX_NEVER;
        } else if (each.number == 4) {
            self->removes_extra_spaces = each.integer;
        }
    }
}

wm_status wm_read_piece_model(wm_vocabulary *self, wm_source *source)
{
    TRY(wm_catalog_limit(self->draft, WM_LIMIT_HEADER_BYTES, source->size, source->name,
                         self->error));
    wm_text bytes;
    TRY(wm_source_bytes(source, self->draft->arena, source->size, &bytes, self->error));
    /* Some files of this name are tiktoken's, which is a list in base64. */
    if (bytes.data[0] != '\x0A') {
        return WM_STATUS_OK;
    }
    self->file = source->name;
    assume_defaults(self);

    bool damaged = false;
    bool is_bpe = false;
    bool complete = false;
    wm_message whole = {bytes, &damaged};
    for (wm_field each; wm_next_field(&whole, &each);) {
        wm_message inner = {each.bytes, &damaged};
        complete = complete || each.number > 1;
        if (each.number == 1) {
            TRY(read_piece(self, inner));
        } else if (each.number == 2) {
            is_bpe = read_training(self, inner);
        } else if (each.number == 3) {
            read_normaliser(self, inner);
        }
    }
    if (damaged || !complete) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s is a truncated or damaged SentencePiece model. Download it again.",
                    source->name);
    }
    if (!is_bpe) {
        self->algorithm = WM_ALGORITHM_UNIGRAM;
    }
    return WM_STATUS_OK;
}

wm_status wm_read_sentencepiece(wm_vocabulary *self, wm_source *source)
{
    TRY(wm_read_piece_model(self, source));
    if (!self->algorithm) {
        return WM_STATUS_OK;
    }
    bool is_bpe = self->algorithm == WM_ALGORITHM_SENTENCEPIECE;
    self->algorithm = WM_ALGORITHM_SENTENCEPIECE;
    if (is_bpe && !self->charsmap.size && !self->removes_extra_spaces) {
        return WM_STATUS_OK;
    }
    if (!is_bpe) {
        self->unknown_steps = "another algorithm than BPE, which its class does not run";
        return wm_catalog_diagnose(self->draft, WM_CODE_OTHER_TOKENS, self->error,
                                   "%s splits text by another algorithm than BPE, which llama.cpp "
                                   "would use for it",
                                   source->name);
    }
    return wm_catalog_diagnose(
        self->draft, WM_CODE_TOKENIZER_DIFFERS, self->error,
        "%s normalises text, which llama.cpp does not, so some text will get "
        "other tokens",
        source->name);
}

wm_status wm_read_legacy_vocabulary(wm_vocabulary *self, const wm_value *metadata)
{
    static const char *const first[] = {"<unk>", "<s>", "</s>"};
    const wm_value *tokens = wm_value_find(metadata, "tokens");
    const wm_value *scores = wm_value_find(metadata, "scores");
    assume_defaults(self);
    for (size_t id = 0; id < wm_value_count(tokens); id++) {
        const wm_value *stored = &tokens->as.items[id];
        /* SentencePiece numbers its tokens by falling score, so the id can stand in for that. */
        wm_token token = {{stored->as.string, stored->count},
                          scores ? (float)wm_value_float(&scores->as.items[id]) : -(float)id,
                          stored->count ? WM_TOKEN_NORMAL : WM_TOKEN_CONTROL};
        char byte[8];
        if (id < COUNT_OF(first)) {
            token.text = wm_text_of(first[id]);
            token.type = id ? WM_TOKEN_CONTROL : WM_TOKEN_UNKNOWN;
        } else if (id < COUNT_OF(first) + 256 && token.text.size == 1) {
            token.text = (wm_text){byte, (size_t)snprintf(byte, sizeof byte, "<0x%02X>",
                                                          (uint8_t)stored->as.string[0])};
            token.type = WM_TOKEN_BYTE;
        }
        TRY(wm_vocabulary_set_replacing(self, id, token, " ", WM_SPACE_MARK));
    }
    return WM_STATUS_OK;
}
