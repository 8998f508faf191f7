/* Runs scans on the reader, in batches of tensors to bound the memory for summaries. */
#include "check/scan.h"

#include "base/arguments.h"
#include "base/checked.h"
#include "catalog/title.h"
#include "tensor/reader.h"

#define SUMMARY_BYTES_IN_A_BATCH (2 * MIB)

typedef struct scanning {
    const wm_survey *survey;
    const wm_scan *scan;
    wm_kernels kernels;
    wm_read_request *requests;
    uint64_t *first_piece; /* of each tensor, and then the total */
    size_t start;          /* the batch's first tensor */
    uint8_t *summaries;
    uint64_t done; /* before this batch */
    uint64_t total;
} scanning;

static const wm_tensor *partner_of(const wm_scan *scan, size_t position)
{
    return scan->partners ? scan->partners[position] : NULL;
}

static uint64_t piece_values(const wm_scan *scan, size_t position)
{
    return wm_even_values(scan->tensors[position], partner_of(scan, position), MIB);
}

static size_t bytes_of(const wm_tensor *tensor, uint64_t values)
{
    return (size_t)(values / wm_dtypes[tensor->dtype].block_values *
                    wm_dtypes[tensor->dtype].block_bytes);
}

static uint64_t values_in(const wm_tensor *tensor, uint64_t bytes)
{
    return bytes / wm_dtypes[tensor->dtype].block_bytes * wm_dtypes[tensor->dtype].block_values;
}

static uint8_t *summary_at(const scanning *self, uint64_t piece)
{
    return self->summaries + (piece - self->first_piece[self->start]) * self->scan->summary_size;
}

static wm_status summarise_tile(void *context, const wm_tile *tile, wm_error *error)
{
    (void)error;
    const scanning *self = context;
    size_t position = self->start + tile->request;
    const wm_tensor *tensor = self->scan->tensors[position];
    const wm_tensor *partner = partner_of(self->scan, position);
    uint64_t size = piece_values(self->scan, position);
    uint64_t values = values_in(tensor, tile->size);
    uint64_t first = values_in(tensor, tile->offset);
    uint64_t number = self->first_piece[position] + first / size;
    for (uint64_t at = 0; at < values; at += size) {
        wm_scan_tile piece = {&self->kernels,
                              self->scan->context,
                              first + at,
                              (size_t)wm_min(size, values - at),
                              {tensor, partner},
                              {tile->data + bytes_of(tensor, at),
                               partner ? tile->partner_data + bytes_of(partner, at) : NULL}};
        self->scan->summarise(&piece, summary_at(self, number++));
    }
    return WM_STATUS_OK;
}

static bool report(void *context, uint64_t done, uint64_t total)
{
    (void)total;
    const scanning *self = context;
    const wm_scan_options *options = &self->survey->options;
    return options->progress(options->progress_context, self->done + done, self->total);
}

static wm_status total_up(const scanning *self, size_t position)
{
    const wm_scan *scan = self->scan;
    uint64_t piece = self->first_piece[position];
    uint64_t end = self->first_piece[position + 1];
    if (piece == end) {
        return WM_STATUS_OK;
    }
    uint8_t *total = scan->take ? summary_at(self, piece++)
                                : (uint8_t *)scan->totals + position * scan->summary_size;
    for (; piece < end; piece++) {
        scan->merge(total, summary_at(self, piece));
    }
    return scan->take ? scan->take(scan->context, position, total) : WM_STATUS_OK;
}

static wm_status run_batch(scanning *self, size_t end, wm_arena *arena)
{
    const wm_scan *scan = self->scan;
    const wm_scan_options *given = &self->survey->options;
    wm_read_options options = {sizeof options, 0, 0, given->progress ? report : NULL, self};
    self->summaries = wm_arena_array(arena, self->first_piece[end] - self->first_piece[self->start],
                                     scan->summary_size);
    TRY_ALLOC(self->summaries, self->survey->error);
    wm_reading reading = {.requests = self->requests + self->start,
                          .count = end - self->start,
                          .is_even = true,
                          .partners = scan->partners ? scan->partners + self->start : NULL,
                          .consume = summarise_tile,
                          .context = self,
                          .receive = scan->receive,
                          .receiver = scan->receiver};
    TRY(wm_read(&reading, &options, self->survey->error));
    for (size_t i = self->start; i < end; i++) {
        TRY(total_up(self, i));
        self->done += scan->tensors[i]->bytes;
    }
    return WM_STATUS_OK;
}

wm_status wm_scan_run(const wm_survey *survey, const wm_scan *scan)
{
    scanning self = {.survey = survey, .scan = scan};
    wm_kernels_init(&self.kernels, wm_best_tier());
    self.requests = ARENA_ARRAY(survey->arena, wm_read_request, scan->count);
    self.first_piece = ARENA_ARRAY(survey->arena, uint64_t, (uint64_t)scan->count + 1);
    TRY_ALLOC(self.requests && self.first_piece && (scan->totals || scan->take), survey->error);
    for (size_t i = 0; i < scan->count; i++) {
        const wm_tensor *tensor = self.requests[i].tensor = scan->tensors[i];
        self.first_piece[i + 1] =
            self.first_piece[i] +
            wm_divide_up(values_in(tensor, tensor->bytes), piece_values(scan, i));
        self.total += tensor->bytes;
    }
    uint64_t batch_pieces = SUMMARY_BYTES_IN_A_BATCH / scan->summary_size;
    for (size_t end = 0; end < scan->count; self.start = end) {
        while (end < scan->count &&
               self.first_piece[end] - self.first_piece[self.start] < batch_pieces) {
            end++;
        }
        wm_arena arena = {0};
        wm_status status = run_batch(&self, end, &arena);
        wm_arena_free(&arena);
        TRY(status);
    }
    return WM_STATUS_OK;
}

wm_status wm_check_globs(const wm_survey *survey, const wm_model *a, const wm_model *b)
{
    for (size_t i = 0; i < survey->options.glob_count; i++) {
        const char *glob = survey->options.globs[i];
        if (!wm_catalog_any_matches(&a->catalog, glob) &&
            !wm_catalog_any_matches(&b->catalog, glob)) {
            return FAIL(survey->error, WM_ERR_ARGUMENT,
                        "'%.200s' matches no tensor of %s. A glob must match the whole name, as "
                        "'*attn*' would.",
                        glob, wm_catalog_title(&a->catalog));
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_select_for_survey(wm_survey *survey)
{
    TRY(wm_check_globs(survey, survey->model, survey->model));
    survey->tensors =
        ARENA_ARRAY(survey->arena, const wm_tensor *, wm_model_tensor_count(survey->model));
    TRY_ALLOC(survey->tensors, survey->error);
    return wm_model_select(survey->model, survey->options.globs, survey->options.glob_count,
                           survey->tensors, &survey->count, survey->error);
}

void wm_warn_of_unknown_values(const wm_survey *survey, const wm_tensor *tensor)
{
    wm_report_diagnose(survey->report, WM_CODE_NOT_CHECKED,
                       "%s has the unknown dtype %s, so its values were not examined", tensor->name,
                       wm_tensor_dtype_name(tensor));
}

static wm_status start_survey(wm_survey *self, const wm_scan_options *options)
{
    TRY(wm_report_start(self->model, &self->report, self->error));
    self->arena = wm_report_arena(self->report);
    TRY(wm_options_copy(&self->options, sizeof self->options, options, self->error));
    REQUIRE(wm_strings_given(self->options.globs, self->options.glob_count), "a glob", self->error);
    return WM_STATUS_OK;
}

wm_status wm_survey_run(const wm_model *model, const wm_scan_options *options,
                        wm_status (*job)(wm_survey *survey, const void *context),
                        const void *context, wm_report **report, wm_error *error)
{
    wm_survey self = {.model = model, .error = error};
    wm_status status = start_survey(&self, options);
    return wm_report_finish(self.report, status ? status : job(&self, context), report, error);
}

static wm_dtype real_dtype(wm_dtype dtype)
{
    return dtype == WM_DTYPE_C32    ? WM_DTYPE_F16
           : dtype == WM_DTYPE_C64  ? WM_DTYPE_F32
           : dtype == WM_DTYPE_C128 ? WM_DTYPE_F64
                                    : dtype;
}

size_t wm_scan_reals(const wm_scan_tile *piece)
{
    return piece->values << (wm_dtypes[piece->tensors[0]->dtype].class == WM_CLASS_COMPLEX);
}

bool wm_fits_float(wm_dtype dtype)
{
    const wm_dtype_info *type = &wm_dtypes[real_dtype(dtype)];
    return type->class == WM_CLASS_BLOCKS ||
           type->block_bytes <= (type->class == WM_CLASS_FLOAT ? 4 : 2);
}

static void decode(const wm_scan_tile *piece, size_t side, size_t first, size_t count, wm_dtype to,
                   void *out)
{
    wm_dtype from = real_dtype(piece->tensors[side]->dtype);
    const wm_dtype_info *type = &wm_dtypes[from];
    wm_convert(piece->kernels, (wm_conversion){from, to, false},
               piece->data[side] + first / type->block_values * type->block_bytes, out, count);
}

void wm_scan_floats(const wm_scan_tile *piece, size_t side, size_t first, size_t count, float *out)
{
    decode(piece, side, first, count, WM_DTYPE_F32, out);
    for (size_t i = 0; !WM_HOST_IS_LITTLE && i < count; i++) {
        out[i] = wm_load_float(&out[i]);
    }
}

void wm_scan_doubles(const wm_scan_tile *piece, size_t side, size_t first, size_t count,
                     double *out)
{
    decode(piece, side, first, count, WM_DTYPE_F64, out);
    for (size_t i = 0; !WM_HOST_IS_LITTLE && i < count; i++) {
        out[i] = wm_double_from_bits(wm_load64(&out[i]));
    }
}
