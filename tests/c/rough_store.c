/* A store that offers nothing but reads, so that no code comes to depend on more. */
#include "fixtures.h"

typedef struct rough_source {
    wm_source source;
    wm_source *file;
    rough_store *store;
} rough_source;

static wm_status read_roughly(wm_source *source, uint64_t offset, void *buffer, size_t size,
                              wm_error *problem)
{
    const rough_source *self = (rough_source *)source;
    rough_store *store = self->store;
    if (atomic_fetch_add(&store->under_way, 1) > 0) {
        atomic_store(&store->overlapped, true);
    }
    for (uint64_t until = wm_os_now() + store->delay_nanoseconds;
         store->delay_nanoseconds && wm_os_now() < until;) {
    }
    atomic_fetch_sub(&store->under_way, 1);
    atomic_fetch_add(&store->bytes, size);
    uint_least64_t furthest = atomic_load(&store->furthest);
    while (furthest < offset + size &&
           !atomic_compare_exchange_weak(&store->furthest, &furthest, offset + size)) {
    }
    if (atomic_fetch_add(&store->reads, 1) + 1 == store->failing_read) {
        return FAIL(problem, WM_ERR_IO, "cannot read %s: injected fault", source->name);
    }
    return wm_source_read(self->file, offset, buffer, size, problem);
}

static wm_status open_roughly(const wm_store *store, wm_arena *arena, const char *path,
                              wm_source **source, wm_error *problem)
{
    static const wm_source_type type = {.read = read_roughly};
    rough_source *self = ARENA_NEW(arena, rough_source);
    TRY_ALLOC(self, problem);
    TRY(wm_file_source(arena, path, &self->file, problem));
    self->source = (wm_source){.type = &type, .name = self->file->name, .size = self->file->size};
    self->store = (rough_store *)store;
    self->source.gap = self->store->gap;
    *source = &self->source;
    return WM_STATUS_OK;
}

static wm_status list_folder(const wm_store *store, wm_arena *arena, const char *folder,
                             wm_strings *names, wm_error *problem)
{
    (void)store;
    return wm_local_store()->list(wm_local_store(), arena, folder, names, problem);
}

static wm_status is_folder(const wm_store *store, const char *path, bool *answer, wm_error *problem)
{
    (void)store;
    return wm_local_store()->is_folder(wm_local_store(), path, answer, problem);
}

rough_store *new_rough_store(void)
{
    rough_store *self = memory_for(sizeof *self);
    self->store = (wm_store){.open = open_roughly, .list = list_folder, .is_folder = is_folder};
    return self;
}
