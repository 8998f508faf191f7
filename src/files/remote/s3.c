/* The store over an S3 bucket. A prefix is a folder. */
#include "base/checked.h"
#include "base/utf8.h"
#include "remote/finding.h"
#include "remote/s3_account.h"

#define EXPORT_REMEDY "Export the keys that 'aws configure export-credentials --format env' prints"

typedef struct s3_store {
    wm_remote_finder finder;
    wm_s3_account account;
    const wm_limits *limits;
    const char *bucket;
    const char *base; /* the bucket's URL */
} s3_store;

/* The text of the next <tag>, from *at on; NULL if there is none. */
static const char *next_element(const char **at, const char *tag, wm_text *text)
{
    const char *start = strstr(*at, tag);
    if (start) {
        start += strlen(tag);
        *text = (wm_text){start, strcspn(start, "<")};
        *at = start + text->size;
    }
    return start;
}

static const char *unescape(wm_arena *arena, wm_text text)
{
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&quot;", "&apos;"};
    wm_builder out = {.arena = arena};
    wm_builder_string(&out, "");
    for (const char *at = text.data; at < text.data + text.size;) {
        size_t which = 0;
        while (which < COUNT_OF(entities) && !wm_starts_with(at, entities[which])) {
            which++;
        }
        const char *digits = at + 2;
        uint64_t code;
        char encoded[4];
        if (which < COUNT_OF(entities)) {
            wm_builder_add(&out, &"&<>\"'"[which], 1);
            at += strlen(entities[which]);
        } else if (wm_starts_with(at, "&#") && wm_parse_digits(&digits, &code) && *digits == ';') {
            wm_builder_add(&out, encoded, wm_utf8_encode((uint32_t)code, encoded));
            at = digits + 1;
        } else {
            wm_builder_add(&out, at++, 1);
        }
    }
    return out.failed ? NULL : out.items;
}

static wm_status explain(const void *context, const wm_http_reply *reply, const char *name,
                         wm_error *error)
{
    const s3_store *self = context;
    const char *at = reply->body_start;
    wm_text code = {"no code", strlen("no code")};
    next_element(&at, "<Code>", &code);
    if (wm_text_is(code, "NoSuchBucket")) {
        return FAIL(error, WM_ERR_IO, "there is no bucket %s. Check its name and AWS_ENDPOINT_URL.",
                    self->bucket);
    }
    if (reply->status != 400 && reply->status != 401 && reply->status != 403) {
        return WM_STATUS_OK;
    }
    if (self->account.unused_source) {
        return FAIL(error, WM_ERR_IO,
                    "S3 refuses access to %s (%.*s). The AWS profile gets its credentials by %s, "
                    "which weightmap does not follow. " EXPORT_REMEDY ".",
                    name, TEXT_ARGS(code), self->account.unused_source);
    }
    return FAIL(
        error, WM_ERR_IO, "S3 refuses access to %s (%.*s). %s", name, TEXT_ARGS(code),
        self->account.key
            ? "Check the credentials and AWS_REGION, or for a public bucket pass --anonymous."
            : "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE.");
}

/* NULL when memory runs out. */
static const char *key_of(const s3_store *self, wm_arena *arena, const char *path)
{
    const char *key = path + strlen("s3://") + strlen(self->bucket);
    return wm_url_resolve_dots(arena, key + (*key == '/'));
}

static const char *url_of(const wm_remote_finder *finder, wm_arena *arena, const char *path)
{
    const s3_store *self = (const s3_store *)finder;
    const char *key = key_of(self, arena, path);
    const char *encoded = key ? wm_url_encode(arena, key, true) : NULL;
    return encoded ? wm_arena_format(arena, "%s/%s", self->base, encoded) : NULL;
}

static bool is_about_file(const wm_http_reply *reply)
{
    return strstr(reply->body_start, "AccessDenied") != NULL;
}

static wm_status add_names(wm_arena *arena, const char *page, const char *tag, const char *prefix,
                           wm_strings *names, wm_error *error)
{
    for (wm_text text; next_element(&page, tag, &text);) {
        text.size -= wm_text_ends(text, "/");
        const char *key = unescape(arena, text);
        TRY_ALLOC(key, error);
        TRY_ALLOC(!wm_starts_with(key, prefix) || !key[strlen(prefix)] ||
                      VECTOR_PUSH(arena, names, key + strlen(prefix)),
                  error);
    }
    return WM_STATUS_OK;
}

static wm_status list_keys(wm_remote_finder *finder, wm_arena *arena, const char *folder,
                           wm_strings *names, wm_http_reply *reply, wm_error *error)
{
    const s3_store *self = (const s3_store *)finder;
    const char *key = key_of(self, arena, folder);
    const char *prefix = key ? wm_path_join(arena, key, "") : NULL;
    const char *encoded = prefix ? wm_url_encode(arena, prefix, false) : NULL;
    TRY_ALLOC(encoded, error);
    const char *token = "";
    for (uint64_t pages = 1;; pages++) {
        const char *url =
            token ? wm_arena_format(arena, "%s/?%s%s%sdelimiter=%%2F&list-type=2%s%s", self->base,
                                    *token ? "continuation-token=" : "", token, *token ? "&" : "",
                                    *encoded ? "&prefix=" : "", encoded)
                  : NULL;
        TRY_ALLOC(url, error);
        wm_text page;
        TRY(wm_limit_check(self->limits, WM_LIMIT_FILES, wm_max(pages, names->count), folder,
                           error));
        TRY(wm_http_fetch(&finder->remote.http, arena, url, folder, 64 * MIB, &page, reply, error));
        TRY(add_names(arena, page.data, "<Key>", prefix, names, error));
        TRY(add_names(arena, page.data, "<Prefix>", prefix, names, error));
        wm_text next;
        if (!next_element(&page.data, "<NextContinuationToken>", &next) || !next.size) {
            break;
        }
        token = unescape(arena, next);
        token = token ? wm_url_encode(arena, token, false) : NULL;
    }
    return names->count ? WM_STATUS_OK
                        : FAIL(error, WM_ERR_NOT_FOUND,
                               "there is no object at or under %s. Check the address.", folder);
}

static wm_status set_region(s3_store *self, const wm_locator *locator, const char *region)
{
    wm_arena *arena = locator->arena;
    const wm_s3_account *account = &self->account;
    wm_http *http = &self->finder.remote.http;
    if (region[strspn(region, WM_NAME_CHARACTERS)] ||
        (account->endpoint && !wm_url_is_http(account->endpoint))) {
        return FAIL(locator->error, WM_ERR_ARGUMENT,
                    "AWS_REGION must be a region's name, and AWS_ENDPOINT_URL must begin with "
                    "http:// or https://");
    }
    self->base = wm_s3_bucket_url(arena, account, region, self->bucket);
    http->home = self->base;
    http->explain = explain;
    http->context = self;
    http->signing = (wm_sigv4_key){account->key, account->secret, account->session, region};
    TRY_ALLOC(self->base, locator->error);
    return WM_STATUS_OK;
}

static wm_status open_location(s3_store *self, const wm_locator *locator, const char *path,
                               wm_http_reply *reply)
{
    const char *url = url_of(&self->finder, locator->arena, path);
    TRY_ALLOC(url, locator->error);
    return wm_remote_finder_begin(&self->finder, locator, wm_ends_with(url, "/") ? NULL : url, path,
                                  reply);
}

wm_status wm_locate_on_s3(const wm_locator *locator, wm_place *place)
{
    const char *bucket = locator->location + strlen("s3://");
    size_t size = strspn(bucket, WM_NAME_CHARACTERS);
    if (!size || (bucket[size] && bucket[size] != '/')) {
        return FAIL(locator->error, WM_ERR_ARGUMENT,
                    "cannot read the S3 address. Write it as s3://bucket/key.");
    }
    wm_remote_finder *finder;
    TRY(wm_remote_finder_new(locator, sizeof(s3_store), &finder));
    s3_store *self = (s3_store *)finder;
    finder->url_of = url_of;
    finder->list = list_keys;
    finder->is_about_file = is_about_file;
    self->limits = locator->limits;
    self->bucket = wm_arena_copy(locator->arena, bucket, size);
    TRY_ALLOC(self->bucket, locator->error);
    *place = (wm_place){.store = &finder->remote.store, .path = locator->location};
    TRY(wm_find_s3_account(locator, &self->account));
    if (self->account.unused_source) {
        place->code = WM_CODE_CREDENTIALS;
        place->warning = wm_arena_format(
            locator->arena, "the AWS profile's %s is not followed, so %s. " EXPORT_REMEDY,
            self->account.unused_source,
            self->account.key ? "its own keys are used" : "requests are not signed");
        TRY_ALLOC(place->warning, locator->error);
    }
    const char *region = self->account.region ? self->account.region : "us-east-1";
    TRY(set_region(self, locator, region));
    wm_http_reply reply = {.region = ""};
    wm_status status = open_location(self, locator, place->path, &reply);
    if (!status || !*reply.region || strcmp(reply.region, region) == 0) {
        return status;
    }
    TRY(set_region(self, locator, reply.region));
    return open_location(self, locator, place->path, &reply);
}
