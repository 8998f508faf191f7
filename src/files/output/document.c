/* Sends text to a file or to the caller. */
#include "output/document.h"

enum {
    FLUSH_BYTES = 256 << 10
};

wm_status wm_document_open(wm_document *document, wm_arena *arena, wm_guard *guard,
                           const wm_destination *to, const char *opening)
{
    wm_claim *claim;
    TRY(wm_guard_claim_destination(guard, to, opening, false, &claim));
    *document = (wm_document){.text = {.arena = arena}, .to = *to};
    wm_builder_string(&document->text, opening ? opening : "");
    if (claim) {
        return wm_guard_open(guard, claim, &document->sink);
    }
    return WM_STATUS_OK;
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
    if (document->text.count >= FLUSH_BYTES || document->text.failed) {
        return flush(document, error);
    }
    return WM_STATUS_OK;
}

wm_status wm_document_close(wm_document *document, wm_error *error)
{
    TRY(flush(document, error));
    if (document->sink) {
        return wm_sink_finish(document->sink, error);
    }
    return WM_STATUS_OK;
}
