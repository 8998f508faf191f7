/* Makes a GGUF's keys true of a model that keeps only its first layers. */
#include "base/checked.h"
#include "convert/conversion.h"
#include "family/config.h"

#define BLOCK_COUNT ".block_count"

/* An array that is as long as the layers has an item for each, unless it is one of these. */
static const char *const never_by_layer[] = {"*.dimension_sections", "*.output_labels",
                                             "*.image_mean", "*.image_std", NULL};
/* These count layers back from the last. */
static const char *const from_the_end[] = {"*.shared_kv_layers", NULL};

wm_status wm_note_sliding_layers(wm_job *job, uint64_t sliding)
{
    if (job->first_layers > sliding || job->options.target) {
        return WM_STATUS_OK;
    }
    return wm_catalog_note(&job->draft, job->error,
                           "every layer that is kept has a sliding window, and llama.cpp cannot "
                           "run such a model; --layers 0-%" PRIu64 " keeps one that has none",
                           sliding);
}

/* The number of layers before the first that sees the whole context; 0 if there is none. */
static wm_status count_sliding_layers(const wm_job *job, uint64_t *sliding)
{
    wm_value metadata = wm_object_value(&job->draft.metadata);
    const char *architecture = wm_value_string(wm_value_find(&metadata, "general.architecture"));
    *sliding = 0;
    if (!architecture) {
        return WM_STATUS_OK;
    }
    const char *key =
        wm_arena_format(job->draft.arena, "%s.attention.sliding_window_pattern", architecture);
    TRY_ALLOC(key, job->error);
    const wm_value *pattern = wm_value_find(&metadata, key);
    if (wm_value_type_of(pattern) == WM_VALUE_ARRAY) {
        const wm_value *slides;
        TRY(wm_value_items(pattern, &slides, job->error));
        size_t count = 0;
        while (count < pattern->count &&
               (wm_value_bool(&slides[count]) || wm_value_int(&slides[count]))) {
            count++;
        }
        *sliding = count < pattern->count ? count : 0;
        return WM_STATUS_OK;
    }
    wm_config config = {
        .arena = job->draft.arena, .catalog = &job->draft, .metadata = &metadata, .is_gguf = true};
    TRY(wm_read_config(&config, job->error));
    if (config.family && config.family->flags & WM_FAMILY_ENCODER) {
        return WM_STATUS_OK;
    }
    /* The last layer of each period sees the whole context. */
    uint64_t period = wm_value_uint(pattern ? pattern : wm_config_get(&config, "$period"));
    *sliding = period ? period - 1 : 0;
    return WM_STATUS_OK;
}

/* A translation has said this already, when it checked the config. */
static wm_status note_recurrent_layers(wm_job *job)
{
    wm_value metadata = wm_object_value(&job->draft.metadata);
    wm_config config = {
        .arena = job->draft.arena, .catalog = &job->draft, .metadata = &metadata, .is_gguf = true};
    if (job->translates || job->options.target) {
        return WM_STATUS_OK;
    }
    TRY(wm_read_config(&config, job->error));
    const wm_value *attends = wm_config_get(&config, "$attends");
    size_t first = 0;
    while (first < wm_value_count(attends) && !wm_value_bool(&attends->as.items[first])) {
        first++;
    }
    if (first < job->first_layers || first == wm_value_count(attends)) {
        return WM_STATUS_OK;
    }
    return wm_catalog_note(&job->draft, job->error,
                           "no layer that is kept has attention, and llama.cpp cannot run such a "
                           "model; --layers 0-%zu keeps one that has",
                           first);
}

/* `prefix` begins the keys of a stack, which had `layers`. */
static wm_status shorten_stack(wm_job *job, wm_text prefix, uint64_t layers)
{
    for (size_t i = 0; i < job->draft.metadata.count; i++) {
        const char *key = job->draft.metadata.items[i].key;
        wm_value *value = &job->draft.metadata.items[i].value;
        if (strncmp(key, prefix.data, prefix.size) != 0) {
            continue;
        }
        if (value->type == WM_VALUE_ARRAY && value->count == layers &&
            !wm_globs_match(never_by_layer, key)) {
            const wm_value *items;
            TRY(wm_value_items(value, &items, job->error));
            *value = wm_typed(wm_array_value(items, (size_t)job->first_layers), value->dtype);
        } else if (wm_ends_with(key, ".decoder_block_count") &&
                   wm_value_uint(value) > job->first_layers) {
            *value = wm_typed(wm_uint_value(job->first_layers), value->dtype);
        } else if (wm_ends_with(key, ".nextn_predict_layers")) {
            /* Those that only draft tokens are the last, and so the first to go. */
            uint64_t drafting = wm_value_uint(value);
            drafting -= wm_min(drafting, layers - job->first_layers);
            *value = wm_typed(wm_uint_value(drafting), value->dtype);
        } else if (wm_globs_match(from_the_end, key) && wm_value_uint(value)) {
            TRY(wm_catalog_note(&job->draft, job->error,
                                "%s counts back from the last layer, which is now another; change "
                                "it with --set",
                                key));
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_shorten_metadata(wm_job *job)
{
    enum {
        MOST_STACKS = 16
    };
    wm_catalog *draft = &job->draft;
    uint64_t sliding;
    TRY(count_sliding_layers(job, &sliding));
    TRY(wm_note_sliding_layers(job, sliding));
    TRY(note_recurrent_layers(job));
    size_t stacks = 0;
    for (size_t i = 0; i < draft->metadata.count; i++) {
        wm_member *member = &draft->metadata.items[i];
        if (!wm_ends_with(member->key, BLOCK_COUNT)) {
            continue;
        }
        if (++stacks > MOST_STACKS) {
            return FAIL(
                job->error, WM_ERR_UNSUPPORTED,
                "%s has more than %d keys that count layers. Leave out --layers, and choose "
                "the tensors with --only.",
                draft->files.items[0], MOST_STACKS);
        }
        uint64_t layers = wm_value_uint(&member->value);
        if (!layers) {
            TRY(wm_catalog_note(draft, job->error,
                                "%.200s in %s is no number of layers, so it and the keys with an "
                                "item for each layer are not shortened; --set can correct them",
                                member->key, draft->files.items[0]));
        } else if (layers > job->first_layers) {
            member->value = wm_typed(wm_uint_value(job->first_layers), member->value.dtype);
            wm_text prefix = {member->key, strlen(member->key) - strlen(BLOCK_COUNT) + 1};
            TRY(shorten_stack(job, prefix, layers));
        }
    }
    return WM_STATUS_OK;
}
