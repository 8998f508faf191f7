/* The source over an HTTP object, read by ranged GETs. */
#ifndef WM_REMOTE_OBJECT_H
#define WM_REMOTE_OBJECT_H

#include "remote/http.h"

/* Opening is one request, for the first bytes, which are kept. This many hold a safetensors header
 * of 100 kB with its length. */
enum {
    WM_OBJECT_HEAD = 100 << 10
};

/* `head_size` is at least 1. `reply` gets the last response, also on failure. */
wm_status wm_object_open(wm_http *http, wm_arena *arena, const char *url, const char *name,
                         size_t head_size, wm_source **source, wm_http_reply *reply,
                         wm_error *error);

/* Whether the first response had the whole object, so that later changes cannot affect it. */
bool wm_object_came_at_once(const wm_source *source);

/* Changes the address that later reads begin from. Call it before the source is read. The URL is
 * not copied. */
void wm_object_pin(wm_source *source, const char *url);

#endif
