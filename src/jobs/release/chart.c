/* An SVG of each file's divergence, on a logarithmic axis, against its size. */
#include <math.h>

#include "release/release.h"

enum {
    WIDTH = 720,
    HEIGHT = 400,
    LEFT = 80,
    RIGHT = WIDTH - 90,
    TOP = 30,
    BOTTOM = HEIGHT - 60,
    SIZE_TICKS = 4,
    LEAST_POWER = -6, /* of ten: a lossless file is drawn there */
    MOST_POWER = 2
};

typedef struct axes {
    double smallest;
    double largest;
    int lowest; /* these two are powers of ten */
    int highest;
} axes;

static double power_of(const wm_rung *rung)
{
    return fmin(log10(fmax(wm_score_of(rung, "kl_divergence"), pow(10, LEAST_POWER))), MOST_POWER);
}

static axes fit_axes(const wm_release *self)
{
    axes made = {0.95 * (double)self->rungs->bytes,
                 1.02 * (double)self->rungs[self->rung_count - 1].bytes, MOST_POWER, LEAST_POWER};
    for (size_t i = 0; i < self->rung_count; i++) {
        int below = (int)floor(power_of(&self->rungs[i]));
        made.lowest = below < made.lowest ? below : made.lowest;
        made.highest = below >= made.highest ? below + 1 : made.highest;
    }
    return made;
}

static int x_of(const axes *along, double bytes)
{
    return LEFT +
           (int)((RIGHT - LEFT) * (bytes - along->smallest) / (along->largest - along->smallest));
}

static int y_of(const axes *along, double power)
{
    return BOTTOM -
           (int)((BOTTOM - TOP) * (power - along->lowest) / (along->highest - along->lowest));
}

static void draw_axes(const axes *along, wm_builder *text)
{
    for (int power = along->lowest; power <= along->highest; power++) {
        int y = y_of(along, power);
        wm_builder_format(text,
                          "<path d=\"M%d %dH%d\" stroke=\"#ddd\"/>"
                          "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">%s</text>\n",
                          LEFT, y, RIGHT, LEFT - 8, y + 4,
                          wm_format_decimal(pow(10, power), power < 0 ? -power : 1).text);
    }
    for (int i = 0; i <= SIZE_TICKS; i++) {
        double bytes =
            along->smallest + (along->largest - along->smallest) * i / (double)SIZE_TICKS;
        int x = x_of(along, bytes);
        wm_builder_format(text,
                          "<path d=\"M%d %dv5\" stroke=\"#888\"/>"
                          "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">%s</text>\n",
                          x, BOTTOM, x, BOTTOM + 20, wm_format_size((uint64_t)bytes).text);
    }
    wm_builder_format(
        text,
        "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">Size</text>\n"
        "<text x=\"8\" y=\"16\">KL divergence from the original (less is better)</text>\n",
        (LEFT + RIGHT) / 2, HEIGHT - 14);
}

void wm_write_chart(const wm_release *self, wm_builder *text)
{
    axes along = fit_axes(self);
    const wm_rung *end = self->rungs + self->rung_count;
    wm_builder_format(
        text,
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 %d %d\" width=\"%d\" "
        "font-family=\"sans-serif\" font-size=\"13\" fill=\"#222\">\n"
        "<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
        WIDTH, HEIGHT, WIDTH);
    draw_axes(&along, text);
    wm_builder_string(text, "<polyline fill=\"none\" stroke=\"#9bd\" points=\"");
    for (const wm_rung *rung = self->rungs; rung < end; rung++) {
        wm_builder_format(text, "%d,%d ", x_of(&along, (double)rung->bytes),
                          y_of(&along, power_of(rung)));
    }
    wm_builder_string(text, "\"/>\n");
    /* Neighbours' labels take turns above and below, so that close ones stay apart. */
    for (const wm_rung *rung = self->rungs; rung < end; rung++) {
        int x = x_of(&along, (double)rung->bytes);
        int y = y_of(&along, power_of(rung));
        bool is_best = rung == self->recommended;
        bool is_above = (rung - self->rungs) % 2;
        wm_builder_format(text,
                          "<circle cx=\"%d\" cy=\"%d\" r=\"%d\" fill=\"%s\"/>"
                          "<text x=\"%d\" y=\"%d\" text-anchor=\"%s\"%s>%s</text>\n",
                          x, y, is_best ? 6 : 4, is_best ? "#c40" : "#16a", x + (is_above ? 8 : 0),
                          y + (is_above ? -8 : 20), is_above ? "start" : "middle",
                          is_best ? " font-weight=\"bold\"" : "", rung->label);
    }
    wm_builder_string(text, "</svg>\n");
}
