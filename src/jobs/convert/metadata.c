/* The output's metadata: the source's, with the caller's changes. */
#include "base/utf8.h"
#include "catalog/ledger.h"
#include "convert/passes.h"
#include "scheme/scheme.h"
#include "tokenizer/vocabulary.h"

/* Keys that become stale when the values are cast or quantised. */
static const char *const *const for_encoding =
    GLOBS("general.file_type", "general.quantization_version", "quantize.*", "modelspec.hash_*",
          "sshs_*_hash");
/* Keys that become stale when the weights are dequantised. */
static const char *const *const for_groups =
    GLOBS("*quantization*", "*quantize*", "quant_*", "*gptq*", "awq_*", "tensor_names");

typedef struct changes {
    bool is_recoded;
    bool is_dequantised;
} changes;

static changes foresee_changes(const wm_request *request, const wm_catalog *draft)
{
    changes found = {.is_recoded = request->quantises || request->dtype};
    for (size_t i = 0; i < draft->entries.count; i++) {
        const wm_tensor *tensor = draft->entries.items[i].tensor;
        found.is_dequantised |= (tensor->flags & WM_TENSOR_DEQUANTISED) != 0;
        found.is_recoded |=
            tensor->flags & (WM_TENSOR_DEQUANTISED | WM_TENSOR_ADAPTED) ||
            (request->container != WM_CONTAINER_GGUF && !wm_dtypes[tensor->dtype].in_safetensors);
    }
    return found;
}

static bool is_outdated(const wm_catalog *draft, changes done, const wm_member *member)
{
    bool from_gguf = wm_format_has(draft, WM_FORMAT_GGUF_KEYS);
    if (from_gguf ? wm_starts_with(member->key, "split.")
                  : strcmp(member->key, "general.alignment") == 0) {
        return true;
    }
    if (done.is_recoded && wm_globs_match(for_encoding, member->key)) {
        return true;
    }
    /* torchao describes each tensor under its name. */
    const char *text = wm_value_string(&member->value);
    return done.is_dequantised && (wm_globs_match(for_groups, member->key) ||
                                   (text && wm_starts_with(text, "{\"_type\":")));
}

wm_status wm_carry_metadata(const wm_request *request, wm_catalog *draft, wm_error *error)
{
    const wm_members *source = &request->model->catalog.metadata;
    changes done = foresee_changes(request, draft);
    wm_name_set keys = {0};
    for (size_t i = 0; i < source->count; i++) {
        wm_member member = source->items[i];
        if (is_outdated(draft, done, &member)) {
            continue;
        }
        size_t number = wm_name_set_add(&keys, draft->arena, wm_text_of(member.key));
        TRY_ALLOC(number != WM_TABLE_ABSENT &&
                      (number < draft->metadata.count ||
                       VECTOR_PUSH(draft->arena, &draft->metadata, member)),
                  error);
        draft->metadata.items[number] = member;
    }
    TRY(wm_carry_tokenizer(request, draft, error));
    bool to_gguf = request->container == WM_CONTAINER_GGUF;
    const char *key = to_gguf ? "general.architecture" : "format";
    if (wm_find_member(&draft->metadata, key)) {
        return WM_STATUS_OK;
    }
    return wm_catalog_add_metadata(draft, key, wm_name_value(to_gguf ? "unknown" : "pt"), error);
}

static wm_status read_change(const wm_request *request, const wm_catalog *draft, size_t index,
                             wm_pair *change, wm_error *error)
{
    const char *file =
        request->options.metadata_files ? request->options.metadata_files[index] : NULL;
    *change = request->options.metadata[index];
    if (!change->value) {
        return WM_STATUS_OK;
    }
    wm_text text = wm_text_of(change->value);
    if (!file) {
        if (!wm_utf8_valid(text.data, text.size)) {
            return FAIL(error, WM_ERR_ARGUMENT, "--set gives %s a value that is not UTF-8",
                        change->key);
        }
        return WM_STATUS_OK;
    }
    TRY(wm_take_text(file, &text, error));
    /* As for a template beside the model, which Python reads with universal newlines. */
    if (wm_starts_with(change->key, "tokenizer.chat_template")) {
        text = wm_text_replacing(draft->arena, text, "\r\n", "\n");
        TRY_ALLOC(text.data, error);
    }
    change->value = text.data;
    return WM_STATUS_OK;
}

static wm_status apply_change(const wm_request *request, wm_catalog *draft, const wm_pair *change,
                              wm_error *error)
{
    const wm_value *old = wm_member_value(&draft->metadata, change->key);
    if (change->value) {
        wm_value value = wm_name_value(change->value);
        if (request->container == WM_CONTAINER_GGUF || request->route == WM_ROUTE_TO_TRANSFORMERS) {
            TRY(wm_typed_value(request, draft, change, old, &value, error));
        }
        return wm_put_member(draft->arena, &draft->metadata, change->key, value, error);
    }
    if (!old) {
        return wm_catalog_diagnose(draft, WM_CODE_IDLE_OPTION, error,
                                   "there is no key %s to remove", change->key);
    }
    if (wm_starts_with(change->key, WM_ROTATION_KEYS)) {
        TRY(wm_require_unrotated(draft, error));
    }
    wm_remove_member(&draft->metadata, change->key);
    return WM_STATUS_OK;
}

wm_status wm_edit_metadata(const wm_request *request, wm_catalog *draft, wm_error *error)
{
    for (size_t i = 0; request->share && i < request->share->metadata.count; i++) {
        const wm_member *mark = &request->share->metadata.items[i];
        TRY(wm_put_member(draft->arena, &draft->metadata, mark->key, mark->value, error));
    }
    for (size_t i = 0; i < request->options.metadata_count; i++) {
        wm_pair change;
        TRY(read_change(request, draft, i, &change, error));
        TRY(apply_change(request, draft, &change, error));
    }
    return WM_STATUS_OK;
}
