/* Slices of composed tensors, through a store that cannot map, within a budget of 1 MiB. The
 * budget is all the scratch memory that the reader has, so a step that outgrew it would fail. */
#include "base/bytes.h"
#include "fixtures.h"

enum {
    OUTPUTS = 1024,
    INPUTS = 4096,
    GROUPS = 32,
    PARTS = 2
};

typedef struct file_builder {
    wm_builder header;
    wm_builder data;
} file_builder;

static void add(file_builder *file, const char *name, const char *dtype, const char *shape,
                const void *data, size_t size)
{
    file->header.arena = &scratch;
    file->data.arena = &scratch;
    wm_builder_format(&file->header,
                      "%s\"%s\":{\"dtype\":\"%s\",\"shape\":[%s],\"data_offsets\":[%zu,%zu]}",
                      file->header.count ? "," : "12345678{", name, dtype, shape, file->data.count,
                      file->data.count + size);
    wm_builder_add(&file->data, data, size);
}

static void save(file_builder *file, const char *folder, const char *name)
{
    wm_builder_string(&file->header, "}");
    wm_store_le(file->header.items, 8, file->header.count - 8);
    wm_builder_add(&file->header, file->data.items, file->data.count);
    write_file_in(folder, name, file->header.items, file->header.count);
}

/* Reads [100:900:2, 1000:3500] and gives the bytes fetched for it. */
static uint64_t check_slice(const char *folder, uint32_t flags, const char *name,
                            float (*expected)(size_t, size_t))
{
    rough_store *store = new_rough_store();
    const wm_tensor *weight = wm_model_find(open_in(&store->store, folder, flags), name);
    CHECK(weight && weight->shape[0] == OUTPUTS && weight->shape[1] == INPUTS);
    wm_tensor *view;
    CHECK_OK(wm_make_slice(&scratch, weight, (wm_slice[]){range(100, 900, 2), range(1000, 3500, 1)},
                           2, &view, &last_error));
    atomic_store(&store->bytes, 0);
    wm_read_options options = {.struct_size = sizeof options, .memory_budget = MIB};
    const uint8_t *got = read_all(view, &options);
    for (size_t i = 0; i < 400 * 2500; i++) {
        CHECK(float_at(got, i) == expected(100 + i / 2500 * 2, 1000 + i % 2500));
    }
    return atomic_load(&store->bytes);
}

static float counted(size_t output, size_t input)
{
    return (float)(output * INPUTS + input);
}

static void a_column_sharded_tensor(void)
{
    const char *folder = temporary_folder();
    size_t width = INPUTS / PARTS;
    uint8_t *data = memory_for(4 * width * OUTPUTS);
    for (size_t part = 0; part < PARTS; part++) {
        for (size_t i = 0; i < width * OUTPUTS; i++) {
            wm_store_float(data + 4 * i, counted(i / width, part * width + i % width));
        }
        file_builder file = {0};
        add(&file, "layers.0.feed_forward.w2.weight", "F32", "1024,2048", data,
            4 * width * OUTPUTS);
        save(&file, folder, part ? "consolidated.01.safetensors" : "consolidated.00.safetensors");
    }
    CHECK_EQUAL(check_slice(folder, 0, "layers.0.feed_forward.w2.weight", counted), 4 * 400 * 2500);
}

static uint32_t code_of(size_t output, size_t input)
{
    return (uint32_t)(output * 7 + input * 3 + input / 11) % 16;
}

static uint32_t zero_of(size_t output, size_t group)
{
    return (uint32_t)(output + group * 5) % 16;
}

static float scale_of(size_t output, size_t group)
{
    return (float)(1 + output + group * OUTPUTS) / 64;
}

static size_t group_of(size_t input)
{
    return input * 13 % GROUPS;
}

static float dequantised(size_t output, size_t input)
{
    size_t group = group_of(input);
    return scale_of(output, group) *
           ((float)code_of(output, input) - (float)zero_of(output, group));
}

static void an_activation_order_gptq_tensor(void)
{
    uint8_t *words = memory_for(OUTPUTS * INPUTS / 2);
    uint8_t *zeros = memory_for(OUTPUTS * GROUPS / 2);
    uint8_t *scales = memory_for(4 * OUTPUTS * GROUPS);
    uint8_t *groups = memory_for(4 * INPUTS);
    for (size_t n = 0; n < OUTPUTS; n++) {
        for (size_t k = 0; k < INPUTS; k++) {
            words[(k / 8 * OUTPUTS + n) * 4 + k % 8 / 2] |= (uint8_t)(code_of(n, k) << (k % 2 * 4));
            wm_store_le(groups + 4 * k, 4, group_of(k));
        }
        for (size_t g = 0; g < GROUPS; g++) {
            zeros[(g * OUTPUTS + n) / 2] |= (uint8_t)((zero_of(n, g) + 15) % 16 << (n % 2 * 4));
            wm_store_float(scales + 4 * (g * OUTPUTS + n), scale_of(n, g));
        }
    }
    file_builder file = {0};
    add(&file, "l.qweight", "I32", "512,1024", words, OUTPUTS * INPUTS / 2);
    add(&file, "l.qzeros", "I32", "32,128", zeros, OUTPUTS * GROUPS / 2);
    add(&file, "l.scales", "F32", "32,1024", scales, 4 * OUTPUTS * GROUPS);
    add(&file, "l.g_idx", "I32", "4096", groups, 4 * INPUTS);
    const char *folder = temporary_folder();
    const char *config = "{\"bits\": 4, \"group_size\": 128, \"desc_act\": true}";
    save(&file, folder, "model.safetensors");
    write_file_in(folder, "quantize_config.json", config, strlen(config));
    CHECK(check_slice(folder, WM_OPEN_DEQUANTIZE, "l.weight", dequantised) < 4 * OUTPUTS * INPUTS);
}

void run_tests(void)
{
    RUN(a_column_sharded_tensor);
    RUN(an_activation_order_gptq_tensor);
}
