/* Chooses the type of a --set value for a GGUF key. llama.cpp refuses a file in which a known key
 * has the wrong type, so those come from a table or from the families. Any other key keeps its
 * type, and a new one gets the type of its text parsed as JSON. */
#include <float.h>
#include <math.h>

#include "catalog/ledger.h"
#include "convert/passes.h"
#include "family/family.h"
#include "syntax/json.h"

typedef enum key_form {
    TEXT,
    TEXTS,
    FLAG,
    COUNT,
    POSITIVE_COUNT,
    LAYER_COUNTS, /* one for all layers, or an array with one for each */
    TOKEN,
    INTEGER,
    REAL,
    POSITIVE_REAL,
    FRACTION
} key_form;

static const struct {
    wm_dtype dtype;
    double min;
    double max;
    const char *description;
} forms[] = {
    [TEXTS] = {WM_DTYPE_UNKNOWN, 0, 0, "a list of strings, such as [\"a\", \"b\"]"},
    [FLAG] = {WM_DTYPE_BOOL, 0, 0, "true or false"},
    [COUNT] = {WM_DTYPE_U32, 0, HUGE_VAL, "a whole number from 0 to 2^32 - 1"},
    [POSITIVE_COUNT] = {WM_DTYPE_U32, 1, HUGE_VAL, "a whole number from 1 to 2^32 - 1"},
    [LAYER_COUNTS] = {WM_DTYPE_U32, 0, HUGE_VAL, "a whole number from 0 up, or a list of those"},
    [TOKEN] = {WM_DTYPE_U32, 0, HUGE_VAL, "the number of a token in the vocabulary"},
    [INTEGER] = {WM_DTYPE_I32, -HUGE_VAL, HUGE_VAL, "a whole number of 32 bits"},
    [REAL] = {WM_DTYPE_F32, 0, FLT_MAX, "a number from 0 to 3.4e38"},
    [POSITIVE_REAL] = {WM_DTYPE_F32, FLT_MIN, FLT_MAX, "a number from 1.2e-38 to 3.4e38"},
    [FRACTION] = {WM_DTYPE_F32, 0, 1, "a number from 0 to 1"},
};

typedef struct known_keys {
    key_form form;
    const char *const *globs; /* one that begins with a dot follows the architecture's name */
} known_keys;

static const known_keys known[] = {
    {TEXT,
     GLOBS("general.architecture", "general.type", "general.*name", "general.*author",
           "general.*.version", "general.version", "general.*organization", "general.finetune",
           "general.*description", "general.quantized_by", "general.size_label", "general.license",
           "general.license.link", "general.*url", "general.*doi", "general.*uuid",
           "general.source.huggingface.repository", "tokenizer.ggml.model", "tokenizer.ggml.pre",
           "tokenizer.chat_template", "tokenizer.chat_template.*", "tokenizer.huggingface.json",
           "adapter.type", ".rope.scaling.type")},
    {TEXTS, GLOBS("general.tags", "general.languages", "tokenizer.chat_templates",
                  "tokenizer.ggml.tokens", "tokenizer.ggml.merges", ".classifier.output_labels")},
    {FLAG, GLOBS("tokenizer.ggml.add_*_token", "tokenizer.ggml.add_space_prefix",
                 "tokenizer.ggml.remove_extra_whitespaces", ".use_parallel_residual",
                 ".attention.causal", ".expert_weights_norm", ".rope.scaling.finetuned")},
    {COUNT, GLOBS("general.file_type", "general.quantization_version", "general.base_model.count",
                  "general.dataset.count", "tokenizer.ggml.token_type_count", ".expert_*count",
                  ".leading_dense_block_count", ".nextn_predict_layers", ".pooling_type",
                  ".attention.sliding_window", ".attention.*_lora_rank", ".rope.dimension_count",
                  ".rope.scaling.original_context_length")},
    {POSITIVE_COUNT, GLOBS(".context_length", ".embedding_length", ".block_count", ".vocab_size",
                           ".attention.key_length", ".attention.value_length")},
    {LAYER_COUNTS,
     GLOBS(".*feed_forward_length", ".attention.head_count", ".attention.head_count_kv")},
    {TOKEN, GLOBS("tokenizer.ggml.*_token_id")},
    {INTEGER, GLOBS("general.sampling.top_k", "general.sampling.penalty_last_n",
                    "general.sampling.mirostat")},
    {REAL, GLOBS("general.sampling.temp", "general.sampling.penalty_repeat", "adapter.lora.alpha",
                 ".attention.layer_norm*_epsilon", ".*_logit_softcapping", ".logit_scale",
                 ".expert_weights_scale", ".rope.scaling.factor", ".rope.scaling.attn_factor",
                 ".rope.scale_linear")},
    {POSITIVE_REAL, GLOBS(".rope.freq_base", ".rope.freq_base_swa")},
    {FRACTION, GLOBS("general.sampling.top_p", "general.sampling.min_p")},
};

/* The output's general.architecture after all the changes, or NULL. */
static const char *architecture_of(const wm_request *request, const wm_catalog *draft)
{
    for (size_t i = request->options.metadata_count; i-- > 0;) {
        if (strcmp(request->options.metadata[i].key, "general.architecture") == 0) {
            return request->options.metadata[i].value;
        }
    }
    return wm_value_string(wm_member_value(&draft->metadata, "general.architecture"));
}

static const known_keys *find_known(const wm_request *request, const wm_catalog *draft,
                                    const char *key)
{
    const char *architecture = architecture_of(request, draft);
    if (architecture && strcmp(architecture, "general") != 0 && wm_starts_with(key, architecture) &&
        key[strlen(architecture)] == '.') {
        key += strlen(architecture);
    }
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (wm_globs_match(known[i].globs, key)) {
            return &known[i];
        }
    }
    static const known_keys bound[] = {[WM_HPARAM_COUNT] = {COUNT, NULL},
                                       [WM_HPARAM_REAL] = {REAL, NULL},
                                       [WM_HPARAM_FLAG] = {FLAG, NULL}};
    wm_hparam_type type = *key == '.' ? wm_type_of_key(key + 1) : WM_HPARAM_NONE;
    return type ? &bound[type] : NULL;
}

static bool real_fits(double real, wm_dtype dtype)
{
    if (dtype == WM_DTYPE_F64 || !isfinite(real) || real == 0) {
        return true;
    }
    /* From here up, a number rounds to infinity. */
    return fabs(real) < 0x1.ffffffp127 && (float)real != 0;
}

static bool fits(const wm_value *value, wm_dtype dtype)
{
    const wm_dtype_info *type = &wm_dtypes[dtype];
    if (dtype == WM_DTYPE_BOOL || value->type == WM_VALUE_BOOL) {
        return dtype == WM_DTYPE_BOOL && value->type == WM_VALUE_BOOL;
    }
    if (value->type == WM_VALUE_FLOAT) {
        return type->class == WM_CLASS_FLOAT && real_fits(value->as.real, dtype);
    }
    if (value->type != WM_VALUE_INT) {
        return value->type == WM_VALUE_UINT && dtype == WM_DTYPE_U64;
    }
    int64_t integer = value->as.integer;
    int64_t half = (int64_t)1 << (8 * (type->block_bytes % 8 ? type->block_bytes : 4) - 1);
    if (type->class == WM_CLASS_UNSIGNED) {
        return integer >= 0 && (type->block_bytes == 8 || integer < 2 * half);
    }
    return type->class == WM_CLASS_FLOAT || type->block_bytes == 8 ||
           (integer >= -half && integer < half);
}

/* A scalar counts as an array of one. */
static const wm_value *items_of(const wm_value *value, size_t *count)
{
    bool is_array = value->type == WM_VALUE_ARRAY;
    *count = is_array ? value->count : 1;
    return is_array ? value->as.items : value;
}

static bool all_fit(const wm_value *value, wm_dtype dtype)
{
    size_t count;
    const wm_value *items = items_of(value, &count);
    size_t fitting = 0;
    while (fitting < count && fits(&items[fitting], dtype)) {
        fitting++;
    }
    return count && fitting == count;
}

static bool has_form(const wm_catalog *draft, const wm_value *value, key_form form)
{
    size_t tokens = wm_value_count(wm_member_value(&draft->metadata, "tokenizer.ggml.tokens"));
    double max = form == TOKEN && tokens ? (double)(tokens - 1) : forms[form].max;
    if (form != LAYER_COUNTS && (value->type == WM_VALUE_ARRAY) != (form == TEXTS)) {
        return false;
    }
    size_t count;
    const wm_value *items = items_of(value, &count);
    for (size_t i = 0; i < count; i++) {
        double number = wm_value_float(&items[i]);
        if (form == TEXTS ? !wm_value_string(&items[i])
                          : !(number >= forms[form].min && number <= max)) {
            return false;
        }
    }
    return true;
}

static wm_dtype dtype_of(const wm_value *value)
{
    return wm_value_type_of(value) == WM_VALUE_BOOL ? WM_DTYPE_BOOL : wm_value_dtype(value);
}

static bool are_alike(wm_dtype a, wm_dtype b)
{
    return a && b && (a == WM_DTYPE_BOOL) == (b == WM_DTYPE_BOOL) &&
           (wm_is_float(a)) == (wm_is_float(b));
}

static wm_status type_known(const wm_catalog *draft, const wm_pair *change, key_form form,
                            const wm_value *old, wm_value *value, wm_error *error)
{
    wm_dtype dtype =
        are_alike(dtype_of(old), forms[form].dtype) ? dtype_of(old) : forms[form].dtype;
    if (!has_form(draft, value, form) || (dtype && !all_fit(value, dtype))) {
        return FAIL(error, WM_ERR_ARGUMENT, "'%.100s' does not fit %s, which takes %s",
                    change->value, change->key, forms[form].description);
    }
    value->dtype = (uint8_t)dtype;
    return WM_STATUS_OK;
}

static wm_status type_as_before(const wm_pair *change, const wm_value *old, wm_value *value,
                                wm_error *error)
{
    wm_dtype dtype = dtype_of(old);
    if ((dtype && !all_fit(value, dtype)) ||
        (old->type == WM_VALUE_ARRAY) != (value->type == WM_VALUE_ARRAY)) {
        return FAIL(
            error, WM_ERR_ARGUMENT,
            "'%.100s' does not fit the type of %s. To change the type, first pass --unset %s.",
            change->value, change->key, change->key);
    }
    value->dtype = (uint8_t)dtype;
    return WM_STATUS_OK;
}

static wm_status type_anew(const wm_pair *change, wm_value *value, wm_error *error)
{
    static const wm_dtype usual[] = {WM_DTYPE_BOOL, WM_DTYPE_U32, WM_DTYPE_I32,
                                     WM_DTYPE_I64,  WM_DTYPE_U64, WM_DTYPE_F32};
    for (size_t i = 0; i < COUNT_OF(usual); i++) {
        if (all_fit(value, usual[i])) {
            value->dtype = (uint8_t)usual[i];
            return WM_STATUS_OK;
        }
    }
    if (all_fit(value, WM_DTYPE_F64)) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "'%.100s' does not fit %s, which would be a 32-bit float. For text, put double "
                    "quotes around it.",
                    change->value, change->key);
    }
    return WM_STATUS_OK;
}

wm_status wm_typed_value(const wm_request *request, const wm_catalog *draft, const wm_pair *change,
                         const wm_value *old, wm_value *value, wm_error *error)
{
    const known_keys *keys = find_known(request, draft, change->key);
    wm_value text = wm_name_value(change->value);
    wm_status status = wm_json_read_text(wm_text_of(change->value), change->key,
                                         &draft->settings->limits, draft->arena, value, NULL);
    TRY_ALLOC(status != WM_ERR_MEMORY, error);
    if (status) {
        *value = text;
    }
    if (keys && keys->form != TEXT) {
        return type_known(draft, change, keys->form, old, value, error);
    }
    if (keys || wm_value_string(old)) {
        /* For a key that the source lacks, quotes mark the value as a string, and are stripped. */
        bool is_new =
            !old || (request->route == WM_ROUTE_TO_GGUF && wm_starts_with(change->key, "general."));
        if (!is_new || value->type != WM_VALUE_STRING) {
            *value = text;
        }
        return WM_STATUS_OK;
    }
    if (old) {
        TRY(type_as_before(change, old, value, error));
    }
    return value->dtype ? WM_STATUS_OK : type_anew(change, value, error);
}
