/* What all sources share, and the source over memory. */
#include "io/source.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/diagnostic.h"
#include "base/utf8.h"

static wm_status check_range(const wm_source *source, uint64_t offset, uint64_t size,
                             wm_error *error)
{
    if (wm_within(offset, size, source->size)) {
        return WM_STATUS_OK;
    }
    return FAIL(error, WM_ERR_INCOMPLETE,
                "%s is truncated: it has %" PRIu64 " bytes, and %" PRIu64 " are needed at %" PRIu64
                ". Download it again.",
                source->name, source->size, size, offset);
}

wm_status wm_source_read(wm_source *source, uint64_t offset, void *buffer, size_t size,
                         wm_error *error)
{
    TRY(check_range(source, offset, size, error));
    if (size) {
        return source->type->read(source, offset, buffer, size, error);
    }
    return WM_STATUS_OK;
}

wm_status wm_source_gather(wm_source *source, wm_runs runs, void *buffer, wm_error *error)
{
    if (runs.count > 1 && source->type->gather &&
        wm_within(runs.offset, (runs.count - 1) * runs.stride + runs.size, source->size) &&
        source->type->gather(source, runs, buffer)) {
        return WM_STATUS_OK;
    }
    for (size_t i = 0; i < runs.count; i++) {
        TRY(wm_source_read(source, runs.offset + i * runs.stride, (uint8_t *)buffer + i * runs.size,
                           runs.size, error));
    }
    return WM_STATUS_OK;
}

wm_status wm_source_bytes(wm_source *source, wm_arena *arena, uint64_t most, wm_text *content,
                          wm_error *error)
{
    if (source->size > most) {
        return FAIL(error, WM_ERR_FORMAT,
                    "%s is far too large for what it should be. Check that it is the right file.",
                    source->name);
    }
    char *bytes = ARENA_ARRAY(arena, char, source->size + 1);
    TRY_ALLOC(bytes, error);
    TRY(wm_source_read(source, 0, bytes, (size_t)source->size, error));
    *content = (wm_text){bytes, (size_t)source->size};
    return WM_STATUS_OK;
}

wm_status wm_source_text(wm_source *source, wm_arena *arena, uint64_t most, wm_text *text,
                         wm_error *error)
{
    TRY(wm_source_bytes(source, arena, most, text, error));
    return wm_take_text(source->name, text, error);
}

wm_status wm_take_text(const char *file, wm_text *text, wm_error *error)
{
    if (wm_text_starts(*text, "\xEF\xBB\xBF")) {
        *text = (wm_text){text->data + 3, text->size - 3};
    }
    /* UTF-16 without a byte-order mark is well-formed UTF-8, with a NUL for every other byte. */
    if (wm_utf8_valid(text->data, text->size) && !memchr(text->data, '\0', text->size)) {
        return WM_STATUS_OK;
    }
    return FAIL(error, WM_ERR_FORMAT, "%s is not UTF-8 text. Save it as UTF-8. [%s]", file,
                wm_codes[WM_CODE_TEXT_ENCODING].name);
}

wm_status wm_source_check(wm_source *source, wm_error *error)
{
    if (source->type->check) {
        return source->type->check(source, error);
    }
    return WM_STATUS_OK;
}

wm_status wm_source_map(wm_source *source, uint64_t offset, uint64_t size, bool copy_on_write,
                        wm_mapping **mapping, uint8_t **data, wm_error *error)
{
    TRY(check_range(source, offset, size, error));
    if (!source->type->map) {
        return FAIL(error, WM_ERR_UNSUPPORTED, "%s cannot be mapped. Read the tensor instead.",
                    source->name);
    }
    return source->type->map(source, offset, size, copy_on_write, mapping, data, error);
}

wm_mapping *wm_mapping_new(void)
{
    wm_mapping *mapping = calloc(1, sizeof *mapping);
    if (mapping) {
        atomic_init(&mapping->references, 1);
    }
    return mapping;
}

void wm_mapping_release(wm_mapping *mapping)
{
    if (!mapping || atomic_fetch_sub(&mapping->references, 1) != 1) {
        return;
    }
    if (mapping->os.base) {
        wm_os_unmap(&mapping->os);
    }
    free(mapping);
}

typedef struct memory_source {
    wm_source source;
    const uint8_t *data;
} memory_source;

static wm_status read_memory(wm_source *source, uint64_t offset, void *buffer, size_t size,
                             wm_error *error)
{
    (void)error;
    memcpy(buffer, ((memory_source *)source)->data + offset, size);
    return WM_STATUS_OK;
}

static wm_status map_memory(wm_source *source, uint64_t offset, uint64_t size, bool copy_on_write,
                            wm_mapping **mapping, uint8_t **data, wm_error *error)
{
    (void)size;
    if (copy_on_write) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "a model in memory has no writable mapping. Read the tensor instead.");
    }
    *mapping = NULL;
    *data = (uint8_t *)((memory_source *)source)->data + offset;
    return WM_STATUS_OK;
}

wm_source *wm_memory_source(wm_arena *arena, const char *name, const void *data, size_t size)
{
    static const wm_source_type type = {.read = read_memory, .map = map_memory};
    memory_source *self = ARENA_NEW(arena, memory_source);
    if (!self) {
        return NULL;
    }
    self->source = (wm_source){.type = &type, .name = name, .size = size, .gap = 64};
    self->data = data;
    return &self->source;
}

wm_source *wm_decoded_source(wm_arena *arena, const char *name, const void *data, size_t size)
{
    static const wm_source_type type = {.read = read_memory, .is_decoded = true};
    wm_source *source = wm_memory_source(arena, name, data, size);
    if (source) {
        source->type = &type;
    }
    return source;
}
