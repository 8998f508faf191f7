/* Strided copies in memory. */
#include "tensor/strided.h"

#include <string.h>

#include "base/bytes.h"

void wm_strided_start(wm_strided_copy *walk, int64_t item_bytes, uint8_t *to)
{
    walk->from = 0;
    walk->to = to;
    walk->run = item_bytes;
    walk->count = 0;
}

void wm_strided_add(wm_strided_copy *walk, int64_t count, int64_t from_stride, int64_t to_stride)
{
    if (count == 1) {
        return;
    }
    wm_copy_loop loop = {count, from_stride, to_stride};
    if (loop.from < 0) {
        walk->from += (count - 1) * loop.from;
        walk->to += (count - 1) * loop.to;
        loop = (wm_copy_loop){count, -loop.from, -loop.to};
    }
    size_t at = walk->count++;
    for (; at > 0 && walk->loops[at - 1].from < loop.from; at--) {
        walk->loops[at] = walk->loops[at - 1];
    }
    walk->loops[at] = loop;
}

void wm_strided_coalesce(wm_strided_copy *walk)
{
    size_t kept = 0;
    for (size_t i = 0; i < walk->count; i++) {
        wm_copy_loop loop = walk->loops[i];
        if (kept && walk->loops[kept - 1].from == loop.count * loop.from &&
            walk->loops[kept - 1].to == loop.count * loop.to) {
            loop.count *= walk->loops[--kept].count;
        }
        walk->loops[kept++] = loop;
    }
    if (kept && walk->loops[kept - 1].from == walk->run && walk->loops[kept - 1].to == walk->run) {
        walk->run *= walk->loops[--kept].count;
    }
    walk->count = kept;
}

int64_t wm_strided_span(const wm_copy_loop *loops, size_t count, int64_t run)
{
    for (size_t i = 0; i < count; i++) {
        run += (loops[i].count - 1) * loops[i].from;
    }
    return run;
}

/* With a constant `run`, the memcpy becomes one load and one store. */
static inline void copy_line(wm_copy_loop loop, size_t run, const uint8_t *from, uint8_t *to)
{
    for (int64_t i = 0; i < loop.count; i++) {
        memcpy(to + i * loop.to, from + i * loop.from, run);
    }
}

static void copy_loop(wm_copy_loop loop, int64_t run, const uint8_t *from, uint8_t *to)
{
    switch (run) {
    case 1:
        copy_line(loop, 1, from, to);
        break;
    case 2:
        copy_line(loop, 2, from, to);
        break;
    case 4:
        copy_line(loop, 4, from, to);
        break;
    case 8:
        copy_line(loop, 8, from, to);
        break;
    default:
        copy_line(loop, (size_t)run, from, to);
    }
}

enum {
    VECTOR_BYTES = 16,
    ROWS_AT_ONCE = 512
};

/* Transposes a square whose rows are one vector each. Each round interleaves the first half of the
 * values with the second, which compilers turn into their target's shuffles. */
#define DEFINE_SQUARE(name, type, rounds)                                          \
    static inline void name(const uint8_t *from, int64_t from_stride, uint8_t *to, \
                            int64_t to_stride)                                     \
    {                                                                              \
        enum {                                                                     \
            SIDE = VECTOR_BYTES / sizeof(type),                                    \
            HALF = SIDE * SIDE / 2                                                 \
        };                                                                         \
        type values[(rounds) + 1][2 * HALF];                                       \
        for (int64_t i = 0; i < SIDE; i++) {                                       \
            memcpy(&values[0][i * SIDE], from + i * from_stride, VECTOR_BYTES);    \
        }                                                                          \
        for (size_t round = 0; round < (rounds); round++) {                        \
            for (size_t i = 0; i < HALF; i++) {                                    \
                values[round + 1][2 * i] = values[round][i];                       \
                values[round + 1][2 * i + 1] = values[round][HALF + i];            \
            }                                                                      \
        }                                                                          \
        for (int64_t i = 0; i < SIDE; i++) {                                       \
            memcpy(to + i * to_stride, &values[rounds][i * SIDE], VECTOR_BYTES);   \
        }                                                                          \
    }

DEFINE_SQUARE(transpose_8bit, uint8_t, 4)
DEFINE_SQUARE(transpose_16bit, uint16_t, 3)

static inline void transpose_32bit(const uint8_t *from, int64_t from_stride, uint8_t *to,
                                   int64_t to_stride)
{
    uint32_t rows[4][4];
    uint32_t columns[4 * 4];
    for (int64_t i = 0; i < 4; i++) {
        memcpy(rows[i], from + i * from_stride, VECTOR_BYTES);
    }
    WM_VECTOR_LOOP
    for (size_t column = 0; column < 4; column++) {
        for (size_t row = 0; row < 4; row++) {
            columns[4 * column + row] = rows[row][column];
        }
    }
    for (int64_t i = 0; i < 4; i++) {
        memcpy(to + i * to_stride, &columns[4 * i], VECTOR_BYTES);
    }
}

/* Writes a few rows of the output at a time, each in order. Both counts are whole squares. */
static inline void transpose_squares(wm_copy_loop rows, wm_copy_loop columns, int64_t run,
                                     const uint8_t *from, uint8_t *to)
{
    int64_t side = VECTOR_BYTES / run;
    for (int64_t first = 0; first < rows.count; first += ROWS_AT_ONCE) {
        int64_t end = first + ROWS_AT_ONCE < rows.count ? first + ROWS_AT_ONCE : rows.count;
        for (int64_t column = 0; column < columns.count; column += side) {
            for (int64_t row = first; row < end; row += side) {
                const uint8_t *in = from + row * rows.from + column * run;
                uint8_t *out = to + column * columns.to + row * run;
                if (run == 1) {
                    transpose_8bit(in, rows.from, out, columns.to);
                } else if (run == 2) {
                    transpose_16bit(in, rows.from, out, columns.to);
                } else {
                    transpose_32bit(in, rows.from, out, columns.to);
                }
            }
        }
    }
}

static void transpose_scalar(wm_copy_loop rows, wm_copy_loop columns, int64_t run,
                             const uint8_t *from, uint8_t *to)
{
    enum {
        BAND = 16
    };
    for (int64_t row = 0; row < rows.count; row += BAND) {
        wm_copy_loop band = {rows.count - row < BAND ? rows.count - row : BAND, rows.from, rows.to};
        for (int64_t column = 0; column < columns.count; column++) {
            copy_loop(band, run, from + row * rows.from + column * columns.from,
                      to + row * rows.to + column * columns.to);
        }
    }
}

static void transpose(wm_copy_loop rows, wm_copy_loop columns, int64_t run, const uint8_t *from,
                      uint8_t *to)
{
    if (columns.from != run || (run != 1 && run != 2 && run != 4)) {
        transpose_scalar(rows, columns, run, from, to);
        return;
    }
    int64_t side = VECTOR_BYTES / run;
    wm_copy_loop odd_rows = {rows.count % side, rows.from, rows.to};
    wm_copy_loop odd_columns = {columns.count % side, columns.from, columns.to};
    rows.count -= odd_rows.count;
    if (odd_rows.count) {
        transpose_scalar(odd_rows, columns, run, from + rows.count * rows.from,
                         to + rows.count * rows.to);
    }
    columns.count -= odd_columns.count;
    if (odd_columns.count) {
        transpose_scalar(rows, odd_columns, run, from + columns.count * columns.from,
                         to + columns.count * columns.to);
    }
    /* Each call has a constant run. */
    if (run == 1) {
        transpose_squares(rows, columns, 1, from, to);
    } else if (run == 2) {
        transpose_squares(rows, columns, 2, from, to);
    } else {
        transpose_squares(rows, columns, 4, from, to);
    }
}

void wm_strided_run(const wm_copy_loop *loops, size_t count, int64_t run, const uint8_t *from,
                    uint8_t *to)
{
    if (count == 0) {
        memcpy(to, from, (size_t)run);
    } else if (count == 1) {
        copy_loop(loops[0], run, from, to);
    } else if (count == 2 && loops[0].to == run) {
        transpose(loops[0], loops[1], run, from, to);
    } else {
        /* The loop along which the output is contiguous is kept for the transposition. */
        size_t outer = loops[0].to == run;
        wm_copy_loop inner[WM_RANK_MAX];
        memcpy(inner, loops + 1, (count - 1) * sizeof *loops);
        inner[0] = loops[!outer];
        for (int64_t i = 0; i < loops[outer].count; i++) {
            wm_strided_run(inner, count - 1, run, from + i * loops[outer].from,
                           to + i * loops[outer].to);
        }
    }
}
