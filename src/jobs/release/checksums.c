/* SHA256SUMS, of the GGUFs as they lie on the disk. */
#include "base/checked.h"
#include "base/sha256.h"
#include "dtype/kernels.h"
#include "release/release.h"

static wm_status add_checksum(wm_release *self, const wm_output_file *file, wm_arena *scratch,
                              wm_builder *text)
{
    enum {
        PIECE = 1 << 20
    };
    wm_source *source;
    wm_sha256 digest = wm_fastest_sha256();
    char digits[WM_SHA256_DIGITS + 1];
    void *piece = wm_arena_alloc(scratch, PIECE);
    TRY_ALLOC(piece, self->error);
    TRY(wm_open_unpublished(scratch, file, &source, self->error));
    for (uint64_t at = 0; at < source->size; at += PIECE) {
        size_t size = (size_t)wm_min(PIECE, source->size - at);
        TRY(wm_source_read(source, at, piece, size, self->error));
        wm_sha256_add(&digest, piece, size);
        TRY(wm_report_written(&self->conversion.writer, size, self->error));
    }
    wm_sha256_finish(&digest, digits);
    wm_builder_format(text, "%s  %s\n", digits, wm_path_name(file->path));
    return WM_STATUS_OK;
}

wm_status wm_write_checksums(wm_release *self, wm_builder *text)
{
    const wm_outputs *outputs = &self->conversion.outputs;
    wm_status status = WM_STATUS_OK;
    wm_tell_stage(&self->conversion.calibrating, "checksums", NULL);
    atomic_store(&self->conversion.writer.done, 0);
    for (size_t i = 0; i < outputs->count; i++) {
        for (size_t j = 0; !status && j < outputs->items[i]->files.count; j++) {
            wm_arena scratch = {0};
            status = add_checksum(self, &outputs->items[i]->files.items[j], &scratch, text);
            wm_arena_free(&scratch);
        }
    }
    return status;
}
