/* Reads a tiktoken file, which has a line "BASE64 RANK" for each token.
 *
 * The pre-tokenizer and the special tokens are not in the file but in the publisher's code. So the
 * published files are recognised here, by their token count and their last token. */
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/ranks.h"

/* Each list has a space after each token. "#2-5" stands for each of those numbers in turn. */
static const char llama3[] =
    "<|begin_of_text|> <|end_of_text|> <|reserved_special_token_#0-1|> <|finetune_right_pad_id|> "
    "<|step_id|> <|start_header_id|> <|end_header_id|> <|eom_id|> <|eot_id|> <|python_tag|> "
    "<|image|> <|reserved_special_token_#2-245|> ";
static const char llama4[] =
    "<|begin_of_text|> <|end_of_text|> <|fim_prefix|> <|fim_middle|> <|fim_suffix|> "
    "<|header_start|> <|header_end|> <|eom|> <|eot|> <|step|> "
    "<|text_post_train_reserved_special_token_#0-5|> <|python_start|> <|python_end|> "
    "<|finetune_right_pad|> <|text_post_train_reserved_special_token_#8-68|> <|image_start|> "
    "<|image_end|> <|vision_reserved_special_token_#0-1|> <|tile_x_separator|> "
    "<|tile_y_separator|> <|vision_reserved_special_token_#2-5|> <|image|> "
    "<|vision_reserved_special_token_6|> <|patch|> <|vision_reserved_special_token_#7-1047|> "
    "<|reasoning_reserved_special_token_#0-7|> <|reasoning_thinking_start|> "
    "<|reasoning_thinking_end|> <|reserved_special_token_#0-903|> ";
static const char qwen[] = "<|endoftext|> <|im_start|> <|im_end|> <|extra_#0-204|> ";
static const char qwen35[] =
    "<|endoftext|> <|im_start|> <|im_end|> <|object_ref_start|> <|object_ref_end|> <|box_start|> "
    "<|box_end|> <|quad_start|> <|quad_end|> <|vision_start|> <|vision_end|> <|vision_pad|> "
    "<|image_pad|> <|video_pad|> <tool_call> </tool_call> <|fim_prefix|> <|fim_middle|> "
    "<|fim_suffix|> <|fim_pad|> <|repo_name|> <|file_sep|> <tool_response> </tool_response> "
    "<think> </think> <|audio_start|> <|audio_end|> <tts_pad> <tts_text_bos> <tts_text_eod> "
    "<tts_text_bos_single> <|audio_pad|> ";

typedef struct published {
    size_t count;
    const char *last;
    const char *pre;
    const char *specials; /* after the ranks */
    const char *bos;      /* added to every text, or NULL */
    const char *eos;
} published;

static const published known[] = {
    {128000, "6ZSm", "llama-bpe", llama3, "<|begin_of_text|>", "<|end_of_text|>"},
    {200000, "KGdl", "gpt-4o", llama4, "<|begin_of_text|>", "<|end_of_text|>"},
    {151643, "4r2X", "qwen2", qwen, NULL, "<|endoftext|>"},
    {248044, "44GC44KK44G+44GZ44GL", "qwen35", qwen35, NULL, "<|endoftext|>"},
};

/* Kimi's class, whose code comes with the model. */
#define KIMI_CLASS "TikTokenTokenizer"

/* The line is followed by a line end, or by the text's terminator. */
static bool split_line(wm_text line, wm_text *base64, uint64_t *rank)
{
    const char *space = memchr(line.data, ' ', line.size);
    if (!space) {
        return false;
    }
    const char *rest = space + 1;
    *base64 = (wm_text){line.data, (size_t)(space - line.data)};
    return wm_parse_digits(&rest, rank) && rest + strspn(rest, " \t") == line.data + line.size;
}

static wm_status read_ranks(wm_vocabulary *vocabulary, wm_text rest, wm_text *last)
{
    wm_builder scratch = {.arena = vocabulary->draft->arena};
    size_t number = 1;
    for (wm_text line; wm_next_line(&rest, &line); number++) {
        uint64_t rank;
        if (!line.size) {
            continue;
        }
        if (!split_line(line, last, &rank) || rank != vocabulary->tokens.count) {
            return FAIL(vocabulary->error, WM_ERR_FORMAT,
                        "line %zu of %s is not a token and the rank %zu. Download it again.",
                        number, vocabulary->file, vocabulary->tokens.count);
        }
        TRY(wm_append_ranked_token(vocabulary, *last, &scratch));
    }
    return WM_STATUS_OK;
}

/* NULL is a failed allocation. */
static wm_status add_special(wm_vocabulary *vocabulary, uint64_t id, const char *text)
{
    TRY_ALLOC(text, vocabulary->error);
    wm_token_type type = wm_starts_with(text, "<|") ? WM_TOKEN_CONTROL : WM_TOKEN_USER;
    return wm_vocabulary_set(vocabulary, id, (wm_token){wm_text_of(text), 0, type});
}

static wm_status add_numbered_specials(wm_vocabulary *vocabulary, const char *stem, int length)
{
    const char *rest = stem + length + strlen("#");
    uint64_t first = 0;
    uint64_t last = 0;
    wm_parse_digits(&rest, &first);
    rest += strlen("-");
    wm_parse_digits(&rest, &last);
    for (uint64_t number = first; number <= last; number++) {
        TRY(add_special(
            vocabulary, vocabulary->tokens.count,
            wm_arena_format(vocabulary->draft->arena, "%.*s%" PRIu64 "|>", length, stem, number)));
    }
    return WM_STATUS_OK;
}

static wm_status add_published_specials(wm_vocabulary *vocabulary, const char *list)
{
    for (; *list; list = strchr(list, ' ') + 1) {
        size_t length = strcspn(list, " #");
        if (list[length] == '#') {
            TRY(add_numbered_specials(vocabulary, list, (int)length));
        } else {
            TRY(add_special(vocabulary, vocabulary->tokens.count,
                            wm_arena_copy(vocabulary->draft->arena, list, length)));
        }
    }
    return WM_STATUS_OK;
}

/* The added tokens keep their ids, since transformers fills the gaps between them. */
static wm_status add_listed_specials(wm_vocabulary *vocabulary, const wm_value *decoder)
{
    size_t first = vocabulary->tokens.count;
    for (size_t i = 0; wm_value_key(decoder, i); i++) {
        const char *digits = wm_value_key(decoder, i);
        const char *text = wm_find_string(wm_value_item(decoder, i, NULL), "content");
        uint64_t id;
        if (text && wm_parse_digits(&digits, &id) && id >= first) {
            TRY(wm_vocabulary_set(vocabulary, id, (wm_token){wm_text_of(text), 0, WM_TOKEN_USER}));
        }
    }
    for (size_t id = first; id < vocabulary->tokens.count; id++) {
        if (!vocabulary->tokens.items[id].type) {
            TRY(add_special(
                vocabulary, id,
                wm_arena_format(vocabulary->draft->arena, "<|reserved_token_%zu|>", id)));
        }
    }
    return WM_STATUS_OK;
}

static const published *find_published(size_t count, wm_text last)
{
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (count == known[i].count && wm_text_is(last, known[i].last)) {
            return &known[i];
        }
    }
    return NULL;
}

static wm_status choose_pre_tokenizer(wm_tokenizer_reading *self, const published *file,
                                      const char **name)
{
    const char *class = wm_find_string(self->config, "tokenizer_class");
    if (class && strcmp(class, KIMI_CLASS) == 0 && !file) {
        *name = "kimi-k2";
    } else if (file) {
        *name = file->pre;
    } else {
        *name = "llama-bpe";
        return WM_TOKENIZER_DIAGNOSE(
            self, WM_CODE_ASSUMED_SETTING,
            "%s does not say how text is split into words, so Llama 3's way is "
            "assumed, as in transformers; --set tokenizer.ggml.pre=NAME gives another",
            self->vocabulary->file);
    }
    self->knows_custom_code = true;
    return WM_STATUS_OK;
}

wm_status wm_read_tiktoken(wm_tokenizer_reading *self, wm_source *source)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    wm_text text;
    TRY(wm_catalog_limit(self->draft, WM_LIMIT_HEADER_BYTES, source->size, source->name,
                         self->error));
    TRY(wm_source_text(source, self->draft->arena, source->size, &text, self->error));
    wm_text rest = text;
    wm_text line;
    wm_text last;
    uint64_t rank;
    if (!wm_next_line(&rest, &line) || !split_line(line, &last, &rank)) {
        return WM_STATUS_OK;
    }
    vocabulary->file = source->name;
    TRY(read_ranks(vocabulary, text, &last));
    const published *file = find_published(vocabulary->tokens.count, last);
    const char *pre;
    TRY(choose_pre_tokenizer(self, file, &pre));
    TRY(wm_finish_ranks(self, wm_find_pre_tokenizer(pre)));

    const wm_value *decoder = wm_value_find(self->config, "added_tokens_decoder");
    if (!file || wm_value_key(decoder, 0)) {
        TRY(add_listed_specials(vocabulary, decoder));
    } else {
        TRY(add_published_specials(vocabulary, file->specials));
    }
    if (file && file->bos) {
        vocabulary->specials[WM_SPECIAL_BOS] =
            wm_vocabulary_find(vocabulary, wm_text_of(file->bos));
        vocabulary->adds_bos = true;
    }
    if (file) {
        vocabulary->specials[WM_SPECIAL_EOS] =
            wm_vocabulary_find(vocabulary, wm_text_of(file->eos));
    }
    return WM_STATUS_OK;
}
