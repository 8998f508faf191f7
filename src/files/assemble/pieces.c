/* Joins tensors from their pieces, and checks that each value comes from exactly one. */
#include "assemble/distributed.h"
#include "base/sort.h"
#include "tensor/mosaic.h"

enum {
    MAX_LISTED = 3
};

/* The pieces of one name. */
typedef struct group {
    VECTOR(const wm_piece *) pieces;
    wm_box *boxes;
    size_t box_count;
    wm_tensor *joined;
} group;

typedef struct joining {
    wm_catalog *catalog;
    const char *place;
    wm_arena scratch;
    NAME_MAP(group) groups;
    wm_strings lacking;
    wm_replicas replicas;
    wm_error *error;
} joining;

/* ---- Whether boxes tile a shape ----
 *
 * Give each position on each axis a random number. A box's weight is the product, over the axes, of
 * the number at its end less that at its start. The weights of boxes that tile a shape add up to
 * the shape's own. For any other boxes the two are different polynomials in those numbers, and
 * agree with a chance of about 2^-55. This takes linear time, where comparing pairs would not. */

#define PRIME (((uint64_t)1 << 61) - 1)

static uint64_t multiply(uint64_t a, uint64_t b)
{
    uint64_t low = a * b;
    return ((wm_high_product(a, b) << 3) + (low >> 61) + (low & PRIME)) % PRIME;
}

static uint64_t number_at(uint64_t key, size_t axis, int64_t position)
{
    const int64_t place[] = {(int64_t)axis, position};
    return wm_hash(key, (wm_text){(const char *)place, sizeof place}) % PRIME;
}

static uint64_t weight_of(uint64_t key, const int64_t *start, const int64_t *shape, size_t rank)
{
    uint64_t weight = 1;
    for (size_t i = 0; i < rank; i++) {
        uint64_t side =
            number_at(key, i, start[i] + shape[i]) + PRIME - number_at(key, i, start[i]);
        weight = multiply(weight, side % PRIME);
    }
    return weight;
}

static bool tiles(const joining *self, const group *parts, const int64_t *shape, size_t rank)
{
    static const int64_t origin[WM_RANK_MAX] = {0};
    uint64_t key = self->catalog->settings->hash_key;
    uint64_t sum = 0;
    for (size_t i = 0; i < parts->box_count; i++) {
        const wm_box *box = &parts->boxes[i];
        sum = (sum + weight_of(key, box->start, box->tensor->shape, rank)) % PRIME;
    }
    return sum == weight_of(key, origin, shape, rank);
}

/* ---- One tensor ---- */

static wm_status fail_mismatch(const joining *self, const char *name, const char *problem)
{
    return FAIL(self->error, WM_ERR_FORMAT,
                "the pieces of %.200s in %s %s. Check that its files are all from one save.", name,
                self->place, problem);
}

static bool same(const int64_t *a, const int64_t *b, size_t rank)
{
    return !rank || memcmp(a, b, rank * sizeof *a) == 0;
}

/* Where no file gives the shape, it ends where the last piece does. */
static wm_status find_shape(const joining *self, const group *parts, int64_t *shape)
{
    const wm_piece *first = parts->pieces.items[0];
    for (size_t axis = 0; axis < first->rank; axis++) {
        shape[axis] = first->whole ? first->whole[axis] : 0;
    }
    for (size_t i = 0; i < parts->pieces.count; i++) {
        const wm_piece *piece = parts->pieces.items[i];
        if (piece->dtype != first->dtype || piece->rank != first->rank ||
            (piece->whole && !same(piece->whole, shape, piece->rank))) {
            return fail_mismatch(self, first->name, "disagree on its dtype or its shape");
        }
        for (size_t axis = 0; piece->tensor && axis < piece->rank; axis++) {
            uint64_t end;
            if (!wm_add((uint64_t)piece->start[axis], (uint64_t)piece->tensor->shape[axis], &end) ||
                (piece->whole && piece->tensor->bytes && end > (uint64_t)shape[axis])) {
                return fail_mismatch(self, first->name, "do not lie within its shape");
            }
            if (!piece->whole) {
                shape[axis] = (int64_t)wm_max((uint64_t)shape[axis], end);
            }
        }
    }
    return WM_STATUS_OK;
}

static int compare_starts(const void *left, const void *right, const void *context)
{
    (void)context;
    const wm_piece *a = left;
    const wm_piece *b = right;
    for (size_t i = 0; i < a->rank; i++) {
        if (a->start[i] != b->start[i]) {
            return a->start[i] < b->start[i] ? -1 : 1;
        }
    }
    return 0;
}

/* Makes a box of each piece that has values, and is not a replica of an earlier one. */
static wm_status choose_boxes(joining *self, group *parts, uint64_t *values)
{
    const void **sorted = ARENA_ARRAY(&self->scratch, const void *, 2 * parts->pieces.count);
    parts->boxes = ARENA_ARRAY(self->catalog->arena, wm_box, parts->pieces.count);
    TRY_ALLOC(sorted && parts->boxes, self->error);
    size_t count = 0;
    for (size_t i = 0; i < parts->pieces.count; i++) {
        const wm_piece *piece = parts->pieces.items[i];
        if (piece->tensor && piece->tensor->bytes) {
            sorted[count++] = piece;
        }
    }
    wm_sort(sorted, count, sorted + count, compare_starts, NULL);
    const wm_piece *kept = NULL;
    *values = 0;
    for (size_t i = 0; i < count; i++) {
        const wm_piece *piece = sorted[i];
        if (kept && same(kept->start, piece->start, piece->rank) &&
            same(kept->tensor->shape, piece->tensor->shape, piece->rank)) {
            TRY(wm_check_replica(&self->replicas, kept, piece, self->error));
            continue;
        }
        kept = piece;
        parts->boxes[parts->box_count++] = (wm_box){piece->tensor, piece->start};
        *values = wm_min(*values + wm_tensor_value_count(piece->tensor), INT64_MAX);
    }
    return WM_STATUS_OK;
}

static wm_status make_empty(const joining *self, const wm_piece *piece, const int64_t *shape,
                            wm_tensor **tensor)
{
    wm_catalog *catalog = self->catalog;
    wm_source *nothing = wm_memory_source(catalog->arena, catalog->files.items[0], "", 0);
    TRY_ALLOC(nothing, self->error);
    wm_tensor *vector;
    TRY(wm_make_vector(catalog->arena, catalog->settings->owner, piece->name, nothing, WM_DTYPE_U8,
                       &vector, self->error));
    return wm_make_reinterpreted(catalog->arena, vector, piece->dtype, shape, piece->rank, tensor,
                                 self->error);
}

/* Tensors are tied if each of their pieces is. */
static const wm_tensor *find_tied(const joining *self, const group *parts)
{
    const wm_tensor *first = parts->box_count ? parts->boxes[0].tensor->tied_to : NULL;
    const group *other = first ? MAP_FIND(&self->groups, wm_tensor_text(first)) : NULL;
    if (!other || !other->joined || other->box_count != parts->box_count) {
        return NULL;
    }
    for (size_t i = 0; i < parts->box_count; i++) {
        if (parts->boxes[i].tensor->tied_to != other->boxes[i].tensor ||
            !same(parts->boxes[i].start, other->boxes[i].start, first->rank)) {
            return NULL;
        }
    }
    return other->joined;
}

static wm_status join_group(joining *self, group *parts)
{
    wm_arena *arena = self->catalog->arena;
    const wm_piece *first = parts->pieces.items[0];
    int64_t shape[WM_RANK_MAX] = {0};
    uint64_t present;
    uint64_t values;
    TRY(find_shape(self, parts, shape));
    TRY(choose_boxes(self, parts, &present));
    if (!wm_shape_count(shape, first->rank, &values) || present < values) {
        TRY_ALLOC(VECTOR_PUSH(&self->scratch, &self->lacking, first->name), self->error);
        return WM_STATUS_OK;
    }
    if (present > values || !tiles(self, parts, shape, first->rank)) {
        return fail_mismatch(self, first->name, "overlap");
    }
    wm_tensor *joined;
    if (parts->box_count == 1) {
        TRY(wm_make_copy(arena, parts->boxes[0].tensor, &joined, self->error));
    } else if (!first->dtype || wm_dtypes[first->dtype].block_values != 1) {
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "%s has pieces of %.200s in a dtype that weightmap cannot join. Save the full "
                    "state dict instead.",
                    self->place, first->name);
    } else if (!parts->box_count) {
        TRY(make_empty(self, first, shape, &joined));
    } else {
        TRY(wm_make_mosaic(arena, parts->boxes, parts->box_count, shape, &joined, self->error));
    }
    joined->tied_to = find_tied(self, parts);
    parts->joined = joined;
    return wm_catalog_append(self->catalog, joined, self->error);
}

/* ---- All tensors ---- */

static wm_status join(joining *self, const wm_pieces *pieces)
{
    for (size_t i = 0; i < pieces->count; i++) {
        const wm_piece *piece = &pieces->items[i];
        group *parts = MAP_ADD(&self->scratch, &self->groups, wm_text_of(piece->name), (group){0});
        TRY_ALLOC(parts && VECTOR_PUSH(&self->scratch, &parts->pieces, piece), self->error);
    }
    for (size_t i = 0; i < self->groups.count; i++) {
        TRY(join_group(self, &self->groups.items[i]));
    }
    if (self->lacking.count) {
        TRY(wm_catalog_missing(self->catalog, self->error,
                               "no rank in %s has some of the values of %s", self->place,
                               wm_format_names(&self->lacking, MAX_LISTED).text));
    }
    return wm_report_buffers(&self->replicas, self->place, self->error);
}

wm_status wm_join_rank_pieces(wm_catalog *catalog, const char *folder, const wm_pieces *pieces,
                              wm_error *error)
{
    joining self = {.catalog = catalog,
                    .place = wm_path_or_dot(folder),
                    .replicas = {.catalog = catalog},
                    .error = error};
    wm_status status = join(&self, pieces);
    wm_arena_free(&self.scratch);
    return status;
}

wm_status wm_join_ranks(wm_catalog *catalog, const char *folder, const wm_parts *parts,
                        const wm_rank_file *files, wm_error *error)
{
    TRY(wm_gather_ranks(catalog, folder, parts, error));
    TRY(wm_check_step_counters(catalog, parts, error));
    wm_pieces all = {0};
    for (size_t part = 0; part < parts->count; part++) {
        if (parts->items[part].status) {
            continue;
        }
        const wm_pieces *more = &files[part].pieces;
        TRY(wm_catalog_limit(catalog, WM_LIMIT_TENSORS, (uint64_t)all.count + more->count,
                             catalog->files.items[0], error));
        TRY_ALLOC(VECTOR_APPEND(catalog->arena, &all, more), error);
    }
    return wm_join_rank_pieces(catalog, folder, &all, error);
}
