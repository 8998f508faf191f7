/* Inputs, sites, pieces and outputs. */
#include "gguf/mapper.h"

#include <stdio.h>

#include "base/checked.h"
#include "catalog/layer_name.h"
#include "tensor/product.h"

#define LAYER_PREFIX "layers.#."

/* ---- Inputs ---- */

static wm_status fail_as_duplicates(const wm_mapper *self, const char *one, const char *other,
                                    const char *name)
{
    return FAIL(self->error, WM_ERR_FORMAT,
                "%.200s and %.200s of %s would both become %.200s. Choose one set of weights with "
                "--root, or leave out a mere copy with --drop.",
                one, other, wm_catalog_title(self->draft), name);
}

wm_status wm_mapper_start(wm_mapper *self)
{
    wm_catalog *draft = self->draft;
    self->result = wm_catalog_draft(draft, draft->arena);
    self->is_claimed = ARENA_ARRAY(draft->arena, bool, draft->entries.count);
    TRY_ALLOC(self->is_claimed, self->error);
    for (size_t i = 0; i < draft->entries.count; i++) {
        const char *name = draft->entries.items[i].tensor->name;
        wm_short_name bare = wm_bare_name(self->config->family, name);
        if (!self->is_backwards && strlen(name) < sizeof bare.text) {
            name = bare.text;
        }
        size_t number = wm_name_set_add(&self->input_names, draft->arena, wm_text_of(name));
        TRY_ALLOC(number != WM_TABLE_ABSENT, self->error);
        if (number != i) {
            return fail_as_duplicates(self, draft->entries.items[number].tensor->name,
                                      draft->entries.items[i].tensor->name, name);
        }
    }
    return WM_STATUS_OK;
}

wm_tensor *wm_find_input(const wm_mapper *self, const char *bare_name)
{
    size_t number = wm_name_set_find(&self->input_names, wm_text_of(bare_name));
    return number == WM_TABLE_ABSENT ? NULL : self->draft->entries.items[number].tensor;
}

wm_tensor *wm_claim_input(wm_mapper *self, const char *bare_name)
{
    size_t number = wm_name_set_find(&self->input_names, wm_text_of(bare_name));
    if (number == WM_TABLE_ABSENT) {
        return NULL;
    }
    self->is_claimed[number] = true;
    return self->draft->entries.items[number].tensor;
}

wm_status wm_enter_unclaimed(const wm_mapper *self, wm_ledger *ledger)
{
    *ledger = (wm_ledger){.catalog = self->draft, .place = wm_catalog_title(self->draft)};
    for (size_t i = 0; i < self->draft->entries.count; i++) {
        if (!self->is_claimed[i]) {
            TRY(wm_ledger_enter(ledger, self->draft->entries.items[i].tensor->name, self->error));
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_drop_mtp_layers(wm_mapper *self, const char **beyond)
{
    static const wm_ledger_rule mtp[] = {
        {NULL, WM_CODE_LEFT_OUT, "which only draft tokens ahead, and are left out"}};
    uint64_t layers = self->config->hparams.layer_count;
    uint64_t extra = self->config->hparams.mtp_layer_count;
    const char *const *left_out = self->config->family->left_out;
    wm_ledger ledger = {.catalog = self->draft, .place = wm_catalog_title(self->draft)};
    *beyond = NULL;
    for (size_t i = 0; i < self->draft->entries.count; i++) {
        const char *name = self->draft->entries.items[i].tensor->name;
        wm_layer_name_parts parts;
        if (self->is_claimed[i] || wm_globs_match(left_out, name) ||
            !wm_parse_layer_name(name, NULL, &parts) || !parts.certain || parts.number < layers) {
            continue;
        }
        if (parts.number - layers < extra) {
            self->is_claimed[i] = true;
            TRY(wm_ledger_enter(&ledger, name, self->error));
        } else if (!*beyond) {
            *beyond = name;
        }
    }
    return wm_ledger_report_unused(&ledger, mtp, self->error);
}

/* ---- Sites ---- */

bool wm_expects_bias(const wm_mapper *self, const wm_site *site)
{
    const wm_hparams *hp = &self->config->hparams;
    wm_bias bias = site->part->bias;
    return bias == WM_BIAS_ALWAYS || (bias == WM_BIAS_ATTENTION && hp->attention_bias) ||
           (bias == WM_BIAS_MLP && hp->mlp_bias);
}

wm_short_name wm_source_at(const wm_site *site, uint64_t expert)
{
    const char *source = site->rule->source;
    if (!site->part->prefix || !wm_starts_with(source, LAYER_PREFIX)) {
        return wm_expand_name(source, site->layer, expert, site->is_bias);
    }
    wm_short_name pattern;
    snprintf(pattern.text, sizeof pattern.text, "%s%s", site->part->prefix,
             source + strlen(LAYER_PREFIX));
    return wm_expand_name(pattern.text, site->mtp_layer, expert, site->is_bias);
}

static wm_status visit_layer(wm_mapper *self, wm_site site, wm_site_fn visit)
{
    wm_scope at = wm_scope_at(self->config, site.layer);
    unsigned other_way = self->is_backwards ? WM_RULE_VARIANT : WM_RULE_BACK_ONLY;
    if ((!self->variant_names && site.flags & other_way) ||
        (site.part->when && !site.part->when(&at))) {
        return WM_STATUS_OK;
    }
    TRY(visit(self, &site));
    site.is_bias = true;
    return strchr(site.rule->target, '*') ? visit(self, &site) : WM_STATUS_OK;
}

static wm_status visit_rule(wm_mapper *self, const wm_rule_group *part, const wm_rule *rule,
                            wm_site_fn visit)
{
    wm_site site = {part, rule, .flags = part->flags | rule->flags};
    wm_scope at = wm_scope_at(self->config, 0);
    int64_t layers = 1;
    if (strchr(rule->target, '#') || strchr(rule->source, '#')) {
        TRY(wm_size_of(&at, wm_text_of(part->layers ? part->layers : "num_hidden_layers"), &layers,
                       self->error));
    }
    for (; site.layer < wm_min((uint64_t)layers, WM_MAX_LAYERS); site.layer++) {
        TRY(visit_layer(self, site, visit));
    }
    return WM_STATUS_OK;
}

wm_status wm_each_mtp_site(wm_mapper *self, wm_site_fn visit)
{
    for (uint64_t i = 0; i < self->mtp_layers; i++) {
        uint64_t layer = self->config->hparams.layer_count + i;
        FOR_EACH_RULE (self->config->family->mtp_parts) {
            wm_site site = {part, rule, part->flags | rule->flags, layer, false, i};
            TRY(visit_layer(self, site, visit));
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_each_site(wm_mapper *self, wm_site_fn visit)
{
    FOR_EACH_RULE (self->config->family->parts) {
        TRY(visit_rule(self, part, rule, visit));
    }
    return wm_each_mtp_site(self, visit);
}

wm_status wm_check_shape(const wm_mapper *self, const wm_site *site, const wm_tensor *tensor)
{
    const wm_rule *rule = site->rule;
    if (!rule->shape) {
        return WM_STATUS_OK;
    }
    wm_scope at = wm_scope_at(self->config, site->layer);
    int64_t shape[WM_RANK_MAX];
    size_t rank;
    TRY(wm_shape_of(&at, rule, site->is_bias, shape, &rank, self->error));
    if (wm_has_shape(tensor, shape, rank)) {
        return WM_STATUS_OK;
    }
    return FAIL(self->error, WM_ERR_FORMAT,
                "%.200s has the shape %s, and by %s it should have %s: its weights are [%s]. Check "
                "that the config belongs to these weights.",
                tensor->name, wm_format_shape(tensor->shape, tensor->rank).text, self->config->file,
                wm_format_shape(shape, rank).text, rule->shape);
}

/* ---- Pieces ---- */

static wm_mapped_tensor piece_at(const wm_mapper *self, const wm_site *site, wm_tensor *input)
{
    return (wm_mapped_tensor){.tensor = input,
                              .steps = site->rule->steps,
                              .layer = site->layer,
                              .is_bias = site->is_bias,
                              .is_backwards = self->is_backwards};
}

/* The experts of an output go by the name of the first. */
wm_short_name wm_target_at(const wm_site *site)
{
    return wm_expand_name(site->rule->target, site->layer, 0, site->is_bias);
}

static wm_short_name output_name(const wm_mapper *self, const wm_site *site)
{
    if (self->is_backwards) {
        return wm_source_at(site, 0);
    }
    return wm_target_at(site);
}

static const wm_mapped_tensor *find_piece(const wm_mapped_output *output, int64_t start)
{
    for (size_t i = 0; i < output->pieces.count; i++) {
        const wm_mapped_tensor *piece = &output->pieces.items[i];
        if (piece->start == start || piece->start == WM_WHOLE || start == WM_WHOLE) {
            return piece;
        }
    }
    return NULL;
}

wm_status wm_add_piece(wm_mapper *self, const wm_site *site, wm_tensor *input)
{
    wm_arena *arena = self->draft->arena;
    wm_short_name name = output_name(self, site);
    wm_mapped_tensor piece = piece_at(self, site, input);
    TRY(wm_take_steps(self->config, &piece, self->error));
    wm_mapped_output *output =
        MAP_ADD(arena, &self->outputs, wm_text_of(name.text), (wm_mapped_output){.site = *site});
    TRY_ALLOC(output, self->error);
    const wm_mapped_tensor *duplicate = find_piece(output, piece.start);
    if (duplicate) {
        return fail_as_duplicates(self, duplicate->tensor->name, input->name, name.text);
    }
    TRY_ALLOC(VECTOR_PUSH(arena, &output->pieces, piece), self->error);
    return WM_STATUS_OK;
}

wm_status wm_has_piece(const wm_mapper *self, const wm_site *site, bool *has)
{
    const wm_mapped_output *output =
        MAP_FIND(&self->outputs, wm_text_of(output_name(self, site).text));
    wm_mapped_tensor piece = piece_at(self, site, NULL);
    int64_t start;
    TRY(wm_start_of(self->config, &piece, &start, self->error));
    *has = output && find_piece(output, start);
    return WM_STATUS_OK;
}

wm_status wm_join_tensors(const wm_mapper *self, const wm_tensor **tensors, size_t count,
                          size_t axis, wm_tensor **joined)
{
    wm_arena *arena = self->draft->arena;
    bool is_mixed = false;
    TRY(wm_join_products(arena, tensors, count, axis, joined, self->error));
    if (*joined) {
        return WM_STATUS_OK;
    }
    for (size_t i = 0; axis == WM_NEW_STACK && i < count; i++) {
        wm_tensor *one;
        TRY(wm_make_slice(arena, tensors[i], &(wm_slice){.kind = WM_SLICE_NEW_AXIS}, 1, &one,
                          self->error));
        tensors[i] = one;
    }
    axis = axis == WM_NEW_STACK ? 0 : axis;
    for (size_t i = 1; i < count; i++) {
        is_mixed = is_mixed || tensors[i]->dtype != tensors[0]->dtype;
    }
    for (size_t i = 0; is_mixed && i < count; i++) {
        wm_tensor *cast;
        TRY(wm_make_cast(arena, tensors[i], WM_DTYPE_F32, 0, &cast, self->error));
        tensors[i] = cast;
    }
    if (count == 1) {
        return wm_make_copy(arena, tensors[0], joined, self->error);
    }
    return wm_make_concat(arena, tensors, count, axis, joined, self->error);
}

wm_status wm_join_pieces(const wm_mapper *self, wm_mapped_output *output, wm_tensor **joined)
{
    wm_mapped_tensor whole = output->pieces.items[0];
    if (whole.start == WM_WHOLE) {
        *joined = whole.tensor;
        return WM_STATUS_OK;
    }
    size_t count = output->pieces.count;
    const wm_tensor **tensors = ARENA_ARRAY(self->draft->arena, const wm_tensor *, count);
    TRY_ALLOC(tensors, self->error);
    int64_t start = 0;
    for (size_t i = 0; i < count; i++) {
        const wm_mapped_tensor *piece = find_piece(output, start);
        /* From GGUF, a single slice can be the whole tensor, as for a position embedding. */
        if (!piece || (count == 1 && !self->is_backwards)) {
            return FAIL(self->error, WM_ERR_INCOMPLETE,
                        "%s lacks what goes with %.200s to make %s. Use the whole model.",
                        wm_catalog_title(self->draft), whole.tensor->name,
                        output_name(self, &output->site).text);
        }
        tensors[i] = piece->tensor;
        start += piece->tensor->shape[piece->axis];
    }
    TRY(wm_join_tensors(self, tensors, count, whole.axis, &whole.tensor));
    TRY(wm_take_steps(self->config, &whole, self->error));
    *joined = whole.tensor;
    return WM_STATUS_OK;
}

/* ---- Outputs ---- */

wm_status wm_emit(wm_mapper *self, const wm_tensor *tensor, const char *name)
{
    return wm_catalog_append_as(&self->result, tensor, name, self->error);
}

wm_status wm_mapper_finish(wm_mapper *self)
{
    self->draft->entries = self->result.entries;
    return wm_catalog_sort(self->draft, self->error);
}
