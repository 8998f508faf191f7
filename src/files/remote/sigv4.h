/* AWS Signature Version 4, for a GET from S3. libcurl has a signer too, but what it covers and how
 * it encodes a path differ from one version to the next. */
#ifndef WM_REMOTE_SIGV4_H
#define WM_REMOTE_SIGV4_H

#include <time.h>

#include "base/vector.h"

typedef struct wm_sigv4_key {
    const char *id;
    const char *secret;
    const char *session; /* or NULL */
    const char *region;
} wm_sigv4_key;

/* Appends the header lines that sign a request at `now`, in UTC. The URL is signed verbatim, so it
 * must be percent-encoded and have no dot segments. False when memory runs out. */
bool wm_sigv4_sign(wm_arena *arena, const wm_sigv4_key *key, const char *url, const struct tm *now,
                   wm_strings *lines);

#endif
