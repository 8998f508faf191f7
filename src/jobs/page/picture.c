/* The range of the values is not known before the pass. So a bin's width is a power of two, and its
 * edges are multiples of that: a histogram that must cover more joins whole bins, and is exact. */
#include "page/picture.h"

#include <math.h>

#include "base/checked.h"
#include "syntax/json_write.h"

enum {
    MOST_BINS = 64,
    MOST_SIDE = 16,
    TOP_DIGIT = 63,
    LEAST_EXPONENT = -900
};

typedef struct histogram {
    size_t size;
    uint64_t count;
    double least;
    double most;
    int exponent;
    double first; /* the number of bins[0], counted from zero */
    uint64_t bins[MOST_BINS];
} histogram;

typedef struct picture {
    histogram finite;
    uint64_t not_finite;
    double own_squares;                  /* of the tensor, where the values are differences */
    double cells[MOST_SIDE * MOST_SIDE]; /* sums of squares */
} picture;

/* One axis of a heat map: so many values, in so many bands. */
typedef struct axis {
    uint64_t length;
    uint64_t bands;
} axis;

typedef struct drawing {
    const wm_survey *survey;
    const wm_tensor *const *tensors;
    bool has_partners;
    size_t side;
    const char **pictures;
} drawing;

/* ---- Histograms ---- */

static double bin_of(double value, int exponent)
{
    return floor(ldexp(value, -exponent));
}

/* Of the narrowest bins that cover the range, and whose numbers a double holds exactly. */
static int exponent_for(const histogram *self)
{
    double width = fmax(self->most / (double)self->size - self->least / (double)self->size,
                        fmax(self->most, -self->least) * 0x1p-20);
    int exponent = width > ldexp(1, LEAST_EXPONENT) ? ilogb(width) : LEAST_EXPONENT;
    while (bin_of(self->most, exponent) - bin_of(self->least, exponent) >= (double)self->size) {
        exponent++;
    }
    return exponent;
}

static uint64_t *bin_at(histogram *self, double position)
{
    return &self->bins[wm_min((uint64_t)(int)position, self->size - 1)];
}

static void pour(histogram *into, const histogram *from)
{
    for (size_t i = 0; from->count && i < from->size; i++) {
        if (from->bins[i]) {
            double bin = bin_of(from->first + (double)i, into->exponent - from->exponent);
            *bin_at(into, bin - into->first) += from->bins[i];
        }
    }
    into->count += from->count;
}

static void cover(histogram *self, double least, double most)
{
    if (self->count && least >= self->least && most <= self->most) {
        return;
    }
    histogram wider = {.size = self->size,
                       .least = self->count ? fmin(least, self->least) : least,
                       .most = self->count ? fmax(most, self->most) : most};
    wider.exponent = exponent_for(&wider);
    wider.first = bin_of(wider.least, wider.exponent);
    pour(&wider, self);
    *self = wider;
}

static void count_values(picture *self, const double *values, size_t count)
{
    histogram *finite = &self->finite;
    double least = HUGE_VAL;
    double most = -HUGE_VAL;
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        if (isfinite(values[i])) {
            least = values[i] < least ? values[i] : least;
            most = values[i] > most ? values[i] : most;
            found++;
        }
    }
    self->not_finite += count - found;
    if (!found) {
        return;
    }
    cover(finite, least, most);
    double per_unit = ldexp(1, -finite->exponent);
    for (size_t i = 0; i < count; i++) {
        if (isfinite(values[i])) {
            ++*bin_at(finite, values[i] * per_unit - finite->first);
        }
    }
    finite->count += found;
}

/* ---- Heat maps ---- */

static size_t reals_per_value(const wm_tensor *tensor)
{
    return wm_dtypes[tensor->dtype].class == WM_CLASS_COMPLEX ? 2 : 1;
}

static void find_axes(const wm_tensor *tensor, size_t side, axis *rows, axis *columns)
{
    uint64_t width = tensor->rank ? (uint64_t)tensor->shape[tensor->rank - 1] : 1;
    uint64_t height = 1;
    for (size_t i = 0; i + 1 < tensor->rank; i++) {
        height *= (uint64_t)tensor->shape[i];
    }
    *rows = (axis){height, wm_min(side, height)};
    *columns = (axis){width * reals_per_value(tensor), wm_min(side, width)};
}

static uint64_t band_of(axis along, uint64_t position)
{
    return position * along.bands / along.length;
}

static uint64_t band_start(axis along, uint64_t band)
{
    return wm_divide_up(band * along.length, along.bands);
}

static double band_size(axis along, uint64_t band)
{
    return (double)(band_start(along, band + 1) - band_start(along, band));
}

static double finite_squares(const double *values, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += isfinite(values[i]) ? values[i] * values[i] : 0;
    }
    return sum;
}

static void heat_cells(picture *self, axis rows, axis columns, uint64_t first, const double *values,
                       size_t count)
{
    for (size_t at = 0; at < count;) {
        uint64_t column = (first + at) % columns.length;
        uint64_t across = band_of(columns, column);
        uint64_t down = band_of(rows, (first + at) / columns.length);
        size_t run = (size_t)wm_min(count - at, band_start(columns, across + 1) - column);
        self->cells[down * MOST_SIDE + across] += finite_squares(values + at, run);
        at += run;
    }
}

/* ---- The scan ---- */

/* As in a diff, two NaNs are equal. */
static void subtract_from_partner(const wm_scan_tile *piece, size_t first, size_t count,
                                  double *values)
{
    double others[WM_CHUNK];
    wm_scan_doubles(piece, 1, first, count, others);
    for (size_t i = 0; i < count; i++) {
        bool is_same = others[i] == values[i] || (isnan(others[i]) && isnan(values[i]));
        values[i] = is_same ? 0 : others[i] - values[i];
    }
}

static void summarise(const wm_scan_tile *piece, void *summary)
{
    const drawing *job = piece->context;
    const wm_tensor *tensor = piece->tensors[0];
    picture *self = summary;
    size_t reals = tensor->dtype == WM_DTYPE_UNKNOWN ? 0 : wm_scan_reals(piece);
    axis rows;
    axis columns;
    find_axes(tensor, job->side, &rows, &columns);
    self->finite.size = job->side * MOST_BINS / MOST_SIDE;
    for (size_t at = 0; at < reals; at += WM_CHUNK) {
        double values[WM_CHUNK];
        size_t count = (size_t)wm_min(WM_CHUNK, reals - at);
        wm_scan_doubles(piece, 0, at, count, values);
        if (job->has_partners) {
            self->own_squares += finite_squares(values, count);
            subtract_from_partner(piece, at, count, values);
        }
        count_values(self, values, count);
        heat_cells(self, rows, columns, piece->first * reals_per_value(tensor) + at, values, count);
    }
}

static void merge(void *total, const void *summary)
{
    picture *a = total;
    const picture *b = summary;
    if (b->finite.count) {
        cover(&a->finite, b->finite.least, b->finite.most);
        pour(&a->finite, &b->finite);
    }
    a->not_finite += b->not_finite;
    a->own_squares += b->own_squares;
    for (size_t i = 0; i < COUNT_OF(a->cells); i++) {
        a->cells[i] += b->cells[i];
    }
}

/* ---- As JSON ---- */

/* Three digits are all that the page shows. */
static wm_value brief(double number)
{
    double places = isnormal(number) ? 2 - floor(log10(fabs(number))) : 0;
    double scale = pow(10, fmin(fabs(places), 300));
    return wm_float_value(places > 0 ? round(number * scale) / scale
                                     : round(number / scale) * scale);
}

static wm_value whole(double number)
{
    return wm_int_value(isfinite(number) ? (int64_t)round(number) : 0);
}

/* Anything above zero shows. */
static char digit(double share)
{
    return (char)('?' + (share > 0 ? (int)ceil(fmin(share, 1) * (double)TOP_DIGIT) : 0));
}

static void spell_bins(const histogram *self, char *digits)
{
    uint64_t fullest = 0;
    size_t used = 0;
    for (size_t i = 0; i < self->size; i++) {
        fullest = wm_max(fullest, self->bins[i]);
        used = self->bins[i] ? i + 1 : used;
    }
    for (size_t i = 0; i < used; i++) {
        digits[i] = digit(sqrt((double)self->bins[i] / (double)fullest));
    }
}

static void spell_cells(const picture *self, axis rows, axis columns, char *digits, double range[2])
{
    double heats[MOST_SIDE * MOST_SIDE];
    size_t count = 0;
    range[0] = HUGE_VAL;
    range[1] = 0;
    for (uint64_t down = 0; down < rows.bands; down++) {
        for (uint64_t across = 0; across < columns.bands; across++) {
            double size = band_size(rows, down) * band_size(columns, across);
            heats[count] = sqrt(self->cells[down * MOST_SIDE + across] / size);
            range[0] = fmin(range[0], heats[count]);
            range[1] = fmax(range[1], heats[count++]);
        }
    }
    for (size_t i = 0; i < count; i++) {
        digits[i] = digit((heats[i] - range[0]) / (range[1] - range[0]));
    }
}

static wm_status take(void *context, size_t position, const void *total)
{
    const drawing *job = context;
    const wm_tensor *tensor = job->tensors[position];
    const picture *self = total;
    const histogram *finite = &self->finite;
    if (tensor->dtype == WM_DTYPE_UNKNOWN) {
        wm_warn_of_unknown_values(job->survey, tensor);
        return WM_STATUS_OK;
    }
    char bins[MOST_BINS + 1] = {0};
    char cells[MOST_SIDE * MOST_SIDE + 1] = {0};
    double range[2];
    double squares = 0;
    axis rows;
    axis columns;
    find_axes(tensor, job->side, &rows, &columns);
    spell_bins(finite, bins);
    spell_cells(self, rows, columns, cells, range);
    for (size_t i = 0; i < COUNT_OF(self->cells); i++) {
        squares += self->cells[i];
    }
    double values = (double)wm_max(finite->count, 1);
    double rms = sqrt(squares / values);
    wm_value fields[] = {
        brief(rms),
        brief(finite->least),
        brief(finite->most),
        wm_int_value(finite->exponent),
        whole(finite->first),
        wm_name_value(bins),
        wm_name_value(cells),
        whole(100 * range[0] / rms),
        whole(100 * range[1] / rms),
        job->has_partners ? brief(sqrt(self->own_squares / values)) : whole(0),
        wm_uint_value(self->not_finite),
    };
    wm_value array = wm_array_value(fields, COUNT_OF(fields));
    wm_arena scratch = {0};
    wm_builder json = {.arena = &scratch};
    wm_status status = wm_json_write(&json, &array, false, job->survey->error);
    job->pictures[position] = json.failed ? NULL : wm_arena_string(job->survey->arena, json.items);
    wm_arena_free(&scratch);
    TRY(status);
    TRY_ALLOC(job->pictures[position], job->survey->error);
    return WM_STATUS_OK;
}

wm_status wm_draw_pictures(const wm_survey *survey, const wm_tensor *const *tensors,
                           const wm_tensor *const *partners, size_t count, const char ***pictures,
                           size_t *side)
{
    *side = count <= 16000 ? MOST_SIDE : count <= 48000 ? MOST_SIDE / 2 : MOST_SIDE / 4;
    *pictures = ARENA_ARRAY(survey->arena, const char *, count);
    TRY_ALLOC(*pictures, survey->error);
    drawing job = {survey, tensors, partners != NULL, *side, *pictures};
    return wm_scan_run(survey, &(wm_scan){.tensors = tensors,
                                          .partners = partners,
                                          .count = count,
                                          .summary_size = sizeof(picture),
                                          .summarise = summarise,
                                          .merge = merge,
                                          .take = take,
                                          .context = &job});
}
