/* Tells what a zip archive holds by the names of its members. */
#include "format/archive.h"

#include "base/checked.h"
#include "catalog/ledger.h"

static wm_bid bid(wm_text head, uint64_t size)
{
    (void)size;
    bool has_magic = wm_text_starts(head, "PK\3\4") || wm_text_starts(head, "PK\5\6");
    return has_magic ? WM_BID_LIKELY : WM_BID_NONE;
}

#define PT2_REFUSAL                                                                                \
    "is a .pt2 archive of torch.export, which weightmap does not read. If you trust it, save its " \
    "weights in Python: torch.save(torch.export.load(PATH).state_dict, 'model.pt')"

static const struct {
    const char *member;
    const char *message;
} unread[] = {
    {"*/archive_format", PT2_REFUSAL},
    {"serialized_exported_program.json", PT2_REFUSAL},
    {"model.weights.h5",
     "is a Keras model, which weightmap does not read. Save its weights in Python: "
     "numpy.savez('model.npz', **{w.path: w.numpy() for w in "
     "keras.saving.load_model(PATH).weights})"},
};

static wm_status refuse_unread(const wm_zip *zip, wm_error *error)
{
    for (size_t i = 0; i < zip->members.count; i++) {
        for (size_t j = 0; j < COUNT_OF(unread); j++) {
            if (wm_glob_matches(unread[j].member, zip->members.names.items[i].data)) {
                return FAIL(error, WM_ERR_UNSUPPORTED, "%s %s", zip->source->name,
                            unread[j].message);
            }
        }
    }
    return WM_STATUS_OK;
}

static wm_status describe_members(wm_catalog *catalog, wm_zip *zip, const wm_torch_visitor *visitor,
                                  wm_error *error)
{
    const wm_source *source = zip->source;
    const wm_text *pickle = NULL;
    bool has_arrays = !zip->members.count;
    for (size_t i = 0; i < zip->members.count; i++) {
        const wm_text *name = &zip->members.names.items[i];
        has_arrays = has_arrays || wm_text_ends(*name, ".npy");
        if (!wm_text_is(*name, "data.pkl") && !wm_text_ends(*name, "/data.pkl")) {
            continue;
        }
        if (pickle) {
            return FAIL(
                error, WM_ERR_FORMAT,
                "%s holds both %.200s and %.200s. Unpack it, and open the folder that you want.",
                source->name, pickle->data, name->data);
        }
        pickle = name;
    }
    if (pickle) {
        const char *prefix =
            wm_arena_copy(catalog->arena, pickle->data, pickle->size - strlen("data.pkl"));
        TRY_ALLOC(prefix, error);
        return wm_describe_torch_zip(catalog, zip, prefix, visitor, error);
    }
    if (has_arrays) {
        return wm_describe_npz(catalog, zip, error);
    }
    TRY(refuse_unread(zip, error));
    return FAIL(error, WM_ERR_UNSUPPORTED,
                "%s is a zip archive, but neither a PyTorch checkpoint nor an .npz. Unpack it, and "
                "open what is inside.",
                source->name);
}

static wm_status report_unused_members(wm_catalog *catalog, const wm_zip *zip, wm_error *error)
{
    const char *file = zip->source->name;
    if (zip->has_repeats) {
        TRY(wm_catalog_diagnose(catalog, WM_CODE_DUPLICATE_ENTRY, error,
                                "%s has two members with one name; the later counts", file));
    }
    if (zip->stray_bytes) {
        TRY(wm_catalog_diagnose(catalog, WM_CODE_STRAY_BYTES, error,
                                "%s has %s outside the members of its archive", file,
                                wm_format_size(zip->stray_bytes).text));
    }
    /* A .distcp with one record differs from a checkpoint only in its name. */
    if (wm_ends_with(file, ".distcp") && !zip->source->archive) {
        TRY(wm_catalog_diagnose(
            catalog, WM_CODE_NO_VALUES, error,
            "%s has only one rank's pieces of a distributed checkpoint. " WM_DISTCP_REMEDY, file));
    }
    wm_ledger ledger = {.catalog = catalog, .place = file};
    for (size_t i = 0; i < zip->members.count; i++) {
        if (!zip->members.items[i].opened && zip->members.items[i].size) {
            TRY(wm_ledger_enter(&ledger, zip->members.names.items[i].data, error));
        }
    }
    /* torch's format markers, TorchScript's code, and what macOS adds to any archive. */
    const wm_ledger_rule rules[] = {
        {GLOBS("version", "*/version", "*.format_version", "*.storage_alignment",
               "*.data/serialization_id", "code/*", "*/code/*", "*traced_inputs*", "*/bytecode.pkl",
               "__MACOSX/*", "*.DS_Store"),
         WM_CODE_HARMLESS, NULL},
        {NULL, WM_CODE_NOT_LISTED, "which no tensor accounts for"},
    };
    return wm_ledger_report_unused(&ledger, rules, error);
}

wm_status wm_describe_archive(wm_catalog *catalog, wm_source *source,
                              const wm_torch_visitor *visitor, wm_error *error)
{
    wm_zip zip;
    source->is_archive = true;
    TRY(wm_zip_read(&zip, catalog->arena, source, &catalog->settings->limits, error));
    TRY(describe_members(catalog, &zip, visitor, error));
    return report_unused_members(catalog, &zip, error);
}

static wm_status describe(wm_catalog *catalog, wm_source *source, wm_error *error)
{
    return wm_describe_archive(catalog, source, NULL, error);
}

/* The reader that takes over gives the format its real name. */
const wm_format wm_zip_format = {"zip", bid, describe, 0};

wm_status wm_check_expansion(const wm_catalog *catalog, const char *file, uint64_t file_size,
                             wm_error *error)
{
    uint64_t total = 0;
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const wm_tensor *tensor = catalog->entries.items[i].tensor;
        total = wm_min(total + (tensor->tied_to ? 0 : tensor->bytes), INT64_MAX);
    }
    /* A small file of masks or zeros can legitimately have any ratio. */
    return wm_catalog_limit(catalog, WM_LIMIT_EXPANSION, total / wm_max(file_size, 16 * MIB), file,
                            error);
}

wm_text wm_lone_tensor_name(const wm_catalog *catalog, const wm_source *source)
{
    const char *name = catalog->settings->store ? wm_path_name(source->name) : "tensor";
    const char *suffix = strrchr(name, '.');
    return (wm_text){name, suffix && suffix > name ? (size_t)(suffix - name) : strlen(name)};
}
