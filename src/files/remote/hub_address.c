/* Reads the Hub's addresses. */
#include "remote/hub.h"

static bool skip_name(const char **at)
{
    size_t size = strspn(*at, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.");
    bool valid = size && size <= 96 && **at != '.';
    *at += size;
    return valid;
}

/* A revision ends at a slash, except for the two kinds that the Hub makes itself. */
static wm_text take_revision(const char **at)
{
    const char *start = *at;
    if (!wm_skip_prefix(at, "refs/pr/")) {
        wm_skip_prefix(at, "refs/convert/");
    }
    *at += strcspn(*at, "/");
    return (wm_text){start, (size_t)(*at - start)};
}

/* Gives what follows the host in a link to the Hub, or NULL. */
static const char *after_host(const char *location, const char *endpoint)
{
    const char *const hosts[] = {endpoint, "https://huggingface.co", "https://www.huggingface.co",
                                 "https://hf.co"};
    for (size_t i = 0; i < COUNT_OF(hosts); i++) {
        const char *at = location;
        if (wm_skip_prefix(&at, hosts[i]) && wm_skip_prefix(&at, "/")) {
            return wm_starts_with(at, "api/") ? NULL : at;
        }
    }
    return NULL;
}

static wm_status find_endpoint(const wm_locator *locator, wm_hub_address *address)
{
    const char *given = wm_os_environment(locator->arena, "HF_ENDPOINT");
    wm_text endpoint = wm_text_of(given ? given : "https://huggingface.co");
    endpoint.size -= wm_text_ends(endpoint, "/");
    address->endpoint = wm_arena_copy(locator->arena, endpoint.data, endpoint.size);
    TRY_ALLOC(address->endpoint, locator->error);
    return WM_STATUS_OK;
}

wm_status wm_parse_hub_address(const wm_locator *locator, wm_hub_address *address)
{
    wm_arena *arena = locator->arena;
    *address = (wm_hub_address){0};
    TRY(find_endpoint(locator, address));
    const char *rest = locator->location;
    bool is_link = !wm_skip_prefix(&rest, "hf://");
    rest = is_link ? after_host(rest, address->endpoint) : rest;
    if (!rest) {
        return WM_STATUS_OK;
    }
    if (!is_link && (wm_starts_with(rest, "buckets/") || wm_starts_with(rest, "kernels/"))) {
        return FAIL(locator->error, WM_ERR_UNSUPPORTED,
                    "weightmap reads the Hub's models, datasets and spaces, but not its %.*s. "
                    "Download the files, and open the copy.",
                    (int)strcspn(rest, "/"), rest);
    }
    size_t size = strcspn(rest, is_link ? "?#" : ":");
    const char *at = wm_arena_copy(arena, rest, size);
    TRY_ALLOC(at, locator->error);
    address->quant = !is_link && rest[size] ? rest + size + 1 : NULL;
    address->kind = wm_skip_prefix(&at, "datasets/") ? "datasets"
                    : wm_skip_prefix(&at, "spaces/") ? "spaces"
                                                     : "models";
    if (!is_link) {
        wm_skip_prefix(&at, "models/");
    }

    const char *start = at;
    bool valid = skip_name(&at) && wm_skip_prefix(&at, "/") && skip_name(&at);
    wm_text repository = {start, (size_t)(at - start)};
    wm_text revision = {"", 0};
    if (is_link ? wm_skip_prefix(&at, "/tree/") || wm_skip_prefix(&at, "/blob/") ||
                      wm_skip_prefix(&at, "/resolve/") || wm_skip_prefix(&at, "/raw/")
                : wm_skip_prefix(&at, "@")) {
        revision = take_revision(&at);
    }
    wm_text path = wm_text_of(wm_skip_prefix(&at, "/") || !*at ? at : "..");
    path.size -= wm_text_ends(path, "/");
    if (is_link && (!valid || (path.size && !revision.size))) {
        return WM_STATUS_OK;
    }

    const char *asked = locator->options->revision;
    address->path =
        is_link ? wm_url_decode(arena, path) : wm_arena_copy(arena, path.data, path.size);
    address->revision = revision.size ? wm_url_decode(arena, revision)
                                      : wm_arena_string(arena, asked ? asked : "main");
    address->repository = wm_arena_copy(arena, repository.data, repository.size);
    TRY_ALLOC(address->path && address->revision && address->repository, locator->error);
    if (!valid || !wm_path_stays_inside(address->revision) ||
        (*address->path && !wm_path_stays_inside(address->path))) {
        return FAIL(
            locator->error, WM_ERR_ARGUMENT,
            "cannot read the Hub address. Write it as hf://owner/name[@revision][/path][:QUANT].");
    }
    if (asked && strcmp(asked, address->revision) != 0) {
        return FAIL(locator->error, WM_ERR_ARGUMENT,
                    "the address names the revision %s, and --revision names %s. Give one.",
                    address->revision, asked);
    }
    return WM_STATUS_OK;
}
