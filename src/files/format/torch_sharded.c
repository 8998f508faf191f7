/* Works out where one rank's part of a distributed tensor belongs in the whole.
 *
 *     DTensor        the state has _local_tensor, and a _spec with a mesh and a placement for each
 *                    dimension of that. The mesh has its shape, and this rank's coordinates.
 *     ShardedTensor  the state is ([{tensor, metadata: {shard_offsets}}], {size}, ...)
 */
#include "base/checked.h"
#include "format/pieces.h"
#include "format/torch_walk.h"

enum {
    MAX_SPLIT_FACTOR = 1024
};

typedef struct wm_torch_shards {
    wm_rank_file *file;
    size_t passed;            /* the number of the catalog's tensors that already have pieces */
    const wm_pickle *counted; /* the ranks of the latest mesh */
} wm_torch_shards;

typedef struct run {
    int64_t start;
    int64_t count;
} run;

/* The index ranges along an axis that a rank holds, in their local order. */
typedef VECTOR(run) run_list;

typedef struct placing {
    wm_walker *walker;
    wm_arena *scratch;
    wm_piece piece;
    run_list axes[WM_RANK_MAX];
    int64_t start[WM_RANK_MAX];
    wm_slice slices[WM_RANK_MAX];
} placing;

static wm_status fail_layout(const wm_walker *walker, const char *problem)
{
    return FAIL(walker->torch->error, WM_ERR_UNSUPPORTED,
                "%s has a part of %.*s %s. Save the model with torch.distributed.checkpoint, or "
                "what get_model_state_dict gives with full_state_dict=True.",
                walker->torch->file, TEXT_ARGS(wm_walker_name(walker)), problem);
}

static wm_status fail_unknown(const wm_walker *walker)
{
    return fail_layout(walker, "whose place is described in a way that weightmap does not know");
}

static wm_status keep_shape(const wm_walker *walker, const int64_t *shape, size_t rank,
                            const int64_t **kept)
{
    *kept = wm_arena_copy(walker->torch->catalog->arena, shape, rank * sizeof *shape);
    TRY_ALLOC(*kept, walker->torch->error);
    return WM_STATUS_OK;
}

static wm_status add_piece(const wm_torch *torch, const wm_piece *piece)
{
    wm_pieces *pieces = &torch->shards->file->pieces;
    TRY_ALLOC(VECTOR_PUSH(torch->catalog->arena, pieces, *piece), torch->error);
    return wm_torch_limit(torch, WM_LIMIT_TENSORS, pieces->count);
}

/* The ordinary tensors since the last distributed one are each a single piece. */
static wm_status add_whole_tensors(const wm_torch *torch)
{
    static const int64_t origin[WM_RANK_MAX] = {0};
    while (torch->shards->passed < torch->catalog->entries.count) {
        const wm_tensor *tensor = torch->catalog->entries.items[torch->shards->passed++].tensor;
        wm_piece piece = {.name = tensor->name,
                          .dtype = tensor->dtype,
                          .rank = tensor->rank,
                          .whole = tensor->shape,
                          .start = origin,
                          .tensor = tensor,
                          .crc = wm_zip_crc(tensor->source)};
        TRY(add_piece(torch, &piece));
    }
    return WM_STATUS_OK;
}

/* Describes a rank's local tensor, with the global shape. The piece has no start yet. */
static wm_status walk_local(wm_walker *walker, wm_pickle *local, const wm_pickle *size,
                            wm_piece *piece)
{
    wm_torch *torch = walker->torch;
    const wm_catalog *catalog = torch->catalog;
    wm_torch_shards *shards = torch->shards;
    size_t before = catalog->entries.count;
    *piece = (wm_piece){0};
    TRY(add_whole_tensors(torch));
    torch->shards = NULL;
    wm_status status = wm_walker_visit(walker, local);
    torch->shards = shards;
    TRY(status);
    int64_t whole[WM_RANK_MAX];
    if (catalog->entries.count != before + 1 || !wm_torch_size(size, whole, &piece->rank) ||
        catalog->entries.items[before].tensor->rank != piece->rank) {
        return fail_layout(walker, "that is no plain tensor with data");
    }
    piece->tensor = catalog->entries.items[before].tensor;
    piece->name = piece->tensor->name;
    piece->dtype = piece->tensor->dtype;
    piece->crc = wm_zip_crc(piece->tensor->source);
    piece->is_distributed = true;
    shards->passed++;
    return keep_shape(walker, whole, piece->rank, &piece->whole);
}

static wm_status walk_sharded_tensor(wm_walker *walker, const wm_pickle *state)
{
    const wm_pickle *size = wm_pickle_field(wm_pickle_item(state, 1), "size");
    const wm_pickle *shards = wm_pickle_item(state, 0);
    uint64_t ranks;
    if (!size) {
        return fail_unknown(walker);
    }
    if (wm_pickle_count(wm_pickle_field(wm_pickle_item(state, 2), "global_world_size"), &ranks)) {
        wm_rank_file *file = walker->torch->shards->file;
        file->ranks = wm_max(file->ranks, ranks);
    }
    for (size_t i = 0; wm_pickle_item(shards, i); i++) {
        const wm_pickle *shard = wm_pickle_item(shards, i);
        const wm_pickle *offsets =
            wm_pickle_field(wm_pickle_field(shard, "metadata"), "shard_offsets");
        TRY(wm_walker_charge(walker, 0));
        wm_piece piece;
        int64_t start[WM_RANK_MAX];
        size_t rank;
        TRY(walk_local(walker, wm_pickle_field(shard, "tensor"), size, &piece));
        if (!wm_torch_size(offsets, start, &rank) || rank != piece.rank) {
            return fail_unknown(walker);
        }
        TRY(keep_shape(walker, start, rank, &piece.start));
        TRY(add_piece(walker->torch, &piece));
    }
    return WM_STATUS_OK;
}

/* The size of one dimension of a DeviceMesh, or 0. Its field depends on torch's version. */
static uint64_t mesh_extent(const wm_pickle *mesh, size_t dimension)
{
    const wm_pickle *layout = wm_pickle_field(mesh, "_layout");
    const wm_pickle *extent =
        wm_pickle_field(wm_pickle_item(wm_pickle_field(layout, "axes"), dimension), "shape");
    if (!extent) {
        extent = wm_pickle_item(wm_pickle_field(layout, "shape"), dimension);
    }
    if (!extent) {
        const wm_pickle *grid =
            wm_pickle_arguments(wm_pickle_field(mesh, "mesh"), "torch._utils._rebuild_tensor_v2");
        extent = wm_pickle_item(wm_pickle_item(grid, 2), dimension);
    }
    /* A dimension that was flattened from several lists them all. */
    int64_t factors[WM_RANK_MAX];
    size_t count;
    uint64_t ranks;
    if (wm_pickle_count(extent, &ranks) ||
        (wm_pickle_shape(extent, factors, &count) && wm_shape_count(factors, count, &ranks))) {
        return ranks;
    }
    return 0;
}

/* Which of `count` positions torch.chunk gives to `index`. The last ones may get none. */
static run chunk_of(int64_t count, uint64_t chunks, uint64_t index)
{
    uint64_t size = wm_divide_up((uint64_t)count, chunks);
    uint64_t start = wm_min(index * size, (uint64_t)count); /* below count + chunks */
    return (run){(int64_t)start, (int64_t)wm_min(size, (uint64_t)count - start)};
}

static int64_t count_positions(const run_list *runs)
{
    int64_t count = 0;
    for (size_t i = 0; i < runs->count; i++) {
        count += runs->items[i].count;
    }
    return count;
}

/* Appends a range of the positions in `from`. */
static wm_status take(const placing *self, const run_list *from, run wanted, run_list *to)
{
    for (size_t i = 0; i < from->count && wanted.count; i++) {
        run next = from->items[i];
        int64_t skipped = (int64_t)wm_min((uint64_t)wanted.start, (uint64_t)next.count);
        wanted.start -= skipped;
        next.start += skipped;
        next.count = (int64_t)wm_min((uint64_t)(next.count - skipped), (uint64_t)wanted.count);
        wanted.count -= next.count;
        TRY(wm_walker_charge(self->walker, 0));
        TRY_ALLOC(!next.count || VECTOR_PUSH(self->scratch, to, next), self->walker->torch->error);
    }
    return WM_STATUS_OK;
}

/* A _StridedShard first splits the axis into split_factor bands, and takes its chunk of each. */
static wm_status shard_axis(placing *self, const wm_pickle *placement, uint64_t ranks,
                            uint64_t coordinate)
{
    const wm_pickle *factor = wm_pickle_field(placement, "split_factor");
    uint64_t bands = 1;
    uint64_t axis;
    if (!wm_pickle_count(wm_pickle_field(placement, "dim"), &axis) || axis >= self->piece.rank ||
        (factor && !wm_pickle_count(factor, &bands)) || !bands || bands > MAX_SPLIT_FACTOR) {
        return fail_unknown(self->walker);
    }
    run_list kept = {0};
    int64_t count = count_positions(&self->axes[axis]);
    for (uint64_t i = 0; i < bands; i++) {
        run band = chunk_of(count, bands, i);
        run wanted = chunk_of(band.count, ranks, coordinate);
        wanted.start += band.start;
        TRY(wm_walker_charge(self->walker, 0));
        TRY(take(self, &self->axes[axis], wanted, &kept));
    }
    self->axes[axis] = kept;
    return WM_STATUS_OK;
}

static wm_status apply_placements(placing *self, const wm_pickle *mesh, const wm_pickle *placements)
{
    const wm_pickle *coordinates = wm_pickle_field(mesh, "_coordinate_on_dim");
    for (size_t i = 0; wm_pickle_item(placements, i); i++) {
        const wm_pickle *placement = wm_pickle_item(placements, i);
        const char *class = wm_pickle_class(placement);
        uint64_t ranks = mesh_extent(mesh, i);
        uint64_t coordinate;
        TRY(wm_walker_charge(self->walker, 0));
        if (!class || !wm_pickle_count(wm_pickle_item(coordinates, i), &coordinate) ||
            coordinate >= ranks) {
            return fail_unknown(self->walker);
        }
        if (wm_ends_with(class, ".Shard") || wm_ends_with(class, "._StridedShard")) {
            TRY(shard_axis(self, placement, ranks, coordinate));
        } else if (wm_ends_with(class, "Partial")) {
            return fail_layout(self->walker, "that is Partial, a term of a sum over the ranks");
        } else if (!wm_ends_with(class, ".Replicate")) {
            return fail_unknown(self->walker);
        }
    }
    return WM_STATUS_OK;
}

/* Adds a piece for each combination of the runs along `axis` and those after it. */
static wm_status add_boxes(placing *self, size_t axis)
{
    wm_walker *walker = self->walker;
    if (axis == self->piece.rank) {
        wm_piece piece = self->piece;
        wm_tensor *box;
        TRY(wm_make_slice(walker->torch->catalog->arena, piece.tensor, self->slices, axis, &box,
                          walker->torch->error));
        if (box->bytes < piece.tensor->bytes) {
            piece.tensor = box;
        }
        TRY(wm_walker_charge(walker, sizeof *box + 3 * axis * sizeof *self->start));
        TRY(keep_shape(walker, self->start, axis, &piece.start));
        return add_piece(walker->torch, &piece);
    }
    int64_t done = 0;
    for (size_t i = 0; i < self->axes[axis].count; i++) {
        run next = self->axes[axis].items[i];
        self->start[axis] = next.start;
        self->slices[axis] =
            (wm_slice){.kind = WM_SLICE_RANGE, .start = done, .stop = done + next.count, .step = 1};
        done += next.count;
        TRY(add_boxes(self, axis + 1));
    }
    return WM_STATUS_OK;
}

static wm_status count_ranks(wm_walker *walker, const wm_pickle *mesh)
{
    wm_torch_shards *shards = walker->torch->shards;
    const wm_pickle *members = wm_pickle_field(mesh, "_flatten_rank_map");
    if (!members) {
        members = wm_pickle_field(mesh, "_flatten_mesh_list");
    }
    /* Most tensors share their mesh. */
    if (members == shards->counted) {
        return WM_STATUS_OK;
    }
    shards->counted = members;
    uint64_t rank;
    for (size_t i = 0; wm_pickle_count(wm_pickle_item(members, i), &rank); i++) {
        TRY(wm_walker_charge(walker, 0));
        shards->file->ranks = wm_max(shards->file->ranks, rank + 1);
    }
    return WM_STATUS_OK;
}

/* Several mesh dimensions may shard one axis. Only the default order, left to right, is read. */
static wm_status check_order(wm_walker *walker, const wm_pickle *order)
{
    for (size_t i = 0; wm_pickle_item(order, i); i++) {
        const wm_pickle *entry = wm_pickle_item(order, i);
        int64_t dimensions[WM_RANK_MAX];
        size_t count;
        TRY(wm_walker_charge(walker, 0));
        if (entry->kind != WM_PICKLE_CALL ||
            !wm_pickle_shape(wm_pickle_item(entry->as.call->arguments, 1), dimensions, &count)) {
            return fail_unknown(walker);
        }
        for (size_t j = 1; j < count; j++) {
            if (dimensions[j] < dimensions[j - 1]) {
                return fail_layout(walker, "that has a shard_order of its own");
            }
        }
    }
    return WM_STATUS_OK;
}

static wm_status walk_dtensor(wm_walker *walker, const wm_pickle *size, const wm_pickle *state)
{
    /* An object with slots has them in the second of two dicts. */
    if (wm_pickle_item(state, 1)) {
        state = wm_pickle_item(state, 1);
    }
    const wm_pickle *spec = wm_pickle_field(state, "_spec");
    const wm_pickle *mesh = wm_pickle_field(spec, "mesh");
    const wm_pickle *coordinates = wm_pickle_field(mesh, "_coordinate_on_dim");
    if (!coordinates) {
        return fail_unknown(walker);
    }
    TRY(check_order(walker, wm_pickle_field(spec, "shard_order")));
    TRY(count_ranks(walker, mesh));
    if (coordinates->kind == WM_PICKLE_NONE) {
        /* This rank is not in the mesh. */
        return WM_STATUS_OK;
    }
    placing self = {.walker = walker, .scratch = walker->torch->unpickler.arena};
    wm_piece *piece = &self.piece;
    TRY(walk_local(walker, wm_pickle_field(state, "_local_tensor"), size, piece));
    for (size_t i = 0; i < piece->rank; i++) {
        TRY_ALLOC(VECTOR_PUSH(self.scratch, &self.axes[i], (run){0, piece->whole[i]}),
                  walker->torch->error);
    }
    TRY(apply_placements(&self, mesh, wm_pickle_field(spec, "placements")));
    if (!piece->tensor->bytes) {
        /* An empty shard is not checked here; a gap is found when the pieces are joined. */
        TRY(keep_shape(walker, self.start, piece->rank, &piece->start));
        return add_piece(walker->torch, piece);
    }
    for (size_t i = 0; i < piece->rank; i++) {
        if (count_positions(&self.axes[i]) != piece->tensor->shape[i]) {
            return fail_layout(walker, "whose shape is not what its placements give this rank");
        }
    }
    return add_boxes(&self, 0);
}

static bool is_of_class(const wm_pickle *arguments, const char *glob)
{
    const char *class = wm_pickle_text(wm_pickle_item(arguments, 1), WM_PICKLE_GLOBAL);
    return class && wm_glob_matches(glob, class);
}

bool wm_is_sharded(const wm_pickle *arguments)
{
    return is_of_class(arguments, "torch.distributed.*");
}

wm_status wm_walk_sharded(wm_walker *self, const wm_pickle *arguments)
{
    const wm_pickle *state = wm_pickle_item(arguments, 3);
    self->torch->shards->file->is_sharded = true;
    if (is_of_class(arguments, "*.ShardedTensor")) {
        return walk_sharded_tensor(self, state);
    }
    return walk_dtensor(self, wm_pickle_item(wm_pickle_item(arguments, 2), 2), state);
}

static wm_status visit(void *context, wm_torch *torch, wm_pickle *root)
{
    torch->shards = context;
    TRY(wm_torch_walk(torch, root, ""));
    return add_whole_tensors(torch);
}

wm_status wm_read_rank_file(wm_catalog *catalog, wm_source *source, wm_rank_file *file,
                            wm_error *error)
{
    wm_torch_shards shards = {.file = file};
    return wm_torch_visit(catalog, source, visit, &shards, error);
}
