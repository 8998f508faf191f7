/* libcurl, loaded at first remote use: linking it would cost every start about 9 ms. Its ABI is
 * stable, so the little that we use is declared here, and building needs none of its files.
 * tests/c/curl_abi.c checks these numbers against curl.h. */
#ifndef WM_REMOTE_LIBCURL_H
#define WM_REMOTE_LIBCURL_H

#include "base/error.h"

/* clang-format off */
#define WM_CURL_CONSTANTS(X) \
    X(CURLOPT_NOPROGRESS, 43) \
    X(CURLOPT_XFERINFOFUNCTION, 20219) \
    X(CURLOPT_WRITEDATA, 10001) \
    X(CURLOPT_URL, 10002) \
    X(CURLOPT_ERRORBUFFER, 10010) \
    X(CURLOPT_WRITEFUNCTION, 20011) \
    X(CURLOPT_USERAGENT, 10018) \
    X(CURLOPT_LOW_SPEED_LIMIT, 19) \
    X(CURLOPT_LOW_SPEED_TIME, 20) \
    X(CURLOPT_HTTPHEADER, 10023) \
    X(CURLOPT_HEADERDATA, 10029) \
    X(CURLOPT_CONNECTTIMEOUT, 78) \
    X(CURLOPT_HEADERFUNCTION, 20079) \
    X(CURLOPT_CAPATH, 10097) \
    X(CURLOPT_BUFFERSIZE, 98) \
    X(CURLOPT_NOSIGNAL, 99) \
    X(CURLOPT_USERNAME, 10173) \
    X(CURLOPT_PASSWORD, 10174) \
    X(CURLOPT_SSL_OPTIONS, 216) \
    X(CURLSSLOPT_NATIVE_CA, 16) \
    X(CURLOPT_SUPPRESS_CONNECT_HEADERS, 265) \
    X(CURLOPT_CAINFO_BLOB, 40309) \
    X(CURLINFO_REDIRECT_URL, 0x10001F) \
    X(CURL_GLOBAL_DEFAULT, 3) \
    X(CURLE_COULDNT_RESOLVE_PROXY, 5) \
    X(CURLE_COULDNT_RESOLVE_HOST, 6) \
    X(CURLE_COULDNT_CONNECT, 7) \
    X(CURLE_HTTP2, 16) \
    X(CURLE_PARTIAL_FILE, 18) \
    X(CURLE_OPERATION_TIMEDOUT, 28) \
    X(CURLE_SSL_CONNECT_ERROR, 35) \
    X(CURLE_GOT_NOTHING, 52) \
    X(CURLE_SEND_ERROR, 55) \
    X(CURLE_RECV_ERROR, 56) \
    X(CURLE_PEER_FAILED_VERIFICATION, 60) \
    X(CURLE_HTTP2_STREAM, 92) \
    X(CURL_ERROR_SIZE, 256)
/* clang-format on */

#define WM_CURL_ENUMERATOR(name, value) WM_##name = (value),
enum {
    WM_CURL_CONSTANTS(WM_CURL_ENUMERATOR)
};

/* libcurl only reads curl_slist and curl_blob, so we build our own. */
typedef struct wm_curl_line {
    const char *text;
    struct wm_curl_line *next;
} wm_curl_line;

typedef struct wm_curl_blob {
    const void *data;
    size_t size;
    unsigned flags;
} wm_curl_blob;

typedef struct wm_libcurl {
    int (*global_init)(long flags);
    void *(*easy_init)(void);
    void (*easy_reset)(void *handle);
    int (*easy_setopt)(void *handle, int option, ...);
    int (*easy_perform)(void *handle);
    int (*easy_getinfo)(void *handle, int what, ...);
    const char *(*easy_strerror)(int code);
    void (*easy_cleanup)(void *handle);
} wm_libcurl;

/* The library then stays loaded, since TLS libraries do not survive unloading. */
wm_status wm_libcurl_load(wm_libcurl *curl, wm_error *error);

#endif
