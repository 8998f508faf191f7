/* The scratch file of an output for another runtime. */
#include "convert/runtime.h"

static wm_status read_staged(wm_source *source, uint64_t offset, void *buffer, size_t size,
                             wm_error *error)
{
    return wm_source_read(((wm_staging *)source)->opened, offset, buffer, size, error);
}

wm_status wm_lay_out_staging(wm_staging *self, const char *path, wm_catalog *standard,
                             wm_error *error)
{
    static const wm_source_type type = {.read = read_staged, .is_decoded = true};
    wm_arena *arena = standard->arena;
    /* The header tells one job's file from another's, for resuming. */
    wm_output_file file = {.path = path, .header = wm_text_of(self->quant->name)};
    file.size = file.header.size;
    self->source = (wm_source){.type = &type, .name = path, .gap = 64 << 10};
    for (size_t i = 0; i < standard->entries.count; i++) {
        wm_tensor **tensor = &standard->entries.items[i].tensor;
        uint64_t offset = file.size;
        if (wm_is_group_dtype((*tensor)->dtype)) {
            TRY(wm_output_add(arena, &file, *tensor, 1, error));
            TRY(wm_make_stored_like(arena, *tensor, &self->source, offset, tensor, error));
        }
    }
    self->source.size = file.size;
    TRY_ALLOC(VECTOR_PUSH(arena, &self->files, file), error);
    return WM_STATUS_OK;
}

wm_status wm_write_stagings(const wm_outputs *outputs, wm_writer *writer, wm_arena *scratch,
                            wm_error *error)
{
    VECTOR(wm_output_files) files = {0};
    for (size_t i = 0; i < outputs->count && outputs->items[i]->staging; i++) {
        TRY_ALLOC(VECTOR_PUSH(scratch, &files, outputs->items[i]->staging->files), error);
    }
    if (files.count) {
        TRY(wm_write_outputs(writer, files.items, files.count, error));
    }
    for (size_t i = 0; i < files.count; i++) {
        const wm_output_file *file = files.items[i].items;
        TRY(wm_open_unpublished(scratch, file, &outputs->items[i]->staging->opened, error));
    }
    return WM_STATUS_OK;
}

void wm_remove_stagings(const wm_outputs *outputs)
{
    for (size_t i = 0; i < outputs->count && outputs->items[i]->staging; i++) {
        wm_os_remove(wm_sink_temporary_path(outputs->items[i]->staging->files.items[0].sink));
    }
}
