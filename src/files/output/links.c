/* Checks the targets of symlinks among a job's inputs. A real path is absolute, has no link in it,
 * and has '/' as its separator. */
#include "output/links.h"

#include "catalog/ledger.h"
#include "io/store.h"
#include "syntax/json.h"

static const char *const *const model_markers =
    GLOBS("*.safetensors", "*.gguf", "*.onnx", "*.pt", "*.pth", "*.ckpt", "*.distcp", "*model*.bin",
          "data.pkl", "model_index.json", "tokenizer.json", "tokenizer.model",
          "tokenizer_config.json", "hf_quant_config.json");
/* Other hidden files in a model's folder, such as .git/config and .env, are private. */
static const char *const *const content_stores = GLOBS(".git/annex/objects/*", ".dvc/cache/*");

typedef struct search {
    wm_arena *arena;
    wm_strings roots; /* the real paths of the folders that the caller named */
    wm_error *error;
} search;

/* Splits a path into the real path of the model's folder, and the name inside that. For a file that
 * is under no folder that was named, the model's folder is the file's own. */
static wm_status split_at_root(const search *self, const char *path, const char **root,
                               const char **name)
{
    *root = NULL;
    for (size_t start = (size_t)(wm_path_name(path) - path);;) {
        const char *folder = start ? wm_arena_copy(self->arena, path, start) : ".";
        TRY_ALLOC(folder, self->error);
        const char *real;
        TRY(wm_os_real_path(folder, self->arena, &real, self->error));
        bool is_named = real && wm_strings_contain(&self->roots, real);
        if (is_named || !*root) {
            *root = real;
            *name = path + start;
        }
        if (is_named || !start || wm_ends_with(folder, "../")) {
            return WM_STATUS_OK;
        }
        do {
            start--;
        } while (start && !wm_os_is_separator(path[start - 1]));
    }
}

/* The path relative to the folder, or NULL if it is not inside it. */
static const char *name_inside(const char *folder, const char *path)
{
    size_t size = strlen(folder) - wm_ends_with(folder, "/");
    return strncmp(path, folder, size) == 0 && path[size] == '/' ? path + size + 1 : NULL;
}

static bool is_hidden(const char *name)
{
    return (*name == '.' || strstr(name, "/.")) && !wm_globs_match(content_stores, name);
}

/* A repository has blobs/HASH beside snapshots/, and all of them share blobs/HA/HASH. */
static wm_status is_hub_blob(const search *self, const char *target, bool *answer)
{
    const char *folder = wm_path_parent(self->arena, target);
    const char *snapshots = folder ? wm_path_join(self->arena, folder, "../snapshots") : NULL;
    TRY_ALLOC(snapshots, self->error);
    *answer = (wm_ends_with(folder, "/blobs") && wm_os_kind_of(snapshots) == WM_OS_FOLDER) ||
              (wm_glob_matches("*/blobs/[0-9a-f][0-9a-f]", folder) &&
               wm_starts_with(wm_path_name(target), wm_path_name(folder)));
    return WM_STATUS_OK;
}

/* The name alone proves nothing: Docker keeps its passwords in a config.json. */
static wm_status has_models_config(const search *self, const char *folder, bool *answer)
{
    const char *path = wm_path_join(self->arena, folder, "config.json");
    TRY_ALLOC(path, self->error);
    wm_limits limits;
    wm_source *file;
    wm_value config;
    TRY(wm_limits_init(&limits, NULL, 0, self->error));
    wm_status status = wm_file_source(self->arena, path, &file, NULL);
    if (!status) {
        status = wm_json_read_file(file, &limits, self->arena, &config, NULL);
    }
    TRY_ALLOC(status != WM_ERR_MEMORY, self->error);
    *answer = !status && wm_value_find(&config, "model_type");
    return WM_STATUS_OK;
}

/* Whether the target is the file `name` in some model's folder. */
static wm_status is_models_file(const search *self, const char *target, const char *name,
                                bool *answer)
{
    *answer = false;
    size_t size = strlen(target) - strlen(name);
    if (!wm_ends_with(target, name) || !size || target[size - 1] != '/') {
        return WM_STATUS_OK;
    }
    const char *folder = wm_arena_copy(self->arena, target, size);
    wm_strings names = {0};
    TRY_ALLOC(folder && wm_os_list(folder, self->arena, &names, NULL) != WM_ERR_MEMORY,
              self->error);
    *answer = wm_first_match(&names, model_markers) != NULL;
    return *answer ? WM_STATUS_OK : has_models_config(self, folder, answer);
}

static wm_status may_follow(const search *self, const char *path, const char *target, bool *answer)
{
    const char *root;
    const char *name;
    TRY(split_at_root(self, path, &root, &name));
    const char *inside = root ? name_inside(root, target) : NULL;
    wm_os_identity itself;
    wm_os_identity followed;
    bool is_link = wm_os_identify(path, false, &itself) && wm_os_identify(path, true, &followed) &&
                   !wm_os_same(itself, followed);
    /* A hidden file that is not a link, such as DCP's .metadata, is allowed. */
    *answer = inside && (!is_hidden(inside) || (!is_link && strcmp(inside, name) == 0));
    if (!*answer) {
        TRY(is_hub_blob(self, target, answer));
    }
    if (!*answer) {
        TRY(is_models_file(self, target, name, answer));
    }
    if (!*answer) {
        TRY(is_models_file(self, target, wm_path_name(name), answer));
    }
    return WM_STATUS_OK;
}

wm_status wm_find_outside_links(const wm_inputs *inputs, wm_arena *arena, wm_strings *links,
                                wm_error *error)
{
    search self = {.arena = arena, .error = error};
    wm_input_list list = {0};
    TRY(wm_inputs_list(inputs, arena, &list, error));
    for (size_t i = 0; i < list.count; i++) {
        if (list.items[i].flags & WM_INPUT_FOLDER) {
            const char *real;
            TRY(wm_os_real_path(list.items[i].path, arena, &real, error));
            TRY_ALLOC(!real || VECTOR_PUSH(arena, &self.roots, real), error);
        }
    }
    for (size_t i = 0; i < list.count; i++) {
        if (list.items[i].flags & (WM_INPUT_FOLDER | WM_INPUT_TRUSTED)) {
            continue;
        }
        const char *path = list.items[i].path;
        const char *target;
        TRY(wm_os_real_path(path, arena, &target, error));
        bool is_safe = true;
        if (target) {
            TRY(may_follow(&self, path, target, &is_safe));
        } else if (wm_os_kind_of(path) != WM_OS_ABSENT) {
            return FAIL(error, WM_ERR_IO,
                        "cannot tell where %s leads. Check that it is still there.", path);
        }
        if (!is_safe) {
            const char *description = wm_arena_format(arena, "%s, a link to %s", path, target);
            TRY_ALLOC(description && VECTOR_PUSH(arena, links, description), error);
        }
    }
    TRY_ALLOC(wm_strings_sort(arena, links), error);
    return WM_STATUS_OK;
}
