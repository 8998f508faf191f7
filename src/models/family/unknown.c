/* Explains a model that has no family to convert it by, and looks for the nearest. */
#include "family/conventions.h"
#include "family/reading.h"
#include "family/roles.h"

enum {
    MAX_RULES = 256 /* of a family, that are told apart */
};

typedef struct fit {
    const wm_rule *used[MAX_RULES];
    size_t count;
} fit;

static bool has_used(const fit *self, const wm_rule *rule)
{
    for (size_t i = 0; i < self->count; i++) {
        if (self->used[i] == rule) {
            return true;
        }
    }
    return false;
}

/* Whether each tensor has a rule, and each rule that always applies has a tensor. */
static bool fits(const wm_family *family, const wm_catalog *catalog)
{
    fit found = {0};
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const char *name = catalog->entries.items[i].tensor->name;
        const wm_rule *rule = wm_rule_for(family, name);
        if (!rule && !wm_globs_match(wm_recomputed_tensors, name)) {
            return false;
        }
        if (rule && found.count < MAX_RULES && !has_used(&found, rule)) {
            found.used[found.count++] = rule;
        }
    }
    bool is_whole = true;
    FOR_EACH_RULE (family->parts) {
        bool is_needed = !part->when && !((part->flags | rule->flags) & ~(unsigned)WM_RULE_OUTSIDE);
        is_whole &=
            !is_needed ||
            has_used(&found, wm_rule_for(family, wm_expand_name(rule->source, 0, 0, false).text));
    }
    return is_whole;
}

static const wm_family *find_nearest(const wm_catalog *catalog)
{
    for (const wm_family *const *family = wm_families; *family; family++) {
        if ((*family)->parts && fits(*family, catalog)) {
            return *family;
        }
    }
    return NULL;
}

/* A sentence that ends in a space, or "". NULL when memory runs out. */
static const char *advise(const wm_config *self)
{
    if (self->family && self->family->parts) {
        return wm_arena_format(self->arena,
                               "It has rules for the %s inside: if the wrapper leaves that as it "
                               "is, make its text_config the config.json, and --drop the tower. ",
                               self->family->model_type);
    }
    const wm_family *nearest = self->source == WM_CONFIG_JSON ? find_nearest(self->catalog) : NULL;
    if (!nearest) {
        return "";
    }
    return wm_arena_format(self->arena,
                           "Its tensors have the names of %s's: if it also computes as that does, "
                           "make that its model_type. ",
                           nearest->model_type);
}

wm_status wm_refuse_architecture(const wm_config *self, wm_error *error)
{
    const char *name = self->name ? self->name : "(none)";
    const char *inner = wm_find_string(self->given, "model_type");
    const char *described = wm_arena_format(self->arena, "'%.60s'", name);
    if (self->given != self->whole && inner && !(self->family && self->family->parts)) {
        described = wm_arena_format(self->arena, "'%.60s' inside '%.60s'", inner, name);
    }
    const char *advice = advise(self);
    TRY_ALLOC(described && advice, error);
    return FAIL(error, WM_ERR_UNSUPPORTED,
                "%s has the architecture %s, for which weightmap has no rules; 'weightmap "
                "families' lists those that it has. %sThe model can still be listed, read, "
                "checked, and cast or resharded as safetensors. %s",
                self->file, described, advice, wm_config_remedy(self));
}
