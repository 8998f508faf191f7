/* Laying files out, and sending one to a caller's destination. */
#include "output/file.h"

#include "base/checked.h"
#include "output/writer.h"
#include "syntax/json_write.h"

uint64_t wm_output_bytes(const wm_output_files *files)
{
    uint64_t total = 0;
    for (size_t i = 0; i < files->count; i++) {
        total += files->items[i].size;
    }
    return total;
}

wm_status wm_output_add(wm_arena *arena, wm_output_file *file, const wm_tensor *tensor,
                        uint64_t alignment, wm_error *error)
{
    TRY_ALLOC(VECTOR_PUSH(arena, &file->tensors, (wm_read_request){.tensor = tensor}) &&
                  VECTOR_PUSH(arena, &file->offsets, file->size),
              error);
    file->tensor_bytes += tensor->bytes;
    if (!wm_add(file->size, wm_round_up(tensor->bytes, alignment), &file->size)) {
        return FAIL(error, WM_ERR_UNSUPPORTED, "%s would be larger than any file can be",
                    file->path);
    }
    return WM_STATUS_OK;
}

wm_status wm_output_set_header(wm_output_file *file, wm_builder *header, uint64_t alignment,
                               wm_error *error)
{
    TRY_ALLOC(!header->failed, error);
    file->header = (wm_text){header->items, header->count};
    uint64_t start = wm_round_up(header->count, alignment);
    file->size += start;
    for (size_t i = 0; i < file->offsets.count; i++) {
        file->offsets.items[i] += start;
    }
    return WM_STATUS_OK;
}

wm_status wm_open_unpublished(wm_arena *arena, const wm_output_file *file, wm_source **source,
                              wm_error *error)
{
    return wm_file_source_as(arena, wm_sink_temporary_path(file->sink), file->path, WM_OPEN_NO_MMAP,
                             source, error);
}

wm_status wm_lay_out_text(const char *path, const wm_builder *text, wm_output_files *files,
                          wm_error *error)
{
    wm_output_file file = {.path = path, .header = {text->items, text->count}, .size = text->count};
    TRY_ALLOC(path && !text->failed && VECTOR_PUSH(text->arena, files, file), error);
    return WM_STATUS_OK;
}

wm_status wm_lay_out_json(wm_arena *arena, const char *path, wm_value value, wm_output_files *files,
                          wm_error *error)
{
    wm_builder text = {.arena = arena};
    TRY(wm_json_write(&text, &value, true, error));
    return wm_lay_out_text(path, &text, files, error);
}

wm_status wm_cut_shards(const wm_catalog *catalog, const char *path, uint64_t max_bytes,
                        wm_shard **shards, size_t *count, wm_error *error)
{
    wm_arena *arena = catalog->arena;
    size_t total = catalog->entries.count;
    const wm_tensor **tensors = ARENA_ARRAY(arena, const wm_tensor *, total);
    TRY_ALLOC(tensors, error);
    for (size_t i = 0; i < total; i++) {
        tensors[i] = catalog->entries.items[i].tensor;
    }

    VECTOR(wm_shard) cut = {0};
    size_t next = 0;
    do {
        wm_shard shard = {path, tensors + next, 0};
        for (uint64_t bytes = 0; next < total && (!max_bytes || !shard.count ||
                                                  bytes + tensors[next]->bytes <= max_bytes);
             shard.count++) {
            bytes += tensors[next++]->bytes;
        }
        TRY_ALLOC(VECTOR_PUSH(arena, &cut, shard), error);
    } while (next < total);
    const char *suffix = strrchr(path, '.');
    for (size_t i = 0; cut.count > 1 && i < cut.count; i++) {
        cut.items[i].path = wm_arena_format(arena, "%.*s-%05zu-of-%05zu%s", (int)(suffix - path),
                                            path, i + 1, cut.count, suffix);
        TRY_ALLOC(cut.items[i].path, error);
    }
    *shards = cut.items;
    *count = cut.count;
    return WM_STATUS_OK;
}

static wm_status stream(const wm_output_file *file, const wm_destination *to,
                        const wm_read_options *options, wm_error *error)
{
    if (!to->receive(to->context, file->header.data, file->header.size)) {
        return FAIL_CANCELLED(error);
    }
    for (size_t i = 0; i < file->tensors.count; i++) {
        TRY(wm_tensor_stream(file->tensors.items[i].tensor, to->receive, to->context, options,
                             error));
    }
    return WM_STATUS_OK;
}

wm_status wm_output_send(wm_report *report, wm_output_file *file, const wm_destination *to,
                         const char *opening, const wm_read_options *options, wm_error *error)
{
    wm_guard *guard;
    TRY(wm_guard_new(report, false, &guard, error));
    TRY(wm_guard_claim_destination(guard, to, opening, true, &file->claim));
    if (!file->claim) {
        return stream(file, to, options, error);
    }
    wm_writer writer = {.guard = guard, .total = file->size};
    TRY(wm_options_copy(&writer.options, sizeof writer.options, options, error));
    TRY(wm_write_outputs(&writer, &(wm_output_files){file, 1, 1}, 1, error));
    return wm_guard_commit(guard);
}
