/* Parses the step in a name completely, or not at all: a partial parse would misorder steps. */
#include "zarr/steps.h"

#include "base/checked.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

static const char *location_of(const wm_zarr_dataset *dataset, size_t checkpoint)
{
    const char *location = dataset->checkpoints.items[checkpoint]->settings.location;
    return location ? location : "";
}

static size_t skip_digits_back(const char *text, size_t end)
{
    while (end && wm_is_digit(text[end - 1])) {
        end--;
    }
    return end;
}

/* The start of the number in which the locations first differ. */
static size_t find_number(const wm_zarr_dataset *dataset)
{
    const char *first = location_of(dataset, 0);
    size_t common = strlen(first);
    for (size_t i = 1; i < dataset->checkpoints.count; i++) {
        size_t same = 0;
        while (same < common && first[same] == location_of(dataset, i)[same]) {
            same++;
        }
        common = same;
    }
    size_t start = skip_digits_back(first, common);
    if (start > 1 && strchr(".,e", first[start - 1]) && wm_is_digit(first[start - 2])) {
        start = skip_digits_back(first, start - 1);
    }
    return start;
}

/* The power of ten that a suffix stands for, or 0. */
static size_t exponent_of(wm_text suffix)
{
    static const char *const suffixes[] = {"kK", "M", "BG", "T"};
    for (size_t i = 0; suffix.size == 1 && i < COUNT_OF(suffixes); i++) {
        if (strchr(suffixes[i], *suffix.data)) {
            return 3 * (i + 1);
        }
    }
    return 0;
}

/* An exponent, or another group of three digits. */
static bool number_goes_on(const char *rest)
{
    size_t digits = *rest ? strspn(rest + 1, "0123456789") : 0;
    return (*rest == 'e' && digits) || ((*rest == ',' || *rest == '_') && digits == 3);
}

/* *unit gets any other letters that follow the number. */
static bool read_number(const char *at, uint64_t *number, wm_text *unit)
{
    if (!wm_parse_digits(&at, number)) {
        return false;
    }
    wm_text fraction = {at + 1, *at == '.' ? strspn(at + 1, "0123456789") : 0};
    at += fraction.size ? fraction.size + 1 : 0;
    *unit = (wm_text){at, strspn(at, LETTERS)};
    size_t exponent = exponent_of(*unit);
    unit->size = exponent ? 0 : unit->size;
    for (size_t place = 0; place < wm_max(exponent, fraction.size); place++) {
        uint64_t digit = place < fraction.size ? (uint64_t)(fraction.data[place] - '0') : 0;
        if (place >= exponent ? digit != 0 : *number > (INT64_MAX - digit) / 10) {
            return false;
        }
        *number = place < exponent ? *number * 10 + digit : *number;
    }
    return !number_goes_on(at);
}

bool wm_zarr_read_steps(const wm_zarr_dataset *dataset, int64_t *steps)
{
    const char *first = location_of(dataset, 0);
    size_t start = find_number(dataset);
    /* A location on the Hub has its commit, which only looks like a number. */
    if (wm_starts_with(first, "hf://") && start && first[start - 1] == '@') {
        return false;
    }
    wm_text common_unit = {"", 0};
    for (size_t i = 0; i < dataset->checkpoints.count; i++) {
        uint64_t number;
        wm_text unit;
        if (!read_number(location_of(dataset, i) + start, &number, &unit) ||
            (i && !wm_text_equal(unit, common_unit))) {
            return false;
        }
        common_unit = unit;
        steps[i] = (int64_t)number;
        for (size_t j = 0; j < i; j++) {
            if (steps[j] == steps[i]) {
                return false;
            }
        }
    }
    return true;
}
