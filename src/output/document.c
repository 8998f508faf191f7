/* Sends text to a file or to the caller. */
#include "output/document.h"

#include "io/source.h"

enum {
    PIECE = 256 << 10
};

static wm_status is_expendable(wm_arena *arena, const char *path, const char *opening,
                               bool *expendable, wm_error *error)
{
    wm_source *file;
    TRY(wm_file_source(arena, path, &file, error));
    *expendable = !file->size;
    if (!opening || file->size < strlen(opening)) {
        return WM_STATUS_OK;
    }
    char *start = wm_arena_string(arena, opening);
    TRY_ALLOC(start, error);
    TRY(wm_source_read(file, 0, start, strlen(opening), error));
    *expendable = strcmp(start, opening) == 0;
    return WM_STATUS_OK;
}

wm_status wm_check_destination(const wm_destination *to, const char *opening, wm_error *error)
{
    if (!to || !to->path == !to->receive) {
        return FAIL(error, WM_ERR_ARGUMENT, "a destination needs either a path or a function");
    }
    if (!to->path || to->replace || wm_os_kind_of(to->path) != WM_OS_REGULAR) {
        return WM_STATUS_OK;
    }
    wm_arena arena = {0};
    bool expendable = false;
    wm_status status = is_expendable(&arena, to->path, opening, &expendable, error);
    wm_arena_free(&arena);
    return status || expendable
               ? status
               : FAIL(error, WM_ERR_EXISTS,
                      "%s already exists. Pass --force to replace it, or name another output.",
                      to->path);
}

wm_status wm_document_open(wm_document *document, wm_arena *arena, const wm_destination *to,
                           const char *opening, wm_error *error)
{
    TRY(wm_check_destination(to, opening, error));
    *document = (wm_document){.text = {.arena = arena}, .to = *to};
    wm_builder_string(&document->text, opening ? opening : "");
    return to->path ? wm_sink_create(arena, to->path, &document->sink, error) : WM_STATUS_OK;
}

static wm_status flush(wm_document *document, wm_error *error)
{
    wm_builder *text = &document->text;
    TRY_ALLOC(!text->failed, error);
    if (document->sink) {
        TRY(wm_sink_write(document->sink, document->size, text->items, text->count, error));
    } else if (text->count &&
               !document->to.receive(document->to.context, text->items, text->count)) {
        return FAIL_CANCELLED(error);
    }
    document->size += text->count;
    text->count = 0;
    return WM_STATUS_OK;
}

wm_status wm_document_drain(wm_document *document, wm_error *error)
{
    return document->text.count >= PIECE || document->text.failed ? flush(document, error)
                                                                  : WM_STATUS_OK;
}

wm_status wm_document_close(wm_document *document, wm_error *error)
{
    TRY(flush(document, error));
    if (!document->sink) {
        return WM_STATUS_OK;
    }
    TRY(wm_sink_finish(document->sink, error));
    return wm_sink_publish(document->sink, error);
}
