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

/* A message begins with the file and ends with the remedy, so a long one loses its middle. */
void wm_shorten_message(char *message)
{
    enum {
        ROOM = sizeof((wm_error){0}.message),
        LONGEST_WORD = 60
    };
    static const char gap[] = " ... ";
    size_t size = strlen(message);
    if (size < ROOM) {
        return;
    }
    char *head_end = message + ROOM / 2 - sizeof gap;
    char *tail = message + size - ROOM / 2;
    for (int i = 0;
         (i < LONGEST_WORD && *head_end != ' ') || (i < ROOM / 4 && (*head_end & 0xC0) == 0x80);
         i++) {
        head_end--;
    }
    for (int i = 0;
         (i < LONGEST_WORD && tail[-1] != ' ') || (i < ROOM / 4 && (*tail & 0xC0) == 0x80); i++) {
        tail++;
    }
    memcpy(head_end, gap, sizeof gap - 1);
    memmove(head_end + sizeof gap - 1, tail, strlen(tail) + 1);
}

void wm_error_set(wm_error *error, wm_status status, const char *format, ...)
{
    if (!error) {
        return;
    }
    /* The arguments may point into the old message. A signed URL can be longer than all the rest,
     * so secrets are stripped before the message is shortened. */
    char message[16 * sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    wm_strip_secrets(message);
    wm_shorten_message(message);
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
