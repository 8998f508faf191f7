/* Base64 (RFC 4648), with the standard alphabet. */
#ifndef WM_SYNTAX_BASE64_H
#define WM_SYNTAX_BASE64_H

#include "base/value.h"

/* Appends the bytes. False if the text is anything but digits and then padding. */
bool wm_base64_decode(wm_builder *out, wm_text text);
void wm_base64_encode(wm_builder *out, wm_text bytes);

#endif
