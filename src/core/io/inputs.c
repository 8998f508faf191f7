/* A set of paths that only grows, and so needs no lock. It holds paths and not inode numbers, since
 * the system reuses those of deleted files. */
#include "io/inputs.h"

#include <stdlib.h>

#include "base/xxh64.h"
#include "io/store.h"

enum {
    CHAIN_COUNT = 64,
    MAX_LINKS = 40 /* as many as Linux follows */
};

typedef struct input {
    struct input *next;
    uint64_t hash;
    atomic_uint flags;
    char path[];
} input;

struct wm_inputs {
    _Atomic(input *) chains[CHAIN_COUNT];
    wm_inputs *whole; /* that has adopted these, or NULL */
};

static void free_inputs(void *resource)
{
    wm_inputs *inputs = resource;
    for (size_t i = 0; i < CHAIN_COUNT; i++) {
        input *each = atomic_load(&inputs->chains[i]);
        while (each) {
            input *next = each->next;
            free(each);
            each = next;
        }
    }
}

wm_inputs *wm_inputs_new(wm_arena *arena)
{
    wm_inputs *inputs = ARENA_NEW(arena, wm_inputs);
    return inputs && wm_arena_defer(arena, free_inputs, inputs) ? inputs : NULL;
}

wm_status wm_inputs_mark(wm_inputs *inputs, const char *path, unsigned flags, wm_error *error)
{
    if (!inputs || !path) {
        return WM_STATUS_OK;
    }
    TRY(wm_inputs_mark(inputs->whole, path, flags | WM_INPUT_AUXILIARY, error));
    size_t size = strlen(path) + 1;
    uint64_t hash = wm_xxh64(path, size, 0);
    _Atomic(input *) *chain = &inputs->chains[hash % CHAIN_COUNT];
    for (input *each = atomic_load(chain); each; each = each->next) {
        if (each->hash == hash && strcmp(each->path, path) == 0) {
            atomic_fetch_or(&each->flags, flags);
            return WM_STATUS_OK;
        }
    }
    input *added = malloc(sizeof *added + size);
    TRY_ALLOC(added, error);
    added->hash = hash;
    atomic_init(&added->flags, flags);
    memcpy(added->path, path, size);
    added->next = atomic_load(chain);
    while (!atomic_compare_exchange_weak(chain, &added->next, added)) {
    }
    return WM_STATUS_OK;
}

wm_status wm_inputs_adopt(wm_inputs *whole, wm_inputs *part, wm_error *error)
{
    part->whole = whole;
    for (size_t i = 0; i < CHAIN_COUNT; i++) {
        for (input *each = atomic_load(&part->chains[i]); each; each = each->next) {
            TRY(wm_inputs_mark(whole, each->path, atomic_load(&each->flags) | WM_INPUT_AUXILIARY,
                               error));
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_inputs_list(const wm_inputs *inputs, wm_arena *arena, wm_input_list *list,
                         wm_error *error)
{
    for (size_t i = 0; inputs && i < CHAIN_COUNT; i++) {
        for (input *each = atomic_load(&inputs->chains[i]); each; each = each->next) {
            TRY_ALLOC(VECTOR_PUSH(arena, list, (wm_input){each->path, atomic_load(&each->flags)}),
                      error);
        }
    }
    return WM_STATUS_OK;
}

/* They come in no fixed order, so their hashes are added. */
wm_status wm_hash_local_inputs(const wm_inputs *inputs, wm_arena *arena, uint64_t *hash,
                               wm_error *error)
{
    wm_input_list list = {0};
    TRY(wm_inputs_list(inputs, arena, &list, error));
    for (size_t i = 0; i < list.count; i++) {
        wm_os_file file;
        wm_os_stamp stamp;
        if (wm_os_kind_of(list.items[i].path) == WM_OS_REGULAR) {
            TRY(wm_os_open(list.items[i].path, list.items[i].path, &file, &stamp, error));
            wm_os_close(file);
            *hash += wm_xxh64(&stamp, sizeof stamp, 0);
        }
    }
    return WM_STATUS_OK;
}

static wm_status identify_file(wm_input file, wm_arena *arena, wm_identities *identities,
                               wm_error *error)
{
    const char *path = file.path;
    wm_input_identity found = {.is_auxiliary = file.flags & WM_INPUT_AUXILIARY};
    if (wm_os_identify(path, true, &found.identity)) {
        TRY_ALLOC(VECTOR_PUSH(arena, identities, found), error);
    }
    for (size_t links = 0; links < MAX_LINKS && wm_os_identify(path, false, &found.identity);
         links++) {
        TRY_ALLOC(VECTOR_PUSH(arena, identities, found), error);
        const char *target = wm_os_link_target(arena, path);
        if (!target) {
            break;
        }
        int folder_size = *target == '/' ? 0 : (int)(wm_path_name(path) - path);
        path = wm_arena_format(arena, "%.*s%s", folder_size, path, target);
        TRY_ALLOC(path, error);
    }
    return WM_STATUS_OK;
}

wm_status wm_inputs_identify(const wm_inputs *inputs, wm_arena *arena, wm_identities *identities,
                             wm_error *error)
{
    wm_input_list list = {0};
    TRY(wm_inputs_list(inputs, arena, &list, error));
    for (size_t i = 0; i < list.count; i++) {
        if (!(list.items[i].flags & WM_INPUT_FOLDER)) {
            TRY(identify_file(list.items[i], arena, identities, error));
        }
    }
    return WM_STATUS_OK;
}
