/* The tokens that a calibration runs. */
#include "base/checked.h"
#include "eval/texts.h"
#include "gguf/translate.h"
#include "quantise/calibration.h"

enum {
    ESTIMATE_TEXT_BYTES = 8192, /* are enough for its tokens */
    FULL_LENGTH = 256,
    /* As `eval --tokens 2048` has them. */
    HELD_OUT_TOKENS = 2048,
    HELD_OUT_LENGTH = 512
};

static size_t within_context(const wm_calibration *self, size_t length)
{
    uint32_t context = self->network.config.hparams.context_length;
    uint32_t dense = self->network.config.hparams.indexer.top_k;
    length = dense > 1 ? (size_t)wm_min(length, dense) : length;
    return context > 1 ? (size_t)wm_min(length, context) : length;
}

size_t wm_sample_length(const wm_calibration *self)
{
    return within_context(self, self->options.is_full ? FULL_LENGTH : WM_ESTIMATE_LENGTH);
}

bool wm_add_sample(const wm_calibration *self, wm_token_batch *batch, size_t length, size_t tokens,
                   size_t *next)
{
    int32_t sequence[HELD_OUT_LENGTH];
    bool fits = true;
    for (size_t done = 0; fits && done < tokens; done += length) {
        size_t count = (size_t)wm_min(length, tokens - done);
        for (size_t i = 0; i < count; i++) {
            sequence[i] =
                !i && self->bos >= 0 ? self->bos : self->ids.items[(*next)++ % self->ids.count];
        }
        fits = wm_add_sequence(batch, self->network.catalog.arena, sequence, count);
    }
    return fits;
}

static wm_status encode(wm_calibration *self, const wm_encoder *encoder, wm_text text,
                        bool is_built_in, wm_error *error)
{
    self->ids = (wm_token_ids){0};
    TRY(wm_encode_text(encoder, text, self->network.catalog.arena, &self->ids, error));
    if (!self->ids.count && is_built_in) {
        return FAIL(error, WM_ERR_UNSUPPORTED, "the tokenizer gives no tokens for a text");
    }
    /* A tokenizer may have tokens that the embedding lacks. */
    for (size_t i = 0; i < self->ids.count; i++) {
        self->ids.items[i] =
            (int32_t)((uint32_t)self->ids.items[i] % self->network.config.hparams.vocab_size);
    }
    return WM_STATUS_OK;
}

static wm_status hold_out(wm_calibration *self, const wm_encoder *encoder, wm_error *error)
{
    TRY(encode(self, encoder, wm_measurement_text(), true, error));
    TRY_ALLOC(wm_add_sample(self, &self->held_out, within_context(self, HELD_OUT_LENGTH),
                            (size_t)wm_min(HELD_OUT_TOKENS, self->ids.count), &(size_t){0}),
              error);
    return WM_STATUS_OK;
}

static wm_status encode_sample(wm_calibration *self, wm_text text, wm_arena *scratch,
                               wm_error *error)
{
    const wm_calibration_options *options = &self->options;
    wm_catalog quiet = wm_catalog_draft(&self->network.catalog, scratch);
    const wm_encoder *encoder;
    if (options->model) {
        TRY(wm_model_encoder(options->model, scratch, &encoder, error));
    } else {
        TRY(wm_encoder_from_keys(&quiet, self->network.config.metadata, &encoder, error));
    }
    self->bos = wm_encoder_first_token(encoder);
    if (self->bos >= 0) {
        self->bos = (int32_t)((uint32_t)self->bos % self->network.config.hparams.vocab_size);
    }
    if (options->is_full && wm_predicts_text(&self->network)) {
        TRY(hold_out(self, encoder, error));
    }
    if (!options->is_full) {
        text.size = (size_t)(strchr(text.data + ESTIMATE_TEXT_BYTES, '\n') - text.data);
    }
    return encode(self, encoder, text, !options->text, error);
}

wm_status wm_encode_sample(wm_calibration *self, wm_text text, wm_error *error)
{
    wm_arena scratch = {0};
    wm_status status = encode_sample(self, text, &scratch, error);
    wm_arena_free(&scratch);
    return status;
}
