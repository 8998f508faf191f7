/* Compiles only if our declarations of libcurl's ABI are those of its own header. */
#include <curl/curl.h>

#include "remote/libcurl.h"

#define SAME_AS_CURLS(name, value) _Static_assert((name) == (value), #name);
WM_CURL_CONSTANTS(SAME_AS_CURLS)

_Static_assert(sizeof(wm_curl_line) == sizeof(struct curl_slist) &&
                   offsetof(wm_curl_line, next) == offsetof(struct curl_slist, next),
               "a list of headers");
_Static_assert(sizeof(wm_curl_blob) == sizeof(struct curl_blob) &&
                   offsetof(wm_curl_blob, flags) == offsetof(struct curl_blob, flags),
               "a blob");
