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
    const char *token; /* for a bearer */
    const char *user;
    const char *password;
    wm_sigv4_key signing; /* in use if it has an id */
    /* Optional. Words a refusal better than its status does; WM_STATUS_OK if it cannot. */
    wm_status (*explain)(const void *context, const wm_http_reply *reply, const char *name,
                         wm_error *error);
    const void *context;

    long timeout_seconds;
    unsigned attempts;
    void (*notice)(void *context, const char *message);
    void *notice_context;
    atomic_uint_least64_t pause_end; /* of the last one announced, in seconds of wm_os_now() */
    wm_libcurl curl;
    wm_curl_blob authorities;
    const char *authority_folder;
    atomic_bool reached; /* some server has answered */
    _Atomic(struct wm_connection *) idle[WM_THREADS_MAX];
};

typedef struct wm_http_request {
    const char *url;
    uint64_t offset;
    uint64_t size; /* 0 for no range */
    /* Gets the body of a success, piece by piece. False stops the transfer, and is no fault. */
    bool (*receive)(void *context, const wm_http_reply *reply, const char *data, size_t size);
    void *context;
    /* If set, the address to which this many redirects lead is given back, and not asked. */
    unsigned stop_after;
} wm_http_request;

wm_status wm_http_init(wm_http *http, wm_arena *arena, const wm_open_options *options,
                       wm_error *error);

/* One attempt. This fails only for memory or a cancelled call; the reply has the outcome. */
wm_status wm_http_try(wm_http *http, wm_arena *arena, const wm_http_request *request,
                      wm_http_reply *reply, wm_error *error);
/* After a failed attempt: waits and gives true if another is due. */
bool wm_http_back_off(wm_http *http, const wm_http_reply *reply, unsigned *failures);
/* The error for a failed attempt. `name` stands for the URL, which may hold a secret. */
wm_status wm_http_fail(const wm_http *http, const wm_http_reply *reply, const char *name,
                       wm_error *error);

/* A whole body of at most `most` bytes, with retries. */
wm_status wm_http_fetch(wm_http *http, wm_arena *arena, const char *url, const char *name,
                        uint64_t most, wm_text *body, wm_http_reply *reply, wm_error *error);

#endif
