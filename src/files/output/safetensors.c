/* Lays out safetensors files and their index. The layout is in format/safetensors.c. */
#include "base/sort.h"
#include "base/utf8.h"
#include "output/file.h"
#include "syntax/json_write.h"

enum {
    ALIGNMENT = 8,
    LARGEST_ACCEPTED_HEADER = 100000000
};

/* With the widest dtypes first, every tensor is aligned although there are no gaps. */
static int compare_widths(const void *a, const void *b, const void *context)
{
    (void)context;
    return wm_dtypes[((const wm_tensor *)b)->dtype].words.width -
           wm_dtypes[((const wm_tensor *)a)->dtype].words.width;
}

/* The format has only strings, so any other value is written as its JSON. */
static wm_status write_metadata(const wm_catalog *catalog, wm_builder *header, wm_error *error)
{
    wm_builder text = {.arena = catalog->arena};
    wm_builder_string(header, "\"__metadata__\":{");
    for (size_t i = 0; i < catalog->metadata.count; i++) {
        const wm_member *member = &catalog->metadata.items[i];
        const char *string = wm_value_string(&member->value);
        text.count = 0;
        if (!string) {
            TRY(wm_json_write(&text, &member->value, false, error));
        }
        wm_builder_string(header, i ? "," : "");
        wm_json_write_string(header, wm_text_of(member->key));
        wm_builder_string(header, ":");
        wm_json_write_string(header, string ? (wm_text){string, member->value.count}
                                            : (wm_text){text.items, text.count});
    }
    wm_builder_string(header, "}");
    return WM_STATUS_OK;
}

wm_status wm_check_safetensors_name(const wm_tensor *tensor, const char *remedy, wm_error *error)
{
    if (!wm_utf8_valid(tensor->name, tensor->name_size) ||
        strcmp(tensor->name, "__metadata__") == 0) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "safetensors cannot have a tensor called '%.200s'. %s", tensor->name, remedy);
    }
    return WM_STATUS_OK;
}

static wm_status write_entry(wm_builder *header, const wm_tensor *tensor, uint64_t offset,
                             wm_error *error)
{
    TRY(wm_check_safetensors_name(tensor, "Change the name with --rename.", error));
    wm_json_write_string(header, wm_tensor_text(tensor));
    wm_builder_string(header, ":{\"dtype\":");
    wm_json_write_string(header, wm_text_of(wm_tensor_dtype_name(tensor)));
    wm_builder_string(header, ",\"shape\":[");
    for (size_t i = 0; i < tensor->rank; i++) {
        wm_builder_format(header, "%s%" PRId64, i ? "," : "", tensor->shape[i]);
    }
    wm_builder_format(header, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", offset,
                      offset + tensor->bytes);
    return WM_STATUS_OK;
}

static wm_status lay_out_shard(wm_catalog *catalog, const wm_shard *shard, wm_output_files *files,
                               wm_error *error)
{
    wm_arena *arena = catalog->arena;
    const void **spare = ARENA_ARRAY(arena, const void *, shard->count);
    TRY_ALLOC(spare, error);
    wm_sort((const void **)shard->tensors, shard->count, spare, compare_widths, NULL);
    wm_output_file file = {.path = shard->path};
    wm_builder header = {.arena = arena};
    wm_builder_add(&header, "\0\0\0\0\0\0\0\0{", 9);
    if (catalog->metadata.count) {
        TRY(write_metadata(catalog, &header, error));
    }
    for (size_t i = 0; i < shard->count; i++) {
        wm_builder_string(&header, i || catalog->metadata.count ? "," : "");
        TRY(write_entry(&header, shard->tensors[i], file.size, error));
        TRY(wm_output_add(arena, &file, shard->tensors[i], 1, error));
    }
    wm_builder_format(&header, "}%*s", (int)(ALIGNMENT - 1 - header.count % ALIGNMENT), "");
    TRY(wm_output_set_header(&file, &header, 1, error));
    wm_store_le(header.items, 8, header.count - 8);
    if (header.count > LARGEST_ACCEPTED_HEADER) {
        TRY(wm_catalog_diagnose(catalog, WM_CODE_WILL_NOT_LOAD, error,
                                "%s has a header of over 100 MB, which the safetensors library "
                                "refuses; --max-shard-size avoids that",
                                shard->path));
    }
    TRY_ALLOC(VECTOR_PUSH(arena, files, file), error);
    return WM_STATUS_OK;
}

static wm_status lay_out_index(wm_arena *arena, const char *path, const wm_shard *shards,
                               size_t count, wm_output_files *files, wm_error *error)
{
    wm_members map = {0};
    wm_member total = {"total_size", wm_uint_value(0)};
    for (size_t i = 0; i < count; i++) {
        wm_value name = wm_name_value(wm_path_name(shards[i].path));
        for (size_t j = 0; j < shards[i].count; j++) {
            total.value.as.large += shards[i].tensors[j]->bytes;
            TRY_ALLOC(VECTOR_PUSH(arena, &map, (wm_member){shards[i].tensors[j]->name, name}),
                      error);
        }
    }
    wm_member members[] = {{"metadata", wm_object_value(&(wm_members){&total, 1, 1})},
                           {"weight_map", wm_object_value(&map)}};
    wm_value index = wm_object_value(&(wm_members){members, 2, 2});
    return wm_lay_out_json(arena, wm_arena_format(arena, "%s.index.json", path), index, files,
                           error);
}

wm_status wm_lay_out_safetensors(wm_catalog *catalog, const char *path, uint64_t max_bytes,
                                 bool always_index, wm_output_files *files, wm_error *error)
{
    wm_shard *shards;
    size_t count;
    TRY(wm_cut_shards(catalog, path, max_bytes, &shards, &count, error));
    for (size_t i = 0; i < count; i++) {
        TRY(lay_out_shard(catalog, &shards[i], files, error));
    }
    if (count > 1 || always_index) {
        return lay_out_index(catalog->arena, path, shards, count, files, error);
    }
    return WM_STATUS_OK;
}
