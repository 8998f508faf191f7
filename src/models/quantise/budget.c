/* A tensor's loss is its sensitivity times its type's noise, and losses add up. By Lagrangian
 * relaxation, each tensor takes the type that minimises loss + lambda * bytes. Lambda is bisected
 * until the total fits, and the remaining bytes go greedily to the best upgrades. */
#include "quantise/budget.h"

#include <math.h>

#include "base/checked.h"
#include "catalog/layer_name.h"
#include "dtype/grids.h"
#include "family/roles.h"
#include "quantise/importance.h"

/* The mean squared error that the searches leave in normally distributed values of variance 1. The
 * IQ2 types do worse than that where importance is uneven, so theirs is what gives their measured
 * divergence beside Q2_K's. */
static const struct {
    wm_dtype dtype;
    double noise;
} types[] = {
    {WM_DTYPE_IQ2_XXS, 0.2},  {WM_DTYPE_IQ2_XS, 0.15},   {WM_DTYPE_IQ2_S, 0.115},
    {WM_DTYPE_Q2_K, 0.068},   {WM_DTYPE_IQ3_XXS, 0.032}, {WM_DTYPE_IQ3_S, 0.017},
    {WM_DTYPE_Q3_K, 0.0207},  {WM_DTYPE_IQ4_XS, 0.0055}, {WM_DTYPE_IQ4_NL, 0.0054},
    {WM_DTYPE_Q4_K, 0.0049},  {WM_DTYPE_Q4_1, 0.0048},   {WM_DTYPE_Q5_0, 0.0016},
    {WM_DTYPE_Q5_K, 0.00122}, {WM_DTYPE_Q5_1, 0.00111},  {WM_DTYPE_Q6_K, 0.00028},
    {WM_DTYPE_Q8_0, 0.00003},
};

/* The relative KL divergence from equal noise in all matrices of one kind. It is from the Fisher
 * information of GPT-2 and SmolLM2, and is assumed to hold at any model size. */
static const double sensitivities[] = {
    [WM_MATRIX_OTHER] = 8,  [WM_MATRIX_TOKENS] = 4,  [WM_MATRIX_QUERY] = 4, [WM_MATRIX_KEY] = 5,
    [WM_MATRIX_VALUE] = 13, [WM_MATRIX_OUTPUT] = 6,  [WM_MATRIX_GATE] = 14, [WM_MATRIX_UP] = 20,
    [WM_MATRIX_DOWN] = 20,  [WM_MATRIX_LOGITS] = 30,
};

enum {
    BISECTION_STEPS = 64,
    GREEDY_STEPS = 256
};

typedef struct allocation {
    const wm_catalog *catalog;
    double *sensitivity; /* by position; zero for a tensor that is not free */
    wm_dtype *defaults;
    wm_dtype *dtypes;
    const wm_tensor *head;
} allocation;

uint64_t wm_padded_bytes(const wm_tensor *tensor, wm_dtype dtype)
{
    const wm_dtype_info *type = &wm_dtypes[dtype];
    if (dtype == tensor->dtype) {
        return wm_round_up(tensor->bytes, 32);
    }
    return wm_round_up(wm_tensor_value_count(tensor) / type->block_values * type->block_bytes, 32);
}

/* The feed-forward blocks at both ends of a stack matter more than those in the middle. */
static double depth_factor(wm_matrix_kind matrix_kind, uint64_t layer, uint64_t layers)
{
    if (matrix_kind < WM_MATRIX_OUTPUT || layers < 4) {
        return 1;
    }
    if (layer == 0) {
        return 2.2;
    }
    if (layer == layers - 1) {
        return matrix_kind == WM_MATRIX_OUTPUT ? 1 : 4;
    }
    double from_middle = 2 * (double)layer / (double)(layers - 1) - 1;
    return 0.6 + 0.7 * from_middle * from_middle;
}

static double sensitivity_of(const wm_catalog *catalog, const wm_tensor *tensor, uint64_t layers)
{
    wm_matrix_kind matrix_kind = wm_standard_purpose(tensor->name).matrix_kind;
    wm_layer_name_parts parts;
    if (matrix_kind == WM_MATRIX_TOKENS && tensor == wm_find_head(catalog)) {
        return sensitivities[WM_MATRIX_TOKENS] + sensitivities[WM_MATRIX_LOGITS];
    }
    /* GPT-2 and SmolLM2 tie their heads. Pythia's untied head is far more sensitive. */
    if (matrix_kind == WM_MATRIX_LOGITS) {
        return 6 * sensitivities[matrix_kind];
    }
    if (!wm_parse_layer_name(tensor->name, NULL, &parts)) {
        return sensitivities[matrix_kind];
    }
    double sensitivity = sensitivities[matrix_kind];
    if (strstr(tensor->name, "_qkv.")) {
        sensitivity += sensitivities[WM_MATRIX_QUERY] + sensitivities[WM_MATRIX_KEY];
    }
    return sensitivity * depth_factor(matrix_kind, parts.number, layers) / (double)layers;
}

/* Puts measurements in the place of guesses, on the guesses' scale. */
static void use_measurements(const allocation *self, const double *measured)
{
    double guessed_total = 0;
    double measured_total = 0;
    for (size_t i = 0; i < self->catalog->entries.count; i++) {
        if (self->sensitivity[i] > 0 && measured[i] > 0) {
            guessed_total += self->sensitivity[i];
            measured_total += measured[i];
        }
    }
    for (size_t i = 0; isfinite(measured_total) && i < self->catalog->entries.count; i++) {
        const wm_tensor *tensor = self->catalog->entries.items[i].tensor;
        if (self->sensitivity[i] > 0 && measured[i] > 0) {
            self->sensitivity[i] = measured[i] * guessed_total / measured_total;
            /* A tied head was measured only as a head. */
            if (wm_standard_purpose(tensor->name).matrix_kind == WM_MATRIX_TOKENS) {
                self->sensitivity[i] += sensitivities[WM_MATRIX_TOKENS];
            }
        }
    }
}

static double noise_of(wm_dtype dtype)
{
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (types[i].dtype == dtype) {
            return types[i].noise;
        }
    }
    return 0;
}

/* The candidates are the types above, and then the tensor's default type. A few columns of a head
 * matter far more than the rest, and a codebook cannot favour them enough. */
static wm_dtype candidate(const allocation *self, size_t position, size_t number)
{
    const wm_tensor *tensor = self->catalog->entries.items[position].tensor;
    if (number == COUNT_OF(types)) {
        return self->defaults[position];
    }
    wm_dtype dtype = types[number].dtype;
    bool fits = tensor->shape[tensor->rank - 1] % wm_dtypes[dtype].block_values == 0;
    bool suits = tensor != self->head || !wm_codebook_grid_of(dtype);
    return fits && suits ? dtype : self->defaults[position];
}

static uint64_t bytes_of(const allocation *self, size_t position, wm_dtype dtype)
{
    return wm_padded_bytes(self->catalog->entries.items[position].tensor, dtype);
}

/* Keeping the default type adds no loss. */
static double loss_of(const allocation *self, size_t position, wm_dtype dtype)
{
    return dtype == self->defaults[position] ? 0 : self->sensitivity[position] * noise_of(dtype);
}

/* Gives the bytes of all tensors. */
static uint64_t choose_at(const allocation *self, double lambda)
{
    uint64_t total = 0;
    for (size_t i = 0; i < self->catalog->entries.count; i++) {
        double least = INFINITY;
        for (size_t number = 0; self->sensitivity[i] > 0 && number <= COUNT_OF(types); number++) {
            wm_dtype dtype = candidate(self, i, number);
            double cost = loss_of(self, i, dtype) + lambda * (double)bytes_of(self, i, dtype);
            if (cost < least) {
                least = cost;
                self->dtypes[i] = dtype;
            }
        }
        total += bytes_of(self, i, self->dtypes[i]);
    }
    return total;
}

/* Gives the bytes that it spent. */
static uint64_t apply_best_upgrade(const allocation *self, uint64_t left)
{
    double best = 0;
    size_t position = 0;
    wm_dtype better = WM_DTYPE_UNKNOWN;
    uint64_t spent = 0;
    for (size_t i = 0; i < self->catalog->entries.count; i++) {
        for (size_t number = 0; self->sensitivity[i] > 0 && number <= COUNT_OF(types); number++) {
            wm_dtype dtype = candidate(self, i, number);
            uint64_t more = bytes_of(self, i, dtype) - bytes_of(self, i, self->dtypes[i]);
            double gain = loss_of(self, i, self->dtypes[i]) - loss_of(self, i, dtype);
            if (more && more <= left && gain / (double)more > best) {
                best = gain / (double)more;
                position = i;
                better = dtype;
                spent = more;
            }
        }
    }
    if (better) {
        self->dtypes[position] = better;
    }
    return spent;
}

wm_status wm_fit_size_budget(const wm_catalog *catalog, const bool *is_free, const double *measured,
                             uint64_t budget, wm_dtype *dtypes, wm_error *error)
{
    size_t count = catalog->entries.count;
    allocation self = {catalog, ARENA_ARRAY(catalog->arena, double, count),
                       wm_arena_copy(catalog->arena, dtypes, count * sizeof *dtypes), dtypes,
                       wm_find_head(catalog)};
    TRY_ALLOC(self.sensitivity && self.defaults, error);
    uint64_t layers = 1;
    for (size_t i = 0; i < count; i++) {
        wm_layer_name_parts parts;
        if (wm_parse_layer_name(catalog->entries.items[i].tensor->name, NULL, &parts)) {
            layers = wm_max(layers, parts.number + 1);
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (is_free[i]) {
            self.sensitivity[i] = sensitivity_of(catalog, catalog->entries.items[i].tensor, layers);
        }
    }
    if (measured) {
        use_measurements(&self, measured);
    }
    double too_low = 1e-30;
    double enough = 1e3;
    for (int i = 0; i < BISECTION_STEPS; i++) {
        double lambda = sqrt(too_low * enough);
        if (choose_at(&self, lambda) > budget) {
            too_low = lambda;
        } else {
            enough = lambda;
        }
    }
    uint64_t total = choose_at(&self, enough);
    for (int i = 0; i < GREEDY_STEPS && total < budget; i++) {
        uint64_t spent = apply_best_upgrade(&self, budget - total);
        total = spent ? total + spent : budget;
    }
    return WM_STATUS_OK;
}
