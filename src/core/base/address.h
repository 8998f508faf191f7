/* Removes secrets from URLs in messages, and rejects a URL where a local path is required. */
#ifndef WM_BASE_ADDRESS_H
#define WM_BASE_ADDRESS_H

#include "base/error.h"

/* Takes the user, the password and the query out of every URL in a text. */
void wm_strip_secrets(char *text);

/* For what follows "SCHEME://": whether a colon is followed by something other than a port. That is
 * so when a '/', '?' or '#' in a password has cut it off from its '@'. */
bool wm_has_broken_password(const char *authority);

/* Fails if `path`, which may be NULL, is a URL. `what` is its role, such as "the output". */
wm_status wm_require_local(const char *path, const char *what, wm_error *error);

#endif
