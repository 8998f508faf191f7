/* Finds the base's tensor for an adapter's name, ignoring the prefixes of classes and wrappers. */
#include "adapter/changes.h"
#include "family/conventions.h"

#define AMBIGUOUS SIZE_MAX

wm_short_name wm_lookup_key(const wm_family *family, const char *name)
{
    /* transformers 5 has dropped this level from the towers that it loads. */
    static const char level[] = "vision_model.";
    wm_short_name key = wm_bare_name(family ? family : &wm_unknown_family, name);
    char *at = strstr(key.text, level);
    if (at && at != key.text) {
        memmove(at, at + strlen(level), strlen(at + strlen(level)) + 1);
    }
    return key;
}

static wm_status enter(wm_finder *self, size_t position, wm_error *error)
{
    wm_arena *arena = self->catalog->arena;
    wm_short_name key =
        wm_lookup_key(self->family, self->catalog->entries.items[position].tensor->name);
    size_t *first = MAP_ADD(arena, &self->positions, wm_text_of(key.text), position);
    TRY_ALLOC(first, error);
    *first = *first == position ? position : AMBIGUOUS;
    return WM_STATUS_OK;
}

wm_status wm_finder_start(wm_finder *self, wm_error *error)
{
    for (size_t i = 0; i < self->catalog->entries.count; i++) {
        TRY(enter(self, i, error));
    }
    return WM_STATUS_OK;
}

wm_entry *wm_finder_find(const wm_finder *self, const char *name)
{
    size_t position = wm_catalog_position(self->catalog, wm_text_of(name));
    if (position != WM_TABLE_ABSENT) {
        return &self->catalog->entries.items[position];
    }
    const size_t *found =
        MAP_FIND(&self->positions, wm_text_of(wm_lookup_key(self->family, name).text));
    return found && *found != AMBIGUOUS ? &self->catalog->entries.items[*found] : NULL;
}

wm_status wm_finder_add(wm_finder *self, const wm_tensor *tensor, const char *name, wm_error *error)
{
    wm_catalog *catalog = self->catalog;
    wm_tensor *copy;
    TRY(wm_make_copy(catalog->arena, tensor, &copy, error));
    TRY(wm_tensor_rename(catalog->arena, copy, wm_text_of(name), error));
    copy->flags |= WM_TENSOR_ADAPTED;
    copy->owner = catalog->settings->owner;
    TRY(wm_catalog_append(catalog, copy, error));
    TRY(wm_catalog_index(catalog, error));
    return enter(self, catalog->entries.count - 1, error);
}

wm_change *wm_find_change(const wm_adapter *self, const wm_family *family, const char *name)
{
    wm_short_name key = wm_lookup_key(family, name);
    for (size_t i = 0; *name && i < self->changes.count; i++) {
        if (strcmp(wm_lookup_key(family, self->changes.items[i].name).text, key.text) == 0) {
            return &self->changes.items[i];
        }
    }
    return NULL;
}

/* ---- The embedding and the head ---- */

static wm_embeddings embeddings_by_rules(const wm_bridge *bridge)
{
    const wm_family *family = bridge->family;
    wm_embeddings embeds = {.are_tied = false};
    FOR_EACH_RULE (family->parts) {
        if ((rule->flags | part->flags) & (WM_RULE_VARIANT | WM_RULE_BACK_ONLY)) {
            continue;
        }
        if (rule->flags & WM_RULE_HEAD) {
            embeds.head = wm_expand_name(rule->source, 0, 0, false);
            embeds.are_always_tied = (rule->flags | part->flags) & WM_RULE_ALWAYS_TIED;
        } else if (wm_name_fits(rule->target, "token_embd.weight")) {
            embeds.embedding = wm_expand_name(rule->source, 0, 0, false);
        }
    }
    embeds.are_tied = *embeds.head.text && bridge->common->hparams.is_tied;
    return embeds;
}

static wm_embeddings embeddings_by_guess(const wm_bridge *bridge, const wm_catalog *base)
{
    const char *class = wm_class_of(bridge->base.whole);
    wm_embeddings embeds = {.head = {WM_USUAL_HEAD ".weight"}};
    for (size_t i = 0; !*embeds.embedding.text && i < base->entries.count; i++) {
        if (wm_globs_match(wm_embedding_names, base->entries.items[i].tensor->name)) {
            embeds.embedding = wm_lookup_key(NULL, base->entries.items[i].tensor->name);
        }
    }
    if (class) {
        embeds.are_tied =
            wm_globs_match(GLOBS("*CausalLM", "*LMHeadModel", "*Generation"), class) &&
            wm_find_flag(bridge->base.whole, "tie_word_embeddings", true);
    }
    return embeds;
}

wm_embeddings wm_find_embeddings(const wm_bridge *bridge, const wm_finder *base)
{
    wm_embeddings embeds =
        bridge->family ? embeddings_by_rules(bridge) : embeddings_by_guess(bridge, base->catalog);
    if (!*embeds.embedding.text || !wm_finder_find(base, embeds.embedding.text)) {
        return (wm_embeddings){.are_tied = false};
    }
    return embeds;
}
