/* Turns generation_config.json into the keys from which llama.cpp takes its defaults, and back. */
#include "gguf/sampling.h"

#include <float.h>

#include "catalog/ledger.h"

#define FILE_NAME "generation_config.json"
#define PREFIX "general.sampling."
#define SUPPRESSED "suppress_tokens"
#define SUPPRESSED_KEY "tokenizer.ggml." SUPPRESSED

typedef struct sampling_key {
    const char *key;     /* after the prefix */
    const char *setting; /* transformers' name for it; NULL if it has no such setting */
    wm_dtype dtype;      /* none for a string */
    double min;
    double max;
} sampling_key;

static const sampling_key keys[] = {
    {"sequence", NULL, WM_DTYPE_UNKNOWN, 0, 0},
    {"top_k", "top_k", WM_DTYPE_I32, -1, INT32_MAX},
    {"top_p", "top_p", WM_DTYPE_F32, 0, 1},
    {"min_p", "min_p", WM_DTYPE_F32, 0, 1},
    {"xtc_probability", NULL, WM_DTYPE_F32, 0, 1},
    {"xtc_threshold", NULL, WM_DTYPE_F32, 0, 1},
    {"temp", "temperature", WM_DTYPE_F32, 0, FLT_MAX},
    {"penalty_last_n", NULL, WM_DTYPE_I32, -1, INT32_MAX},
    {"penalty_repeat", "repetition_penalty", WM_DTYPE_F32, FLT_MIN, FLT_MAX},
    {"mirostat", NULL, WM_DTYPE_I32, 0, 2},
    {"mirostat_tau", NULL, WM_DTYPE_F32, 0, FLT_MAX},
    {"mirostat_eta", NULL, WM_DTYPE_F32, 0, FLT_MAX},
};

/* Most settings are off at zero. These are off at one. */
static const char *const off_at_one[] = {
    "num_beams",      "num_beam_groups", "typical_p", "*repetition_penalty",
    "length_penalty", "guidance_scale",  NULL};

static const wm_ledger_rule rules[] = {
    /* The tokenizer's keys carry these. */
    {GLOBS("bos_token_id", "eos_token_id", "pad_token_id"), WM_CODE_HARMLESS, NULL},
    /* The caller of a model chooses these at run time. */
    {GLOBS("do_sample", "max_length", "max_new_tokens", "max_time", "num_return_sequences",
           "output_*", "return_*"),
     WM_CODE_HARMLESS, NULL},
    /* transformers' implementation details and bookkeeping. */
    {GLOBS("_*", "transformers_version", "*cache*", "*compile*", "*assistant*", "*_lookbehind",
           "low_memory", "attn_implementation", "trust_remote_code"),
     WM_CODE_HARMLESS, NULL},
    {NULL, WM_CODE_METADATA_LEFT_OUT,
     "which a GGUF cannot carry, so llama.cpp will generate without it"},
};

static bool is_off(const char *name, const wm_value *value)
{
    if (wm_is_number(value)) {
        return wm_value_float(value) == (wm_globs_match(off_at_one, name) ? 1 : 0);
    }
    return !wm_value_bool(value) && !wm_value_count(value);
}

static bool fits(const sampling_key *row, const wm_value *value)
{
    if (row->dtype == WM_DTYPE_UNKNOWN) {
        return value->type == WM_VALUE_STRING;
    }
    bool has_type = row->dtype == WM_DTYPE_I32 ? value->type == WM_VALUE_INT : wm_is_number(value);
    return has_type && wm_value_float(value) >= row->min && wm_value_float(value) <= row->max;
}

static wm_status write_key(wm_ledger *ledger, const sampling_key *row, const wm_value *config,
                           wm_error *error)
{
    wm_catalog *draft = ledger->catalog;
    const char *name =
        wm_value_type_of(wm_value_find(config, row->setting)) ? row->setting : row->key;
    const wm_value *given = wm_value_find(config, name);
    if (!wm_value_type_of(given)) {
        return WM_STATUS_OK;
    }
    wm_ledger_use(ledger, name);
    if (!fits(row, given)) {
        return wm_catalog_diagnose(draft, WM_CODE_BAD_SETTING, error,
                                   FILE_NAME " gives no usable %s, so llama.cpp will take its own",
                                   name);
    }
    wm_value value = row->dtype == WM_DTYPE_F32 ? wm_float_value(wm_value_float(given)) : *given;
    return wm_catalog_add_metadata(draft, wm_arena_format(draft->arena, PREFIX "%s", row->key),
                                   wm_typed(value, row->dtype), error);
}

static wm_status write_suppressed(wm_ledger *ledger, const wm_value *config, wm_error *error)
{
    const wm_value *ids = wm_value_find(config, SUPPRESSED);
    bool is_usable = wm_value_type_of(ids) == WM_VALUE_ARRAY && ids->count;
    for (size_t i = 0; is_usable && i < ids->count; i++) {
        const wm_value *id = wm_value_item(ids, i, NULL);
        is_usable = id->type == WM_VALUE_INT && id->as.integer >= 0 && id->as.integer <= INT32_MAX;
    }
    if (!is_usable) {
        return WM_STATUS_OK;
    }
    wm_ledger_use(ledger, SUPPRESSED);
    TRY(wm_catalog_add_metadata(ledger->catalog, SUPPRESSED_KEY, wm_typed(*ids, WM_DTYPE_I32),
                                error));
    return wm_catalog_diagnose(ledger->catalog, WM_CODE_NEWER_RUNTIME, error,
                               "only a recent llama.cpp follows the " SUPPRESSED " of " FILE_NAME);
}

wm_status wm_write_sampling_keys(wm_catalog *draft, const wm_value *generation_config,
                                 wm_error *error)
{
    wm_ledger ledger = {.catalog = draft, .place = FILE_NAME};
    for (size_t i = 0; wm_value_key(generation_config, i); i++) {
        const wm_member *setting = &generation_config->as.members[i];
        if (!is_off(setting->key, &setting->value)) {
            TRY(wm_ledger_enter(&ledger, setting->key, error));
        }
    }
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        TRY(write_key(&ledger, &keys[i], generation_config, error));
    }
    TRY(write_suppressed(&ledger, generation_config, error));
    return wm_ledger_report_unused(&ledger, rules, error);
}

/* NULL unless the GGUF has a value that transformers can use. */
static wm_status take_key(wm_ledger *ledger, const sampling_key *row, const wm_value *metadata,
                          const wm_value **value, wm_error *error)
{
    const char *key = wm_arena_format(ledger->catalog->arena, PREFIX "%s", row->key);
    TRY_ALLOC(key, error);
    *value = wm_value_find(metadata, key);
    if (*value && row->setting && fits(row, *value)) {
        wm_ledger_use(ledger, key);
    } else {
        *value = NULL;
    }
    return WM_STATUS_OK;
}

wm_status wm_read_sampling_keys(wm_catalog *draft, const wm_value *metadata, wm_members *settings,
                                wm_error *error)
{
    static const wm_ledger_rule unused[] = {
        {NULL, WM_CODE_METADATA_LEFT_OUT,
         "which transformers cannot use, so it will generate without it"}};
    wm_ledger ledger = {.catalog = draft, .place = draft->files.items[0]};
    for (size_t i = 0; wm_value_key(metadata, i); i++) {
        const wm_member *key = &metadata->as.members[i];
        if (wm_starts_with(key->key, PREFIX) && !is_off(key->key, &key->value)) {
            TRY(wm_ledger_enter(&ledger, key->key, error));
        }
    }
    /* transformers has do_sample in place of a temperature of 0, and without it refuses to save
     * the settings for sampling. */
    const wm_value *temperature = wm_value_find(metadata, PREFIX "temp");
    bool is_greedy = temperature && wm_value_float(temperature) == 0;
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const wm_value *given;
        bool is_for_sampling = !wm_starts_with(keys[i].key, "penalty_");
        TRY(take_key(&ledger, &keys[i], metadata, &given, error));
        if (!given || (is_for_sampling && is_greedy)) {
            continue;
        }
        if (is_for_sampling) {
            TRY(wm_put_member(draft->arena, settings, "do_sample", wm_bool_value(true), error));
        }
        /* llama.cpp's top_k is off below 0 too. */
        wm_value value = wm_value_int(given) < 0 ? wm_int_value(0) : *given;
        TRY(wm_put_member(draft->arena, settings, keys[i].setting, value, error));
    }
    const wm_value *suppressed = wm_value_find(metadata, SUPPRESSED_KEY);
    if (wm_value_type_of(suppressed) == WM_VALUE_ARRAY) {
        TRY(wm_put_member(draft->arena, settings, SUPPRESSED, *suppressed, error));
    }
    return wm_ledger_report_unused(&ledger, unused, error);
}
