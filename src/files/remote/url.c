/* Origins and percent-encoding. */
#include "remote/url.h"

bool wm_url_is_http(const char *url)
{
    return wm_starts_with(url, "http://") || wm_starts_with(url, "https://");
}

size_t wm_url_origin_size(const char *url)
{
    const char *scheme_end = strstr(url, "://");
    size_t start = scheme_end ? (size_t)(scheme_end - url) + strlen("://") : 0;
    return start + strcspn(url + start, "/?#");
}

wm_text wm_url_host(const char *url)
{
    const char *end = url + wm_url_origin_size(url);
    const char *start = end;
    while (start > url && start[-1] != '@' && start[-1] != '/') {
        start--;
    }
    wm_text host = {start, (size_t)(end - start)};
    const char *default_port = wm_starts_with(url, "https:") ? ":443" : ":80";
    if (wm_text_ends(host, default_port)) {
        host.size -= strlen(default_port);
    }
    return host;
}

bool wm_url_same_origin(const char *a, const char *b)
{
    return wm_text_equal((wm_text){a, wm_url_origin_size(a)}, (wm_text){b, wm_url_origin_size(b)});
}

const char *wm_url_encode(wm_arena *arena, const char *text, bool keep_slashes)
{
    wm_builder out = {.arena = arena};
    wm_builder_string(&out, "");
    for (; *text; text++) {
        bool is_letter = (*text | 0x20) >= 'a' && (*text | 0x20) <= 'z';
        if (is_letter || wm_is_digit(*text) || strchr(keep_slashes ? "-._~/" : "-._~", *text)) {
            wm_builder_add(&out, text, 1);
        } else {
            wm_builder_format(&out, "%%%02X", (unsigned char)*text);
        }
    }
    return out.failed ? NULL : out.items;
}

const char *wm_url_decode(wm_arena *arena, wm_text text)
{
    char *decoded = ARENA_ARRAY(arena, char, (uint64_t)text.size + 1);
    for (size_t from = 0, to = 0; decoded && from < text.size; to++) {
        uint32_t byte = (uint8_t)text.data[from];
        from += byte == '%' && from + 2 < text.size && wm_parse_hex(text.data + from + 1, 2, &byte)
                    ? 3
                    : 1;
        decoded[to] = (char)byte;
    }
    return decoded;
}

const char *wm_url_resolve_dots(wm_arena *arena, const char *path)
{
    char *resolved = ARENA_ARRAY(arena, char, (uint64_t)strlen(path) + 1);
    if (!resolved) {
        return NULL;
    }
    size_t size = 0;
    while (*path) {
        wm_text segment = {path, strcspn(path, "/")};
        size_t with_slash = segment.size + (path[segment.size] == '/');
        if (wm_text_is(segment, "..")) {
            size -= size > 0;
            while (size && resolved[size - 1] != '/') {
                size--;
            }
        } else if (!wm_text_is(segment, ".")) {
            memcpy(resolved + size, path, with_slash);
            size += with_slash;
        }
        path += with_slash;
    }
    resolved[size] = '\0';
    return resolved;
}
