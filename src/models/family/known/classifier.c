/* The labels of a sequence classifier, such as a reranker. */
#include "family/known/classifier.h"

#include <stdio.h>

enum {
    MAX_LABELS = 4096,
    USUAL_LABELS = 2,
    RANK_POOLING = 4
};

static bool classifies(const wm_config *config)
{
    const char *class = wm_class_of(config->whole);
    return class && wm_ends_with(class, "ForSequenceClassification") &&
           (wm_catalog_any_matches(config->catalog, "*classifier.*") ||
            wm_catalog_any_matches(config->catalog, "*score.weight"));
}

static bool is_within_limit(wm_config *config, uint64_t count)
{
    if (!count || count > MAX_LABELS) {
        wm_config_fail(config, WM_ERR_UNSUPPORTED,
                       "%s has %" PRIu64 " labels, and weightmap takes from 1 to %d. Pass "
                       "--container-only to keep names and values as they are.",
                       config->file, count, MAX_LABELS);
    }
    return count && count <= MAX_LABELS;
}

/* A label without a name is called as transformers would. */
static wm_value label_of(wm_config *config, const wm_value *name, size_t number)
{
    const char *text = wm_value_string(name);
    text = text ? text : wm_arena_format(config->arena, "LABEL_%zu", number);
    config->is_out_of_memory |= !text;
    return wm_name_value(text);
}

/* Converters write labels for models that have no head, and none for some that have one. */
static wm_status recover_labels(wm_config *config, wm_error *error)
{
    const wm_tensor *head = wm_catalog_named(config->catalog, "cls.output.weight");
    const wm_value *listed = wm_take_key(config, "classifier.output_labels");
    const wm_value *names = NULL;
    uint64_t count = head && head->rank > 1 ? (uint64_t)head->shape[0] : 1;
    if (!head || !is_within_limit(config, count)) {
        return WM_STATUS_OK;
    }
    if (wm_value_type_of(listed) == WM_VALUE_ARRAY && listed->count == count) {
        TRY(wm_value_items(listed, &names, error));
    }
    wm_members labels = {ARENA_ARRAY(config->arena, wm_member, count), (size_t)count};
    TRY_ALLOC(labels.items, error);
    for (size_t i = 0; i < count; i++) {
        labels.items[i].key = wm_arena_format(config->arena, "%zu", i);
        labels.items[i].value = label_of(config, names ? &names[i] : NULL, i);
        TRY_ALLOC(labels.items[i].key, error);
    }
    wm_set(config, "id2label", wm_object_value(&labels));
    return WM_STATUS_OK;
}

static void read_labels(wm_config *config, wm_hparams *hp)
{
    const wm_value *names =
        classifies(config) ? wm_value_find(config->whole, "id2label") : wm_get(config, "id2label");
    uint64_t count = wm_value_uint(wm_value_find(config->whole, "num_labels"));
    count = count ? count : wm_value_count(names) ? wm_value_count(names) : USUAL_LABELS;
    if ((!names && !classifies(config)) || !is_within_limit(config, count)) {
        return;
    }
    wm_value *labels = ARENA_ARRAY(config->arena, wm_value, count);
    config->is_out_of_memory |= !labels;
    for (size_t i = 0; labels && i < count; i++) {
        char number[24];
        snprintf(number, sizeof number, "%zu", i);
        labels[i] = label_of(config, wm_value_find(names, number), i);
    }
    hp->labels = labels;
    hp->label_count = (uint32_t)count;
}

bool wm_has_labels(const wm_scope *at)
{
    return at->hp->labels;
}

static void write_labels(wm_key_writer *keys, const wm_hparams *hp)
{
    const wm_value *pooling = wm_config_key(keys->config, "pooling_type");
    if (hp->labels) {
        wm_put_list(keys, "classifier.output_labels", WM_DTYPE_UNKNOWN, hp->labels,
                    hp->label_count);
        wm_put_count(keys, "pooling_type", pooling ? wm_value_uint(pooling) : RANK_POOLING);
    }
}

const wm_trait wm_classifier = {
    .harmless = GLOBS("classifier_dropout"),
    .recover_added = recover_labels,
    .read = read_labels,
    .write = write_labels,
};
