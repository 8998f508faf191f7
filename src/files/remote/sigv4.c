/* The signature is an HMAC of the time, the key's scope, and the digest of this canonical request:
 *
 *     GET
 *     PATH
 *     QUERY          its pairs in order
 *     name:value     a line for each signed header, in order, and then an empty one
 *     name;name      those headers again
 *     DIGEST         of the body
 *
 * Only the headers that S3 demands are signed, since proxies rewrite others. */
#include "remote/sigv4.h"

#include "base/sha256.h"
#include "base/sort.h"
#include "remote/url.h"

#define ALGORITHM "AWS4-HMAC-SHA256"
#define EMPTY_SHA256 "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

/* Names decide before values, and "a" comes before "a-b" although '-' is below '='. */
static int compare_pairs(const void *a, const void *b, const void *context)
{
    (void)context;
    size_t a_size = strcspn(a, "=");
    size_t b_size = strcspn(b, "=");
    if (a_size != b_size && memcmp(a, b, a_size < b_size ? a_size : b_size) == 0) {
        return a_size < b_size ? -1 : 1;
    }
    return strcmp(a, b);
}

/* `query` is empty, or begins with its '?'. */
static bool add_query(wm_builder *request, const char *query)
{
    VECTOR(const void *) pairs = {0};
    while (*query == '?' || *query == '&') {
        size_t size = strcspn(++query, "&#");
        const char *pair = wm_arena_format(request->arena, "%.*s%s", (int)size, query,
                                           memchr(query, '=', size) ? "" : "=");
        if (!pair || (size && !VECTOR_PUSH(request->arena, &pairs, pair))) {
            return false;
        }
        query += size;
    }
    const void **spare = ARENA_ARRAY(request->arena, const void *, (uint64_t)pairs.count + 1);
    if (!spare) {
        return false;
    }
    wm_sort(pairs.items, pairs.count, spare, compare_pairs, NULL);
    for (size_t i = 0; i < pairs.count; i++) {
        wm_builder_format(request, "%s%s", i ? "&" : "", (const char *)pairs.items[i]);
    }
    return true;
}

/* Adds the signed headers to the canonical request, to `names` and to the lines that are sent. */
static bool add_headers(wm_builder *request, wm_builder *names, const wm_sigv4_key *key,
                        const char *url, const char *timestamp, wm_strings *lines)
{
    const struct {
        const char *name;
        wm_text value;
    } headers[] = {
        {"host", wm_url_host(url)},
        {"x-amz-content-sha256", wm_text_of(EMPTY_SHA256)},
        {"x-amz-date", wm_text_of(timestamp)},
        {"x-amz-security-token", wm_text_of(key->session ? key->session : "")},
    };
    for (size_t i = 0; i < COUNT_OF(headers); i++) {
        const char *name = headers[i].name;
        wm_text value = headers[i].value;
        if (!value.size) {
            continue;
        }
        const char *line =
            wm_arena_format(request->arena, "%s: %.*s", name, (int)value.size, value.data);
        if (!line || !VECTOR_PUSH(request->arena, lines, line)) {
            return false;
        }
        wm_builder_format(request, "%s:%.*s\n", name, (int)value.size, value.data);
        wm_builder_format(names, "%s%s", names->count ? ";" : "", name);
    }
    return !names->failed;
}

/* The signing key is derived from the secret by an HMAC with each part of the scope in turn. */
static wm_digest sign_text(const char *secret, const char *scope, const char *text)
{
    wm_digest key = wm_hmac_sha256(secret, strlen(secret), scope, strcspn(scope, "/"));
    for (const char *slash = strchr(scope, '/'); slash; slash = strchr(slash + 1, '/')) {
        key = wm_hmac_sha256(key.bytes, sizeof key.bytes, slash + 1, strcspn(slash + 1, "/"));
    }
    return wm_hmac_sha256(key.bytes, sizeof key.bytes, text, strlen(text));
}

bool wm_sigv4_sign(wm_arena *arena, const wm_sigv4_key *key, const char *url, const struct tm *now,
                   wm_strings *lines)
{
    char timestamp[sizeof "YYYYMMDDThhmmssZ"] = "";
    strftime(timestamp, sizeof timestamp, "%Y%m%dT%H%M%SZ", now);
    const char *path = url + wm_url_origin_size(url);
    size_t path_size = strcspn(path, "?#");
    wm_builder request = {.arena = arena};
    wm_builder names = {.arena = arena};
    wm_builder_format(&request, "GET\n%.*s%s\n", (int)path_size, path, path_size ? "" : "/");
    if (!add_query(&request, path + path_size)) {
        return false;
    }
    wm_builder_string(&request, "\n");
    if (!add_headers(&request, &names, key, url, timestamp, lines)) {
        return false;
    }
    wm_builder_format(&request, "\n%s\n" EMPTY_SHA256, names.items);

    const char *scope = wm_arena_format(arena, "%.8s/%s/s3/aws4_request", timestamp, key->region);
    const char *secret = wm_arena_format(arena, "AWS4%s", key->secret);
    if (request.failed || !scope || !secret) {
        return false;
    }
    char digits[WM_SHA256_DIGITS + 1];
    wm_digest_to_hex(wm_sha256_of(request.items, request.count), digits);
    const char *text = wm_arena_format(arena, ALGORITHM "\n%s\n%s\n%s", timestamp, scope, digits);
    if (!text) {
        return false;
    }
    wm_digest_to_hex(sign_text(secret, scope, text), digits);
    const char *line = wm_arena_format(
        arena, "Authorization: " ALGORITHM " Credential=%s/%s, SignedHeaders=%s, Signature=%s",
        key->id, scope, names.items, digits);
    return line && VECTOR_PUSH(arena, lines, line);
}
