/* Error messages, and the checks on what callers pass across the ABI. */
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/address.h"

const char *wm_version(void)
{
    return WEIGHTMAP_VERSION;
}

void wm_error_set(wm_error *error, wm_status status, const char *format, ...)
{
    if (!error) {
        return;
    }
    /* The arguments may point into the old message. A signature can be longer than all the
     * rest, and should not take its room. */
    char message[4 * sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    wm_strip_secrets(message);
    message[sizeof error->message - 1] = '\0';
    error->status = status;
    memcpy(error->message, message, strlen(message) + 1);
}

wm_status wm_options_copy(void *ours, size_t our_size, const void *theirs, wm_error *error)
{
    memset(ours, 0, our_size);
    if (!theirs) {
        return WM_STATUS_OK;
    }
    uint32_t their_size;
    memcpy(&their_size, theirs, sizeof their_size);
    if (their_size < sizeof their_size) {
        return FAIL(error, WM_ERR_ARGUMENT, "set the options' struct_size to their sizeof");
    }
    for (size_t i = our_size; i < their_size; i++) {
        if (((const uint8_t *)theirs)[i]) {
            return FAIL(error, WM_ERR_UNSUPPORTED,
                        "an option is unknown to weightmap " WEIGHTMAP_VERSION ". Upgrade it.");
        }
    }
    memcpy(ours, theirs, their_size < our_size ? their_size : our_size);
    return WM_STATUS_OK;
}
