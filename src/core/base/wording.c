/* Each option's name on the command line, in C and in Python. */
#include "base/wording.h"

#include "base/text.h"

typedef struct option_names {
    const char *flag;
    const char *others[WM_WORDING_COMMAND_LINE]; /* in C, and in Python */
} option_names;

/* The first row that matches counts, so a phrase comes before its flag. */
static const option_names options[] = {
    {"--allow", {"`allow` with", "`allow` with"}},
    {"--anonymous", {"WM_OPEN_ANONYMOUS", "anonymous=True"}},
    {"--base", {"`base`", "`base`"}},
    {"--base-model", {"`base_model`", "`base_model`"}},
    {"--base-url", {"`base_url`", "`base_url`"}},
    {"--calibrate", {"WM_CONVERT_CALIBRATE", "calibrate=True"}},
    {"--container-only", {"WM_CONVERT_CONTAINER_ONLY", "container_only=True"}},
    {"--context", {"`context`", "`context`"}},
    {"--context-length", {"`context_length`", "`context_length`"}},
    {"--dequantize", {"WM_OPEN_DEQUANTIZE", "dequantize=True"}},
    {"--dims", {"`dimensions`", "`dims`"}},
    {"--direct", {"WM_OPEN_DIRECT", "direct=True"}},
    {"--drop", {"`drop`", "`drop`"}},
    {"--dtype f32", {"wm_tensor_cast()", "astype()"}},
    {"--dtype", {"`dtype`", "`dtype`"}},
    {"--fill", {"WM_PLAN_FILL", "fill=True"}},
    {"--for", {"`node`", "`node`"}},
    {"--force", {"WM_CONVERT_FORCE (or WM_SPLIT_FORCE, or `replace`)", "force=True"}},
    {"--imatrix", {"`imatrix`", "`imatrix`"}},
    {"--keep-rest", {"WM_CONVERT_KEEP_REST", "keep_rest=True"}},
    {"--layers", {"`layers`", "`layers`"}},
    {"--limit", {"`limits`, giving", "`limits`, giving"}},
    {"--lora", {"`loras`", "`lora`"}},
    {"--lora-scale", {"`lora_scales`", "`lora_scale`"}},
    {"--max-shard-size", {"`max_shard_bytes`", "`max_shard_size`"}},
    {"--memory", {"`memory_budget`", "`memory`"}},
    {"--method task", {"WM_MERGE_TASK", "method=\"task\""}},
    {"--method", {"`method`", "`method`"}},
    {"--mtp", {"`mtp`", "`mtp`"}},
    {"--mmproj", {"`mmproj`", "`mmproj`"}},
    {"--name", {"`name`", "`name`"}},
    {"--node first=24GiB --node second=16GiB",
     {"`nodes` with a wm_node for each", "{\"first\": \"24GiB\", \"second\": \"16GiB\"}"}},
    {"--node", {"`nodes`", "`nodes`"}},
    {"--norm-eps", {"`norm_eps`", "`norm_eps`"}},
    {"--only", {"`only`", "`only`"}},
    {"--partial", {"WM_OPEN_PARTIAL", "partial=True"}},
    {"--quant", {"`quant`", "`quant`"}},
    {"--raw", {"wm_tensor_read()", "tobytes()"}},
    {"--rename", {"`renames`", "`rename`"}},
    {"--repo", {"`repository`", "`repo`"}},
    {"--reserve", {"`reserve`", "`reserve`"}},
    {"--revision", {"`revision`", "`revision`"}},
    {"--root", {"`root`", "`root`"}},
    {"--rope-base", {"`rope_base`", "`rope_base`"}},
    {"--saturate", {"WM_CAST_SATURATE (or WM_CONVERT_SATURATE)", "saturate=True"}},
    {"--set", {"`metadata`", "`metadata`"}},
    {"--set-file", {"`metadata`, giving", "`metadata`, giving"}},
    {"--single", {"WM_OPEN_SINGLE", "single=True"}},
    {"--size", {"`size`", "`size`"}},
    {"--stack step", {"WM_REFERENCES_STACK_STEPS", "stack=\"step\""}},
    {"--stack", {"WM_REFERENCES_STACK_LAYERS", "`stack`"}},
    {"--standard", {"WM_OPEN_STANDARD", "standard=True"}},
    {"--strict", {"WM_OPEN_STRICT", "strict=True"}},
    {"--target transformers", {"`target` set to \"transformers\"", "target=\"transformers\""}},
    {"--target", {"`target`", "`target`"}},
    {"--tensor-type", {"`tensor_types`", "`tensor_types`"}},
    {"--text", {"`text`", "`text`"}},
    {"--tokens", {"`tokens`", "`tokens`"}},
    {"--types-from", {"`types_from`", "`types_from`"}},
    {"--unset", {"a NULL in `metadata` for", "a None in `metadata` for"}},
    {"--weights", {"`weights`", "`weights`"}},
    {"--vocab-dir", {"`vocab_folder`", "`vocab_dir`"}},
    {"--vocab-only", {"WM_CONVERT_VOCAB_ONLY", "vocab_only=True"}},
};

static const option_names *find_option(const char *word)
{
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        const char *flag = options[i].flag;
        if (wm_starts_with(word, flag) && strchr(" ,.;:)", word[strlen(flag)])) {
            return &options[i];
        }
    }
    return NULL;
}

/* The next flag, which begins a word. What is in single quotes is a name, or a whole command that
 * may be another program's, and stays. */
static const char *next_flag(const char *message, const char *at, const option_names **found)
{
    for (; *at; at++) {
        if (at != message && !strchr(" (", at[-1])) {
            continue;
        }
        const char *closing = *at == '\'' ? strchr(at + 1, '\'') : NULL;
        *found = *at == '-' ? find_option(at) : NULL;
        if (*found) {
            return at;
        }
        if (closing) {
            at = closing;
        }
    }
    return NULL;
}

/* Adds what fits, and gives the length that all would have. */
static size_t append(char *out, size_t room, size_t length, wm_text text)
{
    if (length < room) {
        size_t size = text.size < room - length ? text.size : room - length - 1;
        memcpy(out + length, text.data, size);
        out[length + size] = '\0';
    }
    return length + text.size;
}

/* As snprintf(), so that an error is reworded without taking memory. */
static size_t reword(char *out, size_t room, const char *message, wm_wording wording)
{
    size_t length = 0;
    const char *rest = message;
    const option_names *found;
    for (const char *at = next_flag(message, rest, &found); at;
         at = next_flag(message, rest, &found)) {
        length = append(out, room, length, (wm_text){rest, (size_t)(at - rest)});
        length = append(out, room, length, wm_text_of(found->others[wording]));
        rest = at + strlen(found->flag);
    }
    return append(out, room, length, wm_text_of(rest));
}

const char *wm_reword(wm_arena *arena, const char *message, wm_wording wording)
{
    if (wording == WM_WORDING_COMMAND_LINE || !strstr(message, "--")) {
        return message;
    }
    size_t room = reword(NULL, 0, message, wording) + 1;
    char *text = wm_arena_alloc(arena, room);
    if (text) {
        reword(text, room, message, wording);
    }
    return text;
}

wm_status wm_reword_error(wm_status status, wm_error *error, wm_wording wording)
{
    if (status && error && wording != WM_WORDING_COMMAND_LINE) {
        char text[4 * sizeof error->message];
        reword(text, sizeof text, error->message, wording);
        wm_shorten_message(text);
        memcpy(error->message, text, strlen(text) + 1);
    }
    return status;
}
