/* Requests, redirects, connections and retries, over libcurl's easy interface. */
#include "remote/http.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "os/watch.h"

enum {
    DEFAULT_TIMEOUT = 30,
    DEFAULT_ATTEMPTS = 6,
    MAX_REDIRECTS = 20,
    MAX_RETRY_AFTER = 900, /* seconds; the Hub counts requests in windows of 300 */
    BUFFER_BYTES = 256 << 10,
    MAX_CA_BUNDLE = 16 << 20
};

/* An easy handle keeps its connections open. A thread owns it once it has taken it from a slot. */
struct wm_connection {
    void *handle;
    uint64_t process;
};

static void close_connection(const wm_http *http, struct wm_connection *connection)
{
    /* After a fork the sockets are still the parent's, so the child must not shut them down. */
    if (connection && connection->process == wm_os_process_id()) {
        http->curl.easy_cleanup(connection->handle);
    }
    free(connection);
}

static void close_all(void *resource)
{
    wm_http *http = resource;
    for (size_t i = 0; i < WM_THREADS_MAX; i++) {
        close_connection(http, atomic_load(&http->idle[i]));
    }
}

static struct wm_connection *take_connection(wm_http *http)
{
    for (size_t i = 0; i < WM_THREADS_MAX; i++) {
        struct wm_connection *idle = atomic_exchange(&http->idle[i], NULL);
        if (idle && idle->process == wm_os_process_id()) {
            return idle;
        }
        close_connection(http, idle);
    }
    struct wm_connection *made = malloc(sizeof *made);
    void *handle = made ? http->curl.easy_init() : NULL;
    if (!handle) {
        free(made);
        return NULL;
    }
    *made = (struct wm_connection){handle, wm_os_process_id()};
    return made;
}

static void release_connection(wm_http *http, struct wm_connection *connection)
{
    /* The options point into the finished request. */
    http->curl.easy_reset(connection->handle);
    for (size_t i = 0; connection && i < WM_THREADS_MAX; i++) {
        connection = atomic_exchange(&http->idle[i], connection);
    }
    close_connection(http, connection);
}

/* Each tool has its own variable for a CA bundle, so all that are set are trusted. */
static wm_status load_ca_bundles(wm_http *http, wm_arena *arena, wm_error *error)
{
    static const char *const variables[] = {"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE",
                                            "AWS_CA_BUNDLE"};
    wm_strings seen = {0};
    wm_builder bundle = {.arena = arena};
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *path = wm_os_environment(arena, variables[i]);
        if (!path || wm_strings_contain(&seen, path)) {
            continue;
        }
        wm_source *file;
        wm_text text;
        wm_error problem;
        if (wm_file_source(arena, path, &file, &problem) ||
            wm_source_bytes(file, arena, MAX_CA_BUNDLE, &text, &problem)) {
            return FAIL(error, WM_ERR_IO, "%s names certificates to trust, but %s", variables[i],
                        problem.message);
        }
        wm_builder_add(&bundle, text.data, text.size);
        wm_builder_string(&bundle, "\n");
        TRY_ALLOC(!bundle.failed && VECTOR_PUSH(arena, &seen, path), error);
    }
    http->ca_bundle = (wm_curl_blob){bundle.items, bundle.count, 0};
    http->ca_path = wm_os_environment(arena, "SSL_CERT_DIR");
    return WM_STATUS_OK;
}

wm_status wm_http_init(wm_http *http, wm_arena *arena, const wm_open_options *options,
                       wm_error *error)
{
    http->timeout_seconds = options->timeout_seconds
                                ? (long)wm_min(options->timeout_seconds, 1000000)
                                : DEFAULT_TIMEOUT;
    http->attempts = options->attempts ? options->attempts : DEFAULT_ATTEMPTS;
    http->notice = options->notice;
    http->notice_context = options->notice_context;
    TRY(wm_libcurl_load(&http->curl, error));
    TRY_ALLOC(wm_arena_defer(arena, close_all, http), error);
    return load_ca_bundles(http, arena, error);
}

typedef struct transfer {
    const wm_http_request *request;
    wm_http_reply *reply;
    wm_arena *arena;
    bool stopped;
    bool out_of_memory;
} transfer;

/* Resets the reply, except for the fields that last across redirects. */
static void clear_reply(wm_http_reply *reply)
{
    *reply = (wm_http_reply){
        .url = reply->url,
        .redirects = reply->redirects,
        .commit = reply->commit,
        .length = WM_HTTP_UNKNOWN,
        .range_start = WM_HTTP_UNKNOWN,
        .total = WM_HTTP_UNKNOWN,
        .etag = "",
        .modified = "",
        .encoding = "",
        .link = "",
        .error_code = "",
        .error_message = "",
        .region = "",
    };
}

/* The number that follows `marker` in a header's value. */
static uint64_t number_after(const char *value, const char *marker, uint64_t otherwise)
{
    const char *at = strstr(value, marker);
    uint64_t number;
    at = at ? at + strlen(marker) : "";
    return wm_parse_digits(&at, &number) ? number : otherwise;
}

static void note_header(wm_http_reply *reply, const char *name, const char *value)
{
    const struct {
        const char *name;
        const char **field;
    } kept[] = {
        {"etag", &reply->etag},
        {"last-modified", &reply->modified},
        {"content-encoding", &reply->encoding},
        {"link", &reply->link},
        {"x-error-code", &reply->error_code},
        {"x-error-message", &reply->error_message},
        {"x-amz-bucket-region", &reply->region},
    };
    for (size_t i = 0; i < COUNT_OF(kept); i++) {
        if (wm_equal_ignoring_case(name, kept[i].name)) {
            *kept[i].field = value;
        }
    }
    if (wm_equal_ignoring_case(name, "x-repo-commit") && !*reply->commit) {
        reply->commit = value;
    } else if (wm_equal_ignoring_case(name, "content-length")) {
        reply->length = number_after(value, "", WM_HTTP_UNKNOWN);
    } else if (wm_equal_ignoring_case(name, "content-range")) {
        reply->range_start = number_after(value, "bytes ", WM_HTTP_UNKNOWN);
        reply->total = number_after(value, "/", WM_HTTP_UNKNOWN);
    } else if (wm_equal_ignoring_case(name, "retry-after")) {
        reply->wait_seconds = wm_max(reply->wait_seconds, number_after(value, "", 0));
    } else if (wm_equal_ignoring_case(name, "ratelimit") && reply->status == 429) {
        reply->wait_seconds = wm_max(reply->wait_seconds, number_after(value, ";t=", 0) + 1);
    }
}

static size_t on_header(char *data, size_t one, size_t size, void *context)
{
    transfer *self = context;
    size_t length = size * one;
    while (length && strchr(" \t\r\n", data[length - 1])) {
        length--;
    }
    char *line = wm_arena_copy(self->arena, data, length);
    self->out_of_memory = !line;
    if (!line) {
        return 0;
    }
    char *colon = strchr(line, ':');
    if (wm_starts_with(line, "HTTP/")) {
        clear_reply(self->reply);
        self->reply->status = number_after(line, " ", 0);
    } else if (colon) {
        *colon = '\0';
        note_header(self->reply, line, colon + 1 + strspn(colon + 1, " \t"));
    }
    return size;
}

static size_t on_body(char *data, size_t one, size_t size, void *context)
{
    transfer *self = context;
    wm_http_reply *reply = self->reply;
    if (reply->status / 100 == 2) {
        self->stopped = !self->request->receive(self->request->context, reply, data, size * one);
    } else {
        /* Drain a short error body, so that the connection can be reused, but not a long one. */
        size_t kept = strlen(reply->body_start);
        self->stopped = kept + 1 == sizeof reply->body_start && reply->length > 64 * KIB;
        memcpy(reply->body_start + kept, data,
               (size_t)wm_min(size, sizeof reply->body_start - 1 - kept));
    }
    return self->stopped ? 0 : size;
}

static int on_progress(void *context, int64_t to_receive, int64_t received, int64_t to_send,
                       int64_t sent)
{
    (void)context, (void)to_receive, (void)received, (void)to_send, (void)sent;
    return !wm_may_wait();
}

static bool is_transient(const wm_http *http, int code)
{
    switch (code) {
    case WM_CURLE_COULDNT_RESOLVE_PROXY:
    case WM_CURLE_COULDNT_RESOLVE_HOST:
    case WM_CURLE_COULDNT_CONNECT:
    case WM_CURLE_SSL_CONNECT_ERROR:
        /* Before any server has answered, these mean a wrong address. */
        return atomic_load(&http->reached);
    case WM_CURLE_HTTP2:
    case WM_CURLE_HTTP2_STREAM:
    case WM_CURLE_PARTIAL_FILE:
    case WM_CURLE_OPERATION_TIMEDOUT:
    case WM_CURLE_GOT_NOTHING:
    case WM_CURLE_SEND_ERROR:
    case WM_CURLE_RECV_ERROR:
        return true;
    default:
        return false;
    }
}

/* False if this libcurl lacks something that the request needs. */
static bool set_options(const wm_http *http, void *handle, transfer *self, bool is_home_origin)
{
    int (*set)(void *, int, ...) = http->curl.easy_setopt;
    http->curl.easy_reset(handle);
    set(handle, WM_CURLOPT_NOSIGNAL, 1L);
    set(handle, WM_CURLOPT_USERAGENT, "weightmap/" WEIGHTMAP_VERSION);
    set(handle, WM_CURLOPT_BUFFERSIZE, (long)BUFFER_BYTES);
    set(handle, WM_CURLOPT_CONNECTTIMEOUT, http->timeout_seconds);
    set(handle, WM_CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(handle, WM_CURLOPT_LOW_SPEED_TIME, http->timeout_seconds);
    set(handle, WM_CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(handle, WM_CURLOPT_HEADERFUNCTION, on_header);
    set(handle, WM_CURLOPT_HEADERDATA, self);
    set(handle, WM_CURLOPT_WRITEFUNCTION, on_body);
    set(handle, WM_CURLOPT_WRITEDATA, self);
    set(handle, WM_CURLOPT_XFERINFOFUNCTION, on_progress);
    set(handle, WM_CURLOPT_NOPROGRESS, 0L);
    if (http->ca_path) {
        set(handle, WM_CURLOPT_CAPATH, http->ca_path);
    } else if (!http->ca_bundle.size) {
        /* Some builds for Windows come with no root CAs, and use the system's only if told to. */
        set(handle, WM_CURLOPT_SSL_OPTIONS, (long)WM_CURLSSLOPT_NATIVE_CA);
    }
    if (is_home_origin && http->user) {
        set(handle, WM_CURLOPT_USERNAME, http->user);
        set(handle, WM_CURLOPT_PASSWORD, http->password);
    }
    return !set(handle, WM_CURLOPT_URL, self->reply->url) &&
           (!http->ca_bundle.size || !set(handle, WM_CURLOPT_CAINFO_BLOB, &http->ca_bundle));
}

/* A NULL line is one for which memory ran out. */
static bool add_line(wm_arena *arena, wm_strings *lines, const char *line)
{
    return line && VECTOR_PUSH(arena, lines, line);
}

static bool add_credentials(const wm_http *http, wm_arena *arena, const char *url,
                            wm_strings *lines)
{
    if (http->signing.id) {
        struct tm now = wm_os_utc();
        return wm_sigv4_sign(arena, &http->signing, url, &now, lines);
    }
    return !http->token ||
           add_line(arena, lines, wm_arena_format(arena, "Authorization: Bearer %s", http->token));
}

/* NULL when memory runs out. */
static wm_curl_line *make_headers(const wm_http *http, const transfer *self, bool is_home_origin)
{
    const wm_http_request *request = self->request;
    wm_arena *arena = self->arena;
    wm_strings texts = {0};
    bool made = add_line(arena, &texts, "Accept-Encoding: identity");
    if (made && request->size) {
        made = add_line(arena, &texts,
                        wm_arena_format(arena, "Range: bytes=%" PRIu64 "-%" PRIu64, request->offset,
                                        request->offset + request->size - 1));
    }
    if (made && is_home_origin) {
        made = add_credentials(http, arena, self->reply->url, &texts);
    }
    wm_curl_line *lines = made ? ARENA_ARRAY(arena, wm_curl_line, texts.count) : NULL;
    for (size_t i = 0; lines && i < texts.count; i++) {
        lines[i] = (wm_curl_line){texts.items[i], i + 1 < texts.count ? &lines[i + 1] : NULL};
    }
    return lines;
}

/* One request, to reply->url. */
static void perform(wm_http *http, void *handle, transfer *self)
{
    wm_http_reply *reply = self->reply;
    bool is_home_origin = http->home && wm_url_same_origin(reply->url, http->home);
    wm_curl_line *headers = make_headers(http, self, is_home_origin);
    char *detail = ARENA_ARRAY(self->arena, char, WM_CURL_ERROR_SIZE);
    if (!headers || !detail) {
        self->out_of_memory = true;
        return;
    }
    if (!set_options(http, handle, self, is_home_origin)) {
        reply->fault = "the address is too long, or libcurl is older than 7.77";
        return;
    }
    http->curl.easy_setopt(handle, WM_CURLOPT_HTTPHEADER, headers);
    http->curl.easy_setopt(handle, WM_CURLOPT_ERRORBUFFER, detail);
    int code = http->curl.easy_perform(handle);
    if (reply->status) {
        atomic_store(&http->reached, true);
    }
    uint64_t status = reply->status;
    reply->transient = status == 408 || status == 429 || (status / 100 == 5 && status != 501);
    if (code && !self->stopped) {
        reply->fault = *detail ? detail : http->curl.easy_strerror(code);
        reply->transient = is_transient(http, code);
        reply->untrusted = code == WM_CURLE_PEER_FAILED_VERIFICATION;
    }
}

wm_status wm_http_try(wm_http *http, wm_arena *arena, const wm_http_request *request,
                      wm_http_reply *reply, wm_error *error)
{
    *reply = (wm_http_reply){.url = request->url, .commit = ""};
    clear_reply(reply);
    struct wm_connection *connection = take_connection(http);
    TRY_ALLOC(connection, error);
    transfer self = {.request = request, .reply = reply, .arena = arena};
    while (!reply->fault && !self.out_of_memory) {
        self.stopped = false;
        perform(http, connection->handle, &self);
        const char *target = NULL;
        if (reply->fault || reply->status / 100 != 3 ||
            http->curl.easy_getinfo(connection->handle, WM_CURLINFO_REDIRECT_URL, &target) ||
            !target) {
            break;
        }
        if (reply->redirects == MAX_REDIRECTS) {
            reply->fault = "the server redirects without end";
        } else if (!wm_url_is_http(target) ||
                   (wm_starts_with(reply->url, "https:") && !wm_starts_with(target, "https:"))) {
            reply->fault = "the server redirects to an insecure or foreign protocol";
        } else {
            reply->url = wm_arena_string(arena, target);
            self.out_of_memory = !reply->url;
            clear_reply(reply);
            if (++reply->redirects == request->stop_after) {
                break;
            }
        }
    }
    release_connection(http, connection);
    TRY_ALLOC(!self.out_of_memory, error);
    return wm_may_wait() ? WM_STATUS_OK : FAIL_CANCELLED(error);
}

/* Every thread gets the same Retry-After, and only the first reports it. */
static void announce_pause(wm_http *http, const wm_http_reply *reply)
{
    uint64_t now = wm_os_now() / 1000000000;
    uint_least64_t end = atomic_load(&http->pause_end);
    if (!http->notice || now < end ||
        !atomic_compare_exchange_strong(&http->pause_end, &end, now + reply->wait_seconds)) {
        return;
    }
    char message[320];
    snprintf(message, sizeof message,
             "%.*s asks for a pause (HTTP %" PRIu64 "): waiting %" PRIu64 " s to try again",
             TEXT_ARGS(wm_url_host(reply->url)), reply->status, reply->wait_seconds);
    http->notice(http->notice_context, message);
}

bool wm_http_back_off(wm_http *http, const wm_http_reply *reply, unsigned *failures)
{
    if (!reply->transient || ++*failures >= http->attempts ||
        reply->wait_seconds > MAX_RETRY_AFTER) {
        return false;
    }
    if (reply->wait_seconds) {
        announce_pause(http, reply);
    }
    /* Exponential backoff from 0.25 s to 8 s. The jitter keeps threads from retrying together. */
    uint64_t milliseconds = (uint64_t)250 << wm_min(*failures - 1, 5);
    uint64_t left =
        wm_max(milliseconds, 1000 * reply->wait_seconds) + wm_os_now() / 1000 % (milliseconds / 4);
    for (; left && wm_may_wait(); left -= wm_min(left, 100)) {
        wm_os_sleep(wm_min(left, 100));
    }
    return true;
}

wm_status wm_http_fail(const wm_http *http, const wm_http_reply *reply, const char *name,
                       wm_error *error)
{
    if (reply->fault) {
        return FAIL(
            error, WM_ERR_IO, "cannot fetch %s: %s. %s", name, reply->fault,
            reply->untrusted
                ? "If its authority is a private one, set SSL_CERT_FILE to that certificate."
                : "Check the address and the connection, and try again.");
    }
    if (http->explain) {
        TRY(http->explain(http->context, reply, name, error));
    }
    uint64_t status = reply->status;
    if (status == 404 || status == 410) {
        return FAIL(error, WM_ERR_NOT_FOUND,
                    "%s is not on the server (HTTP %" PRIu64 "). Check the address.", name, status);
    }
    if (reply->transient && reply->wait_seconds) {
        return FAIL(error, WM_ERR_IO,
                    "cannot fetch %s: the server answers HTTP %" PRIu64 ". Try again in %" PRIu64
                    " s, as it asks.",
                    name, status, reply->wait_seconds);
    }
    return FAIL(error, WM_ERR_IO, "cannot fetch %s: the server answers HTTP %" PRIu64 ". %s", name,
                status,
                reply->transient ? "Try again later." : "Check the address and your access to it.");
}

typedef struct collecting {
    wm_builder body;
    uint64_t max_bytes;
} collecting;

static bool collect(void *context, const wm_http_reply *reply, const char *data, size_t size)
{
    (void)reply;
    collecting *self = context;
    wm_builder_add(&self->body, data, size);
    return !self->body.failed && self->body.count <= self->max_bytes;
}

wm_status wm_http_fetch(wm_http *http, wm_arena *arena, const char *url, const char *name,
                        uint64_t max_bytes, wm_text *body, wm_http_reply *reply, wm_error *error)
{
    collecting self = {{.arena = arena}, max_bytes};
    wm_http_request request = {.url = url, .receive = collect, .context = &self};
    unsigned failures = 0;
    do {
        self.body.count = 0;
        wm_builder_string(&self.body, "");
        TRY(wm_http_try(http, arena, &request, reply, error));
        TRY_ALLOC(!self.body.failed, error);
        *body = (wm_text){self.body.items, self.body.count};
        if (body->size > max_bytes) {
            return FAIL(error, WM_ERR_IO,
                        "the server's listing of %s is absurdly long. Check the address.", name);
        }
        if (!reply->fault && reply->status == 200) {
            return WM_STATUS_OK;
        }
    } while (wm_http_back_off(http, reply, &failures));
    return wm_http_fail(http, reply, name, error);
}
