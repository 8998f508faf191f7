/* calibration.txt and measurement.txt, which the build embeds with a terminator. */
#include "eval/texts.h"

#include "io/source.h"

enum {
    MAX_TEXT_BYTES = 256 << 20,
    MAX_TOKEN_BYTES = 64 /* on average, in any text */
};

static const unsigned char calibration[] = {
#include "calibration.txt.inc"
};

static const unsigned char measurement[] = {
#include "measurement.txt.inc"
};

wm_text wm_calibration_text(void)
{
    return (wm_text){(const char *)calibration, sizeof calibration - 1};
}

wm_text wm_measurement_text(void)
{
    return (wm_text){(const char *)measurement, sizeof measurement - 1};
}

wm_status wm_read_user_text(const char *path, uint64_t tokens, wm_arena *arena, wm_text *text,
                            wm_error *error)
{
    wm_source *source;
    TRY(wm_file_source(arena, path, &source, error));
    TRY(wm_source_text(source, arena, MAX_TEXT_BYTES, text, error));
    if (tokens && tokens < text->size / MAX_TOKEN_BYTES) {
        text->size = (size_t)tokens * MAX_TOKEN_BYTES;
        while (((uint8_t)text->data[text->size] & 0xC0) == 0x80) {
            text->size--; /* to the start of a character */
        }
    }
    return WM_STATUS_OK;
}
