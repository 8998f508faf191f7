/* Reads the containers of torch.save and torch.jit.save.
 *
 *     zip      under one folder: data.pkl, data/KEY for each storage, and optionally byteorder;
 *              TorchScript adds constants.pkl and constants/KEY. It may have been unpacked.
 *     non-zip  five pickles (a magic number, 1001, system facts, the object, the storage keys);
 *              then for each key an i64 count of items, and the data
 */
#include "format/torch.h"

#include "base/checked.h"

/* The members of a zip archive, or the files of a folder. */
typedef struct container {
    wm_zip *zip;
    const char *prefix;
    uint64_t size;
    const wm_torch_visitor *visitor;
} container;

static void start(wm_torch *torch, wm_catalog *catalog, const char *file, wm_text lone_name,
                  const wm_torch_visitor *visitor, wm_error *error)
{
    *torch = (wm_torch){
        .catalog = catalog,
        .file = file,
        .lone_name = lone_name,
        .error = error,
        .unpickler = {.arena = visitor ? visitor->scratch : catalog->arena,
                      .limits = &catalog->settings->limits},
        .left_out = {.catalog = catalog, .place = file},
        .visitor = visitor,
    };
    catalog->format = "pytorch";
}

static wm_status read_values(wm_torch *torch, wm_pickle *root, const char *prefix)
{
    if (torch->visitor) {
        TRY(torch->visitor->visit(torch->visitor->context, torch, root));
    } else {
        TRY(wm_torch_walk(torch, root, prefix));
    }
    return wm_torch_report(torch);
}

/* Sets *source to NULL if there is no such member. */
static wm_status open_member(const wm_torch *torch, container *from, const char *folder,
                             const char *name, wm_source **source)
{
    wm_arena *arena = torch->catalog->arena;
    wm_builder path = {.arena = arena};
    wm_builder_string(&path, from->prefix);
    wm_builder_string(&path, folder);
    wm_builder_string(&path, name);
    TRY_ALLOC(!path.failed, torch->error);
    *source = NULL;
    if (from->zip) {
        size_t member =
            wm_name_set_find(&from->zip->members.names, (wm_text){path.items, path.count});
        return member == WM_TABLE_ABSENT ? WM_STATUS_OK
                                         : wm_zip_open(from->zip, member, source, torch->error);
    }
    if (wm_path_stays_inside(name)) {
        TRY(wm_store_open_if_there(torch->catalog->settings->store, arena, path.items, source,
                                   torch->error));
    }
    from->size += *source ? (*source)->size : 0;
    return WM_STATUS_OK;
}

/* Reads one pickle of a container, whose storages are in `folder`. */
static wm_status read_object(wm_torch *torch, container *from, wm_source *pickle,
                             const char *folder, const char *prefix)
{
    TRY(wm_torch_limit(torch, WM_LIMIT_HEADER_BYTES, pickle->size));
    wm_cursor in;
    wm_pickle *root;
    wm_cursor_open_whole(&in, pickle, 0, pickle->size, torch->error);
    wm_unpickle(&torch->unpickler, &in, &root);
    uint64_t unread = wm_cursor_left(&in);
    TRY(wm_cursor_close(&in));
    if (unread) {
        TRY(wm_catalog_diagnose(torch->catalog, WM_CODE_STRAY_BYTES, torch->error,
                                "%s has %s after the end of its pickle", torch->file,
                                wm_format_size(unread).text));
    }
    TRY(wm_torch_list_storages(torch));
    for (size_t i = 0; i < torch->storages.count; i++) {
        wm_torch_storage *storage = &torch->storages.items[i];
        TRY(open_member(torch, from, folder, torch->storages.names.items[i].data,
                        &storage->source));
        storage->is_whole_source = storage->source != NULL;
    }
    return read_values(torch, root, prefix);
}

static wm_status read_container(wm_catalog *catalog, container *from, const char *file,
                                wm_text lone_name, wm_error *error)
{
    wm_torch torch;
    start(&torch, catalog, file, lone_name, from->visitor, error);
    wm_source *member;
    TRY(open_member(&torch, from, "", "byteorder", &member));
    /* "big" and "little" differ in length, which saves reading it. */
    bool big_endian = member && member->size < strlen("little");
    torch.big_endian = big_endian;
    TRY(open_member(&torch, from, "", "data.pkl", &member));
    if (!member) {
        return FAIL(error, WM_ERR_INCOMPLETE, "%s has no data.pkl. Unpack the checkpoint again.",
                    file);
    }
    TRY(read_object(&torch, from, member, "data/", ""));

    TRY(open_member(&torch, from, "", "constants.pkl", &member));
    if (member && !from->visitor) {
        /* Freezing a TorchScript module turns its weights into nameless constants. */
        start(&torch, catalog, file, lone_name, from->visitor, error);
        torch.big_endian = big_endian;
        TRY(read_object(&torch, from, member, "constants/", "constants"));
        catalog->format = "torchscript";
    }
    return wm_check_expansion(catalog, file, from->size, error);
}

wm_status wm_describe_torch_zip(wm_catalog *catalog, wm_zip *zip, const char *prefix,
                                const wm_torch_visitor *visitor, wm_error *error)
{
    container from = {.zip = zip, .prefix = prefix, .size = zip->source->size, .visitor = visitor};
    return read_container(catalog, &from, zip->source->name,
                          wm_lone_tensor_name(catalog, zip->source), error);
}

wm_status wm_describe_torch_folder(wm_catalog *catalog, const char *folder, wm_error *error)
{
    container from = {.prefix = wm_path_join(catalog->arena, folder, "")};
    const char *file = wm_path_join(catalog->arena, folder, "data.pkl");
    TRY_ALLOC(from.prefix && file && VECTOR_PUSH(catalog->arena, &catalog->files, file), error);
    return read_container(catalog, &from, file, wm_text_of("tensor"), error);
}

static wm_bid bid_non_zip(wm_text head, uint64_t size)
{
    /* The magic number comes after the protocol and, from protocol 4, a frame. */
    static const char magic[] = "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19";
    (void)size;
    size_t at = head.data[2] == '\x95' ? 11 : 2;
    bool has_magic =
        (head.data[0] == '\x80' && memcmp(head.data + at, magic, sizeof magic - 1) == 0) ||
        wm_text_starts(head, "L119547037146038801333356L");
    return has_magic ? WM_BID_LIKELY : WM_BID_NONE;
}

/* The counts in the data repeat those in the pickle, so placing the storages reads nothing. */
static wm_status place_storages(wm_torch *torch, wm_source *source, const wm_pickle *keys,
                                uint64_t offset)
{
    for (size_t i = 0; wm_pickle_item(keys, i); i++) {
        const char *key = wm_pickle_text(wm_pickle_item(keys, i), WM_PICKLE_STRING);
        wm_torch_storage *storage = key ? MAP_FIND(&torch->storages, wm_text_of(key)) : NULL;
        if (!storage || storage->source || !wm_add(offset + 8, storage->bytes, &offset)) {
            return FAIL(torch->error, WM_ERR_FORMAT,
                        "%s has a damaged list of storages. Download it again.", torch->file);
        }
        storage->source = source;
        storage->offset = offset - storage->bytes;
    }
    if (offset < source->size) {
        return wm_catalog_diagnose(torch->catalog, WM_CODE_STRAY_BYTES, torch->error,
                                   "%s has %s after its last storage", torch->file,
                                   wm_format_size(source->size - offset).text);
    }
    return WM_STATUS_OK;
}

static wm_status read_non_zip(wm_catalog *catalog, wm_source *source,
                              const wm_torch_visitor *visitor, wm_error *error)
{
    enum {
        OBJECT = 3,
        KEYS,
        PICKLES
    };
    wm_torch torch;
    start(&torch, catalog, source->name, wm_lone_tensor_name(catalog, source), visitor, error);
    wm_cursor in;
    wm_pickle *pickles[PICKLES];
    wm_cursor_open(&in, source, 0, source->size, error);
    for (size_t i = 0; i < PICKLES; i++) {
        wm_unpickle(&torch.unpickler, &in, &pickles[i]);
    }
    uint64_t data_start = wm_cursor_offset(&in);
    TRY(wm_cursor_close(&in));
    TRY(wm_torch_list_storages(&torch));
    TRY(place_storages(&torch, source, pickles[KEYS], data_start));
    TRY(read_values(&torch, pickles[OBJECT], ""));
    return wm_check_expansion(catalog, source->name, source->size, error);
}

static wm_status describe_non_zip(wm_catalog *catalog, wm_source *source, wm_error *error)
{
    return read_non_zip(catalog, source, NULL, error);
}

const wm_format wm_torch_format = {"pytorch", bid_non_zip, describe_non_zip, 0};

wm_status wm_torch_visit(wm_catalog *catalog, wm_source *source, wm_torch_visit_fn visit,
                         void *context, wm_error *error)
{
    wm_head head;
    TRY(wm_read_head(source, &head, error));
    const wm_format *format = wm_format_of(source, &head);
    if (format != &wm_zip_format && format != &wm_torch_format) {
        return wm_describe(catalog, source, &head, error);
    }
    TRY(wm_catalog_add_file(catalog, source, error));
    wm_arena scratch = {0};
    wm_torch_visitor visitor = {visit, context, &scratch};
    wm_status status = format == &wm_zip_format
                           ? wm_describe_archive(catalog, source, &visitor, error)
                           : read_non_zip(catalog, source, &visitor, error);
    wm_arena_free(&scratch);
    return status;
}
