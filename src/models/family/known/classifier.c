/* The labels of a sequence classifier, such as a reranker. */
#include "family/known/classifier.h"

enum {
    MAX_LABELS = 4096,
    USUAL_LABELS = 2
};

static bool classifies(const wm_config *config)
{
    const char *class = wm_class_of(config->whole);
    return class && wm_ends_with(class, "ForSequenceClassification") &&
           (wm_catalog_any_matches(config->catalog, "*classifier.*") ||
            wm_catalog_any_matches(config->catalog, "*score.weight"));
}

/* `names` is an id2label, or NULL. A label that it lacks is called as transformers would. */
static wm_status set_labels(wm_config *config, const wm_value *names, uint64_t count,
                            wm_error *error)
{
    if (!count || count > MAX_LABELS) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "%s has %" PRIu64 " labels, and weightmap takes from 1 to %d. Pass "
                    "--container-only to keep names and values as they are.",
                    config->file, count, MAX_LABELS);
    }
    wm_value *labels = ARENA_ARRAY(config->arena, wm_value, count);
    TRY_ALLOC(labels, error);
    for (uint64_t i = 0; i < count; i++) {
        const char *usual = wm_arena_format(config->arena, "LABEL_%" PRIu64, i);
        TRY_ALLOC(usual, error);
        const char *name = wm_value_string(wm_value_find(names, usual + strlen("LABEL_")));
        labels[i] = wm_string_value(wm_text_of(name ? name : usual));
    }
    return wm_config_set(config, "$labels", wm_array_value(labels, (size_t)count), error);
}

static wm_status read_labels(wm_config *config, wm_error *error)
{
    const wm_value *names = wm_value_find(config->whole, "id2label");
    const wm_value *stated = wm_value_find(config->whole, "num_labels");
    if (!classifies(config)) {
        return WM_STATUS_OK;
    }
    uint64_t count = wm_value_count(names) ? wm_value_count(names) : USUAL_LABELS;
    return set_labels(config, names, wm_value_uint(stated) ? wm_value_uint(stated) : count, error);
}

/* Converters write labels for models that have no head, and none for some that have one. */
static wm_status recover_labels(wm_config *config, wm_error *error)
{
    const wm_tensor *head = wm_catalog_find(config->catalog, wm_text_of("cls.output.weight"));
    const wm_value *listed = wm_config_key(config, "classifier.output_labels");
    if (!head) {
        return WM_STATUS_OK;
    }
    uint64_t count = head->rank > 1 ? (uint64_t)head->shape[0] : 1;
    TRY(set_labels(config, NULL, count, error));
    const wm_value *labels = wm_config_get(config, "$labels")->as.items;
    if (wm_value_type_of(listed) == WM_VALUE_ARRAY && listed->count == count) {
        TRY(wm_value_items(listed, &labels, error));
        TRY(wm_config_set(config, "$labels", wm_array_value(labels, (size_t)count), error));
    }
    wm_member *names = ARENA_ARRAY(config->arena, wm_member, count);
    TRY_ALLOC(names, error);
    for (uint64_t i = 0; i < count; i++) {
        names[i] = (wm_member){wm_arena_format(config->arena, "%" PRIu64, i), labels[i]};
        TRY_ALLOC(names[i].key, error);
    }
    wm_members members = {.items = names, .count = (size_t)count};
    return wm_config_set(config, "id2label", wm_object_value(&members), error);
}

/* The pooling is llama.cpp's "rank". */
const wm_trait wm_classifier = {
    .keys = KEYS({"classifier.output_labels", "($labels)", TEXT, "$labels", WM_KEY_LIST},
                 {"pooling_type", "@pooling_type ?? 4", U32, "$labels", WM_KEY_MAY_BE_ZERO}),
    .harmless = GLOBS("classifier_dropout"),
    .read = read_labels,
    .recover = recover_labels,
};
