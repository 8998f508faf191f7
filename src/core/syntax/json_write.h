/* Writes strict JSON. Bytes that are not UTF-8 become the replacement character. */
#ifndef WM_SYNTAX_JSON_WRITE_H
#define WM_SYNTAX_JSON_WRITE_H

#include "base/value.h"

void wm_json_write_string(wm_builder *out, wm_text text);
/* The same without the quotes. */
void wm_json_write_escaped(wm_builder *out, wm_text text);

/* NaN becomes null, and an infinity a number too large for a double, which reads back as one.
 * This fails only if a lazy array cannot be read. */
wm_status wm_json_write(wm_builder *out, const wm_value *value, bool indented, wm_error *error);

#endif
