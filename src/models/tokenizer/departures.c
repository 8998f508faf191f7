/* Reports where llama.cpp's algorithms tokenize differently, whatever the keys say. A difference in
 * a script for which the vocabulary has almost no tokens counts as rare. */
#include "base/utf8.h"
#include "tokenizer/merged_pieces.h"
#include "tokenizer/pre_tokenizer.h"

/* ---- SentencePiece's BPE ---- */

static bool has_tokens_across_words(const wm_vocabulary *vocabulary)
{
    for (size_t id = 0; id < vocabulary->tokens.count; id++) {
        const wm_token *token = &vocabulary->tokens.items[id];
        if (token->type == WM_TOKEN_NORMAL && token->text.size &&
            strstr(token->text.data + 1, WM_SPACE_MARK)) {
            return true;
        }
    }
    return false;
}

static wm_status check_leading_space(const wm_tokenizer_reading *self)
{
    const wm_vocabulary *vocabulary = self->vocabulary;
    if (wm_space_after_tokens_matters(vocabulary)) {
        return WM_TOKENIZER_DIAGNOSE(
            self, vocabulary->templates.count ? WM_CODE_OTHER_TOKENS : WM_CODE_TOKENIZER_DIFFERS,
            "llama.cpp puts a space after each special token, and the tokenizer of %s does not, so "
            "the word that follows one gets other tokens",
            vocabulary->file);
    }
    bool has_metaspace = (self->class || self->definition.type) && !self->normalises_spaces;
    if (vocabulary->prefix == WM_PREFIX_NEVER || !has_metaspace) {
        return WM_STATUS_OK;
    }
    return WM_TOKENIZER_DIAGNOSE(
        self, WM_CODE_TOKENIZER_CORNER,
        "unlike transformers, llama.cpp puts a space before a text that begins with one%s",
        vocabulary->prefix == WM_PREFIX_FIRST ? ", and a space after each special token" : "");
}

static wm_status check_pieces(const wm_tokenizer_reading *self)
{
    const wm_vocabulary *vocabulary = self->vocabulary;
    if (wm_vocabulary_find(vocabulary, wm_text_of("<0xFF>")) == WM_NO_TOKEN) {
        TRY(WM_TOKENIZER_DIAGNOSE(self, WM_CODE_TOKENIZER_DIFFERS,
                                  "%s has no tokens for bytes, such as <0xFF>, so llama.cpp cannot "
                                  "take a character that has no token",
                                  vocabulary->file));
    }
    if (vocabulary->runs_merges) {
        return WM_STATUS_OK;
    }
    if (vocabulary->splits_at_spaces && has_tokens_across_words(vocabulary)) {
        TRY(WM_TOKENIZER_DIAGNOSE(self, WM_CODE_TOKENIZER_DIFFERS,
                                  "%s splits text at each space, which llama.cpp does not, so runs "
                                  "of spaces get other tokens",
                                  vocabulary->file));
    }
    return check_leading_space(self);
}

/* ---- Byte-level BPE ---- */

/* Whether a token joins a letter and the commonest vowel sign of Devanagari or of Thai. */
static bool has_tokens_across_marks(const wm_vocabulary *vocabulary)
{
    /* U+093E and U+0E31, with a character for each byte. */
    static const char *const marks[] = {u8"\u00E0\u00A4\u00BE", u8"\u00E0\u00B8\u00B1"};
    for (size_t id = 0; id < vocabulary->tokens.count; id++) {
        wm_text text = vocabulary->tokens.items[id].text;
        for (size_t i = 0; text.size && i < COUNT_OF(marks); i++) {
            if (strstr(text.data + 1, marks[i])) {
                return true;
            }
        }
    }
    return false;
}

static wm_status check_pre_tokenizer(const wm_tokenizer_reading *self)
{
    const wm_vocabulary *vocabulary = self->vocabulary;
    const wm_pre_tokenizer *pre = vocabulary->pre;
    if (pre->flags & WM_PRE_IS_RECENT) {
        return WM_TOKENIZER_DIAGNOSE(self, WM_CODE_NEWER_RUNTIME,
                                     "only a recent llama.cpp knows the pre-tokenizer %s",
                                     pre->name);
    }
    if (pre->flags & WM_PRE_CUT_AT_MARKS && has_tokens_across_marks(vocabulary)) {
        return WM_TOKENIZER_DIAGNOSE(
            self, WM_CODE_TOKENIZER_DIFFERS,
            "llama.cpp ends a word at each combining mark, and %s does not, so Hindi, Thai and the "
            "like get other tokens; for those, give it token ids in place of text",
            vocabulary->file);
    }
    if (pre->flags & WM_PRE_ONCE_CUT_AT_MARKS && has_tokens_across_marks(vocabulary)) {
        return WM_TOKENIZER_DIAGNOSE(
            self, WM_CODE_NEWER_RUNTIME,
            "only a recent llama.cpp splits Hindi, Thai and the like as this tokenizer does");
    }
    return WM_STATUS_OK;
}

/* ---- WordPiece ---- */

/* Whether the vocabulary has words in that range of characters, or is largely of them. One that is
 * made for English has a few hundred characters of other scripts, and no words. */
static bool is_made_for(const wm_vocabulary *vocabulary, uint32_t first, uint32_t last)
{
    size_t tokens = 0;
    size_t words = 0;
    for (size_t id = 0; id < vocabulary->tokens.count; id++) {
        wm_text text = vocabulary->tokens.items[id].text;
        if (wm_text_starts(text, "##")) {
            text = (wm_text){text.data + 2, text.size - 2};
        }
        uint32_t code;
        size_t length = text.size ? wm_utf8_decode(text.data, text.size, &code) : 0;
        if (length && code >= first && code <= last) {
            tokens++;
            words += text.size > length;
        }
    }
    return words > vocabulary->tokens.count / 200 || tokens > vocabulary->tokens.count / 10;
}

static wm_status check_word_pieces(const wm_tokenizer_reading *self)
{
    const wm_vocabulary *vocabulary = self->vocabulary;
    if (self->joins_chinese) {
        bool has_han = is_made_for(vocabulary, 0x4E00, 0x9FFF);
        TRY(WM_TOKENIZER_DIAGNOSE(
            self, has_han ? WM_CODE_OTHER_TOKENS : WM_CODE_TOKENIZER_DIFFERS,
            "llama.cpp makes each Chinese character a word, and the tokenizer "
            "of %s does not",
            vocabulary->file));
    }
    if (vocabulary->keeps_case || vocabulary->keeps_accents) {
        TRY(WM_TOKENIZER_DIAGNOSE(self, WM_CODE_NEWER_RUNTIME,
                                  "only a recent llama.cpp keeps %s as this tokenizer does",
                                  vocabulary->keeps_case ? "capitals" : "accents"));
    }
    if (vocabulary->keeps_accents) {
        return WM_STATUS_OK;
    }
    bool has_jamo = is_made_for(vocabulary, 0x1100, 0x11FF);
    bool has_indic = is_made_for(vocabulary, 0x0900, 0x0DFF);
    return WM_TOKENIZER_DIAGNOSE(
        self, has_jamo || has_indic ? WM_CODE_TOKENIZER_DIFFERS : WM_CODE_TOKENIZER_CORNER,
        "llama.cpp strips accents in its own way, so Korean and Indic scripts get other tokens");
}

/* ---- Unigram ---- */

/* llama.cpp spares a printed added token from the normaliser, and with it any text that merely
 * begins like one. A normaliser leaves ASCII as it is, so only other tokens matter. */
static wm_status check_unigram(const wm_tokenizer_reading *self)
{
    const wm_vocabulary *vocabulary = self->vocabulary;
    for (size_t id = 0; vocabulary->charsmap.size && id < vocabulary->tokens.count; id++) {
        const wm_token *token = &vocabulary->tokens.items[id];
        for (size_t i = 0; token->type == WM_TOKEN_USER && i < token->text.size; i++) {
            if ((unsigned char)token->text.data[i] >= 0x80) {
                return WM_TOKENIZER_DIAGNOSE(
                    self, WM_CODE_TOKENIZER_CORNER,
                    "llama.cpp does not normalise text that begins like the added token %s",
                    token->text.data);
            }
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_report_mismatches(const wm_tokenizer_reading *self)
{
    const wm_vocabulary *vocabulary = self->vocabulary;
    switch (vocabulary->algorithm) {
    case WM_ALGORITHM_SENTENCEPIECE:
        TRY(check_pieces(self));
        break;
    case WM_ALGORITHM_BYTE_LEVEL:
        TRY(check_pre_tokenizer(self));
        break;
    case WM_ALGORITHM_WORD_PIECE:
        TRY(check_word_pieces(self));
        break;
    case WM_ALGORITHM_UNIGRAM:
        TRY(check_unigram(self));
        break;
    default:
        break;
    }
    if (!vocabulary->is_nfc) {
        return WM_STATUS_OK;
    }
    if (vocabulary->algorithm == WM_ALGORITHM_UNIGRAM) {
        return WM_TOKENIZER_DIAGNOSE(self, WM_CODE_NEWER_RUNTIME,
                                     "only a recent llama.cpp composes text (NFC) as this "
                                     "tokenizer does");
    }
    return WM_TOKENIZER_DIAGNOSE(self, WM_CODE_TOKENIZER_CORNER,
                                 "this tokenizer composes accents with their letters (NFC), and "
                                 "llama.cpp expects text that is composed already");
}
