/* The config and tokenizer files that go with the weights into an output folder. */
#include "convert/conversion.h"
#include "model/sidecar.h"
#include "syntax/json_write.h"

static const char *const copied[] = {
    "generation_config.json",
    "params.json",
    "adapter_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "tekken.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "quantize_config.json",
    "quant_config.json",
};

static const char *torch_name(wm_dtype dtype)
{
    return dtype == WM_DTYPE_F16    ? "float16"
           : dtype == WM_DTYPE_BF16 ? "bfloat16"
           : dtype == WM_DTYPE_F32  ? "float32"
           : dtype == WM_DTYPE_F64  ? "float64"
                                    : NULL;
}

static bool is_dequantised(const wm_job *job)
{
    return wm_catalog_has_flag(&job->draft, WM_OPEN_DEQUANTIZE);
}

static bool counts_layers(const char *key)
{
    static const char *const keys[] = {"*num_*layers", "n_layer", "n_layers", "encoder_layers",
                                       "decoder_layers"};
    return wm_any_glob_matches(keys, COUNT_OF(keys), key);
}

/* Edits a config and those nested in it, which the draft's arena owns. */
static void correct(const wm_job *job, wm_value *config)
{
    const char *dtype = torch_name(job->options.dtype);
    wm_members members = {(wm_member *)config->as.members, config->count, config->count};
    if (is_dequantised(job)) {
        wm_remove_member(&members, "quantization_config");
    }
    config->count = members.count;
    for (size_t i = 0; i < members.count; i++) {
        const char *key = members.items[i].key;
        wm_value *value = &members.items[i].value;
        if (dtype && (strcmp(key, "torch_dtype") == 0 || strcmp(key, "dtype") == 0)) {
            *value = wm_string_value(wm_text_of(dtype));
        } else if (job->first_layers && counts_layers(key) &&
                   wm_value_uint(value) > job->first_layers) {
            *value = wm_uint_value(job->first_layers);
        } else if (job->first_layers && wm_ends_with(key, "layer_types") &&
                   value->type == WM_VALUE_ARRAY && value->count > job->first_layers) {
            value->count = (size_t)job->first_layers;
        } else if (wm_ends_with(key, "_config") && value->type == WM_VALUE_OBJECT) {
            correct(job, value);
        }
    }
}

static wm_status add_file(wm_job *job, const char *name, wm_output_file *file)
{
    file->path = wm_path_join(job->draft.arena, job->output, name);
    TRY_ALLOC(file->path && VECTOR_PUSH(job->draft.arena, &job->files, *file), job->error);
    return WM_STATUS_OK;
}

static wm_status add_config(wm_job *job)
{
    wm_catalog *draft = &job->draft;
    const wm_value *found;
    TRY(wm_sidecar_json(draft->settings, draft->arena, "config.json", &found, job->error));
    if (wm_value_type_of(found) != WM_VALUE_OBJECT) {
        return WM_STATUS_OK;
    }
    wm_value config = *found;
    correct(job, &config);
    if (job->options.layers && draft->entries.count < job->model->catalog.entries.count &&
        (!job->first_layers || !(job->options.flags & WM_CONVERT_KEEP_REST))) {
        TRY(wm_catalog_note(
            draft, job->error,
            "the output is only a part of the model that its config.json describes; --layers 0-N "
            "with --keep-rest makes a shorter one that loads"));
    }
    wm_builder text = {.arena = draft->arena};
    wm_output_file file = {0};
    TRY(wm_json_write(&text, &config, true, job->error));
    TRY(wm_output_set_header(&file, &text, 1, job->error));
    return add_file(job, "config.json", &file);
}

/* A file is copied as a tensor of bytes is. */
static wm_status add_copy(wm_job *job, const char *name)
{
    wm_catalog *draft = &job->draft;
    wm_source *source;
    TRY(wm_sidecar_open(draft->settings, draft->arena, name, &source, job->error));
    if (!source) {
        return WM_STATUS_OK;
    }
    wm_tensor *bytes;
    wm_output_file file = {0};
    TRY(wm_make_vector(draft->arena, draft->settings->owner, name, source, WM_DTYPE_U8, &bytes,
                       job->error));
    TRY(wm_output_add(draft->arena, &file, bytes, 1, job->error));
    return add_file(job, name, &file);
}

wm_status wm_lay_out_sidecars(wm_job *job)
{
    /* Whatever lies beside a ggml file describes other names and another order of rows. */
    if (wm_starts_with(job->draft.format, "gg")) {
        return WM_STATUS_OK;
    }
    TRY(add_config(job));
    for (size_t i = 0; i < COUNT_OF(copied); i++) {
        if (!(is_dequantised(job) && wm_starts_with(copied[i], "quant"))) {
            TRY(add_copy(job, copied[i]));
        }
    }
    return WM_STATUS_OK;
}
