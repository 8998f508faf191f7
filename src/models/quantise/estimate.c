/* Watches a forward pass, and encodes the rows of each matrix for every output that has it. */
#include "quantise/estimate.h"

#include "base/checked.h"
#include "base/xxh64.h"
#include "dtype/grids.h"
#include "eval/score.h"
#include "eval/texts.h"
#include "os/parallel.h"
#include "quantise/hessian.h"
#include "tensor/quantised.h"
#include "tokenizer/encoder.h"

enum {
    /* Many short sequences, since a first token is unlike the others. */
    SEQUENCES = 8,
    SEQUENCE_LENGTH = 32,
    MIN_EXPERT_TOKENS = 64,
    TEXT_BYTES = 8192 /* are enough for those tokens */
};

/* Where a matrix goes in one output. */
typedef struct destination {
    wm_output_file *file;
    size_t number; /* of the tensor in that file */
    uint64_t written;
    struct destination *next;
} destination;

typedef struct worker_scratch {
    wm_lanes *carried;
    VECTOR(uint8_t) bytes;
} worker_scratch;

struct wm_estimate {
    wm_network network;
    wm_token_batch batch;
    wm_writer *writer;
    destination **destinations; /* by position in the network */
    worker_scratch *workers;
    wm_hessian hessian;
    uint64_t inputs_hash; /* of those that it is for. Several matrices often share them. */
};

/* ---- Preparing ---- */

static wm_status choose_tokens(wm_estimate *self, wm_catalog *draft, wm_arena *scratch,
                               wm_error *error)
{
    const wm_hparams *hp = &self->network.config.hparams;
    wm_catalog quiet = wm_catalog_draft(draft, scratch);
    const wm_encoder *encoder;
    wm_token_ids ids = {0};
    wm_text text = wm_calibration_text();
    text.size = (size_t)(strchr(text.data + TEXT_BYTES, '\n') - text.data);
    TRY(wm_encoder_from_keys(&quiet, self->network.config.metadata, &encoder, error));
    TRY(wm_encode_text(encoder, text, scratch, &ids, error));
    if (!ids.count) {
        return FAIL(error, WM_ERR_UNSUPPORTED, "the tokenizer gives no tokens for a text");
    }
    int32_t bos = wm_encoder_first_token(encoder);
    size_t length = (size_t)wm_min(SEQUENCE_LENGTH, wm_max(hp->context_length, 2));
    size_t at = 0;
    for (size_t i = 0; i < SEQUENCES; i++) {
        int32_t tokens[SEQUENCE_LENGTH];
        for (size_t j = 0; j < length; j++) {
            int32_t id = !j && bos >= 0 ? bos : ids.items[at++ % ids.count];
            /* A tokenizer may have tokens that the embedding lacks. */
            tokens[j] = (int32_t)((uint32_t)id % hp->vocab_size);
        }
        TRY_ALLOC(wm_add_sequence(&self->batch, draft->arena, tokens, length), error);
    }
    return WM_STATUS_OK;
}

wm_status wm_prepare_estimate(wm_catalog *draft, wm_estimate **estimate, wm_error *error)
{
    wm_estimate *self = ARENA_NEW(draft->arena, wm_estimate);
    TRY_ALLOC(self, error);
    wm_error problem;
    wm_status status = wm_open_draft_network(&self->network, draft, &problem);
    if (!status) {
        wm_arena scratch = {0};
        status = choose_tokens(self, draft, &scratch, &problem);
        wm_arena_free(&scratch);
    }
    *estimate = status ? NULL : self;
    if (status != WM_ERR_FORMAT && status != WM_ERR_UNSUPPORTED && status != WM_ERR_INCOMPLETE) {
        return wm_pass_on(status, &problem, error);
    }
    /* The cause, without the remedy that follows it. */
    const char *end = strstr(problem.message, ". ");
    int size = end ? (int)(end - problem.message) : (int)strlen(problem.message);
    return wm_catalog_diagnose(draft, WM_CODE_NO_ESTIMATE, error,
                               "rounding plainly, with no estimate of importance: %.*s", size,
                               problem.message);
}

/* Whether encoding a matrix's F32 values gives the bytes that the output should have. */
static bool can_encode(const wm_estimate *self, const wm_tensor *source, const wm_tensor *output)
{
    if (wm_grid_of(output->dtype)) {
        return wm_is_quantised(output);
    }
    return wm_dtypes[source->dtype].class == WM_CLASS_FLOAT && source->dtype != WM_DTYPE_F64 &&
           self->network.kernels.encode[output->dtype];
}

static wm_status add_destinations(wm_estimate *self, wm_output_file *file, wm_error *error)
{
    const wm_catalog *catalog = &self->network.catalog;
    file->is_written = ARENA_ARRAY(catalog->arena, bool, file->tensors.count);
    TRY_ALLOC(file->is_written, error);
    for (size_t i = 0; i < file->tensors.count; i++) {
        const wm_tensor *tensor = file->tensors.items[i].tensor;
        size_t position = wm_catalog_position(catalog, wm_tensor_text(tensor));
        if (position != WM_TABLE_ABSENT &&
            can_encode(self, catalog->entries.items[position].tensor, tensor)) {
            destination to = {file, i, 0, self->destinations[position]};
            self->destinations[position] = wm_arena_copy(catalog->arena, &to, sizeof to);
            TRY_ALLOC(self->destinations[position], error);
        }
    }
    return WM_STATUS_OK;
}

/* ---- Writing rows ---- */

typedef struct encoding {
    const wm_estimate *estimate;
    const wm_observation *seen;
    const destination *to;
    wm_dtype dtype;
    size_t row_bytes;
} encoding;

static wm_status encode_rows(void *context, unsigned worker, uint64_t task, wm_error *error)
{
    const encoding *self = context;
    const wm_kernels *kernels = &self->estimate->network.kernels;
    const worker_scratch *scratch = &self->estimate->workers[worker];
    const wm_output_file *file = self->to->file;
    size_t first = (size_t)task * WM_ROUNDED_ROWS;
    size_t rows = (size_t)wm_min(WM_ROUNDED_ROWS, self->seen->rows - first);
    const float *values = self->seen->weights + first * self->seen->inputs.width;
    size_t size = rows * self->row_bytes;
    bool fits = wm_grid_of(self->dtype)
                    ? wm_round_rows(&self->estimate->hessian, kernels, self->dtype, values, rows,
                                    scratch->carried, scratch->bytes.items)
                    : kernels->encode[self->dtype](values, scratch->bytes.items,
                                                   size / wm_dtypes[self->dtype].block_bytes);
    if (!fits) {
        return WM_ERR_RANGE;
    }
    uint64_t offset = (self->seen->first_row + first) * self->row_bytes;
    return wm_sink_write(file->sink, file->offsets.items[self->to->number] + offset,
                         scratch->bytes.items, size, error);
}

static wm_status update_hessian(wm_estimate *self, wm_activations inputs, wm_error *error)
{
    uint64_t hash = inputs.width;
    for (size_t panel = 0; panel < inputs.panels; panel++) {
        hash = wm_xxh64(wm_panel_of(inputs, panel), inputs.width * sizeof(wm_lanes), hash);
    }
    if (hash == self->inputs_hash && self->hessian.columns == inputs.width) {
        return WM_STATUS_OK;
    }
    self->inputs_hash = hash;
    return wm_factor_low_rank(&self->hessian, &self->network.kernels, inputs, error);
}

static wm_status write_rows(wm_estimate *self, const wm_observation *seen, destination *to,
                            wm_error *error)
{
    const wm_tensor *tensor = to->file->tensors.items[to->number].tensor;
    const wm_dtype_info *type = &wm_dtypes[tensor->dtype];
    encoding job = {self, seen, to, tensor->dtype,
                    seen->inputs.width / type->block_values * type->block_bytes};
    if (wm_grid_of(tensor->dtype)) {
        TRY(update_hessian(self, seen->inputs, error));
    }
    for (size_t i = 0; i < self->network.threads; i++) {
        TRY_ALLOC(VECTOR_RESERVE(self->network.catalog.arena, &self->workers[i].bytes,
                                 WM_ROUNDED_ROWS * job.row_bytes),
                  error);
    }
    TRY(wm_open_output(self->writer, to->file, error));
    wm_status status = wm_parallel(wm_divide_up(seen->rows, WM_ROUNDED_ROWS), self->network.threads,
                                   encode_rows, &job, error);
    /* The writer is left a tensor with a value that does not fit. It saturates that, or names it.
     */
    if (status) {
        return status == WM_ERR_RANGE ? WM_STATUS_OK : status;
    }
    to->written += (uint64_t)seen->rows * job.row_bytes;
    to->file->is_written[to->number] = to->written == tensor->bytes;
    return wm_report_written(self->writer, (uint64_t)seen->rows * job.row_bytes, error);
}

static wm_status observe(void *context, const wm_observation *seen, wm_error *error)
{
    wm_estimate *self = context;
    for (destination *to = self->destinations[seen->position]; to; to = to->next) {
        TRY(write_rows(self, seen, to, error));
    }
    return WM_STATUS_OK;
}

/* ---- Running ---- */

static wm_status run(wm_estimate *self, bool *is_at_chance, wm_error *error)
{
    wm_network *network = &self->network;
    network->observe = observe;
    network->context = self;
    network->min_expert_tokens = MIN_EXPERT_TOKENS;
    *is_at_chance = false;
    if (!network->has_head) {
        wm_activations hidden;
        return wm_forward(network, &self->batch, network->catalog.arena, &hidden, error);
    }
    wm_score score = {.network = network};
    TRY(wm_score_batch(&score, 1, &self->batch, network->config.hparams.vocab_size, error));
    /* A decoder that was tuned to embed or to rank may have lost the skill. */
    bool is_pooled = wm_config_key(&network->config, "pooling_type");
    *is_at_chance = wm_predicts_text(network) && !is_pooled && wm_is_at_chance(&score);
    return WM_STATUS_OK;
}

wm_status wm_run_estimate(wm_estimate *self, wm_writer *writer, const wm_output_files *outputs,
                          size_t count, bool *is_at_chance, wm_error *error)
{
    wm_network *network = &self->network;
    wm_arena *arena = network->catalog.arena;
    self->writer = writer;
    if (writer->options.threads) {
        network->threads = wm_thread_count(writer->options.threads);
    }
    self->destinations = ARENA_ARRAY(arena, destination *, network->catalog.entries.count);
    self->workers = ARENA_ARRAY(arena, worker_scratch, network->threads);
    TRY_ALLOC(self->destinations && self->workers, error);
    for (size_t i = 0; i < network->threads; i++) {
        wm_activations carried;
        TRY_ALLOC(
            wm_allocate_activations(arena, WM_PANEL_GROUP, self->batch.tokens.count, &carried),
            error);
        self->workers[i].carried = carried.data;
    }
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < outputs[i].count; j++) {
            TRY(add_destinations(self, &outputs[i].items[j], error));
        }
    }
    wm_status status = run(self, is_at_chance, error);
    wm_arena_free(&self->hessian.arena);
    return status;
}
