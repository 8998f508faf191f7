/* The output's metadata: the source's, with the caller's changes. */
#include "base/utf8.h"
#include "convert/conversion.h"
#include "tokenizer/vocabulary.h"

wm_status wm_carry_metadata(wm_job *job)
{
    wm_catalog *draft = &job->draft;
    const wm_members *source = &job->model->catalog.metadata;
    bool from_gguf = wm_format_has(draft, WM_FORMAT_GGUF_KEYS);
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
    TRY(wm_carry_tokenizer(job));
    bool to_gguf = job->target == WM_TARGET_GGUF;
    const char *key = to_gguf ? "general.architecture" : "format";
    if (wm_find_member(&draft->metadata, key)) {
        return WM_STATUS_OK;
    }
    return wm_catalog_add_metadata(
        draft, key, wm_string_value(wm_text_of(to_gguf ? "unknown" : "pt")), job->error);
}

static wm_status read_change(const wm_job *job, size_t index, wm_pair *change)
{
    const char *file = job->options.metadata_files ? job->options.metadata_files[index] : NULL;
    *change = job->options.metadata[index];
    if (!change->value) {
        return WM_STATUS_OK;
    }
    wm_text text = wm_text_of(change->value);
    if (!file) {
        if (!wm_utf8_valid(text.data, text.size)) {
            return FAIL(job->error, WM_ERR_ARGUMENT, "--set gives %s a value that is not UTF-8",
                        change->key);
        }
        return WM_STATUS_OK;
    }
    TRY(wm_take_text(file, &text, job->error));
    /* As for a template beside the model, which Python reads with universal newlines. */
    if (wm_starts_with(change->key, "tokenizer.chat_template")) {
        text = wm_text_replacing(job->draft.arena, text, "\r\n", "\n");
        TRY_ALLOC(text.data, job->error);
    }
    change->value = text.data;
    return WM_STATUS_OK;
}

static wm_status apply_change(wm_job *job, const wm_pair *change)
{
    wm_catalog *draft = &job->draft;
    const wm_member *old = wm_find_member(&draft->metadata, change->key);
    if (change->value) {
        wm_value value = wm_string_value(wm_text_of(change->value));
        if (job->target == WM_TARGET_GGUF || job->options.target) {
            TRY(wm_typed_value(job, change, old ? &old->value : NULL, &value));
        }
        return wm_put_member(draft->arena, &draft->metadata, change->key, value, job->error);
    }
    if (!old) {
        return wm_catalog_diagnose(draft, WM_CODE_IDLE_OPTION, job->error,
                                   "there is no key %s to remove", change->key);
    }
    wm_remove_member(&draft->metadata, change->key);
    return WM_STATUS_OK;
}

wm_status wm_edit_metadata(wm_job *job)
{
    wm_catalog *draft = &job->draft;
    for (size_t i = 0; i < job->marks.count; i++) {
        const wm_member *mark = &job->marks.items[i];
        TRY(wm_put_member(draft->arena, &draft->metadata, mark->key, mark->value, job->error));
    }
    for (size_t i = 0; i < job->options.metadata_count; i++) {
        wm_pair change;
        TRY(read_change(job, i, &change));
        TRY(apply_change(job, &change));
    }
    return WM_STATUS_OK;
}
