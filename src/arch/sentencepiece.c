/* Reads SentencePiece's tokenizer.model, a protocol buffer. The fields that matter:
 *
 *     1  a piece     1 text, 2 score (f32), 3 type
 *     2  training    3 algorithm (2 is BPE), 40 to 43 the ids of unknown, BOS, EOS and padding
 *     3  normaliser  2 its table, 3 add a space in front, 4 remove extra spaces
 *
 * A field is a varint of its number times 8 plus a wire type, and then a varint (0), 8 bytes (1),
 * a length and bytes (2), or 4 bytes (5). */
#include "arch/vocabulary.h"
#include "base/checked.h"

typedef struct message {
    wm_text rest;
    bool *damaged;
} message;

typedef struct field {
    uint64_t number;
    uint64_t integer;
    wm_text bytes;
} field;

static wm_text take(message *from, uint64_t size)
{
    *from->damaged |= size > from->rest.size;
    wm_text taken = {from->rest.data, (size_t)wm_min(size, from->rest.size)};
    from->rest = (wm_text){taken.data + taken.size, from->rest.size - taken.size};
    return taken;
}

static uint64_t take_varint(message *from)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        wm_text byte = take(from, 1);
        value |= (uint64_t)(byte.size ? *byte.data & 0x7F : 0) << shift;
        if (!byte.size || !(*byte.data & 0x80)) {
            break;
        }
    }
    return value;
}

static bool next_field(message *from, field *found)
{
    if (!from->rest.size || *from->damaged) {
        return false;
    }
    uint64_t tag = take_varint(from);
    uint64_t wire = tag % 8;
    *found = (field){tag / 8, wire == 0 ? take_varint(from) : 0, {"", 0}};
    if (wire == 1 || wire == 2 || wire == 5) {
        found->bytes = take(from, wire == 2 ? take_varint(from) : wire == 1 ? 8 : 4);
    } else {
        *from->damaged |= wire != 0;
    }
    return !*from->damaged;
}

static wm_status read_piece(wm_vocabulary *self, message piece)
{
    wm_token token = {{"", 0}, 0, WM_TOKEN_NORMAL};
    for (field each; next_field(&piece, &each);) {
        if (each.number == 1) {
            token.text = each.bytes;
        } else if (each.number == 2 && each.bytes.size == 4) {
            token.score = wm_load_float(each.bytes.data);
        } else if (each.number == 3 && each.integer >= WM_TOKEN_NORMAL &&
                   each.integer <= WM_TOKEN_BYTE) {
            token.type = (wm_token_type)each.integer;
        }
    }
    return wm_vocabulary_set(self, self->tokens.count, token.text, token.score, token.type);
}

/* Gives whether the algorithm is BPE. */
static bool read_training(wm_vocabulary *self, message training)
{
    static const wm_special order[] = {WM_SPECIAL_UNKNOWN, WM_SPECIAL_BOS, WM_SPECIAL_EOS,
                                       WM_SPECIAL_PAD};
    bool is_bpe = false;
    for (field each; next_field(&training, &each);) {
        is_bpe = each.number == 3 ? each.integer == 2 : is_bpe;
        if (each.number >= 40 && each.number <= 43) {
            self->specials[order[each.number - 40]] = (int32_t)each.integer;
        }
    }
    return is_bpe;
}

/* Gives whether it leaves text as it is. */
static bool read_normaliser(wm_vocabulary *self, message normaliser)
{
    bool has_table = false;
    bool removes_spaces = true;
    for (field each; next_field(&normaliser, &each);) {
        has_table = each.number == 2 ? each.bytes.size > 0 : has_table;
        self->adds_space = each.number == 3 ? each.integer : self->adds_space;
        removes_spaces = each.number == 4 ? each.integer : removes_spaces;
    }
    return !has_table && !removes_spaces;
}

wm_status wm_read_sentencepiece(wm_vocabulary *self, wm_source *source)
{
    TRY(wm_catalog_limit(self->draft, WM_LIMIT_HEADER_BYTES, source->size, source->name,
                         self->error));
    wm_text bytes;
    TRY(wm_source_text(source, self->draft->arena, source->size, &bytes, self->error));
    /* Llama 3's file of this name is a list in base64. */
    if (bytes.data[0] != '\x0A') {
        return WM_STATUS_OK;
    }
    self->file = source->name;
    wm_assume_sentencepiece(self);

    bool damaged = false;
    bool is_bpe = false;
    bool is_plain = true;
    bool complete = false;
    message whole = {bytes, &damaged};
    for (field each; next_field(&whole, &each);) {
        message inner = {each.bytes, &damaged};
        complete = complete || each.number > 1;
        if (each.number == 1) {
            TRY(read_piece(self, inner));
        } else if (each.number == 2) {
            is_bpe = read_training(self, inner);
        } else if (each.number == 3) {
            is_plain = read_normaliser(self, inner);
        }
    }
    if (damaged || !complete) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s is a truncated or damaged SentencePiece model. Download it again.",
                    source->name);
    }
    if (is_bpe && is_plain) {
        return WM_STATUS_OK;
    }
    return wm_catalog_note(
        self->draft, self->error,
        "%s %s, which llama.cpp does not, so some text will get other tokens", source->name,
        is_bpe ? "normalises text" : "splits text by another algorithm than BPE");
}
