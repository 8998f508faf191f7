/* Files from two steps of one run have the same pieces. They can be told apart only by a step
 * counter, or by values that are replicated across ranks. */
#include "assemble/distributed.h"
#include "tensor/equal.h"

/* Replicas without a CRC have to be read, so only some are. */
enum {
    MAX_READS_WITHOUT_CRC = 64,
    MAX_BYTES_WITHOUT_CRC = 1 << 20
};

static bool is_per_rank(const char *name)
{
    return wm_globs_match(GLOBS("*rng*", "*random*", "*loader*", "*sampler*"), name);
}

bool wm_is_step_counter(const char *name)
{
    const char *const *counters =
        GLOBS("step", "steps", "global_step", "global_steps", "completed_steps", "current_step",
              "train_step", "iter", "iter_num", "iteration", "num_updates", "epoch", "last_epoch");
    return wm_globs_match(counters, wm_last_segment(name)) && !is_per_rank(name);
}

wm_status wm_refuse_mixed_steps(wm_catalog *catalog, const char *what, const char *file,
                                const char *other_file, wm_error *error)
{
    return wm_catalog_diagnose(catalog, WM_CODE_MIXED_STEPS, error,
                               "%s and %s are not of one step of training: they differ in %s. Use "
                               "the files of one save",
                               file, wm_path_name(other_file), what);
}

typedef struct counter {
    double value;
    const char *file;
} counter;

wm_status wm_check_step_counters(wm_catalog *catalog, const wm_parts *parts, wm_error *error)
{
    wm_arena *arena = catalog->arena;
    NAME_MAP(counter) counters = {0};
    for (size_t i = 0; i < parts->count; i++) {
        const wm_catalog *part = &parts->items[i].catalog;
        for (size_t j = 0; j < part->metadata.count; j++) {
            const wm_member *member = &part->metadata.items[j];
            if (!wm_is_number(&member->value) || !wm_is_step_counter(member->key)) {
                continue;
            }
            counter own = {wm_value_float(&member->value), part->files.items[0]};
            const counter *first = MAP_ADD(arena, &counters, wm_text_of(member->key), own);
            TRY_ALLOC(first, error);
            if (first->value != own.value) {
                const char *what = wm_arena_format(arena, "%s (%.15g and %.15g)", member->key,
                                                   first->value, own.value);
                TRY_ALLOC(what, error);
                return wm_refuse_mixed_steps(catalog, what, first->file, own.file, error);
            }
        }
    }
    return WM_STATUS_OK;
}

/* A CRC covers a whole storage, including any padding, so a mismatch proves nothing. */
static wm_status compare(wm_replicas *self, const wm_piece *a, const wm_piece *b, bool *differ,
                         wm_error *error)
{
    *differ = false;
    if (a->crc && a->crc == b->crc) {
        return WM_STATUS_OK;
    }
    if ((!a->crc || !b->crc) && (a->tensor->bytes > MAX_BYTES_WITHOUT_CRC ||
                                 self->reads_without_crc++ >= MAX_READS_WITHOUT_CRC)) {
        return WM_STATUS_OK;
    }
    bool are_same;
    TRY(wm_have_same_bytes(a->tensor, b->tensor, &are_same, error));
    *differ = !are_same;
    return WM_STATUS_OK;
}

/* Data parallelism synchronises parameters, but each rank may keep its own running statistics. */
static bool must_agree(const wm_piece *piece)
{
    const char *leaf = wm_last_segment(piece->name);
    return piece->is_distributed || strcmp(leaf, "weight") == 0 || strcmp(leaf, "bias") == 0 ||
           wm_is_step_counter(piece->name);
}

static bool needs_no_check(const wm_replicas *self, const wm_piece *piece)
{
    if (must_agree(piece)) {
        return self->has_mixed_steps;
    }
    size_t count = self->buffers.count;
    return is_per_rank(piece->name) || (count && self->buffers.items[count - 1] == piece->name);
}

wm_status wm_check_replica(wm_replicas *self, const wm_piece *first, const wm_piece *other,
                           wm_error *error)
{
    wm_catalog *catalog = self->catalog;
    bool differ = false;
    if (!needs_no_check(self, first)) {
        TRY(compare(self, first, other, &differ, error));
    }
    if (!differ) {
        return WM_STATUS_OK;
    }
    if (!must_agree(first)) {
        TRY_ALLOC(VECTOR_PUSH(catalog->arena, &self->buffers, first->name), error);
        return WM_STATUS_OK;
    }
    self->has_mixed_steps = true;
    return wm_refuse_mixed_steps(catalog, first->name, first->tensor->source->name,
                                 other->tensor->source->name, error);
}

wm_status wm_report_buffers(const wm_replicas *self, const char *place, wm_error *error)
{
    if (!self->buffers.count) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        self->catalog, WM_CODE_DIFFERING_BUFFERS, error,
        "in %s, each rank has its own values of %s; the first rank's are used", place,
        wm_format_names(&self->buffers, 3).text);
}
