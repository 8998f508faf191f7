/* Runs models on a text, for their perplexity and their divergence from the first. */
#include "base/arguments.h"
#include "base/checked.h"
#include "catalog/title.h"
#include "check/token_ids.h"
#include "eval/score.h"
#include "eval/texts.h"
#include "gguf/translate.h"

enum {
    DEFAULT_CONTEXT = 512,
    BATCH_TOKENS = 2048, /* the weights are read once for so many */
    VALUE_BYTES = 2      /* as progress counts a weight */
};

typedef struct evaluation {
    wm_eval_options options;
    wm_report *report;
    wm_arena *arena;
    wm_error *error;
    const wm_model **models;
    wm_score *scores;
    size_t count;
    size_t vocab_size; /* that they all have */
    const char *text_name;
    wm_text text;
    wm_token_ids ids;
    VECTOR(wm_token_batch) batches;
    size_t scored_count;
    uint64_t done; /* this and the next are in bytes of weights */
    uint64_t total;
} evaluation;

static const char *title_of(const evaluation *self, size_t model)
{
    return wm_model_title(self->models[model]);
}

/* ---- The models ---- */

static wm_status show_progress(const evaluation *self, uint64_t done)
{
    const wm_eval_options *options = &self->options;
    if (options->progress && !options->progress(options->progress_context, done, self->total)) {
        return FAIL_CANCELLED(self->error);
    }
    return WM_STATUS_OK;
}

static wm_status count_weights(void *context, const wm_observation *seen, wm_error *error)
{
    evaluation *self = context;
    (void)error;
    self->done += (uint64_t)seen->rows * seen->inputs.width * VALUE_BYTES;
    return show_progress(self, wm_min(self->done, self->total));
}

static wm_status open_network(evaluation *self, size_t number)
{
    const wm_model *model = self->models[number];
    wm_network *network = self->scores[number].network = ARENA_NEW(self->arena, wm_network);
    TRY_ALLOC(network && wm_owner_hold(self->arena, model->settings.owner), self->error);
    if (!model->catalog.files.count) {
        return FAIL(self->error, WM_ERR_INCOMPLETE,
                    "a model that was built in memory has no config. Write it beside one.");
    }
    TRY(wm_open_network(network, model, self->arena, self->error));
    wm_report_repeat(self->report, network->catalog.diagnostics.items,
                     network->catalog.diagnostics.count);
    if (!wm_predicts_text(network)) {
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "%s does not predict each next token of a text, so it has no perplexity. "
                    "Compare its weights with 'weightmap diff'.",
                    title_of(self, number));
    }
    network->observe = count_weights;
    network->context = self;
    return WM_STATUS_OK;
}

static wm_status find_shared_sizes(evaluation *self)
{
    uint32_t asked = self->options.context;
    self->options.context = asked ? asked : DEFAULT_CONTEXT;
    self->vocab_size = SIZE_MAX;
    for (size_t i = 0; i < self->count; i++) {
        const wm_hparams *hp = &self->scores[i].network->config.hparams;
        uint32_t longest = hp->context_length > 1 ? hp->context_length : UINT32_MAX;
        if (asked > longest) {
            return FAIL(self->error, WM_ERR_ARGUMENT,
                        "%s has a context of %u tokens. Give at most that as --context.",
                        title_of(self, i), longest);
        }
        self->options.context = (uint32_t)wm_min(self->options.context, longest);
        self->vocab_size = (size_t)wm_min(self->vocab_size, hp->vocab_size);
    }
    for (size_t i = 0; i < self->count; i++) {
        uint32_t own = self->scores[i].network->config.hparams.vocab_size;
        if (own > self->vocab_size) {
            wm_report_diagnose(self->report, WM_CODE_LEFT_OUT,
                               "%s has %u tokens, and only the first %zu, which every model has, "
                               "are scored",
                               title_of(self, i), own, self->vocab_size);
        }
    }
    return WM_STATUS_OK;
}

/* ---- The text ---- */

static wm_status read_text(evaluation *self)
{
    const wm_eval_options *options = &self->options;
    self->text_name = options->text ? options->text : "the built-in text";
    self->text = wm_measurement_text();
    if (!options->text) {
        return WM_STATUS_OK;
    }
    return wm_read_user_text(options->text, options->tokens, self->arena, &self->text, self->error);
}

/* Each model gets the first one's ids, which mean nothing to one with another vocabulary. */
static wm_status check_tokenizer(evaluation *self, size_t number)
{
    wm_token_ids ids;
    TRY(wm_try_to_encode(self->models[number], self->text, self->arena, &ids, self->error));
    if (!ids.count) {
        wm_report_diagnose(self->report, WM_CODE_NO_TOKENIZER,
                           "%s has no tokenizer that can be run, and is taken to have that of %s",
                           title_of(self, number), title_of(self, 0));
        return WM_STATUS_OK;
    }
    bool agree;
    TRY(wm_ids_agree(&self->ids, &ids, self->vocab_size, self->arena, &agree, self->error));
    if (!agree) {
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "%s has another tokenizer than %s, so their predictions cannot be compared. "
                    "Measure each alone.",
                    title_of(self, number), title_of(self, 0));
    }
    return WM_STATUS_OK;
}

static wm_status add_sequence(evaluation *self, const int32_t *tokens, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if ((size_t)tokens[i] >= self->vocab_size) {
            return FAIL(self->error, WM_ERR_FORMAT,
                        "%s has the token %" PRId32 " of %s, and a model has only %zu tokens. Use "
                        "a text without it, or the model's own tokenizer.",
                        self->text_name, tokens[i], title_of(self, 0), self->vocab_size);
        }
    }
    size_t count = self->batches.count;
    if (!count || self->batches.items[count - 1].tokens.count + length > BATCH_TOKENS) {
        TRY_ALLOC(VECTOR_PUSH(self->arena, &self->batches, (wm_token_batch){0}), self->error);
    }
    wm_token_batch *last = &self->batches.items[self->batches.count - 1];
    TRY_ALLOC(wm_add_sequence(last, self->arena, tokens, length), self->error);
    self->scored_count += length - 1;
    return WM_STATUS_OK;
}

/* A model that is trained with a BOS token gets one at the start of each sequence. */
static wm_status cut_sequences(evaluation *self, int32_t bos)
{
    uint64_t left = self->options.tokens ? self->options.tokens : UINT64_MAX;
    size_t added = bos >= 0;
    size_t context = (size_t)wm_min(self->options.context, self->ids.count + added);
    int32_t *tokens = ARENA_ARRAY(self->arena, int32_t, context + 1);
    TRY_ALLOC(tokens, self->error);
    tokens[0] = bos;
    for (size_t at = 0;;) {
        size_t length = (size_t)wm_min(wm_min(context, left), self->ids.count - at + added);
        if (length < 2) {
            break;
        }
        memcpy(tokens + added, self->ids.items + at, (length - added) * sizeof *tokens);
        TRY(add_sequence(self, tokens, length));
        at += length - added;
        left -= length;
    }
    if (!self->scored_count) {
        return FAIL(self->error, WM_ERR_FORMAT, "%s %s. Give --text a longer one.", self->text_name,
                    self->text.size ? "has no token to predict" : "is empty");
    }
    return WM_STATUS_OK;
}

static wm_status prepare_text(evaluation *self)
{
    const wm_encoder *encoder;
    TRY(wm_model_encoder(self->models[0], self->arena, &encoder, self->error));
    TRY(wm_encode_text(encoder, self->text, self->arena, &self->ids, self->error));
    TRY(cut_sequences(self, wm_encoder_first_token(encoder)));
    for (size_t i = 1; i < self->count; i++) {
        TRY(check_tokenizer(self, i));
    }
    return WM_STATUS_OK;
}

/* ---- The result ---- */

static wm_value describe(const evaluation *self, size_t number)
{
    return wm_describe_score(self->report, &self->scores[number], title_of(self, number),
                             &self->models[number]->catalog);
}

static wm_status measure(evaluation *self)
{
    for (size_t i = 0; i < self->count; i++) {
        const wm_catalog *catalog = &self->scores[i].network->catalog;
        self->scores[i].divergences = ARENA_ARRAY(self->arena, float, self->scored_count);
        TRY_ALLOC(self->scores[i].divergences, self->error);
        for (size_t j = 0; j < catalog->entries.count; j++) {
            self->total += VALUE_BYTES * wm_tensor_value_count(catalog->entries.items[j].tensor) *
                           self->batches.count;
        }
    }
    for (size_t i = 0; i < self->batches.count; i++) {
        TRY(wm_score_batch(self->scores, self->count, &self->batches.items[i], self->vocab_size,
                           self->error));
    }
    TRY(show_progress(self, self->total));
    wm_list rows = {0};
    for (size_t i = 0; i < self->count; i++) {
        wm_report_push(self->report, &rows, describe(self, i));
        if (wm_is_at_chance(&self->scores[i])) {
            wm_report_diagnose(self->report, WM_CODE_NO_BETTER_THAN_CHANCE,
                               "%s predicts %s no better than chance. " WM_CHANCE_ADVICE,
                               title_of(self, i), self->text_name);
        }
    }
    wm_report_set(self->report, "context", wm_uint_value(self->options.context));
    wm_report_set(self->report, "models", wm_list_value(&rows));
    return WM_STATUS_OK;
}

static wm_status evaluate(const wm_model *model, const wm_eval_options *options, wm_report *report,
                          wm_error *error)
{
    evaluation self = {.report = report, .arena = wm_report_arena(report), .error = error};
    TRY(wm_options_copy(&self.options, sizeof self.options, options, error));
    REQUIRE(self.options.others || !self.options.other_count, "`others`", error);
    if (self.options.context == 1 || self.options.tokens == 1) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "a sequence's first token is not scored, so --context and --tokens are at "
                    "least 2");
    }
    self.count = 1 + self.options.other_count;
    self.models = ARENA_ARRAY(self.arena, const wm_model *, self.count);
    self.scores = ARENA_ARRAY(self.arena, wm_score, self.count);
    TRY_ALLOC(self.models && self.scores, error);
    for (size_t i = 0; i < self.count; i++) {
        self.models[i] = i ? self.options.others[i - 1] : model;
        REQUIRE(self.models[i], "a model", error);
    }
    TRY(read_text(&self));
    for (size_t i = 0; i < self.count; i++) {
        TRY(open_network(&self, i));
    }
    TRY(find_shared_sizes(&self));
    TRY(prepare_text(&self));
    return measure(&self);
}

wm_status wm_model_eval(const wm_model *model, const wm_eval_options *options, wm_report **report,
                        wm_error *error)
{
    wm_report *made;
    wm_status status = wm_report_start(model, &made, error);
    if (!status) {
        status = evaluate(model, options, made, error);
    }
    return wm_report_finish(made, status, report, error);
}
