/* Operations that treat each token by itself. A lane is a token, so no sum crosses lanes, and the
 * compiler may vectorise them as it likes. */
#include "eval/functions.h"
#include "eval/pass.h"

typedef struct operands operands;

/* On one panel of each of the two activations. */
typedef void (*panel_fn)(const operands *self, wm_lanes *restrict x, wm_lanes *restrict y);

struct operands {
    panel_fn run;
    wm_activations x;
    wm_activations y;
    float number;
    size_t group;
    const float *weights;
    const float *biases;
    bool subtracts_mean;
    wm_activation activation;
};

static void run_panel(const void *context, size_t panel, unsigned worker)
{
    const operands *self = context;
    (void)worker;
    self->run(self, wm_panel_of(self->x, panel), self->y.data ? wm_panel_of(self->y, panel) : NULL);
}

static void run(wm_pass *pass, operands job)
{
    wm_for_each(pass, job.x.panels, run_panel, &job);
}

/* A statement on each value, which is x[i][t]. */
#define EACH_VALUE(statement)                    \
    for (size_t i = 0; i < self->x.width; i++) { \
        for (size_t t = 0; t < WM_PANEL; t++) {  \
            statement;                           \
        }                                        \
    }

/* ---- Arithmetic ---- */

static void assign(const operands *self, wm_lanes *restrict x, wm_lanes *restrict y)
{
    memcpy(x, y, self->x.width * sizeof *x);
}

void wm_assign(wm_pass *self, wm_activations x, wm_activations y)
{
    run(self, (operands){.run = assign, .x = x, .y = y});
}

wm_activations wm_copy_of(wm_pass *self, wm_activations x)
{
    wm_activations copy = wm_new_activations(self, x.panels, x.width);
    wm_assign(self, copy, x);
    return copy;
}

static void take_halves(const operands *self, wm_lanes *restrict x, wm_lanes *restrict y)
{
    for (size_t at = 0; at < self->x.width; at += self->group) {
        memcpy(x + at, y + 2 * at, self->group * sizeof *x);
    }
}

wm_activations wm_take_halves(wm_pass *self, wm_activations x, size_t size, size_t half)
{
    wm_activations taken = wm_new_activations(self, x.panels, x.width / 2);
    wm_activations from = wm_channels(x, half * size, x.width - size);
    run(self, (operands){.run = take_halves, .x = taken, .y = from, .group = size});
    return taken;
}

static void add_scaled(const operands *self, wm_lanes *restrict x, wm_lanes *restrict y)
{
    const float scale = self->number;
    EACH_VALUE(x[i][t] += scale * y[i][t])
}

void wm_add_scaled(wm_pass *self, wm_activations x, wm_activations y, double scale)
{
    run(self,
        (operands){.run = add_scaled, .x = x, .y = y, .number = scale != 0 ? (float)scale : 1});
}

static void multiply(const operands *self, wm_lanes *restrict x, wm_lanes *restrict y)
{
    const size_t step = self->y.width > 1;
    EACH_VALUE(x[i][t] *= y[i * step][t])
}

void wm_multiply_by(wm_pass *self, wm_activations x, wm_activations y)
{
    run(self, (operands){.run = multiply, .x = x, .y = y});
}

static void affine(const operands *self, wm_lanes *restrict x, wm_lanes *restrict y)
{
    (void)y;
    for (size_t i = 0; i < self->x.width; i++) {
        float weight = self->weights ? self->weights[i % self->group] : 1;
        float bias = self->biases ? self->biases[i % self->group] : 0;
        for (size_t t = 0; t < WM_PANEL; t++) {
            x[i][t] = x[i][t] * weight + bias;
        }
    }
}

void wm_affine(wm_pass *self, wm_activations x, const float *weights, const float *biases,
               size_t period)
{
    run(self,
        (operands){.run = affine, .x = x, .group = period, .weights = weights, .biases = biases});
}

void wm_scale_by(wm_pass *self, wm_activations x, double scale)
{
    if (scale != 0) {
        wm_affine(self, x, &(float){(float)scale}, NULL, 1);
    }
}

/* ---- Norms ---- */

static void norm_group(wm_lanes *restrict x, size_t size, bool subtracts_mean, float epsilon)
{
    wm_lanes mean = {0};
    wm_lanes factor = {0};
    for (size_t i = 0; subtracts_mean && i < size; i++) {
        for (size_t t = 0; t < WM_PANEL; t++) {
            mean[t] += x[i][t] / (float)size;
        }
    }
    for (size_t i = 0; i < size; i++) {
        for (size_t t = 0; t < WM_PANEL; t++) {
            factor[t] += (x[i][t] - mean[t]) * (x[i][t] - mean[t]);
        }
    }
    for (size_t t = 0; t < WM_PANEL; t++) {
        factor[t] = 1 / sqrtf(factor[t] / (float)size + epsilon);
    }
    for (size_t i = 0; i < size; i++) {
        for (size_t t = 0; t < WM_PANEL; t++) {
            x[i][t] = (x[i][t] - mean[t]) * factor[t];
        }
    }
}

static void norm(const operands *self, wm_lanes *restrict x, wm_lanes *restrict y)
{
    for (size_t first = 0; first + self->group <= self->x.width; first += self->group) {
        norm_group(x + first, self->group, self->subtracts_mean, self->number);
    }
    if (self->weights) {
        affine(self, x, y);
    }
}

static operands norm_operands(const wm_pass *self, wm_activations x, size_t group, double epsilon)
{
    return (operands){.run = norm,
                      .x = x,
                      .number = (float)epsilon,
                      .group = group,
                      .subtracts_mean = self->hp->norm == WM_LAYER_NORM};
}

void wm_unit_norm(wm_pass *self, wm_activations x, size_t group, double epsilon)
{
    run(self, norm_operands(self, x, group, epsilon));
}

void wm_norm(wm_pass *self, const char *module, wm_activations x, size_t group)
{
    size_t depth = self->depth;
    operands job = norm_operands(self, x, group, self->hp->norm_eps);
    job.weights = wm_load_weight(self, module, group);
    job.biases = wm_load_bias(self, module, group);
    run(self, job);
    self->depth = depth;
}

wm_activations wm_normed(wm_pass *self, const char *module, wm_activations x)
{
    wm_activations copy = wm_copy_of(self, x);
    wm_norm(self, module, copy, x.width);
    return copy;
}

/* ---- Activations ---- */

static float gelu_tanh(float x)
{
    return x * wm_sigmoid(1.59576912F * (x + 0.044715F * x * x * x));
}

static float at_least(float x, float least)
{
    return x < least ? least : x;
}

static float at_most(float x, float most)
{
    return x > most ? most : x;
}

static void activate(const operands *self, wm_lanes *restrict x, wm_lanes *restrict up)
{
    switch (self->activation) {
    case WM_GELU:
        EACH_VALUE(x[i][t] *= (float)(0.5 + 0.5 * erf((double)x[i][t] * 0.7071067811865476)))
        break;
    case WM_GELU_TANH:
        EACH_VALUE(x[i][t] = gelu_tanh(x[i][t]))
        break;
    case WM_QUICK_GELU:
        EACH_VALUE(x[i][t] *= wm_sigmoid(1.702F * x[i][t]))
        break;
    case WM_RELU:
        EACH_VALUE(x[i][t] = at_least(x[i][t], 0))
        break;
    case WM_RELU_SQUARED:
        EACH_VALUE(x[i][t] *= at_least(x[i][t], 0))
        break;
    case WM_CLAMPED_SWIGLU:
        EACH_VALUE(x[i][t] = at_most(x[i][t], 7) * wm_sigmoid(1.702F * at_most(x[i][t], 7)))
        break;
    default:
        EACH_VALUE(x[i][t] *= wm_sigmoid(x[i][t]))
    }
    if (up && self->activation == WM_CLAMPED_SWIGLU) {
        EACH_VALUE(x[i][t] *= at_most(at_least(up[i][t], -7), 7) + 1)
    } else if (up) {
        EACH_VALUE(x[i][t] *= up[i][t])
    }
}

void wm_apply_gate(wm_pass *self, wm_activations gate, wm_activations up, wm_activation activation)
{
    if (!self->status && activation == WM_UNKNOWN_ACTIVATION) {
        self->status = FAIL(self->error, WM_ERR_UNSUPPORTED,
                            "%s has an activation that weightmap cannot run. Compare the weights "
                            "with 'weightmap diff'.",
                            self->network->config.file);
    }
    run(self, (operands){.run = activate, .x = gate, .y = up, .activation = activation});
}

void wm_activate(wm_pass *self, wm_activations x, wm_activation activation)
{
    wm_apply_gate(self, x, (wm_activations){0}, activation);
}

static void sigmoid(const operands *self, wm_lanes *restrict x, wm_lanes *restrict y)
{
    (void)y;
    EACH_VALUE(x[i][t] = wm_sigmoid(x[i][t]))
}

void wm_apply_sigmoid(wm_pass *self, wm_activations x)
{
    run(self, (operands){.run = sigmoid, .x = x});
}

static void soft_cap(const operands *self, wm_lanes *restrict x, wm_lanes *restrict y)
{
    const float cap = self->number;
    (void)y;
    EACH_VALUE(x[i][t] = cap * wm_tanh(x[i][t] / cap))
}

void wm_apply_soft_cap(wm_pass *self, wm_activations x, double cap)
{
    if (cap != 0) {
        run(self, (operands){.run = soft_cap, .x = x, .number = (float)cap});
    }
}
