/* Gives each tensor llama.cpp's name and form. */
#include "family/conventions.h"
#include "gguf/advice.h"
#include "tensor/equal.h"
#include "tensor/product.h"

#define AS_THEY_ARE "pass --container-only to keep names and values as they are."
#define WHOLE_MODEL "Convert the whole model, or pass --container-only."

/* For a quantised KV cache. They may remain after their quantization_config is removed. */
static const char *const cache_scales[] = {"*.[qkv]_scale", "*.kv_scale", NULL};

static const char *alternative(const wm_mapper *self)
{
    return wm_is_projector(self->config) ? "leave out --mmproj." : AS_THEY_ARE;
}

/* The bare name of the tensor that a rule would make the embedding or the head; "" if none. */
static wm_short_name find_embedding_or_head(const wm_mapper *self, bool wants_head)
{
    FOR_EACH_RULE (self->config->family->parts) {
        wm_short_name name = wm_expand_name(rule->source, 0, 0, false);
        bool is_wanted =
            wants_head ? rule->flags & WM_RULE_HEAD : wm_name_fits(rule->target, WM_EMBEDDING_NAME);
        if (is_wanted && wm_find_input(self, name.text)) {
            return name;
        }
    }
    return (wm_short_name){""};
}

/* Of a tied embedding and head, some tools save only the head. */
static wm_short_name find_embedding(const wm_mapper *self)
{
    wm_short_name name = find_embedding_or_head(self, false);
    return !*name.text && self->config->hparams.is_tied ? find_embedding_or_head(self, true) : name;
}

static wm_status measure_vocabulary(const wm_mapper *self, wm_config *config)
{
    const wm_tensor *embedding = wm_find_input(self, find_embedding(self).text);
    if (!embedding || !embedding->rank) {
        return WM_STATUS_OK;
    }
    int64_t stated = wm_value_int(wm_value_find(config->given, "vocab_size"));
    if (stated > 0 && stated != embedding->shape[0]) {
        TRY(wm_catalog_diagnose(self->draft, WM_CODE_CONFLICTING_SETTINGS, self->error,
                                "%s has a vocab_size of %" PRId64 ", and %.200s has %" PRId64
                                " rows, which are all kept",
                                config->file, stated, embedding->name, embedding->shape[0]));
    }
    wm_resize_vocabulary(config, (uint64_t)embedding->shape[0]);
    return WM_STATUS_OK;
}

/* ---- Applying the rules ---- */

static bool stop_at_nonzero(void *context, const void *data, size_t size)
{
    (void)context;
    return !*(const char *)data && memcmp(data, (const char *)data + 1, size - 1) == 0;
}

/* Quantisers save a bias of zeros for layers that have none. */
static wm_status drop_bias(const wm_mapper *self, const wm_site *site, const wm_tensor *bias)
{
    wm_status status = wm_tensor_stream(bias, stop_at_nonzero, NULL, NULL, self->error);
    if (status != WM_ERR_CANCELLED) {
        return status;
    }
    return wm_ledger_enter(site->part->bias ? self->unused_biases : self->unplaced_biases,
                           bias->name, self->error);
}

/* Sets *tensor to NULL if the input is absent, or not wanted. */
static wm_status claim(wm_mapper *self, const wm_site *site, const char *name, wm_tensor **tensor)
{
    wm_tensor *found = wm_claim_input(self, name);
    *tensor = NULL;
    if (!found) {
        return WM_STATUS_OK;
    }
    if (site->is_bias && !wm_expects_bias(self, site)) {
        return drop_bias(self, site, found);
    }
    *tensor = found;
    return wm_check_shape(self, site, found);
}

static wm_status stack_experts(wm_mapper *self, const wm_site *site, wm_tensor **stack)
{
    wm_arena *arena = self->draft->arena;
    VECTOR(const wm_tensor *) experts = {0};
    *stack = NULL;
    if (!wm_find_input(self, wm_source_at(site, 0).text) &&
        !wm_find_input(self, wm_source_at(site, 1).text)) {
        return WM_STATUS_OK;
    }
    for (int64_t i = 0; i < self->config->hparams.moe.expert_count; i++) {
        wm_short_name name = wm_source_at(site, (uint64_t)i);
        wm_tensor *expert;
        if (!wm_find_input(self, name.text)) {
            return FAIL(self->error, WM_ERR_INCOMPLETE,
                        "expert %" PRId64 " of %s is missing: %s has no %s. " WHOLE_MODEL, i,
                        wm_target_at(site).text, wm_catalog_title(self->draft), name.text);
        }
        TRY(claim(self, site, name.text, &expert));
        if (expert) {
            TRY_ALLOC(VECTOR_PUSH(arena, &experts, expert), self->error);
        }
    }
    if (!experts.count) {
        return WM_STATUS_OK;
    }
    return wm_join_tensors(self, experts.items, experts.count, WM_NEW_STACK, stack);
}

static wm_status join_shards(wm_mapper *self, const wm_site *site, wm_tensor **whole)
{
    VECTOR(const wm_tensor *) shards = {0};
    const wm_tensor *shard;
    *whole = NULL;
    while (!site->is_bias &&
           (shard = wm_claim_input(self, wm_source_at(site, shards.count).text))) {
        TRY_ALLOC(VECTOR_PUSH(self->draft->arena, &shards, shard), self->error);
    }
    if (!shards.count) {
        return WM_STATUS_OK;
    }
    TRY(wm_join_tensors(self, shards.items, shards.count, 0, whole));
    return wm_check_shape(self, site, *whole);
}

/* Without a head, llama.cpp uses the embedding. */
static bool is_embedding_again(const wm_mapper *self, const wm_tensor *head)
{
    const wm_tensor *embedding = wm_find_input(self, find_embedding(self).text);
    return self->config->hparams.is_tied && embedding &&
           (head == embedding || head->tied_to || embedding->tied_to);
}

/* Some tools save a tied head as a copy. One that differs is transformers' head all the same. */
static wm_status is_copy_of_embedding(const wm_mapper *self, const wm_tensor *head, bool *is_copy)
{
    const wm_tensor *embedding = wm_find_input(self, find_embedding(self).text);
    *is_copy = embedding && self->config->trusts_ties;
    if (!embedding || *is_copy) {
        return WM_STATUS_OK;
    }
    return wm_have_same_bytes(head, embedding, is_copy, self->error);
}

static wm_status refuse_own_head(const wm_mapper *self, const wm_tensor *head)
{
    return wm_catalog_diagnose(
        self->draft, WM_CODE_OTHER_ANSWERS, self->error,
        "%s of %s differs from the embedding, which llama.cpp's %s uses in its place", head->name,
        wm_tensor_place(self->draft, head), self->config->family->gguf_name);
}

static wm_status note_missing_head(const wm_mapper *self, const wm_site *site)
{
    return wm_catalog_diagnose(self->draft, WM_CODE_EMBEDDINGS_ONLY, self->error,
                               "%s has no %s, so the output gives embeddings, and no useful text",
                               wm_catalog_title(self->draft), wm_source_at(site, 0).text);
}

/* `head` may be NULL. */
static wm_status add_head(wm_mapper *self, const wm_site *site, wm_tensor *head)
{
    if (site->flags & WM_RULE_NEVER_TIED) {
        bool is_tied = self->config->hparams.is_tied;
        if (!*find_embedding_or_head(self, true).text && !(site->flags & WM_RULE_VARIANT) &&
            (is_tied || self->config->hparams.is_headless)) {
            head = wm_find_input(self, find_embedding(self).text);
            if (!is_tied) {
                TRY(note_missing_head(self, site));
            }
        }
    } else if (head && is_embedding_again(self, head)) {
        head = NULL;
    } else if (head && !self->is_lenient &&
               (self->config->hparams.is_tied || site->flags & WM_RULE_ALWAYS_TIED)) {
        bool is_copy;
        TRY(is_copy_of_embedding(self, head, &is_copy));
        if (is_copy || site->flags & WM_RULE_ALWAYS_TIED) {
            return is_copy ? WM_STATUS_OK : refuse_own_head(self, head);
        }
    }
    if (head) {
        return wm_add_piece(self, site, head);
    }
    return WM_STATUS_OK;
}

static wm_status apply(wm_mapper *self, const wm_site *site)
{
    const wm_rule *rule = site->rule;
    wm_short_name name = wm_source_at(site, 0);
    wm_tensor *input;
    if (!site->is_bias && wm_name_fits(rule->target, WM_EMBEDDING_NAME) &&
        !*find_embedding_or_head(self, false).text && !(site->flags & WM_RULE_VARIANT)) {
        name = find_embedding(self);
    }
    if (site->flags & WM_RULE_SHARDS) {
        TRY(join_shards(self, site, &input));
    } else if (wm_is_for_each_expert(rule)) {
        TRY(stack_experts(self, site, &input));
    } else {
        TRY(claim(self, site, name.text, &input));
    }
    if (site->flags & WM_RULE_HEAD && !site->is_bias) {
        return add_head(self, site, input);
    }
    if (input) {
        return wm_add_piece(self, site, input);
    }
    return WM_STATUS_OK;
}

/* ---- Unmapped and missing tensors ---- */

static wm_status check_extra_layers(wm_mapper *self)
{
    const char *beyond;
    TRY(wm_drop_mtp_layers(self, &beyond));
    if (!beyond) {
        return WM_STATUS_OK;
    }
    return FAIL(self->error, WM_ERR_FORMAT,
                "%.200s does not fit the numbers of layers and experts in %s. Check that "
                "the config belongs to these weights.",
                beyond, self->config->file);
}

/* Whether the site's tensor is one that llama.cpp needs, and the model lacks. */
static wm_status is_missing(const wm_mapper *self, const wm_site *site, bool *missing)
{
    bool is_there = true;
    bool is_needed = !(site->flags & (WM_RULE_VARIANT | WM_RULE_OPTIONAL));
    if (is_needed && site->is_bias) {
        is_needed = wm_expects_bias(self, site);
    } else if (site->flags & WM_RULE_HEAD) {
        is_needed = is_needed && !self->config->hparams.is_tied;
    }
    if (is_needed) {
        TRY(wm_has_piece(self, site, &is_there));
    }
    *missing = !is_there;
    return WM_STATUS_OK;
}

static wm_status find_first_missing(wm_mapper *self, const wm_site *site)
{
    bool missing;
    if (*self->first_missing.text || site->is_bias ||
        (site->flags & WM_RULE_HEAD && self->config->hparams.is_headless)) {
        return WM_STATUS_OK;
    }
    TRY(is_missing(self, site, &missing));
    if (missing) {
        self->first_missing = wm_source_at(site, 0);
    }
    return WM_STATUS_OK;
}

/* The first unclaimed tensor that only the final catch-all rule matches, or NULL. */
static const wm_tensor *find_unmapped(const wm_mapper *self, const wm_ledger_rule *ledger_rules)
{
    for (size_t i = 0; i < self->draft->entries.count; i++) {
        const wm_tensor *tensor = self->draft->entries.items[i].tensor;
        const wm_ledger_rule *rule = ledger_rules;
        while (!self->is_claimed[i] && rule->globs && !wm_globs_match(rule->globs, tensor->name)) {
            rule++;
        }
        if (!rule->globs) {
            return tensor;
        }
    }
    return NULL;
}

static wm_status explain_unmapped(wm_mapper *self, const wm_tensor *unmapped, const char **message)
{
    TRY(wm_each_site(self, find_first_missing));
    const char *advice = wm_advise_on_unmapped(self, unmapped, self->first_missing.text);
    TRY_ALLOC(advice, self->error);
    *message = wm_arena_format(
        self->draft->arena, "which no rule for %s maps. %s%s %s", self->config->family->model_type,
        advice,
        *advice ? "or" : "The model may need that, and llama.cpp has no place for it; to store it,",
        alternative(self));
    TRY_ALLOC(*message, self->error);
    return WM_STATUS_OK;
}

static wm_status report_unclaimed(wm_mapper *self)
{
    const wm_family *family = self->config->family;
    const char *unmerged =
        wm_arena_format(self->draft->arena,
                        "which is an adapter that is not merged. Put its adapter_config.json "
                        "beside the weights to have it merged, or %s",
                        alternative(self));
    TRY_ALLOC(unmerged, self->error);
    wm_ledger_rule ledger_rules[] = {
        {wm_recomputed_tensors, WM_CODE_HARMLESS, NULL},
        {cache_scales, WM_CODE_HARMLESS, NULL},
        {wm_globs_or_none(family->buffers), WM_CODE_HARMLESS, NULL},
        {wm_globs_or_none(family->left_out), WM_CODE_LEFT_OUT,
         "which the GGUF does not run: left out"},
        {GLOBS("*.lora_*"), WM_CODE_UNMAPPED_TENSOR, unmerged},
        {GLOBS("*classifier.*", "score.*", "*.score.*", "*qa_outputs.*"), WM_CODE_UNMAPPED_TENSOR,
         "a head that gives the model's answers, and that no rule maps. To store it, " AS_THEY_ARE},
        {NULL, WM_CODE_UNMAPPED_TENSOR, NULL},
    };
    wm_ledger ledger;
    TRY(check_extra_layers(self));
    const wm_tensor *unmapped = find_unmapped(self, ledger_rules);
    if (unmapped) {
        TRY(explain_unmapped(self, unmapped, &ledger_rules[COUNT_OF(ledger_rules) - 1].words));
    }
    TRY(wm_enter_unclaimed(self, &ledger));
    return wm_ledger_report_unused(&ledger, ledger_rules, self->error);
}

static wm_status require(wm_mapper *self, const wm_site *site)
{
    bool missing;
    TRY(is_missing(self, site, &missing));
    if (!missing) {
        return WM_STATUS_OK;
    }
    wm_short_name name = wm_source_at(site, 0);
    if (site->is_bias && site->part->bias != WM_BIAS_ALWAYS) {
        return wm_ledger_enter(self->absent_biases, name.text, self->error);
    }
    if (site->flags & WM_RULE_HEAD && !site->is_bias && self->config->hparams.is_headless) {
        return note_missing_head(self, site);
    }
    return FAIL(self->error, WM_ERR_INCOMPLETE, "%s has no %s, which llama.cpp needs as %s. %s",
                wm_catalog_title(self->draft), name.text, wm_target_at(site).text,
                wm_is_projector(self->config) ? "Convert the whole model, or leave out --mmproj."
                                              : WHOLE_MODEL);
}

static wm_status keep_unclaimed(wm_mapper *self)
{
    const char *const *buffers = self->config->family->buffers;
    for (size_t i = 0; i < self->draft->entries.count; i++) {
        const wm_tensor *tensor = self->draft->entries.items[i].tensor;
        if (!self->is_claimed[i] && !wm_globs_match(cache_scales, tensor->name) &&
            !wm_globs_match(buffers, tensor->name)) {
            TRY(wm_emit(self, tensor, tensor->name));
        }
    }
    return WM_STATUS_OK;
}

/* Maps just the MTP layer, as a trial. Without one, *is_there is false. */
static wm_status try_mtp(const wm_config *config, wm_catalog *draft, bool *is_there,
                         wm_error *error)
{
    wm_ledger biases = {.catalog = draft};
    wm_mapper trial = {.config = config, .draft = draft, .error = error, .mtp_layers = 1};
    trial.unused_biases = trial.absent_biases = trial.unplaced_biases = &biases;
    TRY(wm_mapper_start(&trial));
    TRY(wm_each_mtp_site(&trial, apply));
    *is_there = trial.outputs.count > 0;
    return *is_there ? wm_each_mtp_site(&trial, require) : WM_STATUS_OK;
}

/* llama.cpp drafts with one layer. The model runs without it, so a faulty one is no error. */
static wm_status keep_mtp(wm_mapper *self, wm_config *config)
{
    if (!config->keeps_mtp || !config->family->mtp_parts || !config->hparams.mtp_layer_count) {
        return WM_STATUS_OK;
    }
    wm_error problem;
    bool is_there = false;
    config->hparams.mtp_block_count = 1;
    wm_status status = try_mtp(config, self->draft, &is_there, &problem);
    self->mtp_layers = config->hparams.mtp_block_count = !status && is_there;
    if (status == WM_ERR_FORMAT || status == WM_ERR_INCOMPLETE) {
        return wm_catalog_diagnose(self->draft, WM_CODE_PARTIAL_OUTPUT, self->error,
                                   "the MTP layer is left out, since %.*s",
                                   TEXT_ARGS(wm_cause_of(&problem)));
    }
    return wm_pass_on(status, &problem, self->error);
}

static wm_status map(wm_config *config, wm_catalog *draft, bool is_lenient, wm_error *error)
{
    static const wm_ledger_rule unused[] = {
        {NULL, WM_CODE_CONFLICTING_SETTINGS,
         "though its config says that there is no such bias; as in transformers, it is left out"}};
    static const wm_ledger_rule absent[] = {
        {NULL, WM_CODE_CONFLICTING_SETTINGS,
         "which the weights lack; as in transformers, it counts as zero"}};
    static const wm_ledger_rule unplaced[] = {
        {NULL, WM_CODE_OTHER_ANSWERS, "which llama.cpp has no place for in this architecture"}};
    wm_ledger unused_biases = {.catalog = draft, .place = wm_catalog_title(draft)};
    wm_ledger unplaced_biases = unused_biases;
    wm_ledger absent_biases = {.catalog = draft, .place = config->file};
    wm_mapper self = {.config = config,
                      .draft = draft,
                      .error = error,
                      .is_lenient = is_lenient,
                      .unused_biases = &unused_biases,
                      .absent_biases = &absent_biases,
                      .unplaced_biases = &unplaced_biases};
    TRY(wm_mapper_start(&self));
    TRY(measure_vocabulary(&self, config));
    TRY(keep_mtp(&self, config));
    TRY(wm_each_site(&self, apply));
    if (is_lenient) {
        TRY(keep_unclaimed(&self));
    } else {
        TRY(report_unclaimed(&self));
        TRY(wm_each_site(&self, require));
    }
    TRY(wm_ledger_report_unused(&unplaced_biases, unplaced, error));
    TRY(wm_ledger_report_unused(&unused_biases, unused, error));
    TRY(wm_ledger_report_unused(&absent_biases, absent, error));
    for (size_t i = 0; i < self.outputs.count; i++) {
        wm_tensor *tensor;
        TRY(wm_join_pieces(&self, &self.outputs.items[i], &tensor));
        TRY(wm_emit(&self, tensor, self.outputs.names.items[i].data));
    }
    for (const wm_trait *const *trait = config->family->traits; *trait; trait++) {
        if ((*trait)->add_tensors) {
            TRY((*trait)->add_tensors(config, &self.result, error));
        }
    }
    return wm_mapper_finish(&self);
}

wm_status wm_map_to_gguf(wm_config *config, wm_catalog *draft, wm_error *error)
{
    return map(config, draft, false, error);
}

wm_status wm_map_to_standard(wm_config *config, wm_catalog *draft, wm_error *error)
{
    return map(config, draft, true, error);
}
