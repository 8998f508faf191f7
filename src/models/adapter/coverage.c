/* Checks an adapter's tensors against what its config declares. PEFT leaves a module without
 * tensors at its initial values, and only warns; but such an adapter is truncated, or was trained
 * on a model with fewer layers.
 *
 * A checkpoint and a model in memory name their stacks of layers differently, so each of the base's
 * tensors is given the adapter's name for its stack before it is matched. */
#include <stdio.h>

#include "adapter/changes.h"
#include "catalog/layer_name.h"
#include "family/roles.h"

typedef struct coverage {
    const wm_adapter *adapter;
    const wm_family *family;
    wm_arena *arena;
    uint64_t depth;         /* of the base, or 0 if that is not known */
    wm_name_set keys;       /* of the changes, and of what is already missing */
    wm_name_set kinds;      /* the same, without the layers' numbers */
    wm_name_set stacks;     /* the same, up to those numbers */
    wm_strings stack_names; /* the adapter's name for each stack */
    wm_name_set experts;    /* what follows the number in the names of its stacked experts */
    wm_strings missing;
} coverage;

/* A name split at its layer number, as in "layers", 7 and ".mlp.up_proj.weight". */
typedef struct site {
    wm_text stack;
    uint64_t layer;
    const char *rest;
} site;

static bool find_site(const char *name, site *found)
{
    wm_layer_name_parts parts;
    if (!wm_parse_layer_name(name, NULL, &parts)) {
        return false;
    }
    *found = (site){{name, parts.stack_size}, parts.number, name + parts.size};
    return true;
}

static wm_short_name name_at(site where)
{
    wm_short_name name;
    snprintf(name.text, sizeof name.text, "%.*s%s%" PRIu64 "%s", TEXT_ARGS(where.stack),
             where.stack.size ? "." : "", where.layer, where.rest);
    return name;
}

static wm_short_name kind_at(site where)
{
    where.layer = 0;
    return name_at(where);
}

static bool has(const wm_name_set *set, const char *name)
{
    return wm_name_set_has(set, wm_text_of(name));
}

static wm_status add(const coverage *self, wm_name_set *set, wm_text name)
{
    TRY_ALLOC(wm_name_set_put(set, self->arena, name), self->adapter->error);
    return WM_STATUS_OK;
}

static wm_status add_missing(coverage *self, const char *name)
{
    const char *copy = wm_arena_string(self->arena, name);
    TRY_ALLOC(copy && VECTOR_PUSH(self->arena, &self->missing, copy), self->adapter->error);
    return add(self, &self->keys, wm_text_of(wm_lookup_key(self->family, name).text));
}

static wm_status enter_change(coverage *self, const wm_change *change)
{
    wm_short_name key = wm_lookup_key(self->family, change->name);
    site keyed;
    site named;
    TRY(add(self, &self->keys, wm_text_of(key.text)));
    if (!find_site(key.text, &keyed) || !find_site(change->name, &named)) {
        return WM_STATUS_OK;
    }
    TRY(add(self, &self->kinds, wm_text_of(kind_at(keyed).text)));
    TRY(add(self, &self->stacks, keyed.stack));
    if (self->stack_names.count < self->stacks.count) {
        const char *stack_name = wm_arena_copy(self->arena, named.stack.data, named.stack.size);
        TRY_ALLOC(stack_name && VECTOR_PUSH(self->arena, &self->stack_names, stack_name),
                  self->adapter->error);
    }
    if (wm_glob_matches("*experts.[!0-9]*", keyed.rest) && !wm_ends_with(keyed.rest, ".weight")) {
        TRY(add(self, &self->experts, wm_text_of(keyed.rest)));
    }
    return WM_STATUS_OK;
}

/* Whether the tensor is certain to belong to a module of the loaded model. Experts and routers may
 * be bare parameters, and only part of a tower may be loaded. */
static bool is_plain_module(const coverage *self, const char *key)
{
    wm_role role = wm_role_of(self->family, key);
    return role != WM_ROLE_EXPERT && role != WM_ROLE_ROUTER && !strstr(key, "experts.") &&
           (!self->family || wm_rule_for(self->family, key));
}

static wm_status check_site(coverage *self, site where, bool is_matrix)
{
    size_t stack = wm_name_set_find(&self->stacks, where.stack);
    wm_short_name key = name_at(where);
    if (stack >= self->stack_names.count || has(&self->keys, key.text)) {
        return WM_STATUS_OK;
    }
    bool is_in_other_layers = has(&self->kinds, kind_at(where).text);
    if (!is_in_other_layers && !is_plain_module(self, key.text)) {
        return WM_STATUS_OK;
    }
    where.stack = wm_text_of(self->stack_names.items[stack]);
    wm_short_name name = name_at(where);
    bool is_declared =
        self->adapter->is_mlx
            ? is_in_other_layers && wm_mlx_declares(self->adapter, where.layer, self->depth)
            : wm_peft_declares(self->adapter, name.text, is_matrix, is_in_other_layers);
    if (!is_declared) {
        return WM_STATUS_OK;
    }
    return add_missing(self, name.text);
}

static wm_status check_tensor(coverage *self, const wm_tensor *tensor)
{
    wm_short_name key = wm_lookup_key(self->family, tensor->name);
    site where;
    /* Layers past num_hidden_layers are for multi-token prediction; transformers skips them. */
    if (!find_site(key.text, &where) || (self->depth && where.layer >= self->depth) ||
        (self->family && wm_globs_match(self->family->buffers, tensor->name))) {
        return WM_STATUS_OK;
    }
    TRY(check_site(self, where, tensor->rank > 1));
    if (!strstr(where.rest, "experts.0.")) {
        return WM_STATUS_OK;
    }
    for (size_t i = 0; i < self->experts.count; i++) {
        TRY(check_site(self, (site){where.stack, where.layer, self->experts.items[i].data}, true));
    }
    return WM_STATUS_OK;
}

static wm_status check_embedding(coverage *self, const char *name)
{
    if (!*name || has(&self->keys, wm_lookup_key(self->family, name).text) ||
        !wm_peft_declares(self->adapter, name, true, false)) {
        return WM_STATUS_OK;
    }
    return add_missing(self, name);
}

static wm_status check_embeddings(coverage *self, const wm_bridge *bridge, const wm_finder *base)
{
    const wm_adapter *adapter = self->adapter;
    const char *task = wm_find_string(adapter->config, "task_type");
    wm_embeddings embeds = wm_find_embeddings(bridge, base);
    bool has_head =
        embeds.are_tied || (*embeds.head.text && wm_finder_find(base, embeds.head.text));
    TRY(check_embedding(self, embeds.embedding.text));
    if (!has_head || adapter->keeps_head_tied || (task && !wm_ends_with(task, "_LM"))) {
        return WM_STATUS_OK;
    }
    return check_embedding(self, embeds.head.text);
}

wm_status wm_check_coverage(const wm_adapter *adapter, const wm_bridge *bridge,
                            const wm_finder *base)
{
    if (!adapter->config) {
        return WM_STATUS_OK;
    }
    uint64_t depth = bridge->family
                         ? bridge->common->hparams.layer_count
                         : wm_value_uint(wm_value_find(bridge->base.given, "num_hidden_layers"));
    coverage self = {.adapter = adapter,
                     .family = base->family,
                     .arena = adapter->catalog->arena,
                     .depth = depth};
    for (size_t i = 0; i < adapter->changes.count; i++) {
        TRY(enter_change(&self, &adapter->changes.items[i]));
    }
    for (size_t i = 0; i < base->catalog->entries.count; i++) {
        TRY(check_tensor(&self, base->catalog->entries.items[i].tensor));
    }
    TRY(check_embeddings(&self, bridge, base));
    if (!self.missing.count) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(adapter->catalog, WM_CODE_ADAPTER_INCOMPLETE, adapter->error,
                               "%s has nothing for %s, which its config declares. %s",
                               adapter->name, wm_format_names(&self.missing, 3).text,
                               adapter->advice);
}
