/* An HTTP client that only ever GETs. It follows redirects itself, so that credentials go to one
 * origin alone. Once it is set up, any number of threads may use it. */
#ifndef WM_REMOTE_HTTP_H
#define WM_REMOTE_HTTP_H

#include "io/source.h"
#include "os/parallel.h"
#include "remote/libcurl.h"
#include "remote/sigv4.h"
#include "remote/url.h"

#define WM_HTTP_UNKNOWN UINT64_MAX

/* What the last response said. Its strings are never NULL, and live in the request's arena. */
typedef struct wm_http_reply {
    uint64_t status;    /* 0 if none came */
    const char *url;    /* that it came from */
    unsigned redirects; /* that led there */
    uint64_t length;
    uint64_t range_start;
    uint64_t total; /* from Content-Range */
    const char *etag;
    const char *modified;
    const char *encoding;
    const char *link;
    const char *error_code;
    const char *error_message;
    const char *region;
    const char *commit; /* from the first response of the chain that had one */
    uint64_t wait_seconds;
    char body_start[400]; /* of a response that is not a success */
    const char *fault;    /* why the transfer broke, or NULL */
    bool untrusted;       /* the fault is the server's certificate */
    bool transient;       /* trying again may help */
} wm_http_reply;

typedef struct wm_http wm_http;

struct wm_http {
    /* Credentials. They are sent only to the origin of `home`. */
    const char *home;
    const char *token; /* a bearer token */
    const char *user;
    const char *password;
    wm_sigv4_key signing; /* in use if it has an id */
    /* Optional. Gives a better error than the HTTP status does; WM_STATUS_OK if it cannot. */
    wm_status (*explain)(const void *context, const wm_http_reply *reply, const char *name,
                         wm_error *error);
    const void *context;

    long timeout_seconds;
    unsigned attempts;
    void (*notice)(void *context, const char *message);
    void *notice_context;
    atomic_uint_least64_t pause_end; /* of the last one announced, in seconds of wm_os_now() */
    wm_libcurl curl;
    wm_curl_blob ca_bundle;
    const char *ca_path;
    atomic_bool reached; /* some server has answered */
    _Atomic(struct wm_connection *) idle[WM_THREADS_MAX];
};

typedef struct wm_http_request {
    const char *url;
    uint64_t offset;
    uint64_t size; /* 0 for no range */
    /* Receives a 2xx body in chunks. Returning false stops the transfer without an error. */
    bool (*receive)(void *context, const wm_http_reply *reply, const char *data, size_t size);
    void *context;
    /* If set, stops after this many redirects, and returns their target without requesting it. */
    unsigned stop_after;
} wm_http_request;

wm_status wm_http_init(wm_http *http, wm_arena *arena, const wm_open_options *options,
                       wm_error *error);

/* One attempt. Fails only if out of memory or cancelled; the reply has the outcome. */
wm_status wm_http_try(wm_http *http, wm_arena *arena, const wm_http_request *request,
                      wm_http_reply *reply, wm_error *error);
/* After a failed attempt: if a retry is due, waits and returns true. */
bool wm_http_back_off(wm_http *http, const wm_http_reply *reply, unsigned *failures);
/* The error for a failed attempt. `name` is shown in place of the URL, which may hold a secret. */
wm_status wm_http_fail(const wm_http *http, const wm_http_reply *reply, const char *name,
                       wm_error *error);

/* A whole body of at most `max_bytes` bytes, with retries. */
wm_status wm_http_fetch(wm_http *http, wm_arena *arena, const char *url, const char *name,
                        uint64_t max_bytes, wm_text *body, wm_http_reply *reply, wm_error *error);

#endif
