/* The table of formats, and what their readers share. The content decides, never the name. */
#include "format/format.h"

#include "base/checked.h"
#include "dtype/minifloat.h"

static const wm_format *const formats[] = {&wm_safetensors_format, &wm_gguf_format, &wm_zip_format,
                                           &wm_torch_format,       &wm_ggml_format, &wm_npy_format,
                                           &wm_onnx_format};

wm_status wm_read_head(wm_source *source, wm_head *head, wm_error *error)
{
    *head = (wm_head){.size = (size_t)wm_min(source->size, WM_HEAD_BYTES)};
    return wm_source_read(source, 0, head->bytes, head->size, error);
}

const wm_format *wm_format_of(const wm_source *source, const wm_head *head)
{
    const wm_format *winner = NULL;
    wm_bid highest = WM_BID_NONE;
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        wm_bid bid = formats[i]->bid((wm_text){head->bytes, head->size}, source->size);
        if (bid > highest) {
            highest = bid;
            winner = formats[i];
        }
    }
    return winner;
}

wm_status wm_describe(wm_catalog *catalog, wm_source *source, const wm_head *head, wm_error *error)
{
    const wm_format *format = wm_format_of(source, head);
    if (!format) {
        return wm_diagnose(source, (wm_text){head->bytes, head->size}, error);
    }
    catalog->format = format->name;
    catalog->traits = format->traits;
    TRY(wm_catalog_add_file(catalog, source, error));
    TRY(wm_inputs_mark(catalog->settings->owner->inputs, source->on_disk, WM_INPUT_TRUSTED, error));
    return format->describe(catalog, source, error);
}

wm_status wm_describe_file(wm_catalog *catalog, wm_source *source, wm_error *error)
{
    wm_head head;
    TRY(wm_read_head(source, &head, error));
    return wm_describe(catalog, source, &head, error);
}

wm_status wm_open_in_parallel(wm_catalog *catalog, size_t count, wm_task_fn open, void *context,
                              wm_worker_arena *arenas, wm_error *error)
{
    /* Reading remote headers is bound by latency, not by the CPU. */
    enum {
        REMOTE_THREADS = 32
    };
    unsigned threads = catalog->settings->options.threads;
    threads =
        wm_thread_count(!threads && catalog->settings->store->is_remote ? REMOTE_THREADS : threads);
    wm_os_expect_files(count);
    wm_status status = wm_parallel(count, threads, open, context, error);
    for (size_t i = 0; i < threads; i++) {
        wm_arena_adopt(catalog->arena, &arenas[i].arena);
    }
    return status;
}

wm_value wm_stored_number(wm_dtype dtype, uint64_t bits)
{
    switch (dtype) {
    case WM_DTYPE_BOOL:
        return wm_bool_value(bits);
    case WM_DTYPE_F16:
        return wm_float_value(wm_minifloat_decode(MINIFLOAT_F16, (uint32_t)bits));
    case WM_DTYPE_F32:
        return wm_typed(wm_float_value(wm_float_from_bits((uint32_t)bits)), WM_DTYPE_F32);
    case WM_DTYPE_F64:
        return wm_float_value(wm_double_from_bits(bits));
    case WM_DTYPE_C64:
        return (wm_value){0};
    default:
        return wm_dtypes[dtype].class == WM_CLASS_SIGNED
                   ? wm_int_value(wm_sign_extend(bits, wm_dtypes[dtype].block_bytes))
                   : wm_uint_value(bits);
    }
}
