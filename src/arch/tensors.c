/* Gives each tensor its GGUF name and form, by the architecture's rules. */
#include <math.h>

#include "arch/architecture.h"
#include "base/checked.h"

/* What transformers puts before the names, depending on the class that saved them. */
static const char *const wrappers[] = {"model.", "language_model.", "transformer.", "bert."};
/* Buffers that are worked out afresh, and parts that llama.cpp does not run from this file. */
static const char *const recomputed[] = {"*rotary_emb*.inv_freq",
                                         "*rope.freqs",
                                         "h.*.attn.bias",
                                         "h.*.attn.masked_bias",
                                         "embeddings.position_ids",
                                         "embeddings.token_type_ids",
                                         "pooler.*"};
static const char *const left_out[] = {"vision_tower.*", "multi_modal_projector.*", "cls.*"};

#define OTHER_WAYS \
    "Leave it out with --drop, or pass --container-only to keep names and values as they are."

typedef VECTOR(const wm_tensor *) tensor_list;

typedef struct mapping {
    wm_translation *translation;
    wm_arena *arena;
    wm_error *error;
    wm_name_set targets;
    VECTOR(tensor_list) sources; /* by target: one tensor, or one for each expert */
    VECTOR(bool) stacked;
    size_t omitted;
} mapping;

typedef struct match {
    uint64_t layer;
    uint64_t expert;
    bool is_expert;
    bool is_bias;
} match;

static uint64_t number(const mapping *self, const char *setting)
{
    return wm_value_uint(wm_setting(self->translation, setting));
}

static const char *without_wrappers(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(wrappers); i++) {
        if (wm_starts_with(name, wrappers[i])) {
            return without_wrappers(name + strlen(wrappers[i]));
        }
    }
    return name;
}

static bool matches(const char *pattern, const char *name, match *found)
{
    *found = (match){0};
    for (; *pattern; pattern++) {
        found->is_expert |= *pattern == '@';
        if (*pattern == '#' || *pattern == '@'
                ? !wm_parse_digits(&name, *pattern == '#' ? &found->layer : &found->expert)
                : *name++ != *pattern) {
            return false;
        }
    }
    found->is_bias = strcmp(name, ".bias") == 0 || strcmp(name, ".beta") == 0;
    return found->is_bias || !*name || strcmp(name, ".weight") == 0 || strcmp(name, ".gamma") == 0;
}

static const char *target_name(wm_arena *arena, const char *pattern, uint64_t layer, bool is_bias)
{
    const char *mark = strchr(pattern, '#');
    const char *suffix = is_bias ? "bias" : "weight";
    return mark ? wm_arena_format(arena, "%.*s%" PRIu64 "%s.%s", (int)(mark - pattern), pattern,
                                  layer, mark + 1, suffix)
                : wm_arena_format(arena, "%s.%s", pattern, suffix);
}

/* llama.cpp scales Gemma's attention by the head size, or in the 27B by the width over the heads.
 */
static float query_correction(const mapping *self)
{
    double assumed = number(self, "num_hidden_layers") == 62
                         ? floor((double)number(self, "hidden_size") /
                                 (double)number(self, "num_attention_heads"))
                         : (double)number(self, "head_dim");
    return (float)sqrt(assumed /
                       wm_value_float(wm_setting(self->translation, "query_pre_attn_scalar")));
}

/* (tensor + 1) factor, for a vector. */
static wm_status add_one(const mapping *self, const wm_tensor *tensor, float factor,
                         wm_tensor **result)
{
    uint8_t *bytes = wm_arena_alloc(self->arena, 4);
    TRY_ALLOC(bytes, self->error);
    wm_store_float(bytes, factor);
    wm_tensor *scale;
    TRY(wm_make_constant(self->arena, tensor->owner, tensor->name, bytes, 1, &scale, self->error));
    return wm_make_scaled(self->arena, tensor, scale, tensor->shape, factor, result, self->error);
}

static wm_status transform(const mapping *self, const wm_tensor *tensor, unsigned flags,
                           bool is_bias, wm_tensor **result)
{
    if (flags & WM_RULE_ROTARY) {
        return wm_make_rotary(self->arena, tensor, (int64_t)number(self, "head_dim"), result,
                              self->error);
    }
    if (flags & WM_RULE_TRANSPOSE && !is_bias && tensor->rank == 2) {
        return wm_make_transpose(self->arena, tensor, (uint8_t[]){1, 0}, result, self->error);
    }
    if (flags & WM_RULE_ADD_ONE) {
        return add_one(self, tensor, flags & WM_RULE_QUERY_SCALE ? query_correction(self) : 1,
                       result);
    }
    if (flags & (WM_RULE_FIRST_HALF | WM_RULE_SECOND_HALF) && tensor->rank == 3) {
        int64_t half = tensor->shape[1] / 2;
        int64_t start = flags & WM_RULE_FIRST_HALF ? 0 : half;
        const wm_slice slices[] = {{WM_SLICE_RANGE, 0, tensor->shape[0], 1},
                                   {WM_SLICE_RANGE, start, start + half, 1}};
        return wm_make_slice(self->arena, tensor, slices, 2, result, self->error);
    }
    return wm_make_copy(self->arena, tensor, result, self->error);
}

static bool stop_at_nonzero(void *context, const void *data, size_t size)
{
    (void)context;
    return !*(const char *)data && memcmp(data, (const char *)data + 1, size - 1) == 0;
}

/* Quantisers save a bias of zeros for layers that have none. */
static wm_status check_unused_bias(const mapping *self, const wm_tensor *bias)
{
    wm_status status = wm_tensor_stream(bias, stop_at_nonzero, NULL, NULL, self->error);
    if (status != WM_ERR_CANCELLED) {
        return status;
    }
    return FAIL(self->error, WM_ERR_UNSUPPORTED,
                "llama.cpp's %s has no place for %.200s. " OTHER_WAYS,
                self->translation->architecture->name, bias->name);
}

static wm_status apply(mapping *self, const wm_tensor *tensor, const wm_tensor_rule *rule,
                       const match *found)
{
    if (found->is_bias && !(rule->flags & WM_RULE_BIAS)) {
        return check_unused_bias(self, tensor);
    }
    uint64_t count = found->is_expert ? number(self, "num_local_experts") : 1;
    if (found->layer >= number(self, "num_hidden_layers") || found->expert >= count ||
        count > self->translation->draft->entries.count) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%.200s does not fit the numbers of layers and experts in the config. Check "
                    "that the config belongs to these weights.",
                    tensor->name);
    }
    const char *name = target_name(self->arena, rule->target, found->layer, found->is_bias);
    size_t target =
        name ? wm_name_set_add(&self->targets, self->arena, wm_text_of(name)) : WM_TABLE_ABSENT;
    TRY_ALLOC(target != WM_TABLE_ABSENT, self->error);
    if (target == self->sources.count) {
        tensor_list list = {ARENA_ARRAY(self->arena, const wm_tensor *, count), (size_t)count,
                            (size_t)count};
        TRY_ALLOC(list.items && VECTOR_PUSH(self->arena, &self->sources, list) &&
                      VECTOR_PUSH(self->arena, &self->stacked, found->is_expert),
                  self->error);
    }
    const tensor_list *list = &self->sources.items[target];
    if (list->count != count || list->items[found->expert]) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%.200s and another tensor would both become %s. Leave one out with --drop.",
                    tensor->name, name);
    }
    wm_tensor *result;
    TRY(transform(self, tensor, rule->flags, found->is_bias, &result));
    TRY(found->is_expert
            ? wm_make_slice(self->arena, result, &(wm_slice){.kind = WM_SLICE_NEW_AXIS}, 1, &result,
                            self->error)
            : WM_STATUS_OK);
    list->items[found->expert] = result;
    return WM_STATUS_OK;
}

static wm_status map_tensor(mapping *self, const wm_tensor *tensor)
{
    const wm_architecture *architecture = self->translation->architecture;
    const char *name = without_wrappers(tensor->name);
    bool omitted = wm_any_glob_matches(left_out, COUNT_OF(left_out), name);
    self->omitted += omitted;
    /* Without a head, llama.cpp uses the embedding. */
    bool is_tied_head = tensor->tied_to && strcmp(name, "lm_head.weight") == 0 &&
                        wm_value_bool(wm_setting(self->translation, "tie_word_embeddings"));
    if (omitted || is_tied_head || wm_any_glob_matches(recomputed, COUNT_OF(recomputed), name)) {
        return WM_STATUS_OK;
    }
    bool mapped = false;
    for (size_t i = 0; i < COUNT_OF(architecture->tensors); i++) {
        for (const wm_tensor_rule *rule = architecture->tensors[i]; rule && rule->source; rule++) {
            match found;
            if (matches(rule->source, name, &found)) {
                mapped = true;
                TRY(apply(self, tensor, rule, &found));
            }
        }
    }
    return mapped
               ? WM_STATUS_OK
               : FAIL(self->error, WM_ERR_UNSUPPORTED,
                      "no rule for %s maps the tensor %.200s of %s. " OTHER_WAYS,
                      architecture->name, tensor->name, self->translation->draft->files.items[0]);
}

static wm_status check_rule_met(const mapping *self, const wm_tensor_rule *rule)
{
    bool in_layers = strchr(rule->target, '#');
    bool may_lack = rule->flags & WM_RULE_OPTIONAL &&
                    wm_value_bool(wm_setting(self->translation, "tie_word_embeddings"));
    for (uint64_t layer = 0;
         !may_lack && layer < (in_layers ? number(self, "num_hidden_layers") : 1); layer++) {
        const char *name = target_name(self->arena, rule->target, layer, false);
        TRY_ALLOC(name, self->error);
        if (wm_name_set_find(&self->targets, wm_text_of(name)) == WM_TABLE_ABSENT) {
            return FAIL(self->error, WM_ERR_INCOMPLETE,
                        "%s has no %s, which llama.cpp needs as %s. Convert the whole model, or "
                        "pass --container-only.",
                        self->translation->draft->files.items[0],
                        target_name(self->arena, rule->source, layer, false), name);
        }
    }
    return WM_STATUS_OK;
}

static wm_status emit(const mapping *self, size_t target)
{
    const tensor_list *list = &self->sources.items[target];
    wm_text name = self->targets.items[target];
    for (size_t i = 0; i < list->count; i++) {
        if (!list->items[i]) {
            return FAIL(
                self->error, WM_ERR_INCOMPLETE,
                "expert %zu of %s is missing. Convert the whole model, or pass --container-only.",
                i, name.data);
        }
    }
    wm_tensor *tensor = (wm_tensor *)list->items[0];
    TRY(self->stacked.items[target]
            ? wm_make_concat(self->arena, list->items, list->count, 0, &tensor, self->error)
            : WM_STATUS_OK);
    TRY(wm_tensor_rename(self->arena, tensor, name, self->error));
    return wm_catalog_append(self->translation->draft, tensor, self->error);
}

wm_status wm_translate_tensors(wm_translation *translation)
{
    wm_catalog *draft = translation->draft;
    const wm_architecture *architecture = translation->architecture;
    mapping self = {.translation = translation, .arena = draft->arena, .error = translation->error};
    for (size_t i = 0; i < draft->entries.count; i++) {
        TRY(map_tensor(&self, draft->entries.items[i].tensor));
    }
    for (size_t i = 0; i < COUNT_OF(architecture->tensors); i++) {
        for (const wm_tensor_rule *rule = architecture->tensors[i]; rule && rule->source; rule++) {
            TRY(check_rule_met(&self, rule));
        }
    }
    draft->entries.count = 0;
    for (size_t i = 0; i < self.targets.count; i++) {
        TRY(emit(&self, i));
    }
    if (self.omitted) {
        TRY(wm_catalog_note(draft, self.error,
                            "left out %zu tensors of a vision tower or a pre-training head",
                            self.omitted));
    }
    return wm_catalog_index(draft, self.error);
}
