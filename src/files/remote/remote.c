/* Picks the store for a location, and has what the remote ones share. */
#include "remote/remote.h"

#include "base/address.h"
#include "base/checked.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

/* Normalises an address: strips leading whitespace, and lowercases the scheme. NULL if the location
 * is a path. */
static wm_status find_address(const wm_locator *locator, const char **address)
{
    const char *start = locator->location + strspn(locator->location, " \t\r\n");
    size_t scheme = strspn(start, WM_ALPHANUMERIC);
    *address = NULL;
    if (scheme < 2 || !wm_starts_with(start + scheme, "://")) {
        return WM_STATUS_OK;
    }
    char *copy = wm_arena_string(locator->arena, start);
    TRY_ALLOC(copy, locator->error);
    for (size_t i = 0; i < scheme; i++) {
        copy[i] |= 0x20;
    }
    *address = copy;
    if (wm_url_is_http(copy) && wm_has_broken_password(copy + scheme + strlen("://"))) {
        return FAIL(locator->error, WM_ERR_ARGUMENT,
                    "cannot read the address: its port is not a number. If that is a password, "
                    "percent-encode any /, ?, # or space in it.");
    }
    return WM_STATUS_OK;
}

wm_status wm_locate(const wm_locator *locator, wm_place *place)
{
    *place = (wm_place){0};
    wm_locator remote = *locator;
    TRY(find_address(locator, &remote.location));
    const char *address = remote.location;
    if (address && (wm_url_is_http(address) || wm_starts_with(address, "hf://"))) {
        TRY(wm_locate_on_hub(&remote, place));
    }
    if (place->store) {
        return WM_STATUS_OK;
    }
    if (locator->options->revision) {
        return FAIL(locator->error, WM_ERR_ARGUMENT,
                    "--revision applies only to a model on the Hub");
    }
    if (!address) {
        *place = (wm_place){.store = wm_local_store(), .path = locator->location};
        return WM_STATUS_OK;
    }
    if (wm_url_is_http(address)) {
        return wm_locate_on_web(&remote, place);
    }
    if (wm_starts_with(address, "s3://")) {
        return wm_locate_on_s3(&remote, place);
    }
    return FAIL(
        locator->error, WM_ERR_UNSUPPORTED,
        "weightmap does not read %.*s:// addresses. Use a path, http(s)://, hf:// or s3://.",
        (int)strcspn(address, ":"), address);
}

bool wm_looks_like_repository(wm_arena *arena, const char *location)
{
    size_t owner_size = strspn(location, WM_NAME_CHARACTERS);
    if (!owner_size || *location == '.' || location[owner_size] != '/') {
        return false;
    }
    const char *name = location + owner_size + 1;
    size_t name_size = strspn(name, WM_NAME_CHARACTERS);
    const char *owner = wm_arena_copy(arena, location, owner_size);
    return name_size && strchr("@:", name[name_size]) && !wm_has_file_suffix(name) && owner &&
           wm_os_kind_of(owner) == WM_OS_ABSENT;
}

bool wm_has_file_suffix(const char *path)
{
    /* A dot alone tells nothing: folders have names such as Qwen2.5-0.5B. */
    return wm_globs_match(GLOBS("*.safetensors", "*.gguf", "*.json", "*.bin", "*.pt", "*.pth",
                                "*.ckpt", "*.np[yz]", "*.onnx"),
                          path);
}

static wm_status is_folder(const wm_store *store, const char *path, bool *answer, wm_error *error)
{
    (void)path;
    (void)error;
    *answer = ((const wm_remote *)store)->at_folder;
    return WM_STATUS_OK;
}

static wm_status folder_address(const wm_store *store, wm_arena *arena, const char *folder,
                                const char **address, wm_error *error)
{
    (void)store;
    size_t origin = wm_url_origin_size(folder);
    const char *rest =
        wm_url_is_http(folder) ? wm_url_encode(arena, folder + origin, true) : folder + origin;
    *address = rest ? wm_arena_format(arena, "%.*s%s", (int)origin, folder, rest) : NULL;
    TRY_ALLOC(*address, error);
    return WM_STATUS_OK;
}

wm_status wm_remote_new(const wm_locator *locator, size_t size, wm_remote **remote)
{
    *remote = wm_arena_array(locator->arena, 1, size);
    TRY_ALLOC(*remote, locator->error);
    (*remote)->store = (wm_store){.is_folder = is_folder,
                                  .address = folder_address,
                                  .is_remote = true,
                                  .lists_on_request = true};
    return wm_http_init(&(*remote)->http, locator->arena, locator->options, locator->error);
}

bool wm_remote_has_open(const wm_remote *remote, const char *path, wm_source **source)
{
    *source = remote->first && strcmp(remote->first->name, path) == 0 ? remote->first : NULL;
    return *source != NULL;
}

const char *wm_home_path(wm_arena *arena, const char *relative)
{
    const char *home = wm_os_environment(arena, "USERPROFILE");
    home = home ? home : wm_os_environment(arena, "HOME");
    return home ? wm_path_join(arena, home, relative) : NULL;
}

/* Appends the variable that *at refers to, and moves past it. False if there is no such variable.
 */
static bool expand_variable(wm_builder *out, const char **at)
{
    bool is_percent = **at == '%' && wm_os_is_separator('\\');
    if (**at != '$' && !is_percent) {
        return false;
    }
    const char *close = is_percent ? "%" : (*at)[1] == '{' ? "}" : "";
    const char *start = *at + 1 + (*close == '}');
    size_t size = *close ? strcspn(start, close) : strspn(start, WM_ALPHANUMERIC "_");
    const char *name = wm_arena_copy(out->arena, start, size);
    const char *value = name && size ? wm_os_environment(out->arena, name) : NULL;
    if (!value || !wm_starts_with(start + size, close)) {
        return false;
    }
    wm_builder_string(out, value);
    *at = start + size + strlen(close);
    return true;
}

const char *wm_expand_path(wm_arena *arena, const char *path)
{
    if (path && *path == '~' && (!path[1] || wm_os_is_separator(path[1]))) {
        path = wm_home_path(arena, path + 1 + (path[1] != '\0'));
    }
    wm_builder out = {.arena = arena};
    while (path && *path) {
        if (!expand_variable(&out, &path)) {
            wm_builder_add(&out, path++, 1);
        }
    }
    return out.failed ? NULL : out.items;
}

wm_status wm_read_settings_file(wm_arena *arena, const char *path, const char **text,
                                wm_error *error)
{
    wm_source *source = NULL;
    wm_text content = {"", 0};
    if (path) {
        TRY(wm_store_open_if_there(wm_local_store(), arena, path, &source, error));
    }
    if (source) {
        TRY(wm_source_bytes(source, arena, MIB, &content, error));
    }
    /* The settings are ASCII, whatever the encoding of the comments. */
    *text = content.data + (wm_text_starts(content, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0);
    return WM_STATUS_OK;
}
