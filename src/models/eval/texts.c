/* calibration.txt and measurement.txt, which the build embeds with a terminator. */
#include "eval/texts.h"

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
