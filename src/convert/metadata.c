/* The output's metadata: the source's, with the caller's changes. */
#include "convert/conversion.h"
#include "syntax/json.h"

static wm_member *find_member(const wm_members *members, const char *key)
{
    for (size_t i = members->count; i-- > 0;) {
        if (strcmp(members->items[i].key, key) == 0) {
            return &members->items[i];
        }
    }
    return NULL;
}

wm_status wm_put_member(wm_arena *arena, wm_members *members, const char *key, wm_value value,
                        wm_error *error)
{
    wm_member *member = find_member(members, key);
    if (member) {
        member->value = value;
    } else {
        TRY_ALLOC(VECTOR_PUSH(arena, members, (wm_member){key, value}), error);
    }
    return WM_STATUS_OK;
}

void wm_remove_member(wm_members *members, const char *key)
{
    size_t kept = 0;
    for (size_t i = 0; i < members->count; i++) {
        if (strcmp(members->items[i].key, key) != 0) {
            members->items[kept++] = members->items[i];
        }
    }
    members->count = kept;
}

wm_status wm_carry_metadata(wm_job *job)
{
    wm_catalog *draft = &job->draft;
    const wm_members *source = &job->model->catalog.metadata;
    bool from_gguf = strcmp(draft->format, "gguf") == 0;
    wm_name_set keys = {0};
    for (size_t i = 0; i < source->count; i++) {
        wm_member member = source->items[i];
        /* These describe the old files, not the model. */
        if (from_gguf ? wm_starts_with(member.key, "split.")
                      : strcmp(member.key, "general.alignment") == 0) {
            continue;
        }
        size_t number = wm_name_set_add(&keys, draft->arena, wm_text_of(member.key));
        TRY_ALLOC(number != WM_TABLE_ABSENT &&
                      (number < draft->metadata.count ||
                       VECTOR_PUSH(draft->arena, &draft->metadata, member)),
                  job->error);
        draft->metadata.items[number] = member;
    }
    bool to_gguf = job->target == WM_TARGET_GGUF;
    const char *key = to_gguf ? "general.architecture" : "format";
    if (find_member(&draft->metadata, key)) {
        return WM_STATUS_OK;
    }
    return wm_catalog_add_metadata(
        draft, key, wm_string_value(wm_text_of(to_gguf ? "unknown" : "pt")), job->error);
}

static bool fits(const wm_value *value, wm_dtype dtype)
{
    const wm_dtype_info *type = &wm_dtypes[dtype];
    if (dtype == WM_DTYPE_BOOL || value->type == WM_VALUE_BOOL) {
        return dtype == WM_DTYPE_BOOL && value->type == WM_VALUE_BOOL;
    }
    if (value->type != WM_VALUE_INT) {
        return value->type == WM_VALUE_FLOAT
                   ? type->class == WM_CLASS_FLOAT
                   : value->type == WM_VALUE_UINT && dtype == WM_DTYPE_U64;
    }
    int64_t integer = value->as.integer;
    int64_t half = (int64_t)1 << (8 * (type->block_bytes % 8 ? type->block_bytes : 4) - 1);
    if (type->class == WM_CLASS_UNSIGNED) {
        return integer >= 0 && (type->block_bytes == 8 || integer < 2 * half);
    }
    return type->class == WM_CLASS_FLOAT || type->block_bytes == 8 ||
           (integer >= -half && integer < half);
}

static bool all_fit(const wm_value *value, wm_dtype dtype)
{
    bool all = value->type == WM_VALUE_ARRAY ? value->count > 0 : fits(value, dtype);
    for (size_t i = 0; all && value->type == WM_VALUE_ARRAY && i < value->count; i++) {
        all = fits(&value->as.items[i], dtype);
    }
    return all;
}

/* A key keeps the type that it has. A new one gets the type that its text has as JSON. */
static wm_status typed_value(const wm_job *job, const wm_pair *change, wm_value *value)
{
    static const wm_dtype usual[] = {WM_DTYPE_BOOL, WM_DTYPE_U32, WM_DTYPE_I32,
                                     WM_DTYPE_I64,  WM_DTYPE_U64, WM_DTYPE_F32};
    const wm_member *old = find_member(&job->draft.metadata, change->key);
    wm_value text = wm_string_value(wm_text_of(change->value));
    *value = text;
    if (job->target != WM_TARGET_GGUF || (old && old->value.type == WM_VALUE_STRING)) {
        return WM_STATUS_OK;
    }
    wm_status status =
        wm_json_read_text(wm_text_of(change->value), change->key, &job->draft.settings->limits,
                          job->draft.arena, value, NULL);
    TRY_ALLOC(status != WM_ERR_MEMORY, job->error);
    *value = status ? text : *value;
    wm_dtype dtype = !old                               ? WM_DTYPE_UNKNOWN
                     : old->value.type == WM_VALUE_BOOL ? WM_DTYPE_BOOL
                                                        : old->value.dtype;
    if (old && ((dtype && !all_fit(value, dtype)) ||
                (old->value.type == WM_VALUE_ARRAY) != (value->type == WM_VALUE_ARRAY))) {
        return FAIL(
            job->error, WM_ERR_ARGUMENT,
            "'%.100s' does not fit the type of %s. To change the type, --unset the key first.",
            change->value, change->key);
    }
    for (size_t i = 0; !dtype && i < COUNT_OF(usual); i++) {
        dtype = all_fit(value, usual[i]) ? usual[i] : dtype;
    }
    value->dtype = (uint8_t)dtype;
    return WM_STATUS_OK;
}

wm_status wm_edit_metadata(wm_job *job)
{
    wm_catalog *draft = &job->draft;
    for (size_t i = 0; i < job->options.metadata_count; i++) {
        const wm_pair *change = &job->options.metadata[i];
        wm_value value;
        if (change->value) {
            TRY(typed_value(job, change, &value));
            TRY(wm_put_member(draft->arena, &draft->metadata, change->key, value, job->error));
        } else if (find_member(&draft->metadata, change->key)) {
            wm_remove_member(&draft->metadata, change->key);
        } else {
            TRY(wm_catalog_note(draft, job->error, "there is no key %s to remove", change->key));
        }
    }
    return WM_STATUS_OK;
}
