/* Percent-encodes just the bytes that Zarr, or JSON, cannot have in a name. */
#include "zarr/names.h"

#include "base/utf8.h"

static bool is_reserved(wm_text name)
{
    static const char *const keys[] = {"zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata"};
    size_t dots = 0;
    while (dots < name.size && name.data[dots] == '.') {
        dots++;
    }
    bool reserved = dots == name.size || wm_text_starts(name, "__");
    for (size_t i = 0; name.size <= strlen(".zmetadata") && i < COUNT_OF(keys); i++) {
        reserved = reserved || wm_text_is(name, keys[i]);
    }
    return reserved;
}

/* The length of the character at `at` if it can stay, and otherwise 0. */
static size_t allowed_length(wm_text name, size_t at)
{
    unsigned char byte = (unsigned char)name.data[at];
    uint32_t code;
    if (byte >= 0x80) {
        return wm_utf8_decode(name.data + at, name.size - at, &code);
    }
    return byte >= ' ' && byte != '%' && byte != '/' && byte != '\\' && byte != '"';
}

void wm_zarr_escape(wm_builder *path, wm_text name)
{
    if (!name.size) {
        wm_builder_string(path, "%");
        return;
    }
    size_t written = 0;
    for (size_t at = 0; at < name.size;) {
        size_t length = at == 0 && is_reserved(name) ? 0 : allowed_length(name, at);
        if (!length) {
            wm_builder_add(path, name.data + written, at - written);
            wm_builder_format(path, "%%%02X", (unsigned char)name.data[at]);
            written = at + 1;
        }
        at += length ? length : 1;
    }
    wm_builder_add(path, name.data + written, name.size - written);
}

static bool is_array(const wm_zarr_dataset *dataset, wm_text name)
{
    if (dataset->axes.count) {
        return wm_name_set_has(&dataset->names, name);
    }
    return wm_catalog_find(&dataset->checkpoints.items[0]->catalog, name);
}

void wm_zarr_path(wm_builder *path, const wm_zarr_dataset *dataset, wm_text name)
{
    /* Each group's key repeats those above it, so their size is the square of the depth. */
    enum {
        DEEPEST = 32
    };
    size_t start = 0;
    size_t depth = 0;
    size_t deepest = wm_zarr_has_flag(dataset, WM_REFERENCES_NESTED) ? DEEPEST : 0;
    path->count = 0;
    for (size_t at = 0; at < name.size && depth < deepest; at++) {
        if (name.data[at] != '.') {
            continue;
        }
        if (is_array(dataset, (wm_text){name.data, at})) {
            break;
        }
        wm_zarr_escape(path, (wm_text){name.data + start, at - start});
        wm_builder_string(path, "/");
        start = at + 1;
        depth++;
    }
    wm_zarr_escape(path, (wm_text){name.data + start, name.size - start});
}
