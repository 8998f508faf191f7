/* Finds a model's name in its path. */
#include "catalog/place.h"

bool wm_split_repository(const char *id, wm_repository *repository)
{
    const char *slash = strchr(id, '/');
    const char *name = slash ? slash + 1 : id;
    *repository = (wm_repository){{id, slash ? (size_t)(slash - id) : 0}, wm_text_of(name)};
    return *name && !strchr("./~", *id) && !strchr(name, '/') && !strpbrk(id, "\\:");
}

/* Pops the last component of a path, resolving "." and "..". Empty if there is none. */
static wm_text take_last_name(wm_text *path)
{
    size_t skipped = 0;
    while (path->size) {
        size_t start = path->size;
        while (start && path->data[start - 1] != '/' && path->data[start - 1] != '\\') {
            start--;
        }
        wm_text name = {path->data + start, path->size - start};
        path->size = start - (start > 0);
        if (wm_text_is(name, "..")) {
            skipped++;
        } else if (name.size && !wm_text_is(name, ".") && skipped-- == 0) {
            return name;
        }
    }
    return wm_text_of("");
}

/* The Hub's cache has models--OWNER--NAME/snapshots/COMMIT. */
static bool find_in_cache(wm_text path, wm_repository *repository)
{
    static const char prefix[] = "models--";
    bool is_snapshot = wm_text_is(take_last_name(&path), "snapshots");
    wm_text folder = take_last_name(&path);
    if (!is_snapshot || !wm_text_starts(folder, prefix)) {
        return false;
    }
    size_t start = folder.size;
    while (!wm_text_ends((wm_text){folder.data, start}, "--")) {
        start--;
    }
    repository->name = (wm_text){folder.data + start, folder.size - start};
    if (start > strlen(prefix) + 2) {
        repository->owner = (wm_text){folder.data + strlen(prefix), start - strlen(prefix) - 2};
    }
    return true;
}

bool wm_repository_at(const char *path, wm_repository *repository)
{
    bool is_on_hub = wm_skip_prefix(&path, "hf://");
    wm_text rest = {path, is_on_hub ? strcspn(path, "@") : strlen(path)};
    *repository = (wm_repository){wm_text_of(""), take_last_name(&rest)};
    if (!is_on_hub) {
        return find_in_cache(rest, repository);
    }
    repository->owner = take_last_name(&rest);
    return !rest.size;
}

bool wm_repository_of(const wm_settings *place, wm_repository *repository)
{
    if (place->folder && wm_starts_with(place->folder, "hf://")) {
        return wm_repository_at(place->folder, repository);
    }
    return wm_repository_at(place->address ? place->address : "", repository);
}

const char *wm_repository_id(wm_arena *arena, wm_repository repository)
{
    return wm_arena_format(arena, "%.*s%s%.*s", TEXT_ARGS(repository.owner),
                           repository.owner.size ? "/" : "", TEXT_ARGS(repository.name));
}
