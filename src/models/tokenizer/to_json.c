/* Writes Hugging Face's tokenizer.json. Every token is in the model's vocabulary, the added ones
 * too, since only there does a token keep an id that is out of sequence. */
#include "syntax/base64.h"
#include "syntax/json_write.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/restore.h"
#include "tokenizer/stripping.h"

#define MARK "\"" WM_SPACE_MARK "\""
#define MARKS_TO_SPACES                                                                  \
    "{\"type\": \"Replace\", \"pattern\": {\"String\": " MARK "}, \"content\": \" \"}, " \
    "{\"type\": \"ByteFallback\"}, {\"type\": \"Fuse\"}"

static const char *json_bool(bool value)
{
    return value ? "true" : "false";
}

static void start_member(wm_builder *out, const char *name)
{
    wm_builder_format(out, ",\n  \"%s\": ", name);
}

/* Each item of a long list has a line. */
static void start_line(wm_builder *out, size_t index)
{
    wm_builder_string(out, index ? ",\n    " : "\n    ");
}

static void write_special(wm_builder *out, const wm_vocabulary *self, wm_special special)
{
    wm_json_write_string(out, self->tokens.items[self->specials[special]].text);
}

static void write_added_tokens(wm_builder *out, const wm_vocabulary *self)
{
    size_t count = 0;
    start_member(out, "added_tokens");
    wm_builder_string(out, "[");
    for (size_t id = 0; id < self->tokens.count; id++) {
        const wm_token *token = &self->tokens.items[id];
        if (!wm_token_is_added(token)) {
            continue;
        }
        bool is_special = token->type != WM_TOKEN_USER;
        start_line(out, count++);
        wm_builder_format(out, "{\"id\": %zu, \"content\": ", id);
        wm_json_write_string(out, token->text);
        wm_builder_format(out,
                          ", \"single_word\": false, \"lstrip\": false, \"rstrip\": %s, "
                          "\"normalized\": %s, \"special\": %s}",
                          json_bool(self->strips_spaces && wm_token_has_rstrip(token)),
                          json_bool(!is_special && self->algorithm == WM_ALGORITHM_WORD_PIECE),
                          json_bool(is_special));
    }
    wm_builder_string(out, "]");
}

/* ---- The post-processor ---- */

typedef struct template_writer {
    wm_builder *out;
    const wm_vocabulary *vocabulary;
    size_t count;
} template_writer;

static void add_slot(template_writer *self, wm_special special, int segment)
{
    wm_builder_format(self->out, "%s{\"SpecialToken\": {\"id\": ", self->count++ ? ", " : "");
    write_special(self->out, self->vocabulary, special);
    wm_builder_format(self->out, ", \"type_id\": %d}}", segment);
}

/* `opening` is WM_SPECIAL_COUNT for none. */
static void add_text(template_writer *self, wm_special opening, int segment)
{
    if (opening != WM_SPECIAL_COUNT) {
        add_slot(self, opening, segment);
    }
    wm_builder_format(self->out, "%s{\"Sequence\": {\"id\": \"%c\", \"type_id\": %d}}",
                      self->count++ ? ", " : "", 'A' + segment, segment);
    if (self->vocabulary->adds_eos) {
        add_slot(self, WM_SPECIAL_EOS, segment);
    }
}

/* The second text of a pair begins as the first does, but not in BERT, and in RoBERTa it begins
 * with the separator. */
static wm_special second_opening(const wm_vocabulary *self)
{
    if (!self->adds_bos || self->algorithm == WM_ALGORITHM_WORD_PIECE) {
        return WM_SPECIAL_COUNT;
    }
    bool separates =
        self->adds_eos && self->specials[WM_SPECIAL_SEPARATOR] == self->specials[WM_SPECIAL_EOS];
    if (!separates) {
        return WM_SPECIAL_BOS;
    }
    return self->adds_separator ? WM_SPECIAL_EOS : WM_SPECIAL_COUNT;
}

static void write_slot_token(wm_builder *out, const wm_vocabulary *self, wm_special special)
{
    write_special(out, self, special);
    wm_builder_string(out, ": {\"id\": ");
    write_special(out, self, special);
    wm_builder_format(out, ", \"ids\": [%" PRId64 "], \"tokens\": [", self->specials[special]);
    write_special(out, self, special);
    wm_builder_string(out, "]}");
}

static void write_post_processor(wm_builder *out, const wm_vocabulary *self)
{
    wm_special opening = self->adds_bos ? WM_SPECIAL_BOS : WM_SPECIAL_COUNT;
    template_writer single = {out, self, 0};
    template_writer pair = {out, self, 0};
    start_member(out, "post_processor");
    wm_builder_string(out, "{\"type\": \"TemplateProcessing\",\n    \"single\": [");
    add_text(&single, opening, 0);
    wm_builder_string(out, "],\n    \"pair\": [");
    add_text(&pair, opening, 0);
    add_text(&pair, second_opening(self), 1);
    wm_builder_string(out, "],\n    \"special_tokens\": {");
    if (self->adds_bos) {
        write_slot_token(out, self, WM_SPECIAL_BOS);
    }
    bool is_written =
        self->adds_bos && self->specials[WM_SPECIAL_BOS] == self->specials[WM_SPECIAL_EOS];
    if (self->adds_eos && !is_written) {
        wm_builder_string(out, self->adds_bos ? ", " : "");
        write_slot_token(out, self, WM_SPECIAL_EOS);
    }
    wm_builder_string(out, "}}");
}

/* ---- What the algorithms share ---- */

static void write_own_normaliser(wm_builder *out, const wm_vocabulary *self)
{
    if (self->algorithm == WM_ALGORITHM_WORD_PIECE) {
        wm_builder_format(
            out,
            "{\"type\": \"BertNormalizer\", \"clean_text\": true, "
            "\"handle_chinese_chars\": true, \"strip_accents\": %s, \"lowercase\": %s}",
            self->keeps_accents == self->keeps_case ? "null" : json_bool(self->keeps_case),
            json_bool(!self->keeps_case));
    } else {
        wm_builder_string(out, "{\"type\": \"Precompiled\", \"precompiled_charsmap\": \"");
        wm_base64_encode(out, self->charsmap);
        wm_builder_string(out, "\"}");
    }
}

static void write_normaliser(wm_builder *out, const wm_vocabulary *self)
{
    bool has_own = self->algorithm == WM_ALGORITHM_WORD_PIECE || self->charsmap.size;
    if (!self->is_nfc && !has_own) {
        return;
    }
    start_member(out, "normalizer");
    if (!has_own) {
        wm_builder_string(out, "{\"type\": \"NFC\"}");
    } else if (!self->is_nfc) {
        write_own_normaliser(out, self);
    } else {
        wm_builder_string(out, "{\"type\": \"Sequence\", \"normalizers\": [{\"type\": \"NFC\"}, ");
        write_own_normaliser(out, self);
        wm_builder_string(out, "]}");
    }
}

static void write_metaspace(wm_builder *out, const wm_vocabulary *self)
{
    bool splits = self->splits_at_spaces || self->algorithm == WM_ALGORITHM_UNIGRAM;
    wm_builder_format(out,
                      "{\"type\": \"Metaspace\", \"replacement\": " MARK
                      ", \"prepend_scheme\": \"%s\", \"split\": %s}",
                      wm_prepend_schemes[self->prefix], json_bool(splits));
}

static void write_unknown(wm_builder *out, const wm_vocabulary *self, const char *otherwise)
{
    wm_builder_string(out, "\"unk_token\": ");
    if (self->specials[WM_SPECIAL_UNKNOWN] == WM_NO_TOKEN) {
        wm_builder_string(out, otherwise);
    } else {
        write_special(out, self, WM_SPECIAL_UNKNOWN);
    }
}

static void write_ids(wm_builder *out, const wm_vocabulary *self)
{
    start_member(out, "vocab");
    wm_builder_string(out, "{");
    for (size_t id = 0; id < self->tokens.count; id++) {
        start_line(out, id);
        wm_json_write_string(out, self->tokens.items[id].text);
        wm_builder_string(out, ": ");
        wm_builder_number(out, id);
    }
    wm_builder_string(out, "}");
}

static void write_merges(wm_builder *out, const wm_vocabulary *self)
{
    start_member(out, "merges");
    wm_builder_string(out, "[");
    for (size_t i = 0; i < self->merges.count; i++) {
        wm_text left;
        wm_text right;
        wm_split_merge(&self->merges.items[i], &left, &right);
        start_line(out, i);
        wm_builder_string(out, "[");
        wm_json_write_string(out, left);
        wm_builder_string(out, ", ");
        wm_json_write_string(out, right);
        wm_builder_string(out, "]");
    }
    wm_builder_string(out, "]");
}

/* ---- The algorithms. Each writes its steps, and leaves the model's object open. ---- */

static void write_sentencepiece(wm_builder *out, const wm_vocabulary *self)
{
    start_member(out, "pre_tokenizer");
    write_metaspace(out, self);
    start_member(out, "decoder");
    wm_builder_string(out, "{\"type\": \"Sequence\", \"decoders\": [" MARKS_TO_SPACES);
    if (self->prefix != WM_PREFIX_NEVER) {
        wm_builder_string(out,
                          ", {\"type\": \"Strip\", \"content\": \" \", \"start\": 1, \"stop\": 0}");
    }
    wm_builder_string(out, "]}");
    start_member(out, "model");
    wm_builder_string(out, "{\"type\": \"BPE\", \"byte_fallback\": true, \"fuse_unk\": true, ");
    write_unknown(out, self, "null");
    write_ids(out, self);
    write_merges(out, self);
}

static void write_byte_level(wm_builder *out, const wm_vocabulary *self)
{
    start_member(out, "pre_tokenizer");
    wm_write_pre_tokenizer(out, self->pre);
    start_member(out, "decoder");
    wm_builder_string(out, "{\"type\": \"ByteLevel\", \"add_prefix_space\": true, "
                           "\"trim_offsets\": true, \"use_regex\": true}");
    start_member(out, "model");
    wm_builder_format(
        out, "{\"type\": \"BPE\", \"ignore_merges\": %s",
        json_bool(self->pre->flags & (WM_PRE_IGNORES_MERGES | WM_PRE_HF_IGNORES_MERGES)));
    write_ids(out, self);
    write_merges(out, self);
}

static void write_word_piece(wm_builder *out, const wm_vocabulary *self)
{
    start_member(out, "pre_tokenizer");
    wm_builder_string(out, "{\"type\": \"BertPreTokenizer\"}");
    start_member(out, "decoder");
    wm_builder_string(out, "{\"type\": \"WordPiece\", \"prefix\": \"##\", \"cleanup\": true}");
    start_member(out, "model");
    wm_builder_string(out, "{\"type\": \"WordPiece\", \"continuing_subword_prefix\": \"##\", "
                           "\"max_input_chars_per_word\": 100, ");
    write_unknown(out, self, "\"[UNK]\"");
    write_ids(out, self);
}

static wm_status write_unigram(wm_builder *out, const wm_vocabulary *self)
{
    start_member(out, "pre_tokenizer");
    wm_builder_format(out, "{\"type\": \"Sequence\", \"pretokenizers\": [%s",
                      self->removes_extra_spaces ? "{\"type\": \"WhitespaceSplit\"}, " : "");
    write_metaspace(out, self);
    wm_builder_string(out, "]}");
    start_member(out, "decoder");
    write_metaspace(out, self);
    start_member(out, "model");
    wm_builder_format(out, "{\"type\": \"Unigram\", \"byte_fallback\": %s",
                      json_bool(wm_vocabulary_find(self, wm_text_of("<0xFF>")) != WM_NO_TOKEN));
    if (self->specials[WM_SPECIAL_UNKNOWN] != WM_NO_TOKEN) {
        wm_builder_format(out, ", \"unk_id\": %" PRId64, self->specials[WM_SPECIAL_UNKNOWN]);
    }
    start_member(out, "vocab");
    wm_builder_string(out, "[");
    for (size_t id = 0; id < self->tokens.count; id++) {
        const wm_token *token = &self->tokens.items[id];
        wm_value pair[] = {wm_string_value(token->text), wm_float_value(token->score)};
        wm_value item = wm_array_value(pair, COUNT_OF(pair));
        start_line(out, id);
        TRY(wm_json_write(out, &item, false, self->error));
    }
    wm_builder_string(out, "]");
    return WM_STATUS_OK;
}

wm_status wm_write_tokenizer_json(const wm_vocabulary *vocabulary, wm_builder *out)
{
    wm_builder_string(out, "{\n  \"version\": \"1.0\"");
    write_added_tokens(out, vocabulary);
    write_post_processor(out, vocabulary);
    write_normaliser(out, vocabulary);
    switch (vocabulary->algorithm) {
    case WM_ALGORITHM_SENTENCEPIECE:
        write_sentencepiece(out, vocabulary);
        break;
    case WM_ALGORITHM_BYTE_LEVEL:
        write_byte_level(out, vocabulary);
        break;
    case WM_ALGORITHM_WORD_PIECE:
        write_word_piece(out, vocabulary);
        break;
    default:
        TRY(write_unigram(out, vocabulary));
    }
    wm_builder_string(out, "}\n}\n");
    TRY_ALLOC(!out->failed, vocabulary->error);
    return WM_STATUS_OK;
}
