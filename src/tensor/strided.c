/* Strided copies in memory. */
#include "tensor/strided.h"

#include <string.h>

void wm_walk_start(wm_walk *walk, int64_t item_bytes, uint8_t *to)
{
    walk->from = 0;
    walk->to = to;
    walk->run = item_bytes;
    walk->count = 0;
}

void wm_walk_add(wm_walk *walk, int64_t count, int64_t from_stride, int64_t to_stride)
{
    if (count == 1) {
        return;
    }
    wm_leg leg = {count, from_stride, to_stride};
    if (leg.from < 0) {
        walk->from += (count - 1) * leg.from;
        walk->to += (count - 1) * leg.to;
        leg = (wm_leg){count, -leg.from, -leg.to};
    }
    size_t at = walk->count++;
    for (; at > 0 && walk->legs[at - 1].from < leg.from; at--) {
        walk->legs[at] = walk->legs[at - 1];
    }
    walk->legs[at] = leg;
}

void wm_walk_simplify(wm_walk *walk)
{
    size_t kept = 0;
    for (size_t i = 0; i < walk->count; i++) {
        wm_leg leg = walk->legs[i];
        if (kept && walk->legs[kept - 1].from == leg.count * leg.from &&
            walk->legs[kept - 1].to == leg.count * leg.to) {
            leg.count *= walk->legs[--kept].count;
        }
        walk->legs[kept++] = leg;
    }
    if (kept && walk->legs[kept - 1].from == walk->run && walk->legs[kept - 1].to == walk->run) {
        walk->run *= walk->legs[--kept].count;
    }
    walk->count = kept;
}

int64_t wm_walk_span(const wm_leg *legs, size_t count, int64_t run)
{
    for (size_t i = 0; i < count; i++) {
        run += (legs[i].count - 1) * legs[i].from;
    }
    return run;
}

/* With a constant `run`, the memcpy becomes one load and one store. */
static inline void copy_line(wm_leg leg, size_t run, const uint8_t *from, uint8_t *to)
{
    for (int64_t i = 0; i < leg.count; i++) {
        memcpy(to + i * leg.to, from + i * leg.from, run);
    }
}

static void copy_leg(wm_leg leg, int64_t run, const uint8_t *from, uint8_t *to)
{
    switch (run) {
    case 1:
        copy_line(leg, 1, from, to);
        break;
    case 2:
        copy_line(leg, 2, from, to);
        break;
    case 4:
        copy_line(leg, 4, from, to);
        break;
    case 8:
        copy_line(leg, 8, from, to);
        break;
    default:
        copy_line(leg, (size_t)run, from, to);
    }
}

/* Goes through bands of a few input rows, so that each output cache line is written at once. */
static void transpose(wm_leg rows, wm_leg columns, int64_t run, const uint8_t *from, uint8_t *to)
{
    enum {
        BAND = 16
    };
    for (int64_t row = 0; row < rows.count; row += BAND) {
        wm_leg band = {rows.count - row < BAND ? rows.count - row : BAND, rows.from, rows.to};
        for (int64_t column = 0; column < columns.count; column++) {
            copy_leg(band, run, from + row * rows.from + column * columns.from,
                     to + row * rows.to + column * columns.to);
        }
    }
}

void wm_walk_copy(const wm_leg *legs, size_t count, int64_t run, const uint8_t *from, uint8_t *to)
{
    if (count == 0) {
        memcpy(to, from, (size_t)run);
    } else if (count == 1) {
        copy_leg(legs[0], run, from, to);
    } else if (count == 2 && legs[0].to == run) {
        transpose(legs[0], legs[1], run, from, to);
    } else {
        for (int64_t i = 0; i < legs[0].count; i++) {
            wm_walk_copy(legs + 1, count - 1, run, from + i * legs[0].from, to + i * legs[0].to);
        }
    }
}
