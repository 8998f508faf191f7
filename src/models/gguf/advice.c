/* Leaving a tensor out is right only if the model has no use for it. So --drop is advised only
 * where nothing is missing, the tensor lies outside the layers, and the model has no code of its
 * own. */
#include "gguf/advice.h"

#include "catalog/layer_name.h"

/* The length of what stands before the missing name in some tensor's, without its dot; or 0. */
static size_t find_prefix(const wm_mapper *self, const char *missing, const char **name)
{
    const char *root = self->config->family->root ? self->config->family->root : "";
    for (size_t i = 0; i < self->draft->entries.count; i++) {
        wm_text full = wm_tensor_text(self->draft->entries.items[i].tensor);
        if (self->is_claimed[i] || full.size <= strlen(missing) + 1 ||
            !wm_text_ends(full, missing)) {
            continue;
        }
        wm_text prefix = {full.data, full.size - strlen(missing)};
        if (prefix.size > strlen(root) && wm_text_ends(prefix, root) &&
            prefix.data[prefix.size - strlen(root) - 1] == '.') {
            prefix.size -= strlen(root);
        }
        if (prefix.data[prefix.size - 1] == '.') {
            *name = full.data;
            return prefix.size - 1;
        }
    }
    return 0;
}

/* Whether the mapped tensors are those under that key of a checkpoint, and `unmapped` is not. */
static bool is_all_under(const wm_mapper *self, const char *prefix, const wm_tensor *unmapped)
{
    for (size_t i = 0; i < self->draft->entries.count; i++) {
        if (self->is_claimed[i] &&
            !wm_starts_with(self->draft->entries.items[i].tensor->name, prefix)) {
            return false;
        }
    }
    return !wm_starts_with(unmapped->name, prefix);
}

const char *wm_advise_on_unmapped(const wm_mapper *self, const wm_tensor *unmapped,
                                  const char *missing)
{
    wm_arena *arena = self->draft->arena;
    wm_layer_name_parts parts;
    if (*missing) {
        const char *name = NULL;
        size_t size = find_prefix(self, missing, &name);
        if (size) {
            return wm_arena_format(arena,
                                   "The model lies under a key of its own, so pass --root %.*s; ",
                                   (int)size, name);
        }
        return wm_arena_format(arena,
                               "It lacks %s, so if these are its weights under other names, give "
                               "them transformers' with --rename OLD=NEW; ",
                               missing);
    }
    if (is_all_under(self, "state_dict.", unmapped)) {
        return "The model lies under state_dict, so pass --root state_dict; ";
    }
    if (wm_value_find(self->config->whole, "auto_map") ||
        (wm_parse_layer_name(unmapped->name, NULL, &parts) && parts.certain)) {
        return "";
    }
    return "If the model does not use that, leave it out with --drop; ";
}
