/* Loads some of GPT-2's layers, and nothing else, and runs them. The model may be safetensors, a
 * pickle or a GGUF of any precision: opened as standard, they all look the same.
 *
 *     echo 15496 995 | gpt2_layers SRC 0 5 | gpt2_layers SRC 6 11
 *
 * The stage that has layer 0 reads token ids, and the others read hidden states. Each prints a line
 * of hidden states for each token. The stage that has the last layer applies the final norm.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "weightmap.h"

static wm_error error;
static size_t width, heads, tokens;
static float epsilon;

static void require(bool condition, const char *problem)
{
    if (!condition) {
        fprintf(stderr, "gpt2_layers: %s\n", problem);
        exit(1);
    }
}

static float *floats(size_t count)
{
    float *values = calloc(count + 1, sizeof *values);
    require(values, "out of memory");
    return values;
}

/* All of a tensor, or with a `row` from 0 up just that, as F32. */
static float *load(const wm_tensor *tensor, int64_t row)
{
    wm_tensor *part;
    wm_tensor *cast;
    wm_slice slice = {.kind = WM_SLICE_INDEX, .start = row};
    require(!wm_tensor_slice(tensor, &slice, row >= 0, &part, &error), error.message);
    require(!wm_tensor_cast(part, WM_DTYPE_F32, 0, &cast, &error), error.message);
    float *values = floats((size_t)wm_tensor_value_count(cast));
    require(!wm_tensor_read(cast, values, (size_t)wm_tensor_bytes(cast), NULL, &error),
            error.message);
    wm_tensor_release(cast);
    wm_tensor_release(part);
    return values;
}

static const wm_tensor *member(const wm_layer *layer, const char *module, const char *kind)
{
    char name[64];
    snprintf(name, sizeof name, "%s.%s", module, kind);
    return wm_layer_find(layer, name);
}

static float dot(const float *a, const float *b, size_t count)
{
    float sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += a[i] * b[i];
    }
    return sum;
}

static float *normalise(const wm_layer *layer, const char *module, const float *x)
{
    float *gain = load(member(layer, module, "weight"), -1);
    float *bias = load(member(layer, module, "bias"), -1);
    float *y = floats(tokens * width);
    for (float *row = y; row < y + tokens * width; row += width, x += width) {
        float mean = 0;
        for (size_t i = 0; i < width; i++) {
            mean += x[i] / (float)width;
        }
        for (size_t i = 0; i < width; i++) {
            row[i] = x[i] - mean;
        }
        float scale = 1 / sqrtf(dot(row, row, width) / (float)width + epsilon);
        for (size_t i = 0; i < width; i++) {
            row[i] = row[i] * scale * gain[i] + bias[i];
        }
    }
    free(gain);
    free(bias);
    return y;
}

/* Adds to y, or with NULL makes it, and frees x. A weight is [outputs, inputs] in every format. */
static float *project(const wm_layer *layer, const char *module, float *x, float *y)
{
    const wm_tensor *tensor = member(layer, module, "weight");
    float *weight = load(tensor, -1);
    float *bias = load(member(layer, module, "bias"), -1);
    size_t outputs = (size_t)wm_tensor_shape(tensor)[0];
    size_t inputs = (size_t)wm_tensor_shape(tensor)[1];
    y = y ? y : floats(tokens * outputs);
    for (size_t i = 0; i < tokens * outputs; i++) {
        size_t row = i % outputs;
        y[i] += dot(weight + row * inputs, x + i / outputs * inputs, inputs) + bias[row];
    }
    free(weight);
    free(bias);
    free(x);
    return y;
}

/* Each token has its query, key and value side by side. This frees them. */
static float *attend(float *qkv)
{
    size_t size = width / heads;
    float *y = floats(tokens * width);
    float *scores = floats(tokens);
    for (size_t i = 0; i < tokens * heads; i++) {
        size_t token = i / heads;
        const float *head = qkv + i % heads * size;
        float most = -INFINITY;
        float total = 0;
        for (size_t t = 0; t <= token; t++) {
            scores[t] = dot(head + token * 3 * width, head + (t * 3 + 1) * width, size);
            most = fmaxf(most, scores[t]);
        }
        for (size_t t = 0; t <= token; t++) {
            scores[t] = expf((scores[t] - most) / sqrtf((float)size));
            total += scores[t];
        }
        for (size_t j = 0; j < (token + 1) * size; j++) {
            y[i * size + j % size] +=
                scores[j / size] / total * head[(j / size * 3 + 2) * width + j % size];
        }
    }
    free(scores);
    free(qkv);
    return y;
}

static void run_layer(const wm_layer *layer, float *x)
{
    float *qkv = project(layer, "attn_qkv", normalise(layer, "attn_norm", x), NULL);
    project(layer, "attn_output", attend(qkv), x);
    float *up = project(layer, "ffn_up", normalise(layer, "ffn_norm", x), NULL);
    for (size_t i = 0; i < tokens * wm_tensor_value_count(member(layer, "ffn_up", "bias")); i++) {
        up[i] *= (1 + tanhf(0.7978846F * up[i] * (1 + 0.044715F * up[i] * up[i]))) / 2;
    }
    project(layer, "ffn_down", up, x);
}

/* Of the embeddings, this loads only the rows that it needs. */
static float *read_input(const wm_model *model, bool has_ids, size_t context)
{
    float *x = floats(context * width);
    char word[32];
    size_t count = 0;
    while (scanf("%31s", word) == 1) {
        require(count < context * width, "the input is longer than the context");
        if (!has_ids) {
            x[count++] = strtof(word, NULL);
            continue;
        }
        int64_t id = (int64_t)(strtoul(word, NULL, 10) & INT32_MAX);
        float *token = load(wm_model_find(model, "token_embd.weight"), id);
        float *place = load(wm_model_find(model, "position_embd.weight"), (int64_t)(count / width));
        for (size_t i = 0; i < width; i++) {
            x[count++] = token[i] + place[i];
        }
        free(token);
        free(place);
    }
    tokens = count ? count / width : 0;
    return x;
}

int main(int argc, char **argv)
{
    require(argc == 4, "usage: gpt2_layers SRC FIRST LAST");
    size_t first = strtoul(argv[2], NULL, 10);
    size_t last = strtoul(argv[3], NULL, 10);
    wm_open_options options = {.struct_size = sizeof options, .flags = WM_OPEN_STANDARD};
    wm_model *model;
    wm_report *report;
    wm_layers *layers;
    require(!wm_model_open(argv[1], &options, &model, &error), error.message);
    require(!wm_model_config(model, &report, &error), error.message);
    require(!wm_layers_find(model, NULL, &layers, &error), error.message);
    const wm_value *config = wm_value_find(wm_report_value(report), "config");
    width = (size_t)wm_value_uint(wm_value_find(config, "n_embd"));
    heads = (size_t)wm_value_uint(wm_value_find(config, "n_head"));
    epsilon = (float)wm_value_float(wm_value_find(config, "layer_norm_epsilon"));
    require(width && heads && last < wm_layers_count(layers), "no GPT-2 with those layers");

    float *x =
        read_input(model, !first, (size_t)wm_value_uint(wm_value_find(config, "n_positions")));
    for (size_t i = first; i <= last; i++) {
        run_layer(wm_layers_get(layers, i), x);
    }
    if (last + 1 == wm_layers_count(layers)) {
        float *normalised = normalise(wm_layers_rest(layers), "output_norm", x);
        free(x);
        x = normalised;
    }
    for (size_t i = 0; i < tokens * width; i++) {
        printf("%.9g%c", (double)x[i], (i + 1) % width ? ' ' : '\n');
    }
    free(x);
    wm_layers_release(layers);
    wm_report_release(report);
    wm_model_release(model);
    return 0;
}
