/* Chooses the probe's tokens. A vocabulary is ordered roughly by frequency, which follows Zipf's
 * law, so geometrically spaced ranks approximate a text. */
#include <math.h>

#include "base/checked.h"
#include "quantise/probe.h"

enum {
    FIRST_RANK = 8,
    NORMAL_TYPE = 1,     /* among GGUF's token types */
    SHUFFLE_STRIDE = 37, /* coprime with WM_BATCH */
    POSITION_STEP = 4
};

typedef struct vocabulary {
    bool *is_unusual;
    size_t count;
} vocabulary;

static wm_status flag_by_type(void *context, size_t id, const wm_value *type, wm_error *error)
{
    const vocabulary *self = context;
    (void)error;
    if (id < self->count && wm_value_int(type) != NORMAL_TYPE) {
        self->is_unusual[id] = true;
    }
    return WM_STATUS_OK;
}

/* Non-ASCII bytes and reserved tokens come early in a vocabulary, but seldom in a text. */
static wm_status flag_by_text(void *context, size_t id, const wm_value *token, wm_error *error)
{
    const vocabulary *self = context;
    const char *text = wm_value_string(token);
    (void)error;
    if (id < self->count && text &&
        ((token->count == 2 && (uint8_t)*text >= 0x80) ||
         (token->count > 2 && strchr("[<", *text)))) {
        self->is_unusual[id] = true;
    }
    return WM_STATUS_OK;
}

static wm_status scan_array(const wm_probe *self, const char *key, wm_item_fn visit,
                            vocabulary *all)
{
    const wm_value *list = wm_value_find(self->config.metadata, key);
    if (wm_value_type_of(list) != WM_VALUE_ARRAY) {
        return WM_STATUS_OK;
    }
    return wm_value_each(list, visit, all, self->error);
}

static wm_status choose_tokens(wm_probe *self, size_t count, int64_t *ids)
{
    vocabulary all = {ARENA_ARRAY(&self->scratch, bool, count), count};
    TRY_ALLOC(all.is_unusual, self->error);
    TRY(scan_array(self, "tokenizer.ggml.token_type", flag_by_type, &all));
    TRY(scan_array(self, "tokenizer.ggml.tokens", flag_by_text, &all));
    double factor = fmax(0.9 * (double)count / (double)FIRST_RANK, 1);
    for (size_t steps = 1; steps < WM_BATCH; steps *= 2) {
        factor = sqrt(factor);
    }
    double wanted = FIRST_RANK;
    size_t id = 0;
    size_t rank = 0;
    for (size_t i = 0; i < WM_BATCH; i++) {
        while (id + 1 < count && (all.is_unusual[id] || (double)rank < wanted)) {
            rank += !all.is_unusual[id++];
        }
        ids[(i + WM_BATCH / 2) * SHUFFLE_STRIDE % WM_BATCH] = (int64_t)id;
        wanted *= factor;
    }
    const wm_value *keys = self->config.metadata;
    uint64_t first = wm_value_uint(wm_value_find(keys, "tokenizer.ggml.bos_token_id"));
    if (wm_value_bool(wm_value_find(keys, "tokenizer.ggml.add_bos_token")) && first < count) {
        ids[0] = (int64_t)first;
    }
    return WM_STATUS_OK;
}

static wm_status add_embeddings(wm_probe *self, const char *module, const int64_t *rows,
                                float scale)
{
    const wm_tensor *table = wm_probe_find(self, module, "weight");
    const wm_tensor *picked[WM_BATCH];
    wm_tensor *joined;
    float *values;
    if (!table || table->rank != 2 || (uint64_t)table->shape[1] != self->residual.width) {
        return WM_STATUS_OK;
    }
    for (size_t t = 0; t < WM_BATCH; t++) {
        int64_t row = rows[t] % table->shape[0];
        TRY(wm_make_slice(&self->scratch, table, &(wm_slice){WM_SLICE_RANGE, row, row + 1, 1}, 1,
                          &joined, self->error));
        picked[t] = joined;
    }
    TRY(wm_make_concat(&self->scratch, picked, WM_BATCH, 0, &joined, self->error));
    TRY(wm_load_floats(&self->scratch, joined, NULL, &values, self->error));
    for (size_t i = 0; i < self->residual.width; i++) {
        for (size_t t = 0; t < WM_BATCH; t++) {
            self->residual.channels[i][t] += scale * values[t * self->residual.width + i];
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_probe_embed(wm_probe *self)
{
    int64_t rows[WM_BATCH];
    double stated = self->config.hparams.embedding_scale;
    float scale = stated > 0 && stated < 1e9 ? (float)stated : 1;
    self->prefix = wm_text_of("");
    memset(self->residual.channels, 0, self->residual.width * sizeof *self->residual.channels);
    TRY(choose_tokens(self, (size_t)wm_probe_find(self, "token_embd", "weight")->shape[0], rows));
    TRY(add_embeddings(self, "token_embd", rows, scale));
    for (size_t t = 0; t < WM_BATCH; t++) {
        rows[t] = (int64_t)t * POSITION_STEP;
    }
    TRY(add_embeddings(self, "position_embd", rows, 1));
    memset(rows, 0, sizeof rows);
    TRY(add_embeddings(self, "token_types", rows, 1));
    return wm_probe_norm(self, "token_embd_norm", self->residual);
}
