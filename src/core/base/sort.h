/* A stable sort of pointers that takes linear time on input that is already in order, as headers
 * mostly are. It is inline so that each use can have its comparison inlined. */
#ifndef WM_BASE_SORT_H
#define WM_BASE_SORT_H

#include <stddef.h>
#include <string.h>

typedef int (*wm_compare_fn)(const void *a, const void *b, const void *context);

/* Merges items[0, middle) and items[middle, count), each of which is in order. */
static inline void wm_merge_runs(const void **items, size_t middle, size_t count,
                                 const void **spare, wm_compare_fn compare, const void *context)
{
    memcpy(spare, items, middle * sizeof *items);
    size_t left = 0;
    size_t right = middle;
    size_t out = 0;
    while (left < middle && right < count) {
        items[out++] =
            compare(spare[left], items[right], context) <= 0 ? spare[left++] : items[right++];
    }
    memcpy(items + out, spare + left, (middle - left) * sizeof *items);
}

/* `spare` has room for `count` pointers. */
static inline void wm_sort(const void **items, size_t count, const void **spare,
                           wm_compare_fn compare, const void *context)
{
    /* Each run on the stack is over twice as long as the next, so 64 suffice. */
    size_t starts[66];
    size_t depth = 0;
    for (size_t end = 0; end < count;) {
        starts[depth++] = end++;
        while (end < count && compare(items[end - 1], items[end], context) <= 0) {
            end++;
        }
        for (; depth > 1; depth--) {
            size_t first = starts[depth - 2];
            size_t middle = starts[depth - 1];
            if (end < count && middle - first > 2 * (end - middle)) {
                break;
            }
            wm_merge_runs(items + first, middle - first, end - first, spare, compare, context);
        }
    }
}

#endif
