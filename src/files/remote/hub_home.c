/* Follows huggingface_hub's environment variables to its token and its cache:
 *
 *     HF_HOME/token
 *     HF_HOME/hub/models--owner--name/refs/REVISION             holds a commit
 *     HF_HOME/hub/models--owner--name/snapshots/COMMIT/PATH     a file, or a link to one
 */
#include "remote/hub.h"

bool wm_is_commit(const char *text)
{
    return strlen(text) == 40 && strspn(text, "0123456789abcdef") == 40;
}

static bool is_enabled(wm_arena *arena, const char *variable)
{
    const char *value = wm_os_environment(arena, variable);
    return value && (strcmp(value, "1") == 0 || wm_equal_ignoring_case(value, "on") ||
                     wm_equal_ignoring_case(value, "yes") || wm_equal_ignoring_case(value, "true"));
}

/* The path in a variable, or else `name` in `folder`. */
static const char *path_from(wm_arena *arena, const char *variable, const char *folder,
                             const char *name)
{
    const char *given = wm_os_environment(arena, variable);
    if (given) {
        return wm_expand_path(arena, given);
    }
    return folder && name ? wm_path_join(arena, folder, name) : folder;
}

/* The first word, or NULL. It stops at any control character, which could break a header. */
static const char *first_word(wm_arena *arena, const char *text)
{
    text += strspn(text, " \t\r\n");
    size_t size = 0;
    while (text[size] > ' ') {
        size++;
    }
    return size ? wm_arena_copy(arena, text, size) : NULL;
}

static wm_status find_token(const wm_locator *locator, const char *folder, wm_hub_home *home)
{
    static const char *const variables[] = {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"};
    wm_arena *arena = locator->arena;
    if (locator->options->flags & WM_OPEN_ANONYMOUS ||
        is_enabled(arena, "HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
        return WM_STATUS_OK;
    }
    const char *text = NULL;
    for (size_t i = 0; !text && i < COUNT_OF(variables); i++) {
        home->token_place = variables[i];
        text = wm_os_environment(arena, variables[i]);
    }
    if (!text) {
        home->is_login = true;
        home->token_place = path_from(arena, "HF_TOKEN_PATH", folder, "token");
        TRY(wm_read_settings_file(arena, home->token_place, &text, locator->error));
    }
    home->token = first_word(arena, text);
    return WM_STATUS_OK;
}

wm_status wm_find_hub_home(const wm_locator *locator, const wm_hub_address *address,
                           wm_hub_home *home)
{
    wm_arena *arena = locator->arena;
    const char *offline =
        wm_os_environment(arena, "HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    *home = (wm_hub_home){.offline = is_enabled(arena, offline) ? offline : NULL};
    const char *folder = path_from(
        arena, "HF_HOME", path_from(arena, "XDG_CACHE_HOME", wm_home_path(arena, ".cache"), NULL),
        "huggingface");
    TRY(find_token(locator, folder, home));
    const char *cache = path_from(arena, "HF_HUB_CACHE",
                                  path_from(arena, "HUGGINGFACE_HUB_CACHE", folder, "hub"), NULL);
    if (!cache) {
        return WM_STATUS_OK;
    }
    int owner = (int)strcspn(address->repository, "/");
    const char *own = wm_arena_format(arena, "%s/%s--%.*s--%s", cache, address->kind, owner,
                                      address->repository, address->repository + owner + 1);
    const char *reference =
        own ? wm_arena_format(arena, "%s/refs/%s", own, address->revision) : NULL;
    home->snapshots = own ? wm_path_join(arena, own, "snapshots") : NULL;
    TRY_ALLOC(reference && home->snapshots, locator->error);
    const char *text = address->revision;
    if (!wm_is_commit(text) && wm_os_kind_of(reference) == WM_OS_REGULAR) {
        TRY(wm_read_settings_file(arena, reference, &text, locator->error));
    }
    text = first_word(arena, text);
    home->commit = text && wm_is_commit(text) ? text : NULL;
    return WM_STATUS_OK;
}
