/* The table of families. */
#include "family/reading.h"

#define FAMILY(row) extern const wm_family row;
#include "family/known/all.inc"
#undef FAMILY

const wm_family *const wm_families[] = {
#define FAMILY(row) &(row),
#include "family/known/all.inc"
    NULL};

const wm_family *wm_find_family(const char *model_type)
{
    for (const wm_family *const *family = wm_families; model_type && *family; family++) {
        if (strcmp((*family)->model_type, model_type) == 0 ||
            wm_globs_match((*family)->wrappers, model_type)) {
            return *family;
        }
    }
    return NULL;
}

bool wm_architecture_has(const char *gguf_name, unsigned flag)
{
    for (const wm_family *const *family = wm_families; gguf_name && *family; family++) {
        if ((*family)->flags & flag && strcmp((*family)->gguf_name, gguf_name) == 0) {
            return true;
        }
    }
    return false;
}

wm_hparam_type wm_type_of_key(const char *key)
{
    for (const wm_family *const *family = wm_families; *family; family++) {
        for (const wm_trait *const *trait = (*family)->traits; *trait; trait++) {
            for (const wm_binding *each = (*trait)->bindings; wm_is_binding(each); each++) {
                if (each->key && each->field.type && strcmp(each->key, key) == 0) {
                    return each->field.type;
                }
            }
        }
    }
    return WM_HPARAM_NONE;
}
