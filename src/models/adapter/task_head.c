/* An adapter for classification or question answering brings a head that its base lacks. The merged
 * model is then of another class, with labels, and without the LM head. */
#include "adapter/merging.h"
#include "catalog/sidecar.h"
#include "family/conventions.h"

enum {
    MAX_LABELS = 1 << 20
};

static const char *const head_parts[] = {"score.*", "*classifier.*", "qa_outputs.*", "*pooler.*",
                                         NULL};
static const char *const last_layers[] = {"score.weight", "classifier.weight",
                                          "classifier.out_proj.weight", "qa_outputs.weight", NULL};

/* NULL if the adapter does not tell. */
static const char *find_class(const wm_merging *self)
{
    static const wm_pair tasks[] = {{"SEQ_CLS", "ForSequenceClassification"},
                                    {"TOKEN_CLS", "ForTokenClassification"},
                                    {"QUESTION_ANS", "ForQuestionAnswering"}};
    const wm_value *config = self->adapter.config;
    const char *task = wm_find_string(config, "task_type");
    const char *trained = wm_find_string(wm_value_find(config, "auto_mapping"), "base_model_class");
    for (size_t i = 0; i < COUNT_OF(tasks); i++) {
        if ((task && strcmp(task, tasks[i].key) == 0) ||
            (trained && wm_ends_with(trained, tasks[i].value))) {
            return tasks[i].value;
        }
    }
    return NULL;
}

/* "Llama" for LlamaForCausalLM, and "GPT2" for GPT2LMHeadModel. */
static size_t length_of_stem(const char *class)
{
    size_t length = 0;
    while (class[length] &&
           !wm_globs_match(GLOBS("For[A-Z]*", "LMHead*", "Model"), class + length)) {
        length++;
    }
    return length;
}

static wm_status set_class(const wm_merging *self, const char *class, const char *task)
{
    wm_arena *arena = self->model->catalog.arena;
    const char *name = wm_arena_format(arena, "%.*s%s", (int)length_of_stem(class), class, task);
    wm_value *item = ARENA_NEW(arena, wm_value);
    TRY_ALLOC(name && item, self->error);
    *item = wm_name_value(name);
    return wm_change_config(self, "architectures", wm_array_value(item, 1));
}

/* PEFT saves no labels. They are in a config.json if the trainer put one beside the adapter. */
static wm_status set_labels(const wm_merging *self, size_t count)
{
    wm_arena *arena = self->model->catalog.arena;
    wm_settings place = *self->adapter.file->settings;
    const wm_value *config;
    place.owner = self->model->settings.owner;
    TRY(wm_sidecar_json(&place, arena, "config.json", &config, self->error));
    const wm_value *given = wm_value_find(config, "id2label");
    if (wm_value_count(given) != count) {
        given = wm_value_find(self->bridge.base.whole, "id2label");
    }
    wm_members labels = {0};
    wm_members ids = {0};
    for (size_t i = 0; i < count; i++) {
        const char *id = wm_arena_format(arena, "%zu", i);
        TRY_ALLOC(id, self->error);
        const char *label = wm_find_string(given, id);
        if (!label || given->count != count) {
            label = wm_arena_format(arena, "LABEL_%zu", i);
        }
        TRY_ALLOC(label && VECTOR_PUSH(arena, &labels, (wm_member){id, wm_name_value(label)}) &&
                      VECTOR_PUSH(arena, &ids, (wm_member){label, wm_uint_value(i)}),
                  self->error);
    }
    TRY(wm_change_config(self, "id2label", wm_object_value(&labels)));
    return wm_change_config(self, "label2id", wm_object_value(&ids));
}

static wm_status drop_lm_head(const wm_merging *self)
{
    wm_catalog *catalog = &self->model->catalog;
    size_t kept = 0;
    for (size_t i = 0; i < catalog->entries.count; i++) {
        if (!wm_globs_match(wm_head_modules, catalog->entries.items[i].tensor->name)) {
            catalog->entries.items[kept++] = catalog->entries.items[i];
        }
    }
    catalog->thinned |= kept < catalog->entries.count;
    catalog->entries.count = kept;
    TRY(wm_catalog_index(catalog, self->error));
    wm_catalog_repair_ties(catalog);
    return WM_STATUS_OK;
}

static wm_status describe_head(const wm_merging *self, const wm_change *last)
{
    const char *class = wm_class_of(self->bridge.base.whole);
    const char *task = find_class(self);
    const wm_tensor *weight = last->replacement;
    if (!class && self->bridge.family) {
        class = self->bridge.family->class_name;
    }
    if (class && !task && wm_catalog_named(&self->original, last->name)) {
        task = class + length_of_stem(class);
    }
    if (!class || !task || weight->rank != 2 || weight->shape[0] > MAX_LABELS) {
        return wm_catalog_diagnose(
            &self->model->catalog, WM_CODE_MISSING_HEAD, self->error,
            "%s adds %.200s, and nothing tells which class of model runs it. "
            "Set its task_type to SEQ_CLS, TOKEN_CLS or QUESTION_ANS",
            self->adapter.name, last->name);
    }
    TRY(set_class(self, class, task));
    TRY(set_labels(self, (size_t)weight->shape[0]));
    return drop_lm_head(self);
}

wm_status wm_add_task_head(wm_merging *self)
{
    wm_adapter *adapter = &self->adapter;
    wm_finder base = {.catalog = &self->model->catalog, .family = self->bridge.family};
    const wm_change *last = NULL;
    TRY(wm_finder_start(&base, self->error));
    for (size_t i = 0; i < adapter->changes.count; i++) {
        wm_change *change = &adapter->changes.items[i];
        if (!change->was_trained || !change->replacement ||
            !wm_globs_match(head_parts, change->name)) {
            continue;
        }
        if (!change->is_done && self->bridge.base.source != WM_CONFIG_JSON) {
            return FAIL(self->error, WM_ERR_UNSUPPORTED,
                        "%s adds %.200s, and %s has no config.json to describe that head in. Merge "
                        "it into the model as transformers saved it.",
                        adapter->name, change->name, self->original.files.items[0]);
        }
        if (!change->is_done) {
            TRY(wm_finder_add(&base, change->replacement, change->name, self->error));
            change->is_done = true;
        }
        last = wm_globs_match(last_layers, change->name) ? change : last;
    }
    if (!last || self->bridge.base.source != WM_CONFIG_JSON) {
        return WM_STATUS_OK;
    }
    return describe_head(self, last);
}
