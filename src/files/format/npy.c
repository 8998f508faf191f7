/* Reads NumPy's .npy, alone or as the members of an .npz archive.
 *
 *     "\x93NUMPY", major and minor version, a length (u16 in version 1, and then u32)
 *     {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }, padded
 *     data
 */
#include "base/checked.h"
#include "format/archive.h"

enum {
    PREFIX_BYTES = 12,
    LONGEST_HEADER = 1 << 20
};

typedef struct array_header {
    wm_text descr; /* empty for a structured type */
    bool fortran;
    size_t rank;
    int64_t shape[WM_RANK_MAX + 1];
} array_header;

static wm_bid bid(wm_text head, uint64_t size)
{
    (void)size;
    return wm_text_starts(head, "\x93NUMPY") ? WM_BID_LIKELY : WM_BID_NONE;
}

/* What follows a key of the dict, in either kind of quotes. */
static const char *value_of(const char *dict, const char *key)
{
    for (const char *at = strstr(dict, key); at; at = strstr(at + 1, key)) {
        const char *after = at + strlen(key);
        if (at > dict && (at[-1] == '\'' || at[-1] == '"') && *after == at[-1]) {
            after += 1 + strspn(after + 1, " ");
            if (*after == ':') {
                return after + 1 + strspn(after + 1, " ");
            }
        }
    }
    return "";
}

static bool parse_header(const char *dict, array_header *header)
{
    const char *descr = value_of(dict, "descr");
    const char *order = value_of(dict, "fortran_order");
    const char *shape = value_of(dict, "shape");
    if (!*descr || *shape != '(' ||
        (!wm_starts_with(order, "True") && !wm_starts_with(order, "False"))) {
        return false;
    }
    header->descr =
        *descr == '[' ? (wm_text){descr, 0} : (wm_text){descr + 1, strcspn(descr + 1, "'\"")};
    header->fortran = *order == 'T';
    header->rank = 0;
    for (shape += 1 + strspn(shape + 1, " "); *shape != ')' && header->rank <= WM_RANK_MAX;
         shape += strspn(shape, "L, ")) {
        uint64_t extent;
        if (!wm_parse_digits(&shape, &extent)) {
            return false;
        }
        header->shape[header->rank++] = (int64_t)extent;
    }
    return true;
}

wm_dtype wm_dtype_from_numpy(wm_text descr)
{
    size_t order = descr.size && strchr("<>|=", descr.data[0]);
    for (wm_dtype dtype = 0; dtype < WM_DTYPE_COUNT; dtype++) {
        if (wm_dtypes[dtype].numpy &&
            wm_text_is((wm_text){descr.data + order, descr.size - order}, wm_dtypes[dtype].numpy)) {
            return dtype;
        }
    }
    return WM_DTYPE_UNKNOWN;
}

static wm_status read_header(wm_catalog *catalog, wm_source *source, wm_text name,
                             array_header *header, uint64_t *data_start, wm_error *error)
{
    uint8_t prefix[PREFIX_BYTES];
    TRY(wm_source_read(source, 0, prefix, sizeof prefix, error));
    size_t width = prefix[6] == 1 ? 2 : 4;
    size_t size = (size_t)wm_load_le(prefix + 8, width);
    *data_start = 8 + width + size;
    bool is_valid = memcmp(prefix, "\x93NUMPY", 6) == 0 && prefix[6] >= 1 && prefix[6] <= 3 &&
                    size <= LONGEST_HEADER;
    if (is_valid) {
        char *dict = ARENA_ARRAY(catalog->arena, char, wm_min(size, source->size) + 1);
        TRY_ALLOC(dict, error);
        TRY(wm_source_read(source, 8 + width, dict, size, error));
        is_valid = parse_header(dict, header);
    }
    if (!is_valid) {
        return FAIL(error, WM_ERR_FORMAT, "%s has a damaged NumPy header for %.*s. Save it again.",
                    source->name, TEXT_ARGS(name));
    }
    return wm_catalog_limit(catalog, WM_LIMIT_RANK, header->rank, source->name, error);
}

static wm_status describe_array(wm_catalog *catalog, wm_source *source, wm_text name,
                                wm_error *error)
{
    array_header header;
    uint64_t start;
    wm_tensor *tensor;
    uint64_t values;
    TRY(read_header(catalog, source, name, &header, &start, error));
    TRY(wm_catalog_new_tensor(catalog, source, name, &tensor, error));
    TRY(wm_catalog_set_shape(catalog, tensor, header.shape, header.rank, &values, error));
    tensor->offset = start;
    tensor->dtype = (uint8_t)wm_dtype_from_numpy(header.descr);
    uint64_t held = source->size - start;
    if (!tensor->dtype) {
        tensor->bytes = held;
        tensor->detail = header.descr.size
                             ? wm_arena_copy(catalog->arena, header.descr.data, header.descr.size)
                             : "structured";
        TRY_ALLOC(tensor->detail, error);
        return wm_catalog_diagnose(
            catalog, WM_CODE_UNKNOWN_DTYPE, error,
            "%s gives %.200s the dtype %.40s, so only its raw bytes can be read", source->name,
            tensor->name, wm_tensor_dtype_name(tensor));
    }
    if (!wm_dtype_size(tensor->dtype, values, &tensor->bytes) || tensor->bytes > held) {
        catalog->entries.count--;
        return wm_catalog_missing(catalog, error,
                                  "%s is truncated: %.200s has only %s for the shape %s",
                                  source->name, tensor->name, wm_format_size(held).text,
                                  wm_format_shape(header.shape, header.rank).text);
    }
    if (tensor->bytes < held) {
        TRY(wm_catalog_diagnose(catalog, WM_CODE_STRAY_BYTES, error, "%s has %s after %.200s",
                                source->name, wm_format_size(held - tensor->bytes).text,
                                tensor->name));
    }
    if (header.fortran && values) {
        int64_t strides[WM_RANK_MAX];
        for (size_t i = 0; i < header.rank; i++) {
            strides[i] =
                i ? strides[i - 1] * header.shape[i - 1] : wm_dtypes[tensor->dtype].block_bytes;
        }
        TRY(wm_stored_set_strides(catalog->arena, tensor, strides, error));
    }
    if (header.descr.data[0] == '>') {
        return wm_swap_in_place(catalog->arena, tensor, error);
    }
    return WM_STATUS_OK;
}

static wm_status describe(wm_catalog *catalog, wm_source *source, wm_error *error)
{
    return describe_array(catalog, source, wm_lone_tensor_name(catalog, source), error);
}

const wm_format wm_npy_format = {"npy", bid, describe, 0};

wm_status wm_describe_npz(wm_catalog *catalog, wm_zip *zip, wm_error *error)
{
    catalog->format = "npz";
    for (size_t i = 0; i < zip->members.count; i++) {
        wm_text name = zip->members.names.items[i];
        if (!wm_text_ends(name, ".npy") || wm_text_starts(name, "__MACOSX/")) {
            continue;
        }
        wm_source *member;
        TRY(wm_zip_open(zip, i, &member, error));
        name.size -= strlen(".npy");
        TRY(describe_array(catalog, member, name, error));
    }
    return wm_check_expansion(catalog, zip->source->name, zip->source->size, error);
}
