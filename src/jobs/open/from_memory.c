/* Makes a model of tensors that the caller holds or produces, for writing. */
#include "base/arguments.h"
#include "open/finish.h"

typedef struct produced {
    wm_source source;
    wm_produce_fn produce;
    void *context;
} produced;

static wm_status read_produced(wm_source *source, uint64_t offset, void *buffer, size_t size,
                               wm_error *error)
{
    const produced *self = (produced *)source;
    return self->produce(self->context, offset, buffer, size) ? WM_STATUS_OK
                                                              : FAIL_CANCELLED(error);
}

static wm_source *source_for(wm_arena *arena, const wm_tensor_data *data, uint64_t bytes)
{
    static const wm_source_type type = {.read = read_produced, .is_decoded = true};
    static const char name[] = "the caller's memory";
    if (!data->produce) {
        return wm_memory_source(arena, name, data->data ? data->data : "", (size_t)bytes);
    }
    produced *self = ARENA_NEW(arena, produced);
    if (self) {
        *self =
            (produced){{.type = &type, .name = name, .size = bytes}, data->produce, data->context};
    }
    return self ? &self->source : NULL;
}

static wm_status add_tensor(wm_catalog *catalog, const wm_tensor_data *data, wm_error *error)
{
    REQUIRE(data->shape || !data->rank, "a shape", error);
    uint64_t values;
    uint64_t bytes;
    if (!data->name || !wm_dtype_name(data->dtype) || data->rank > WM_RANK_MAX ||
        !wm_shape_count(data->shape, data->rank, &values) ||
        !wm_dtype_size(data->dtype, values, &bytes) || (bytes && !data->data == !data->produce)) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "tensor %zu needs a name, a dtype, a shape of whole blocks, and either data or "
                    "a function",
                    catalog->entries.count);
    }
    wm_source *source = source_for(catalog->arena, data, bytes);
    TRY_ALLOC(source, error);
    wm_tensor *tensor;
    TRY(wm_catalog_new_tensor(catalog, source, wm_text_of(data->name), &tensor, error));
    tensor->dtype = (uint8_t)data->dtype;
    tensor->bytes = bytes;
    return wm_catalog_set_shape(catalog, tensor, data->shape, data->rank, &values, error);
}

wm_status wm_model_from_tensors(const wm_tensor_data *tensors, size_t count, wm_model **model,
                                wm_error *error)
{
    TRY(wm_model_new(NULL, model, error));
    wm_catalog *catalog = &(*model)->catalog;
    catalog->format = "memory";
    catalog->traits = WM_FORMAT_FINAL_NAMES;
    /* The caller owns the data, and a zero-copy borrow could not keep it alive. */
    (*model)->owner.may_map = false;
    wm_status status = VECTOR_PUSH(catalog->arena, &catalog->files, "the caller's memory")
                           ? WM_STATUS_OK
                           : FAIL_MEMORY(error);
    if (count && !tensors) {
        status = FAIL(error, WM_ERR_ARGUMENT, "the tensors cannot be NULL");
    }
    for (size_t i = 0; !status && i < count; i++) {
        status = add_tensor(catalog, &tensors[i], error);
    }
    return wm_model_finish(model, status, error);
}
