/* Dynamic programming over exact fractions: the best for k nodes and the first j items comes from
 * the best for k - 1 nodes, and bisection finds where the last run starts. */
#include "plan/partition.h"

#include "base/checked.h"
#include "base/vector.h"

enum {
    MAX_SWEEPS = 256
};

typedef struct utilisation {
    uint64_t load;
    uint64_t capacity;
} utilisation;

static bool is_less(utilisation a, utilisation b)
{
    uint64_t left = wm_high_product(a.load, b.capacity);
    uint64_t right = wm_high_product(b.load, a.capacity);
    return left != right ? left < right : a.load * b.capacity < b.load * a.capacity;
}

static utilisation fuller(utilisation a, utilisation b)
{
    return is_less(a, b) ? b : a;
}

static utilisation utilisation_of(const wm_partition *problem, size_t node, size_t first,
                                  size_t end)
{
    return (utilisation){problem->load(problem->context, node, first, end),
                         problem->nodes[node].capacity};
}

/* `before[i]`, which grows with i, is the earlier nodes' top utilisation if `node` starts at i. */
static size_t best_start(const wm_partition *problem, const utilisation *before, size_t node,
                         size_t first, size_t end, utilisation *fullest)
{
    size_t low = first;
    for (size_t high = end; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (is_less(before[middle], utilisation_of(problem, node, middle, end))) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    *fullest = fuller(before[low], utilisation_of(problem, node, low, end));
    if (low > first && is_less(utilisation_of(problem, node, low - 1, end), *fullest)) {
        *fullest = utilisation_of(problem, node, --low, end);
    }
    return low;
}

/* Many cuts may be equally good. Balancing each pair of neighbours picks an even one among them,
 * and never makes the fullest node fuller. */
static void even_out(const wm_partition *problem, size_t *starts, utilisation *before)
{
    bool moved = true;
    for (size_t sweep = 0; moved && sweep < MAX_SWEEPS; sweep++) {
        moved = false;
        for (size_t node = 1; node < problem->node_count; node++) {
            for (size_t i = starts[node - 1]; i <= starts[node + 1]; i++) {
                before[i] = utilisation_of(problem, node - 1, starts[node - 1], i);
            }
            utilisation now = fuller(before[starts[node]],
                                     utilisation_of(problem, node, starts[node], starts[node + 1]));
            utilisation best;
            size_t start =
                best_start(problem, before, node, starts[node - 1], starts[node + 1], &best);
            if (is_less(best, now)) {
                starts[node] = start;
                moved = true;
            }
        }
    }
}

static wm_status solve(const wm_partition *problem, wm_arena *arena, size_t **starts,
                       wm_error *error)
{
    size_t width = problem->item_count + 1;
    utilisation *best = ARENA_ARRAY(arena, utilisation, width);
    size_t *choices = ARENA_ARRAY(arena, size_t, (uint64_t)width * problem->node_count);
    *starts = ARENA_ARRAY(arena, size_t, (uint64_t)problem->node_count + 1);
    TRY_ALLOC(best && choices && *starts, error);
    for (size_t end = 0; end < width; end++) {
        best[end] = utilisation_of(problem, 0, 0, end);
    }
    for (size_t node = 1; node < problem->node_count; node++) {
        /* Going down, each entry is replaced only after its last use. */
        for (size_t end = width; end-- > 0;) {
            utilisation fullest;
            choices[node * width + end] = best_start(problem, best, node, 0, end, &fullest);
            best[end] = fullest;
        }
    }
    (*starts)[problem->node_count] = problem->item_count;
    for (size_t node = problem->node_count - 1; node > 0; node--) {
        (*starts)[node] = choices[node * width + (*starts)[node + 1]];
    }
    even_out(problem, *starts, best);
    return WM_STATUS_OK;
}

/* The same problem, with each run of joined items as one. */
typedef struct joined_problem {
    const wm_partition *problem;
    VECTOR(size_t) bounds;
} joined_problem;

static uint64_t load_of_joined(const void *context, size_t node, size_t first, size_t end)
{
    const joined_problem *self = context;
    return self->problem->load(self->problem->context, node, self->bounds.items[first],
                               self->bounds.items[end]);
}

static size_t next_cut(const wm_partition *problem, size_t item)
{
    do {
        item++;
    } while (item < problem->item_count && problem->is_joined[item]);
    return item;
}

wm_status wm_partition_solve(const wm_partition *problem, wm_arena *arena, size_t **starts,
                             wm_error *error)
{
    joined_problem joined = {.problem = problem};
    for (size_t item = 0; item <= problem->item_count; item = next_cut(problem, item)) {
        TRY_ALLOC(VECTOR_PUSH(arena, &joined.bounds, item), error);
    }
    wm_partition coarse = {problem->nodes,
                           problem->node_count,
                           joined.bounds.count - 1,
                           load_of_joined,
                           &joined,
                           NULL};
    TRY(solve(&coarse, arena, starts, error));
    for (size_t node = 0; node <= problem->node_count; node++) {
        (*starts)[node] = joined.bounds.items[(*starts)[node]];
    }
    return WM_STATUS_OK;
}

static bool holds(const wm_partition *problem, size_t node, size_t first, size_t end)
{
    return problem->load(problem->context, node, first, end) <= problem->nodes[node].capacity;
}

bool wm_partition_fill(const wm_partition *problem, size_t *starts)
{
    bool fits = true;
    starts[0] = 0;
    for (size_t node = 0; node < problem->node_count; node++) {
        size_t end = node + 1 < problem->node_count ? starts[node] : problem->item_count;
        while (end < problem->item_count &&
               holds(problem, node, starts[node], next_cut(problem, end))) {
            end = next_cut(problem, end);
        }
        starts[node + 1] = end;
        fits = fits && holds(problem, node, starts[node], end);
    }
    return fits;
}
