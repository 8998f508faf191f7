/* An adapter names the modules of a model as loaded by transformers. The base may be a GGUF or
 * Meta's checkpoint, or have separate experts where the adapter has them stacked. The family's
 * rules map such a base to llama.cpp's form, then to the adapter's, and the result back again. */
#include "adapter/changes.h"
#include "family/roles.h"
#include "gguf/mapping.h"

wm_status wm_copy_catalog(wm_arena *arena, const wm_catalog *catalog, wm_catalog *draft,
                          wm_error *error)
{
    *draft = wm_catalog_draft(catalog, arena);
    for (size_t i = 0; i < catalog->entries.count; i++) {
        TRY(wm_catalog_append(draft, catalog->entries.items[i].tensor, error));
    }
    return wm_catalog_index(draft, error);
}

wm_status wm_bridge_start(wm_bridge *self, wm_arena *arena, const wm_model *base, wm_error *error)
{
    *self = (wm_bridge){
        .base = {.arena = arena, .catalog = &base->catalog, .metadata = &base->metadata},
        .common = &self->base};
    TRY(wm_read_config(&self->base, error));
    if (wm_has_rules(&self->base) && self->base.source == WM_CONFIG_PARAMS) {
        wm_members keys = {0};
        wm_catalog *standard = ARENA_NEW(arena, wm_catalog);
        TRY_ALLOC(standard, error);
        TRY(wm_copy_catalog(arena, &base->catalog, standard, error));
        TRY(wm_bridge_from_base(self, standard, error));
        TRY(wm_config_keys(&self->base, &keys, error));
        self->keys = wm_object_value(&keys);
        self->other = (wm_config){
            .arena = arena, .catalog = standard, .metadata = &self->keys, .is_gguf = true};
        self->common = &self->other;
        TRY(wm_read_config(&self->other, error));
    }
    self->family = wm_has_rules(self->common) ? self->common->family : NULL;
    return WM_STATUS_OK;
}

wm_status wm_bridge_from_base(wm_bridge *self, wm_catalog *draft, wm_error *error)
{
    if (self->base.source == WM_CONFIG_GGUF) {
        return WM_STATUS_OK;
    }
    return wm_map_to_standard(&self->base, draft, error);
}

static wm_status add_name(wm_name_set *names, const wm_config *config, const char *name,
                          wm_error *error)
{
    wm_short_name bare = wm_bare_name(config->family, name);
    TRY_ALLOC(wm_name_set_put(names, config->arena, wm_text_of(bare.text)), error);
    return WM_STATUS_OK;
}

/* An earlier adapter may have resized the vocabulary. */
static wm_status map_back(wm_config *config, const wm_name_set *names, wm_catalog *draft,
                          wm_error *error)
{
    const wm_tensor *embedding = wm_catalog_named(draft, "token_embd.weight");
    if (embedding && embedding->rank) {
        wm_resize_vocabulary(config, (uint64_t)embedding->shape[0]);
    }
    return wm_map_to_variants(config, names, draft, error);
}

/* A change must be scaled as the weight that it is added to. */
static wm_status check_scale(const wm_config *base, const wm_adapter *adapter, const char *name)
{
    const wm_rule *rule = base->missing_scale_key ? wm_rule_for(base->family, name) : NULL;
    const wm_step *step = rule ? rule->steps : NULL;
    while (step && step->kind && !step->factor) {
        step++;
    }
    if (!step || !step->factor) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        adapter->catalog, WM_CODE_MISSING_KEY, adapter->error,
        "%s changes %.200s, and %s does not say what scale that weight was given. Convert the "
        "base again, or copy it with --set %s.%s=N, as its config.json has it",
        adapter->name, name, base->file, base->name, base->missing_scale_key);
}

wm_status wm_bridge_to_adapter(wm_bridge *self, const wm_adapter *adapter, wm_catalog *draft)
{
    wm_name_set names = {0};
    if (adapter->architecture) {
        return WM_STATUS_OK;
    }
    for (size_t i = 0; i < adapter->changes.count; i++) {
        if (!adapter->changes.items[i].is_done) {
            TRY(check_scale(self->common, adapter, adapter->changes.items[i].name));
            TRY(add_name(&names, self->common, adapter->changes.items[i].name, adapter->error));
        }
    }
    return map_back(self->common, &names, draft, adapter->error);
}

wm_status wm_bridge_to_base(wm_bridge *self, wm_catalog *draft, wm_error *error)
{
    const wm_catalog *base = self->base.catalog;
    wm_name_set names = {0};
    if (self->base.source == WM_CONFIG_GGUF) {
        return WM_STATUS_OK;
    }
    for (size_t i = 0; i < base->entries.count; i++) {
        TRY(add_name(&names, &self->base, base->entries.items[i].tensor->name, error));
    }
    return map_back(&self->base, &names, draft, error);
}

static bool has_any(const wm_catalog *catalog, const char *const *globs)
{
    for (; globs && *globs; globs++) {
        if (wm_catalog_any_matches(catalog, *globs)) {
            return true;
        }
    }
    return false;
}

wm_status wm_check_unapplied_changes(const wm_adapter *self, const wm_bridge *bridge,
                                     bool is_for_gguf)
{
    const wm_catalog *base = bridge->base.catalog;
    const wm_family *family = bridge->family ? bridge->family : &wm_unknown_family;
    const char *const *left_out = family->left_out;
    /* If the base has its vision or audio towers, every change to them must apply. */
    if (!is_for_gguf && has_any(base, left_out)) {
        left_out = NULL;
    }
    const char *message = wm_arena_format(self->catalog->arena, "and %s has no such tensor. %s",
                                          base->files.items[0], self->advice);
    TRY_ALLOC(message, self->error);
    const wm_ledger_rule rules[] = {
        {wm_globs_or_none(family->buffers), WM_CODE_LEFT_OUT,
         "which the model does not use: left out"},
        {wm_globs_or_none(left_out), WM_CODE_LEFT_OUT, "which the output does not run: left out"},
        {NULL, WM_CODE_UNMAPPED_TENSOR, message},
    };
    static const wm_ledger_rule no_bias = {
        NULL, WM_CODE_ADAPTER_VARIANT,
        "from its lora_bias, and the base has no bias to add that to. "
        "Run it unmerged, with PEFT."};
    wm_ledger ledger = {.catalog = self->catalog, .place = self->name};
    wm_ledger biases = ledger;
    for (size_t i = 0; i < self->changes.count; i++) {
        const wm_change *change = &self->changes.items[i];
        if (!change->is_done) {
            TRY(wm_ledger_enter(change->addend ? &biases : &ledger, change->name, self->error));
        }
    }
    TRY(wm_ledger_report_unused(&ledger, rules, self->error));
    return wm_ledger_report_unused(&biases, &no_bias, self->error);
}
