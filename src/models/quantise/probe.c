/* A probe's access to the tensors at hand. */
#include "quantise/probe.h"

#include <stdio.h>

const wm_tensor *wm_probe_find(const wm_probe *self, const char *module, const char *kind)
{
    char name[300];
    snprintf(name, sizeof name, "%.*s%s.%s", TEXT_ARGS(self->prefix), module, kind);
    const wm_tensor *tensor = wm_catalog_find(self->catalog, wm_text_of(name));
    return tensor && tensor->rank && tensor->bytes ? tensor : NULL;
}

float wm_probe_key(const wm_probe *self, const char *key, float usually)
{
    double value = wm_value_float(wm_config_key(&self->config, key));
    return value > 0 && value < 1e9 ? (float)value : usually;
}

wm_status wm_probe_copy(wm_probe *self, wm_signal signal, wm_signal *copy)
{
    TRY(wm_new_signal(&self->scratch, signal.width, copy, self->error));
    memcpy(copy->channels, signal.channels, signal.width * sizeof *signal.channels);
    return WM_STATUS_OK;
}

/* A vector that is shorter than the signal serves each head in turn. */
static wm_status combine(wm_probe *self, const wm_tensor *vector, wm_signal signal, bool adds)
{
    float *values;
    if (!vector || signal.width % wm_tensor_value_count(vector)) {
        return WM_STATUS_OK;
    }
    size_t count = (size_t)wm_tensor_value_count(vector);
    TRY(wm_load_floats(&self->scratch, vector, NULL, &values, self->error));
    for (size_t i = 0; i < signal.width; i++) {
        float value = values[i % count];
        for (size_t t = 0; t < WM_BATCH; t++) {
            signal.channels[i][t] =
                adds ? signal.channels[i][t] + value : signal.channels[i][t] * value;
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_probe_norm(wm_probe *self, const char *module, wm_signal signal)
{
    const wm_tensor *gains = wm_probe_find(self, module, "weight");
    if (!gains || !signal.channels || signal.width % wm_tensor_value_count(gains)) {
        return WM_STATUS_OK;
    }
    wm_normalise(signal, (size_t)gains->shape[gains->rank - 1], self->centres, self->epsilon);
    TRY(combine(self, gains, signal, false));
    return combine(self, wm_probe_find(self, module, "bias"), signal, true);
}

static bool takes(const wm_tensor *matrix, wm_signal in)
{
    return matrix && in.channels && matrix->rank >= 2 &&
           (uint64_t)matrix->shape[matrix->rank - 1] == in.width;
}

static wm_status make_guide(wm_probe *self, wm_signal in, wm_detail detail, wm_guide *guide)
{
    float *values = ARENA_ARRAY(&self->scratch, float, (1 + WM_DIRECTIONS) * in.width);
    TRY_ALLOC(values, self->error);
    if (self->has_diverged) {
        detail = WM_DETAIL_SIZES;
    }
    wm_summarise(in, detail, values);
    TRY(wm_keep_floats(self->catalog, values, 1, in.width, &guide->importance, self->error));
    if (detail == WM_DETAIL_SIZES) {
        return WM_STATUS_OK;
    }
    return wm_keep_floats(self->catalog, values + in.width, WM_DIRECTIONS, in.width,
                          &guide->directions, self->error);
}

wm_status wm_probe_note(wm_probe *self, const char *const *modules, wm_signal in, wm_detail detail)
{
    wm_guide guide = {0};
    for (; *modules; modules++) {
        const wm_tensor *matrix = wm_probe_find(self, *modules, "weight");
        if (!takes(matrix, in)) {
            continue;
        }
        if (!guide.importance) {
            TRY(make_guide(self, in, detail, &guide));
        }
        self->guides[wm_catalog_position(self->catalog, wm_tensor_text(matrix))] = guide;
    }
    return WM_STATUS_OK;
}

wm_status wm_probe_apply(wm_probe *self, const char *module, wm_signal in, wm_signal *out)
{
    const wm_tensor *matrix = wm_probe_find(self, module, "weight");
    *out = (wm_signal){0};
    if (!takes(matrix, in) || matrix->rank != 2 || matrix->shape[0] > WM_WIDEST_SIGNAL) {
        return WM_STATUS_OK;
    }
    TRY(wm_new_signal(&self->scratch, (size_t)matrix->shape[0], out, self->error));
    TRY(wm_project(&self->scratch, matrix, in, *out, self->options.threads, self->error));
    return combine(self, wm_probe_find(self, module, "bias"), *out, true);
}
