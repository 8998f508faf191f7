/* Which component of a pipeline a name is in. */
#include "catalog/pipeline.h"

bool wm_is_in_component(const char *name, const char *component)
{
    size_t size = strlen(component);
    return strncmp(name, component, size) == 0 && (!name[size] || name[size] == '.');
}

const wm_component *wm_find_component(const wm_pipeline *pipeline, const char *name)
{
    for (size_t i = 0; i < pipeline->components.count; i++) {
        const wm_component *component = pipeline->components.items[i];
        if (component->kind == WM_COMPONENT_WEIGHTS &&
            (!name || wm_is_in_component(name, component->name))) {
            return component;
        }
    }
    return NULL;
}
