/* Reads the files that ggml programs wrote before GGUF.
 *
 *     magic    "lmgg"; or "fmgg", "tjgg" or "algg" and a u32 version
 *     LLaMA    seven u32; tokens: u32 length, bytes, and except under "lmgg" an f32 score
 *     Whisper  eleven i32; mel filters; a count, and tokens without scores
 *     adapter  rank and alpha ("algg")
 *     tensors  to the end: u32 rank, name length and type; dimensions, fastest first; the name;
 *              under "tjgg" and "algg" padding to 32; data
 *
 * Many programs put a header of their own after the same magic, so the header must look right and
 * the records must run exactly to the end of the file, or be all that the header calls for, before
 * the file is accepted. */
#include <math.h>

#include "base/checked.h"
#include "format/format.h"
#include "format/ggml_types.h"
#include "io/cursor.h"

enum {
    ALIGNMENT = 32,
    LONGEST_NAME = 256,
    LONGEST_TOKEN = 4096,
    MAX_DIMENSIONS = 4,
    LAST_FTYPE = 18,
    GPT4ALL_TOKENS = 32000
};

typedef struct legacy {
    wm_catalog *catalog;
    wm_source *source;
    wm_error *error;
    wm_cursor in;
    wm_ggml_era era;
    bool has_scores;
    bool aligned;
    bool is_llama;
    uint32_t words[12];   /* those after the magic and the version */
    uint64_t whole_count; /* the tensors of the whole model, or 0 if the header does not tell */
    uint64_t end;         /* of the last record, which may be past the end of the file */
} legacy;

static wm_bid bid(wm_text head, uint64_t size)
{
    (void)size;
    bool has_magic = wm_text_starts(head, "lmgg") || wm_text_starts(head, "fmgg") ||
                     wm_text_starts(head, "tjgg") || wm_text_starts(head, "algg");
    return has_magic ? WM_BID_LIKELY : WM_BID_NONE;
}

static wm_status refuse(const legacy *self, const char *layout)
{
    return FAIL(self->error, WM_ERR_UNSUPPORTED,
                "%s is a GGML file in %s, and weightmap reads only those of LLaMA, Whisper and "
                "LoRA adapters. Convert the original model instead.",
                self->source->name, layout);
}

static wm_status read_fields(legacy *self, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        TRY(wm_catalog_add_metadata(self->catalog, names[i],
                                    wm_int_value((int32_t)wm_cursor_uint(&self->in, 4)),
                                    self->error));
    }
    return self->in.status;
}

static wm_value read_f32(wm_cursor *in)
{
    return wm_stored_number(WM_DTYPE_F32, wm_cursor_uint(in, 4));
}

/* GPT4All's header counts one token more than it has, so there the first tensor comes next. */
static bool at_first_tensor(wm_cursor *in)
{
    return wm_cursor_has(in, 20 + 21) && wm_starts_with(in->at + 20, "tok_embeddings.weight");
}

static wm_status read_tokens(legacy *self, uint64_t claimed)
{
    wm_cursor *in = &self->in;
    wm_arena *arena = self->catalog->arena;
    wm_cursor_expect(in, claimed, 4);
    TRY(in->status);
    TRY(wm_catalog_limit(self->catalog, WM_LIMIT_TENSORS, claimed, self->source->name,
                         self->error));
    wm_value *tokens = ARENA_ARRAY(arena, wm_value, claimed);
    wm_value *scores = ARENA_ARRAY(arena, wm_value, self->has_scores ? claimed : 0);
    TRY_ALLOC(tokens && scores, self->error);
    size_t count = 0;
    for (; count < claimed && !(count == GPT4ALL_TOKENS && at_first_tensor(in)); count++) {
        size_t size = (size_t)wm_cursor_uint(in, 4);
        if (size > LONGEST_TOKEN) {
            return refuse(self, "an unknown or damaged layout");
        }
        const char *bytes = wm_cursor_take(in, size);
        TRY(in->status);
        tokens[count] = wm_string_value((wm_text){wm_arena_copy(arena, bytes, size), size});
        TRY_ALLOC(tokens[count].as.string, self->error);
        if (self->has_scores) {
            scores[count] = read_f32(in);
        }
    }
    TRY(in->status);
    TRY(wm_catalog_add_metadata(self->catalog, "tokens", wm_array_value(tokens, count),
                                self->error));
    if (self->has_scores) {
        return wm_catalog_add_metadata(self->catalog, "scores",
                                       wm_typed(wm_array_value(scores, count), WM_DTYPE_F32),
                                       self->error);
    }
    return WM_STATUS_OK;
}

static wm_status read_whisper(legacy *self)
{
    static const char *const fields[] = {
        "n_vocab",    "n_audio_ctx",  "n_audio_state", "n_audio_head", "n_audio_layer",
        "n_text_ctx", "n_text_state", "n_text_head",   "n_text_layer", "n_mels",
        "ftype",      "n_mel",        "n_fft"};
    wm_cursor *in = &self->in;
    if (self->words[10] / 1000 > WM_GGML_CURRENT) {
        return refuse(self, "a later Whisper layout");
    }
    self->era = (wm_ggml_era)(self->words[10] / 1000);
    self->whole_count = 11 + 15 * (uint64_t)self->words[4] + 24 * (uint64_t)self->words[8];
    TRY(read_fields(self, fields, COUNT_OF(fields)));
    uint64_t count =
        (uint64_t)self->words[11] *
        (uint32_t)self->catalog->metadata.items[self->catalog->metadata.count - 1].value.as.integer;
    wm_cursor_expect(in, count, 4);
    TRY(in->status);
    TRY(wm_catalog_limit(self->catalog, WM_LIMIT_TENSORS, count, self->source->name, self->error));
    wm_value *filters = ARENA_ARRAY(self->catalog->arena, wm_value, count);
    TRY_ALLOC(filters, self->error);
    for (size_t i = 0; i < count; i++) {
        filters[i] = read_f32(in);
    }
    TRY(wm_catalog_add_metadata(self->catalog, "mel_filters",
                                wm_typed(wm_array_value(filters, (size_t)count), WM_DTYPE_F32),
                                self->error));
    return read_tokens(self, wm_cursor_uint(in, 4));
}

/* Names the program that a header which is not LLaMA's comes from, or gives NULL. */
static const char *foreign_layout(const uint32_t *words)
{
    if (words[0] == strlen("silero-16k") && words[1] == wm_load32("sile")) {
        return "Silero VAD's layout";
    }
    if (words[3] && words[5] == words[1] / words[3] && words[6] <= LAST_FTYPE) {
        return NULL;
    }
    if (words[6] == words[0]) {
        return "the layout of GPT-2 or StarCoder";
    }
    if (words[7] == words[0]) {
        return "the layout of GPT-J";
    }
    if (words[3] && words[2] % words[3] == 0 && words[6] <= 1 && words[7] >= 1000) {
        return "the layout of GPT-NeoX or a similar model";
    }
    return words[6] <= LAST_FTYPE ? NULL : "an unknown layout";
}

static wm_status read_llama(legacy *self)
{
    static const char *const fields[] = {"n_vocab", "n_embd", "n_mult", "n_head",
                                         "n_layer", "n_rot",  "ftype"};
    const char *layout = foreign_layout(self->words);
    if (layout) {
        return refuse(self, layout);
    }
    self->is_llama = true;
    self->whole_count = 3 + 9 * (uint64_t)self->words[4];
    TRY(read_fields(self, fields, COUNT_OF(fields)));
    return read_tokens(self, self->words[0]);
}

static wm_status read_header(legacy *self)
{
    static const char *const adapter_fields[] = {"lora_r", "lora_alpha"};
    wm_cursor *in = &self->in;
    const char *magic = wm_cursor_take(in, 4);
    TRY(in->status);
    const char *container = magic[0] == 'l'   ? "ggml"
                            : magic[0] == 'f' ? "ggmf"
                            : magic[0] == 't' ? "ggjt"
                                              : "ggla";
    bool bare = strcmp(container, "ggml") == 0;
    bool ggjt = strcmp(container, "ggjt") == 0;
    bool adapter = strcmp(container, "ggla") == 0;
    uint64_t version = bare ? 1 : wm_cursor_uint(in, 4);
    wm_cursor_has(in, sizeof self->words);
    wm_cursor_expect(in, adapter ? 2 : 7, 4);
    TRY(in->status);
    if (version < 1 || version > (ggjt ? 3 : 1)) {
        return refuse(self, version == 100 || version == 101
                                ? "rwkv.cpp's layout"
                                : "a version of its container that llama.cpp never had");
    }
    for (size_t i = 0; i < COUNT_OF(self->words) && in->at + 4 * i < in->end; i++) {
        self->words[i] = wm_load32(in->at + 4 * i);
    }
    self->era = (wm_ggml_era)(version - 1);
    self->has_scores = !bare;
    self->aligned = ggjt || adapter;
    TRY(wm_catalog_add_metadata(self->catalog, "container", wm_name_value(container), self->error));
    if (!bare) {
        TRY(wm_catalog_add_metadata(self->catalog, "version", wm_uint_value(version), self->error));
    }
    if (adapter) {
        return read_fields(self, adapter_fields, COUNT_OF(adapter_fields));
    }
    const uint32_t *words = self->words;
    return bare && words[2] == words[6] && words[9] == words[11] && words[9] ? read_whisper(self)
                                                                             : read_llama(self);
}

static bool is_llama_name(wm_text name)
{
    return wm_text_starts(name, "layers.") || wm_text_starts(name, "tok_embeddings.") ||
           wm_text_starts(name, "norm.") || wm_text_starts(name, "output.") ||
           wm_text_starts(name, "rope.");
}

static wm_status read_record(legacy *self)
{
    wm_cursor *in = &self->in;
    uint64_t start = wm_cursor_offset(in);
    size_t rank = (size_t)wm_cursor_uint(in, 4);
    size_t name_size = (size_t)wm_cursor_uint(in, 4);
    wm_dtype dtype = wm_dtype_from_ggml(wm_cursor_uint(in, 4), self->era);
    bool is_valid = rank <= MAX_DIMENSIONS && name_size && name_size <= LONGEST_NAME && dtype;
    int64_t shape[MAX_DIMENSIONS] = {0};
    for (size_t i = rank; is_valid && i-- > 0;) {
        shape[i] = (int64_t)wm_cursor_uint(in, 4);
    }
    wm_text name = {is_valid ? wm_cursor_take(in, name_size) : NULL, name_size};
    TRY(in->status);
    wm_tensor *tensor = NULL;
    uint64_t values;
    if (name.data && (!self->is_llama || is_llama_name(name))) {
        TRY(wm_catalog_new_tensor(self->catalog, self->source, name, &tensor, self->error));
        TRY(wm_catalog_set_shape(self->catalog, tensor, shape, rank, &values, self->error));
        tensor->dtype = (uint8_t)dtype;
        tensor->offset = wm_round_up(wm_cursor_offset(in), self->aligned ? ALIGNMENT : 1);
    }
    if (!tensor || wm_tensor_is_ragged(tensor) || !wm_dtype_size(dtype, values, &tensor->bytes) ||
        !wm_add(tensor->offset, tensor->bytes, &self->end)) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s has no sound tensor record at byte %" PRIu64
                    ". It is damaged, or another program's GGML layout: download it again, or "
                    "convert the original model.",
                    self->source->name, start);
    }
    wm_cursor_skip(in, wm_min(self->end, self->source->size) - wm_cursor_offset(in));
    return WM_STATUS_OK;
}

static wm_status read_records(legacy *self, uint64_t start)
{
    wm_cursor_close(&self->in);
    wm_cursor_open(&self->in, self->source, start, self->source->size, self->error);
    self->catalog->entries.count = 0;
    self->end = start;
    uint64_t weights = 0;
    while (wm_cursor_left(&self->in)) {
        size_t count = self->catalog->entries.count;
        uint64_t end = self->end;
        wm_status status = read_record(self);
        if ((status == WM_ERR_FORMAT || status == WM_ERR_INCOMPLETE) && self->whole_count &&
            weights >= self->whole_count) {
            self->catalog->entries.count = count;
            self->end = end;
            return WM_STATUS_OK;
        }
        TRY(status);
        /* Some converters kept the RoPE frequencies, which the header's count excludes. */
        weights += !wm_ends_with(self->catalog->entries.items[count].tensor->name, ".freqs");
    }
    return WM_STATUS_OK;
}

static bool is_plausible_scale(const uint8_t *bytes)
{
    float size = fabsf(wm_load_float(bytes));
    return size == 0 || (size > 1e-12F && size < 1e4F);
}

/* The earliest Q4 files keep each row's scales together, before its nibbles. Nothing marks them,
 * but nibbles read as a float are implausible, so one row is enough to tell. */
static wm_status check_not_planar(const legacy *self)
{
    for (size_t i = 0; i < self->catalog->entries.count; i++) {
        const wm_tensor *tensor = self->catalog->entries.items[i].tensor;
        if ((tensor->dtype != WM_DTYPE_Q4_0_V1 && tensor->dtype != WM_DTYPE_Q4_1_V1) ||
            !tensor->bytes) {
            continue;
        }
        enum {
            SAMPLE = 128
        };
        uint8_t row[SAMPLE * 24];
        size_t block_bytes = wm_dtypes[tensor->dtype].block_bytes;
        size_t blocks = (size_t)wm_min((uint64_t)tensor->shape[tensor->rank - 1] / 32, SAMPLE);
        TRY(wm_source_read(self->source, tensor->offset, row, blocks * block_bytes, self->error));
        size_t as_blocks = 0;
        size_t as_planes = 0;
        for (size_t block = 0; block < blocks; block++) {
            as_blocks += is_plausible_scale(row + block * block_bytes);
            as_planes += is_plausible_scale(row + block * 4);
        }
        if (as_planes == blocks && as_blocks < blocks) {
            return FAIL(self->error, WM_ERR_UNSUPPORTED,
                        "%s has the planar Q4 layout of March 2023, which weightmap does not read. "
                        "Convert the original model instead.",
                        self->source->name);
        }
        /* An unused token's row can be all zeros, which tells nothing. */
        if (wm_load32(row)) {
            break;
        }
    }
    return WM_STATUS_OK;
}

static wm_status read_file(legacy *self)
{
    wm_catalog *catalog = self->catalog;
    TRY(read_header(self));
    uint64_t start = wm_cursor_offset(&self->in);
    wm_status status = read_records(self, start);
    if ((status == WM_ERR_FORMAT || status == WM_ERR_INCOMPLETE) && self->is_llama &&
        self->has_scores && !self->aligned && self->words[6] == 4) {
        /* One converter from GPTQ wrote aligned records under the unaligned magic. */
        self->aligned = true;
        status = read_records(self, start);
    }
    TRY(status);
    TRY(wm_check_end(catalog, self->source, 1, self->end, self->error));
    if (self->is_llama && !self->has_scores) {
        TRY(check_not_planar(self));
    }
    /* Only the count reveals a file that was truncated between two records. */
    uint64_t expected = self->is_llama ? self->whole_count : 1;
    if (catalog->entries.count < expected && !catalog->incomplete) {
        return wm_catalog_diagnose(
            catalog, WM_CODE_MAYBE_INCOMPLETE, self->error,
            "%s has %zu tensors, too few for the model in its header, so it may be truncated",
            self->source->name, catalog->entries.count);
    }
    return WM_STATUS_OK;
}

static wm_status describe(wm_catalog *catalog, wm_source *source, wm_error *error)
{
    legacy self = {.catalog = catalog, .source = source, .error = error};
    wm_cursor_open(&self.in, source, 0, source->size, error);
    wm_status status = read_file(&self);
    wm_cursor_close(&self.in);
    return status;
}

const wm_format wm_ggml_format = {"ggml", bid, describe, WM_FORMAT_LEGACY_HEADER};
