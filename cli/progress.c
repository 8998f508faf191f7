/* A progress bar on standard error, with the rate and the time left. */
#include <string.h>

#include "cli.h"
#include "print.h"

enum {
    BAR_WIDTH = 24
};

static double seconds_now(void)
{
    return (double)milliseconds_now() / 1000;
}

progress start_progress(void)
{
    catch_interrupt();
    double now = seconds_now();
    return (progress){.visible = terminal_columns(stderr) > 0, .started = now};
}

bool show_progress(void *context, uint64_t done, uint64_t total)
{
    progress *self = context;
    double now = seconds_now();
    if (done < self->done) {
        self->started = now;
    }
    self->done = done;
    if (self->visible && total && now - self->drawn >= 0.2) {
        self->drawn = now;
        double share = (double)done / (double)total;
        double rate = now > self->started ? (double)done / (now - self->started) : 0;
        char bar[BAR_WIDTH + 1] = {0};
        memset(bar, '-', BAR_WIDTH);
        memset(bar, '#', (size_t)(share * (double)BAR_WIDTH));
        fprintf(stderr, "\r[%s] %3.0f%% ", bar, 100 * share);
        if (*self->label) {
            fprintf(stderr, " %-24s", self->label);
        } else {
            fprintf(stderr, "of %s  %4.0f MiB/s", format_size(total), rate / (1 << 20));
        }
        if (rate > 0) {
            uint64_t left = (uint64_t)((double)(total - done) / rate + 0.5);
            fprintf(stderr, "  %" PRIu64 ":%02" PRIu64 " left  ", left / 60, left % 60);
        }
    }
    return not_interrupted(NULL, done, total);
}

void show_stage(void *context, const char *label, const char *forecast)
{
    progress *self = context;
    if (forecast) {
        print_diagnostic(WM_LEVEL_NOTE, "%s", forecast);
    }
    snprintf(self->label, sizeof self->label, "%s", label);
}

void end_progress(const progress *self, wm_status status, const wm_error *error)
{
    if (self->drawn > 0) {
        fprintf(stderr, "\r%76s\r", "");
    }
    exit_if_interrupted();
    require(status, error);
}
