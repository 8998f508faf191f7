/* Gathers a tokenizer from its files. */
#include "catalog/ledger.h"
#include "catalog/sidecar.h"
#include "tokenizer/merged_pieces.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/ranks.h"

wm_status wm_tokenizer_file(const wm_tokenizer_reading *self, const char *name, wm_source **source)
{
    return wm_sidecar_open(self->request->place, self->draft->arena, name, source, self->error);
}

wm_status wm_tokenizer_json(const wm_tokenizer_reading *self, const char *name,
                            const wm_value **value)
{
    TRY(wm_sidecar_json(self->request->place, self->draft->arena, name, value, self->error));
    if (*value && (*value)->type != WM_VALUE_OBJECT) {
        return FAIL(self->error, WM_ERR_FORMAT, "the %s beside %s is not an object. Correct it.",
                    name, self->draft->files.items[0]);
    }
    return WM_STATUS_OK;
}

wm_status wm_read_tokenizer_config(wm_tokenizer_reading *self)
{
    const char *folder = self->request->place->folder;
    self->config_file =
        wm_path_join(self->draft->arena, folder ? folder : "", "tokenizer_config.json");
    TRY_ALLOC(self->config_file, self->error);
    return wm_tokenizer_json(self, "tokenizer_config.json", &self->config);
}

static wm_status open_model_file(const wm_tokenizer_reading *self, wm_source **source)
{
    TRY(wm_tokenizer_file(self, "tokenizer.model", source));
    if (!*source && self->request->is_from_meta) {
        TRY(wm_tokenizer_file(self, "../tokenizer.model", source));
    }
    return WM_STATUS_OK;
}

static wm_status read_pieces(const wm_tokenizer_reading *self, wm_vocabulary *pieces)
{
    wm_source *source;
    TRY(open_model_file(self, &source));
    if (source) {
        return wm_read_sentencepiece(pieces, source);
    }
    return WM_STATUS_OK;
}

/* tokenizer.json has only the order of the merges. The file that it was made from has the scores
 * and the types themselves, if it is still the same tokenizer. */
static wm_status take_scores(const wm_tokenizer_reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    wm_vocabulary pieces;
    wm_vocabulary_init(&pieces, self->draft, self->error);
    wm_source *source;
    TRY(open_model_file(self, &source));
    if (source) {
        TRY(wm_read_piece_model(&pieces, source));
    }
    if (pieces.algorithm != WM_ALGORITHM_SENTENCEPIECE) {
        return WM_STATUS_OK;
    }
    bool agree = pieces.tokens.count <= vocabulary->tokens.count;
    for (size_t id = 0; agree && id < vocabulary->tokens.count; id++) {
        const wm_token *token = &vocabulary->tokens.items[id];
        agree =
            wm_token_is_added(token) || !token->type ||
            (id < pieces.tokens.count && wm_text_equal(token->text, pieces.tokens.items[id].text));
    }
    if (!agree) {
        return WM_TOKENIZER_DIAGNOSE(self, WM_CODE_TOKENIZER_CONFLICT,
                                     "%s has other tokens than %s, which counts", pieces.file,
                                     vocabulary->file);
    }
    for (size_t id = 0; id < pieces.tokens.count; id++) {
        wm_token *token = &vocabulary->tokens.items[id];
        const wm_token *piece = &pieces.tokens.items[id];
        token->score = piece->score;
        if (piece->type == WM_TOKEN_UNKNOWN && wm_token_is_added(token)) {
            token->type = WM_TOKEN_UNKNOWN;
        }
    }
    for (size_t i = 0; i < WM_SPECIAL_COUNT; i++) {
        vocabulary->specials[i] = pieces.specials[i];
    }
    return WM_STATUS_OK;
}

static wm_status fall_back_on_pieces(const wm_tokenizer_reading *self, const char *steps)
{
    const char *file = self->vocabulary->file;
    wm_vocabulary_init(self->vocabulary, self->draft, self->error);
    TRY(read_pieces(self, self->vocabulary));
    if (!self->vocabulary->algorithm) {
        self->vocabulary->file = file;
        self->vocabulary->unknown_steps = steps;
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "%s has an unknown pre-tokenizer, for which llama.cpp has no algorithm: %s. "
                    "Name a folder with another tokenizer with --vocab-dir, or pass "
                    "--container-only.",
                    file, steps);
    }
    /* A class with a pipeline of its own does not run those steps either. */
    bool is_overruled = self->class && self->class->algorithm == self->vocabulary->algorithm;
    if (!is_overruled) {
        self->vocabulary->unknown_steps = steps;
    }
    return WM_TOKENIZER_DIAGNOSE(
        self, is_overruled ? WM_CODE_TOKENIZER_CONFLICT : WM_CODE_OTHER_TOKENS,
        "llama.cpp cannot split text as %s does (%s), and would split it as %s does", file, steps,
        self->vocabulary->file);
}

static wm_status read_definition(wm_tokenizer_reading *self, wm_source *source)
{
    const char *steps;
    TRY(wm_read_tokenizer_json(self, source, &steps));
    if (!steps) {
        return wm_take_tekken_pattern(self);
    }
    if (!self->vocabulary->algorithm) {
        return fall_back_on_pieces(self, steps);
    }
    return wm_diagnose_unknown_pre(self, source->name, steps);
}

static wm_status read_ranks(wm_tokenizer_reading *self)
{
    static const char *const other_names[] = {"tiktoken.model", "qwen.tiktoken"};
    wm_source *source;
    TRY(wm_tokenizer_file(self, "tekken.json", &source));
    if (source) {
        return wm_read_tekken(self, source);
    }
    TRY(open_model_file(self, &source));
    for (size_t i = 0; !source && i < COUNT_OF(other_names); i++) {
        TRY(wm_tokenizer_file(self, other_names[i], &source));
    }
    if (!source) {
        return WM_STATUS_OK;
    }
    TRY(wm_read_tiktoken(self, source));
    if (self->vocabulary->algorithm) {
        return WM_STATUS_OK;
    }
    return FAIL(self->error, WM_ERR_FORMAT,
                "%s is neither a SentencePiece model nor a tiktoken file. Download it again, or "
                "name a folder that has a tokenizer with --vocab-dir.",
                source->name);
}

static wm_status read_tokens(wm_tokenizer_reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    wm_source *source;
    TRY(wm_tokenizer_file(self, "tokenizer.json", &source));
    if (source) {
        return read_definition(self, source);
    }
    TRY(read_pieces(self, vocabulary));
    if (!vocabulary->algorithm) {
        TRY(wm_read_plain_files(self));
    }
    if (!vocabulary->algorithm) {
        TRY(read_ranks(self));
    }
    if (vocabulary->algorithm) {
        return WM_STATUS_OK;
    }
    const char *folder = self->request->place->folder;
    self->has_no_tokens = true;
    return FAIL(self->error, WM_ERR_INCOMPLETE,
                "%s has neither a tokenizer.json nor a SentencePiece tokenizer.model, Tekken or "
                "tiktoken file. Name a folder that has one with --vocab-dir.",
                folder && *folder ? folder : "the model's folder");
}

static wm_status account_for_settings(const wm_tokenizer_reading *self)
{
    const wm_ledger_rule rules[] = {
        /* Those that the steps read. */
        {GLOBS("*_token", "added_tokens_decoder", "tokenizer_class", "additional_special_tokens",
               "extra_special_tokens", "model_specific_special_tokens", "chat_template",
               "add_prefix_space", "legacy", "do_lower_case", "strip_accents",
               "tokenize_chinese_chars", "fix_mistral_regex"),
         WM_CODE_HARMLESS, NULL},
        /* Decoding, batching, and where the files were. */
        {GLOBS("clean_up_*", "errors", "spaces_between_special_tokens", "trim_offsets", "*max_len*",
               "pad*", "truncation*", "stride", "model_input_names", "*_file", "*name_or_path",
               "is_local", "local_files_only", "backend", "files_loaded", "from_slow", "use_fast",
               "processor_class", "use_default_system_prompt", "sp_model_kwargs", "never_split",
               "do_basic_tokenize", "response_*", "chat_control_tokens", "vocab_size", "*_token_id",
               "unsloth_*", "return_token_type_ids", "extra_ids", "unk_id", "image_*", "_*"),
         WM_CODE_HARMLESS, NULL},
        /* Arguments of from_pretrained(), which are saved with the rest. */
        {GLOBS("trust_remote_code", "cache_dir", "revision", "subfolder", "device_map", "*dtype",
               "return_tensors", "add_special_tokens", "tokenizer_type"),
         WM_CODE_HARMLESS, NULL},
        /* No class reads these: Qwen3.5's copy of its pattern, and mlx-lm's own records. */
        {GLOBS("pretokenize_regex", "tool_parser_type"), WM_CODE_HARMLESS, NULL},
        {GLOBS("chat_template_type"),
         self->vocabulary->templates.count ? WM_CODE_HARMLESS : WM_CODE_PROMPT_NEEDED,
         "so its chat template is code in mlx-lm; give one with --set-file " WM_TEMPLATE_KEY
         "=FILE"},
        {GLOBS("split_special_tokens"), WM_CODE_TOKENIZER_DIFFERS,
         "while llama.cpp's programs take a special token in a prompt whole"},
        {GLOBS("auto_map"), self->knows_custom_code ? WM_CODE_HARMLESS : WM_CODE_CUSTOM_CODE,
         "so the tokenizer has code of its own, which may split text in another way"},
        {NULL, WM_CODE_UNKNOWN_SETTING, "which llama.cpp has no place for"},
    };
    wm_ledger ledger = {.catalog = self->draft, .place = self->config_file};
    TRY(wm_ledger_enter_settings(&ledger, self->config, self->error));
    return wm_ledger_report_unused(&ledger, rules, self->error);
}

wm_status wm_read_tokenizer_files(wm_tokenizer_reading *self)
{
    TRY(wm_read_tokenizer_config(self));
    wm_choose_tokenizer_class(self);
    TRY(read_tokens(self));
    bool lacks_scores =
        self->vocabulary->algorithm == WM_ALGORITHM_SENTENCEPIECE && self->vocabulary->merges.count;
    TRY(wm_apply_tokenizer_class(self));
    TRY(wm_vocabulary_index(self->vocabulary));
    TRY(wm_read_chat_templates(self));
    TRY(wm_read_added_tokens(self));
    if (lacks_scores) {
        TRY(take_scores(self));
    }
    TRY(wm_read_special_tokens(self));
    return account_for_settings(self);
}

wm_status wm_read_tokenizer(wm_vocabulary *vocabulary, const wm_tokenizer_request *request)
{
    wm_tokenizer_reading self = {.request = request,
                                 .vocabulary = vocabulary,
                                 .draft = vocabulary->draft,
                                 .error = vocabulary->error};
    TRY(wm_catalog_limit(self.draft, WM_LIMIT_TOKENS, request->rows, vocabulary->file, self.error));
    if (request->legacy) {
        TRY(wm_read_legacy_vocabulary(vocabulary, request->legacy));
        return wm_fit_to_embedding(&self);
    }
    TRY(wm_read_tokenizer_files(&self));
    int64_t named_end = vocabulary->specials[WM_SPECIAL_EOS];
    TRY(wm_read_post_processor(&self));
    TRY(wm_fit_to_embedding(&self));
    if (vocabulary->algorithm == WM_ALGORITHM_SENTENCEPIECE) {
        TRY(wm_try_spm_merges(&self));
    } else if (vocabulary->algorithm == WM_ALGORITHM_BYTE_LEVEL) {
        TRY(wm_check_ignore_merges(&self));
    }
    TRY(wm_report_mismatches(&self));
    if (request->stops_file) {
        return wm_assign_stop_tokens(&self, named_end);
    }
    return WM_STATUS_OK;
}
