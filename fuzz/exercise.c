/* Takes a model through everything that a user could do with it. */
#include <math.h>
#include <stdlib.h>

#include "fuzz.h"
#include "open/open.h"
#include "quantise/importance.h"
#include "syntax/ini.h"
#include "syntax/json.h"
#include "syntax/json_write.h"
#include "zarr/sources.h"

/* Small files can describe huge tensors, which would only make the search slow. */
enum {
    MOST_BYTES = 64 << 10,
    MOST_READ = 6
};

static bool discard(void *context, const void *data, size_t size)
{
    (void)context, (void)data, (void)size;
    return true;
}

static void visit(const wm_value *value)
{
    for (size_t i = 0;
         wm_value_type_of(value) >= WM_VALUE_ARRAY && i < wm_value_count(value) && i < 16; i++) {
        visit(wm_value_item(value, i, NULL));
    }
}

/* Which NaN a sum of two gives depends on the order of its operands. */
static bool same_values(const uint8_t *a, const uint8_t *b, size_t size, wm_dtype dtype)
{
    for (size_t at = 0; dtype == WM_DTYPE_F32 && at < size; at += 4) {
        if (wm_load32(a + at) != wm_load32(b + at) &&
            !(isnan(wm_load_float(a + at)) && isnan(wm_load_float(b + at)))) {
            return false;
        }
    }
    return dtype == WM_DTYPE_F32 || memcmp(a, b, size) == 0;
}

/* The last row must be the end of the whole. */
static void read_two_ways(const wm_tensor *tensor)
{
    size_t size = (size_t)wm_tensor_bytes(tensor);
    uint8_t *whole = malloc(size + 1);
    bool was_read = whole && !wm_tensor_read(tensor, whole, size, NULL, NULL);
    wm_tensor *row = NULL;
    if (was_read &&
        !wm_tensor_slice(tensor, &(wm_slice){.kind = WM_SLICE_INDEX, .start = -1}, 1, &row, NULL)) {
        size_t row_size = (size_t)wm_tensor_bytes(row);
        uint8_t *part = malloc(row_size + 1);

        if (part &&
            (wm_tensor_read(row, part, row_size, NULL, NULL) ||
             !same_values(part, whole + size - row_size, row_size, wm_tensor_dtype(tensor)))) {
            abort();
        }
        free(part);
    }
    wm_tensor_release(row);
    free(whole);
}

static void read_tensors(const wm_model *model)
{
    for (size_t i = 0; i < wm_model_tensor_count(model) && i < MOST_READ; i++) {
        const wm_tensor *tensor = wm_model_tensor(model, i);
        wm_tensor *cast = NULL;
        int64_t offset;
        wm_tensor_offset(tensor, &offset, NULL);
        if (wm_tensor_bytes(tensor) <= MOST_BYTES) {
            read_two_ways(tensor);
            if (!wm_tensor_cast(tensor, WM_DTYPE_F32, 0, &cast, NULL)) {
                read_two_ways(cast);
            }
        }
        wm_tensor_release(cast);
    }
}

/* The jobs that read the files beside the weights. None of them runs the model. */
static void plan_and_translate(const wm_model *model)
{
    const wm_node nodes[] = {{"a", 1000}, {"b", 100000}};
    wm_plan_options plan = {
        .struct_size = sizeof plan, .nodes = nodes, .node_count = 2, .context = 9};
    wm_convert_options convert = {.struct_size = sizeof convert,
                                  .flags = WM_CONVERT_DRY_RUN,
                                  .quant = "Q4_K_M",
                                  .imatrix = "none"};
    wm_convert_options shorten = {.struct_size = sizeof shorten,
                                  .flags = WM_CONVERT_DRY_RUN | WM_CONVERT_KEEP_REST,
                                  .layers = "0"};
    wm_model_plan(model, &plan, NULL, NULL);
    plan.flags = WM_PLAN_FILL | WM_PLAN_LONGEST_CONTEXT;
    wm_model_plan(model, &plan, NULL, NULL);
    wm_model_convert(model, "out.gguf", &convert, NULL, NULL);
    bool is_gguf = strcmp(wm_model_format(model), "gguf") == 0;
    wm_model_convert(model, is_gguf ? "out.gguf" : "out/", &shorten, NULL, NULL);
    convert.quant = convert.imatrix = NULL;
    if (strcmp(wm_model_format(model), "diffusers") == 0) {
        wm_model_convert(model, "out/", &convert, NULL, NULL);
    }
    convert.target = "transformers";
    wm_model_convert(model, "out/", &convert, NULL, NULL);
}

static void run_other_jobs(const wm_model *model)
{
    const wm_destination nowhere = {.receive = discard};
    wm_convert_options convert = {.struct_size = sizeof convert, .flags = WM_CONVERT_DRY_RUN};
    wm_reference_options references = {.struct_size = sizeof references,
                                       .flags = WM_REFERENCES_NESTED,
                                       .chunk_bytes = UINT64_MAX / 2,
                                       .base_url = "/"};
    wm_model_write_page(model, NULL, &nowhere, NULL, NULL);
    wm_model_write_references(model, &nowhere, &references, NULL, NULL);
    references.flags |=
        WM_REFERENCES_STACK_LAYERS | WM_REFERENCES_STACK_STEPS | WM_REFERENCES_SHARED_DIMENSIONS;
    references.others = &model;
    references.other_count = 1;
    wm_model_write_references(model, &nowhere, &references, NULL, NULL);
    wm_model_convert(model, "out.safetensors", &convert, NULL, NULL);
    uint64_t bytes = 0;
    for (size_t i = 0; i < wm_model_tensor_count(model) && bytes <= MOST_BYTES; i++) {
        bytes += wm_tensor_bytes(wm_model_tensor(model, i));
    }
    if (bytes <= MOST_BYTES) {
        wm_eval_options eval = {.struct_size = sizeof eval, .tokens = 3};
        wm_model_verify(model, NULL, NULL, NULL);
        wm_model_eval(model, &eval, NULL, NULL);
        convert.size = 8000;
        wm_model_convert(model, "out.gguf", &convert, NULL, NULL);
    }
}

void exercise(const memory_store *folder, const char *path, uint32_t flags)
{
    const wm_limit limits[] = {{"expansion", 0}, {"pickle-steps", 50000}, {"files", 50}};
    wm_open_options options = {.struct_size = sizeof options,
                               .flags = flags,
                               .threads = 1,
                               .limit_count = COUNT_OF(limits),
                               .limits = limits};
    wm_model *model;
    wm_error error = {0};
    wm_status status = wm_model_open_in(&folder->store, path, &options, &model, &error);
    if (status) {
        if (status == WM_ERR_MEMORY || error.status != status || !*error.message) {
            abort();
        }
        return;
    }
    visit(wm_model_metadata(model));
    plan_and_translate(model);
    /* Weights that are the same at every run need reading only now and then. */
    const memory_file *input = &folder->files[folder->count - 1];
    if (*path || strstr(input->name, "index") || input->content.size % 16 == 0) {
        read_tensors(model);
        run_other_jobs(model);
    }
    wm_model_release(model);
}

void read_plain_imatrix(const memory_store *folder, wm_text content)
{
    wm_model *model;
    if (wm_model_open_in(&folder->store, "", NULL, &model, NULL)) {
        abort();
    }
    wm_arena arena = {0};
    wm_catalog file = {.settings = &model->settings, .arena = &arena, .format = "imatrix"};
    wm_source *source = wm_memory_source(&arena, "i.dat", content.data, content.size);
    bool is_accepted = source && !wm_describe_legacy_imatrix(&file, source, NULL);
    for (size_t i = 0; is_accepted && i < file.entries.count; i++) {
        float *values;
        if (wm_load_floats(&arena, file.entries.items[i].tensor, &values, NULL)) {
            abort();
        }
    }
    wm_arena_free(&arena);
    wm_model_release(model);
}

void read_ini(wm_text content)
{
    wm_arena arena = {0};
    wm_ini ini;
    bool is_read = !wm_ini_read(content, &arena, &ini, NULL);
    for (size_t i = 0; is_read && i < ini.count; i++) {
        const wm_ini_section *section = &ini.items[i];
        size_t count = section->entries.count;
        const wm_ini_entry *last = count ? &section->entries.items[count - 1] : NULL;
        if (last && *last->value && wm_ini_value(section, last->parent, last->key) != last->value) {
            abort();
        }
    }
    wm_arena_free(&arena);
}

void read_references(wm_text content)
{
    wm_model *empty;
    if (wm_model_new(NULL, &empty, NULL)) {
        abort();
    }
    wm_arena arena = {0};
    wm_zarr_records records = {0};
    wm_source *source = wm_memory_source(&arena, "r.json", content.data, content.size);
    bool is_accepted =
        source && !wm_zarr_read_sources(source, &empty->settings.limits, &arena, &records, NULL);
    for (size_t i = 0; is_accepted && i < records.count; i++) {
        const wm_zarr_record *record = records.items[i];
        for (size_t j = 0; j < record->range_count; j++) {
            const uint64_t *range = record->ranges[j];
            if (range[0] > record->size || range[1] > record->size - range[0]) {
                abort();
            }
        }
    }
    wm_arena_free(&arena);
    wm_model_release(empty);
}

void fit_adapter(const memory_store *folder, const char *base)
{
    wm_convert_options options = {
        .struct_size = sizeof options, .flags = WM_CONVERT_DRY_RUN, .base = base};
    wm_model *model;
    if (!wm_model_open_in(&folder->store, "adapter_model.safetensors", NULL, &model, NULL)) {
        wm_model_convert(model, "out.gguf", &options, NULL, NULL);
        wm_model_release(model);
    }
}

void round_trip_json(wm_text text)
{
    wm_arena arena = {0};
    wm_builder written[2] = {{.arena = &arena}, {.arena = &arena}};
    wm_limits limits;
    wm_value value;
    wm_limits_init(&limits, NULL, 0, NULL);
    if (!wm_json_read_text(text, "", &limits, &arena, &value, NULL) &&
        (wm_json_write(&written[0], &value, false, NULL) ||
         wm_json_read_text((wm_text){written[0].items, written[0].count}, "", &limits, &arena,
                           &value, NULL) ||
         wm_json_write(&written[1], &value, false, NULL) ||
         strcmp(written[0].items, written[1].items) != 0)) {
        abort();
    }
    wm_arena_free(&arena);
}
