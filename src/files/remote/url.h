/* Minimal URL handling. Results are NULL when memory runs out. */
#ifndef WM_REMOTE_URL_H
#define WM_REMOTE_URL_H

#include "base/text.h"
#include "base/vector.h"

bool wm_url_is_http(const char *url);
/* The length of "scheme://host:port". */
size_t wm_url_origin_size(const char *url);
/* As a Host header has it: without credentials, and with the port unless that is the default. */
wm_text wm_url_host(const char *url);
/* Conservative: an explicit default port counts as a different origin. */
bool wm_url_same_origin(const char *a, const char *b);

const char *wm_url_encode(wm_arena *arena, const char *text, bool keep_slashes);
const char *wm_url_decode(wm_arena *arena, wm_text text);
/* A relative path without its "." and ".." segments, as libcurl would send it. */
const char *wm_url_resolve_dots(wm_arena *arena, const char *path);

#endif
