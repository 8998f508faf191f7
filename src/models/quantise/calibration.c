/* Prepares, sizes and runs a calibration. */
#include "quantise/calibration.h"

#include "base/checked.h"
#include "catalog/title.h"
#include "eval/score.h"
#include "eval/texts.h"
#include "os/parallel.h"

enum {
    ESTIMATE_SEQUENCES = 8,
    DEFAULT_TOKENS = 8192,
    FEWEST_TOKENS = 1024, /* that a bound on memory may leave */
    /* An expert that gets few tokens leans on its layer's: it is run on at least so many, and on a
     * sixteenth of them all. */
    MIN_EXPERT_TOKENS = 64,
    HEAD_ROWS = 512 /* at once */
};

/* ---- Preparing ---- */

static wm_status explain_failure(wm_catalog *draft, bool is_full, const wm_error *problem,
                                 wm_error *error)
{
    wm_text cause = wm_cause_of(problem);
    if (is_full) {
        return FAIL(error, problem->status,
                    "--calibrate has to run the model, but %.*s. Leave it out, to round plainly.",
                    TEXT_ARGS(cause));
    }
    return wm_catalog_diagnose(draft, WM_CODE_NO_ESTIMATE, error,
                               "rounding plainly, with no estimate of importance: %.*s",
                               TEXT_ARGS(cause));
}

static wm_status open_calibration(wm_calibration *self, wm_catalog *draft, wm_text text,
                                  wm_error *error)
{
    TRY(wm_open_draft_network(&self->network, draft, self->options.config, error));
    if (self->options.threads) {
        self->network.threads = wm_thread_count(self->options.threads);
    }
    return wm_encode_sample(self, text, error);
}

static wm_status prepare(wm_calibration *self, wm_catalog *draft, wm_arena *scratch,
                         wm_calibration **calibration, wm_error *error)
{
    const wm_calibration_options *options = &self->options;
    wm_text text = wm_calibration_text();
    if (options->text) {
        TRY(wm_read_user_text(options->text, options->tokens ? options->tokens : DEFAULT_TOKENS,
                              scratch, &text, error));
    }
    wm_error problem;
    wm_status status = open_calibration(self, draft, text, &problem);
    *calibration = status ? NULL : self;
    if (status == WM_ERR_FORMAT || status == WM_ERR_UNSUPPORTED || status == WM_ERR_INCOMPLETE) {
        return explain_failure(draft, options->is_full, &problem, error);
    }
    return wm_pass_on(status, &problem, error);
}

wm_status wm_prepare_calibration(wm_catalog *draft, wm_calibration_options options,
                                 wm_calibration **calibration, wm_error *error)
{
    wm_calibration *self = ARENA_NEW(draft->arena, wm_calibration);
    TRY_ALLOC(self, error);
    self->options = options;
    wm_arena scratch = {0};
    wm_status status = prepare(self, draft, &scratch, calibration, error);
    wm_arena_free(&scratch);
    return status;
}

/* ---- Planning ---- */

static wm_status count_tokens(wm_calibration *self, wm_catalog *noted, uint64_t *tokens,
                              wm_error *error)
{
    const wm_calibration_options *options = &self->options;
    const char *name = options->text ? options->text : "the built-in text";
    size_t least = ESTIMATE_SEQUENCES * WM_ESTIMATE_LENGTH;
    *tokens = wm_min(options->tokens ? options->tokens : DEFAULT_TOKENS, self->ids.count);
    if (options->tokens && options->tokens < least) {
        return FAIL(error, WM_ERR_ARGUMENT, "to calibrate on, --tokens is at least %zu", least);
    }
    if (*tokens < least) {
        return FAIL(error, WM_ERR_FORMAT,
                    "%s has %zu tokens, and calibration needs at least %zu. Give --text a longer "
                    "one, or leave it out.",
                    name, self->ids.count, least);
    }
    if (*tokens < (options->tokens ? options->tokens : DEFAULT_TOKENS)) {
        return wm_catalog_diagnose(noted, WM_CODE_FEWER_TOKENS, error,
                                   "%s has only %zu tokens to calibrate on", name, self->ids.count);
    }
    return WM_STATUS_OK;
}

/* Unless their number was given, takes fewer tokens until the job fits. */
static wm_status fit_memory(wm_calibration *self, size_t streams, wm_catalog *noted,
                            wm_error *error)
{
    const wm_calibration_options *options = &self->options;
    uint64_t wanted = self->forecast.tokens;
    while (!options->tokens && self->forecast.bytes > options->memory &&
           self->forecast.tokens > FEWEST_TOKENS) {
        self->forecast = wm_forecast_calibration(
            self, wm_round_up(self->forecast.tokens, FEWEST_TOKENS) - FEWEST_TOKENS, streams);
    }
    if (self->forecast.bytes > options->memory) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "calibrating %s on %" PRIu64 " tokens does not fit in %s. The least that can "
                    "be met is --memory %" PRIu64 "MiB.",
                    wm_catalog_title(noted), self->forecast.tokens,
                    wm_format_size(options->memory).text, wm_divide_up(self->forecast.bytes, MIB));
    }
    if (self->forecast.tokens == wanted) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(noted, WM_CODE_FEWER_TOKENS, error,
                               "to fit in %s, calibration takes %" PRIu64
                               " tokens and not %" PRIu64,
                               wm_format_size(options->memory).text, self->forecast.tokens, wanted);
}

wm_status wm_plan_calibration(wm_calibration *self, size_t streams, wm_catalog *noted,
                              wm_error *error)
{
    wm_arena *arena = self->network.catalog.arena;
    size_t length = wm_sample_length(self);
    self->forecast.tokens = ESTIMATE_SEQUENCES * length;
    if (self->options.is_full) {
        uint64_t tokens;
        TRY(count_tokens(self, noted, &tokens, error));
        self->forecast = wm_forecast_calibration(self, tokens, streams);
    }
    if (self->options.memory) {
        TRY(fit_memory(self, streams, noted, error));
    }
    const wm_token_batch *held_out = &self->held_out;
    for (size_t i = 0; i < held_out->sequences.count; i++) {
        wm_sequence each = held_out->sequences.items[i];
        TRY_ALLOC(wm_add_sequence(&self->batch, arena,
                                  held_out->tokens.items + each.first_panel * WM_PANEL,
                                  each.length),
                  error);
    }
    TRY_ALLOC(
        wm_add_sample(self, &self->batch, length, (size_t)self->forecast.tokens, &(size_t){0}) &&
            wm_add_streams(&self->batch, arena, held_out->sequences.count, streams),
        error);
    self->network.min_expert_tokens = (size_t)wm_max(MIN_EXPERT_TOKENS, self->forecast.tokens / 16);
    return WM_STATUS_OK;
}

/* ---- Running ---- */

static wm_status observe(void *context, const wm_observation *seen, wm_error *error)
{
    wm_calibration *self = context;
    return wm_round_observed(&self->rounder, seen, error);
}

static wm_status after_layer(void *context, const wm_layer_state *state, wm_error *error)
{
    const wm_calibration *self = context;
    return self->after_layer ? self->after_layer(self->context, state, error) : WM_STATUS_OK;
}

static wm_status run_estimate(wm_calibration *self, wm_activations hidden, wm_error *error)
{
    wm_network *network = &self->network;
    wm_score score = {.network = network, .hidden = hidden};
    TRY(wm_score_batch(&score, 1, &self->batch, network->config.hparams.vocab_size, error));
    self->is_at_chance = wm_is_at_chance(&score);
    return WM_STATUS_OK;
}

static wm_status round_head(wm_calibration *self, wm_activations hidden, wm_arena *scratch,
                            wm_error *error)
{
    size_t vocab_size = self->network.config.hparams.vocab_size;
    wm_activations logits;
    TRY_ALLOC(wm_allocate_activations(scratch, hidden.panels, HEAD_ROWS, &logits), error);
    for (size_t first = 0; first < vocab_size; first += HEAD_ROWS) {
        logits.width = (size_t)wm_min(HEAD_ROWS, vocab_size - first);
        TRY(wm_compute_logits(&self->network, &self->batch, hidden, first, logits, error));
    }
    return WM_STATUS_OK;
}

static wm_status run(wm_calibration *self, wm_arena *scratch, wm_error *error)
{
    wm_network *network = &self->network;
    wm_activations hidden;
    TRY(wm_forward(network, &self->batch, scratch, &hidden, error));
    if (!network->has_head) {
        return WM_STATUS_OK;
    }
    if (!self->options.is_full) {
        return run_estimate(self, hidden, error);
    }
    size_t panels = self->held_out.panels.count;
    TRY_ALLOC(wm_allocate_activations(network->catalog.arena, panels, hidden.width,
                                      &self->held_out_hidden),
              error);
    if (panels) {
        memcpy(self->held_out_hidden.data, hidden.data, panels * hidden.width * sizeof(wm_lanes));
    }
    return round_head(self, wm_panels(hidden, panels, hidden.panels - panels), scratch, error);
}

wm_status wm_run_calibration(wm_calibration *self, wm_writer *writer,
                             const wm_rounded_output *outputs, size_t count, wm_error *error)
{
    wm_network *network = &self->network;
    wm_arena scratch = {0};
    network->observe = observe;
    network->after_layer = after_layer;
    network->context = self;
    wm_status status = wm_start_rounder(&self->rounder, network, writer, outputs, count, error);
    if (!status) {
        status = run(self, &scratch, error);
    }
    wm_finish_rounder(&self->rounder);
    wm_arena_free(&scratch);
    network->observe = NULL;
    network->after_layer = NULL;
    return status;
}
