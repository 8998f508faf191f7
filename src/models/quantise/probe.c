/* The probe's norms and linear layers, found by name in the current layer. */
#include "quantise/probe.h"

#include <stdio.h>

const wm_tensor *wm_probe_find(const wm_probe *self, const char *module, const char *kind)
{
    char name[300];
    snprintf(name, sizeof name, "%.*s%s.%s", TEXT_ARGS(self->prefix), module, kind);
    const wm_tensor *tensor = wm_catalog_find(self->catalog, wm_text_of(name));
    return tensor && tensor->rank && tensor->bytes ? tensor : NULL;
}

float wm_probe_key(const wm_probe *self, const char *key, float fallback)
{
    double value = wm_value_float(wm_config_key(&self->config, key));
    return value > 0 && value < 1e9 ? (float)value : fallback;
}

wm_status wm_probe_copy(wm_probe *self, wm_batch batch, wm_batch *copy)
{
    TRY(wm_new_batch(&self->scratch, batch.width, copy, self->error));
    memcpy(copy->channels, batch.channels, batch.width * sizeof *batch.channels);
    return WM_STATUS_OK;
}

/* Adds or multiplies by a vector. One narrower than the activations is repeated for each head. */
static wm_status broadcast(wm_probe *self, const wm_tensor *vector, wm_batch batch, bool adds)
{
    float *values;
    if (!vector || batch.width % wm_tensor_value_count(vector)) {
        return WM_STATUS_OK;
    }
    size_t count = (size_t)wm_tensor_value_count(vector);
    TRY(wm_load_floats(&self->scratch, vector, NULL, &values, self->error));
    for (size_t i = 0; i < batch.width; i++) {
        float value = values[i % count];
        for (size_t t = 0; t < WM_BATCH; t++) {
            batch.channels[i][t] =
                adds ? batch.channels[i][t] + value : batch.channels[i][t] * value;
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_probe_norm(wm_probe *self, const char *module, wm_batch batch)
{
    const wm_tensor *weight = wm_probe_find(self, module, "weight");
    if (!weight || !batch.channels || batch.width % wm_tensor_value_count(weight)) {
        return WM_STATUS_OK;
    }
    wm_normalise_batch(batch, (size_t)weight->shape[weight->rank - 1], self->subtracts_mean,
                       self->epsilon);
    TRY(broadcast(self, weight, batch, false));
    return broadcast(self, wm_probe_find(self, module, "bias"), batch, true);
}

static bool fits_input(const wm_tensor *matrix, wm_batch in)
{
    return matrix && in.channels && matrix->rank >= 2 &&
           (uint64_t)matrix->shape[matrix->rank - 1] == in.width;
}

static wm_status make_guide(wm_probe *self, wm_batch in, wm_detail detail, wm_guide *guide)
{
    float *values = ARENA_ARRAY(&self->scratch, float, (1 + WM_DIRECTIONS) * in.width);
    TRY_ALLOC(values, self->error);
    if (self->skipped_block) {
        detail = WM_DETAIL_DIAGONAL;
    }
    wm_summarise_inputs(in, detail, values);
    TRY(wm_tensor_from_floats(self->catalog, values, 1, in.width, &guide->importance, self->error));
    if (detail == WM_DETAIL_DIAGONAL) {
        return WM_STATUS_OK;
    }
    return wm_tensor_from_floats(self->catalog, values + in.width, WM_DIRECTIONS, in.width,
                                 &guide->directions, self->error);
}

wm_status wm_probe_record_inputs(wm_probe *self, const char *const *modules, wm_batch in,
                                 wm_detail detail)
{
    wm_guide guide = {0};
    for (; *modules; modules++) {
        const wm_tensor *matrix = wm_probe_find(self, *modules, "weight");
        if (!fits_input(matrix, in)) {
            continue;
        }
        if (!guide.importance) {
            TRY(make_guide(self, in, detail, &guide));
        }
        self->guides[wm_catalog_position(self->catalog, wm_tensor_text(matrix))] = guide;
    }
    return WM_STATUS_OK;
}

wm_status wm_probe_linear(wm_probe *self, const char *module, wm_batch in, wm_batch *out)
{
    const wm_tensor *matrix = wm_probe_find(self, module, "weight");
    *out = (wm_batch){0};
    if (!fits_input(matrix, in) || matrix->rank != 2 || matrix->shape[0] > WM_MAX_CHANNELS) {
        return WM_STATUS_OK;
    }
    TRY(wm_new_batch(&self->scratch, (size_t)matrix->shape[0], out, self->error));
    TRY(wm_project(&self->scratch, matrix, in, *out, self->options.threads, self->error));
    return broadcast(self, wm_probe_find(self, module, "bias"), *out, true);
}
