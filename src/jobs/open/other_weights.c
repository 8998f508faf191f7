/* Claimants for folders that have none of the weight files that folder.c chooses from. An export
 * beside a model's own weights is ignored. */
#include "open/claim.h"
#include "open/other_saves.h"

static const char *const onnx_names[] = {"*.onnx", NULL};
static const char *const unread_names[] = {"*.msgpack", "*.h5", "*.hdf5", "*.keras", "*.pt2", NULL};
static const char *const orbax_names[] = {"_METADATA", "_CHECKPOINT_METADATA", "*.ocdbt", NULL};

/* External data is often called weights.bin, so such names are no sign of another model. */
static wm_bid bid_onnx(const wm_folder *folder)
{
    if (!wm_first_match(&folder->others, onnx_names)) {
        return wm_strings_contain(&folder->others, "onnx") ? WM_BID_POSSIBLE : WM_BID_NONE;
    }
    for (size_t i = 0; i < folder->names.count; i++) {
        if (!wm_ends_with(folder->names.items[i], ".bin")) {
            return WM_BID_NONE;
        }
    }
    return folder->names.count ? WM_BID_LIKELY : WM_BID_POSSIBLE;
}

static wm_status open_onnx(wm_catalog *catalog, const wm_folder *folder, wm_error *error)
{
    for (size_t i = 0; i < folder->names.count; i++) {
        wm_source *source;
        wm_head head;
        TRY(wm_folder_open(catalog, folder, folder->names.items[i], &source, error));
        TRY(wm_read_head(source, &head, error));
        const wm_format *format = wm_format_of(source, &head);
        if (format &&
            format->bid((wm_text){head.bytes, head.size}, source->size) > WM_BID_POSSIBLE) {
            return wm_open_weight_files(catalog, folder, error);
        }
    }
    wm_folder models = *folder;
    if (!wm_first_match(&folder->others, onnx_names)) {
        /* The Hub's repositories keep their exports there. */
        const char *inner = wm_path_join(catalog->arena, folder->path, "onnx");
        TRY_ALLOC(inner, error);
        TRY(wm_folder_list(catalog, inner, &models, error));
    }
    wm_strings beside = models.names;
    models.names = (wm_strings){0};
    for (size_t i = 0; i < models.others.count; i++) {
        if (wm_globs_match(onnx_names, models.others.items[i])) {
            TRY_ALLOC(VECTOR_PUSH(catalog->arena, &models.names, models.others.items[i]), error);
        }
    }
    const char *name = "model.onnx";
    if (!wm_strings_contain(&models.names, name)) {
        TRY(wm_folder_choose(catalog, &models, &name, error));
    }
    TRY(wm_folder_describe(catalog, &models, name, error));
    for (size_t i = 0; i < beside.count; i++) {
        TRY_ALLOC(VECTOR_PUSH(catalog->arena, &models.names, beside.items[i]), error);
    }
    return wm_note_unused_weights(catalog, &models, name, error);
}

const wm_claimant wm_onnx_claimant = {NULL, bid_onnx, open_onnx};

static wm_bid bid_unread(const wm_folder *folder)
{
    bool has_any = wm_first_match(&folder->others, unread_names) ||
                   wm_first_match(&folder->others, orbax_names);
    return has_any ? WM_BID_POSSIBLE : WM_BID_NONE;
}

static wm_status open_unread(wm_catalog *catalog, const wm_folder *folder, wm_error *error)
{
    const char *name = wm_first_match(&folder->others, unread_names);
    if (!name) {
        return FAIL(error, WM_ERR_FORMAT, "%s is " WM_ORBAX_REFUSAL, folder->path);
    }
    /* The file's content identifies its format. */
    return wm_folder_describe(catalog, folder, name, error);
}

const wm_claimant wm_unread_claimant = {NULL, bid_unread, open_unread};
