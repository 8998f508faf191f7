/* What an engine uses: the standard view, the config, and their helpers. */
#include "fixtures.h"

static const wm_model *open_llama(uint32_t flags)
{
    return open_in(wm_local_store(), CORPUS "/../models/llama", flags);
}

static void a_layer_has_its_standard_names(void)
{
    const wm_model *model = open_llama(WM_OPEN_STANDARD);
    wm_layers *layers;
    CHECK_OK(wm_layers_find(model, NULL, &layers, &last_error));
    const wm_layer *layer = wm_layers_get(layers, 0);
    CHECK_STRING(wm_tensor_name(wm_layer_find(layer, "ffn_up.weight")), "blk.0.ffn_up.weight");
    CHECK(wm_layer_find(wm_layers_rest(layers), "output_norm.weight"));
    CHECK(!wm_layer_find(layer, "ffn_up") && !wm_layer_find(layer, NULL));
    CHECK(!wm_layer_find(NULL, "ffn_up.weight"));
    wm_layers_release(layers);
}

static void a_transposed_view_has_the_axes_in_reverse(void)
{
    const wm_tensor *tensor =
        tensor_in_memory("F32", (int64_t[]){2, 3, 4}, 3, counting_floats(24), 96);
    wm_tensor *view;
    CHECK_OK(wm_tensor_transpose(tensor, &view, &last_error));
    CHECK(wm_tensor_shape(view)[0] == 4 && wm_tensor_shape(view)[2] == 2);
    const uint8_t *values = read_all(view, NULL);
    CHECK(float_at(values, 1) == 12 && float_at(values, 2) == 4 && float_at(values, 6) == 1);
    wm_tensor_release(view);
    CHECK_FAILS(wm_tensor_transpose(NULL, &view, &last_error), WM_ERR_ARGUMENT, "the tensor");
    CHECK_FAILS(wm_tensor_transpose(tensor, NULL, &last_error), WM_ERR_ARGUMENT, "the view");
    tensor = tensor_in_memory("F4", (int64_t[]){2, 2}, 2, "ab", 2);
    CHECK_FAILS(wm_tensor_transpose(tensor, &view, &last_error), WM_ERR_ARGUMENT, "Cast it first");
}

static void a_report_is_given_as_json(void)
{
    wm_report *report;
    size_t size;
    CHECK_FAILS(wm_model_config(NULL, &report, &last_error), WM_ERR_ARGUMENT, "the model");
    CHECK_OK(wm_model_config(open_llama(0), &report, &last_error));
    const wm_value *value = wm_report_value(report);
    CHECK_OK(wm_value_json(value, NULL, 0, &size, &last_error));
    char *text = memory_for(size);
    CHECK_FAILS(wm_value_json(value, text, size - 1, &size, &last_error), WM_ERR_ARGUMENT, "takes");
    CHECK_OK(wm_value_json(value, text, size, &size, &last_error));
    CHECK_EQUAL(strlen(text) + 1, size);
    CHECK(strstr(text, "\"family\":") && strstr(text, "\"llama\"") && text[size - 2] == '}');
    CHECK_FAILS(wm_value_json(NULL, text, size, &size, &last_error), WM_ERR_ARGUMENT, "the value");
    CHECK_FAILS(wm_value_json(value, text, size, NULL, &last_error), WM_ERR_ARGUMENT, "the size");
    wm_report_release(report);
}

void run_tests(void)
{
    RUN(a_layer_has_its_standard_names);
    RUN(a_transposed_view_has_the_axes_in_reverse);
    RUN(a_report_is_given_as_json);
}
