/* Reads a shard index. */
#include "assemble/index.h"

#include "syntax/json.h"

typedef struct scan {
    const wm_settings *settings;
    wm_arena *arena;
    wm_index *index;
    bool keep_tensors;
    wm_json json;
    wm_error *error;
} scan;

static wm_status find_file(scan *self, wm_text name, size_t *file)
{
    wm_index *index = self->index;
    *file = wm_name_set_add(&index->files, self->arena, name);
    TRY_ALLOC(*file != WM_TABLE_ABSENT, self->error);
    if (*file < index->digests.count) {
        return WM_STATUS_OK;
    }
    const char *path = index->files.items[*file].data;
    if (strlen(path) != name.size || !wm_path_stays_inside(path)) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s names the file '%.200s', which is outside its folder. Move the shards "
                    "beside the index and name them so.",
                    index->source->name, path);
    }
    TRY_ALLOC(VECTOR_PUSH(self->arena, &index->digests, (wm_name_digest){0}), self->error);
    return wm_limit_check(&self->settings->limits, WM_LIMIT_FILES, index->files.count,
                          index->source->name, self->error);
}

static wm_status read_weight_map(scan *self)
{
    wm_json *json = &self->json;
    wm_index *index = self->index;
    size_t file = WM_TABLE_ABSENT;
    wm_text text;
    wm_json_enter(json, '{');
    for (uint64_t count = 1; wm_json_next_key(json, &text); count++) {
        TRY(wm_limit_check(&self->settings->limits, WM_LIMIT_TENSORS, count, index->source->name,
                           self->error));
        uint64_t hash = wm_hash(self->settings->hash_key, text);
        size_t tensor =
            self->keep_tensors ? wm_name_set_add(&index->tensors, self->arena, text) : 0;
        TRY_ALLOC(tensor != WM_TABLE_ABSENT, self->error);
        if (!wm_json_string(json, &text)) {
            break;
        }
        if (file == WM_TABLE_ABSENT || !wm_text_equal(text, index->files.items[file])) {
            TRY(find_file(self, text, &file));
        }
        index->digests.items[file].count++;
        index->digests.items[file].hash_sum += hash;
        if (self->keep_tensors) {
            TRY_ALLOC(tensor < index->file_of.count ||
                          VECTOR_PUSH(self->arena, &index->file_of, file),
                      self->error);
            index->file_of.items[tensor] = file;
        }
    }
    return json->in.status;
}

static wm_status read_members(scan *self)
{
    wm_json *json = &self->json;
    wm_text key;
    wm_json_enter(json, '{');
    while (wm_json_next_key(json, &key)) {
        if (wm_text_is(key, "weight_map")) {
            TRY(read_weight_map(self));
        } else if (wm_text_is(key, "metadata")) {
            wm_value metadata;
            wm_json_value(json, self->arena, &metadata);
            self->index->total_size = wm_value_uint(wm_value_find(&metadata, "total_size"));
            self->index->total_parameters =
                wm_value_uint(wm_value_find(&metadata, "total_parameters"));
        } else {
            wm_json_skip(json);
        }
    }
    wm_json_end(json);
    TRY(json->in.status);
    if (!self->index->files.count) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s is JSON, but not an index: it has no weight_map that names a file. Open "
                    "the model's folder instead.",
                    self->index->source->name);
    }
    return WM_STATUS_OK;
}

wm_status wm_index_read(const wm_settings *settings, wm_arena *arena, wm_source *source,
                        bool keep_tensors, wm_index *index, wm_error *error)
{
    *index = (wm_index){.source = source};
    scan self = {.settings = settings,
                 .arena = arena,
                 .index = index,
                 .keep_tensors = keep_tensors,
                 .error = error};
    wm_json_open_file(&self.json, source, &settings->limits, error);
    wm_status status = read_members(&self);
    wm_json_close(&self.json);
    return status;
}
