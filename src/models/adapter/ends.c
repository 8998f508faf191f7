/* An adapter's changes to the embedding and the LM head, which may be tied. */
#include "adapter/merging.h"

/* Whether a change affects only its own module, and not the one tied to it: modules_to_save trains
 * a copy, and LoRA factors add to one module's output. */
static bool breaks_tie(const wm_change *change)
{
    return change && (change->a || (change->replacement && change->was_trained));
}

static wm_status check_untying(const wm_merging *self, const wm_embeddings *embeds)
{
    const wm_bridge *bridge = &self->bridge;
    /* An encoder-decoder scales its output if the two are tied. */
    bool has_encoder = bridge->common->hparams.decoder_layer_count ||
                       wm_find_flag(bridge->base.whole, "is_encoder_decoder", false);
    bool is_fixed = embeds->are_always_tied && bridge->base.source == WM_CONFIG_GGUF;
    if (!has_encoder && !is_fixed) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        &self->model->catalog, WM_CODE_ADAPTER_VARIANT, self->error,
        "%s changes the embedding and the head in different ways, and in %s they must stay "
        "one tensor. Train it with ensure_weight_tying=True.",
        self->adapter.name, self->original.files.items[0]);
}

static wm_status untie(wm_merging *self, wm_finder *base, const wm_embeddings *embeds,
                       const wm_tensor *shared)
{
    wm_entry *head = wm_finder_find(base, embeds->head.text);
    TRY(check_untying(self, embeds));
    wm_finder_find(base, embeds->embedding.text)->tensor->tied_to = NULL;
    if (head) {
        wm_change whole = {.name = embeds->head.text, .replacement = shared};
        TRY(wm_apply_change(&self->adapter, &whole, base->family, shared, &head->tensor));
    } else {
        TRY(wm_finder_add(base, shared, embeds->head.text, self->error));
    }
    TRY(wm_change_config(self, "tie_word_embeddings", wm_bool_value(false)));
    self->bridge.common->hparams.is_tied = false;
    return wm_catalog_diagnose(
        &self->model->catalog, WM_CODE_UNTIED_HEAD, self->error,
        "%s changes the embedding and the head in different ways, so they are no "
        "longer tied",
        self->adapter.name);
}

static bool has_same_rows(const wm_change *a, const wm_change *b)
{
    bool is_same = a->row_numbers->count == b->row_numbers->count;
    for (size_t i = 0; is_same && i < a->row_numbers->count; i++) {
        is_same = wm_value_int(&a->row_numbers->as.items[i]) ==
                  wm_value_int(&b->row_numbers->as.items[i]);
    }
    return is_same;
}

/* With ensure_weight_tying, PEFT gives the head the embedding's factors, but its own scale and DoRA
 * magnitudes. If the head is itself a target, the factors are not tied. */
static wm_status shares_factors(wm_adapter *adapter, const wm_family *family,
                                const wm_embeddings *embeds, bool *shares)
{
    const wm_change *embedding = wm_find_change(adapter, family, embeds->embedding.text);
    wm_change *head = wm_find_change(adapter, family, embeds->head.text);
    *shares = adapter->keeps_head_tied && breaks_tie(embedding);
    if (!*shares || adapter->is_mlx || !embedding->a) {
        return WM_STATUS_OK;
    }
    wm_short_name module = embeds->head;
    module.text[strlen(module.text) - strlen(".weight")] = '\0';
    if (head && head->a) {
        *shares = head->scale == embedding->scale && !adapter->is_dora &&
                  (adapter->modules.regex || !wm_targets_match(&adapter->modules, module.text));
        return WM_STATUS_OK;
    }
    wm_change tied = *embedding;
    TRY(wm_scale_change(adapter, module.text, &tied));
    *shares = tied.scale == embedding->scale && !adapter->is_dora && !breaks_tie(head);
    if (*shares || breaks_tie(head)) {
        return WM_STATUS_OK;
    }
    TRY(wm_change_for(adapter, head ? head->name : embeds->head.text, &head));
    head->a = tied.a;
    head->b = tied.b;
    head->form = tied.form;
    head->rank = tied.b->shape[1];
    head->scale = tied.scale;
    return WM_STATUS_OK;
}

wm_status wm_apply_tied_changes(wm_merging *self, wm_finder *base, const wm_embeddings *embeds)
{
    wm_adapter *adapter = &self->adapter;
    bool shares;
    TRY(shares_factors(adapter, base->family, embeds, &shares));
    wm_change none[2] = {{0}, {0}};
    wm_change *input = wm_find_change(adapter, base->family, embeds->embedding.text);
    wm_change *output = wm_find_change(adapter, base->family, embeds->head.text);
    input = input ? input : &none[0];
    output = output ? output : &none[1];
    wm_entry *embedding = wm_finder_find(base, embeds->embedding.text);
    wm_change shared = {.name = embeds->embedding.text};
    /* The head follows the embedding's trained rows, unless it has others. */
    if (input->rows && (!output->rows || has_same_rows(input, output))) {
        shared.rows = input->rows;
        shared.row_numbers = input->row_numbers;
        input->rows = output->rows = NULL;
    }
    wm_change *const both[] = {output, input};
    for (size_t i = 0; i < COUNT_OF(both); i++) {
        if (both[i]->replacement && !both[i]->was_trained) {
            shared.replacement = both[i]->replacement;
            both[i]->replacement = NULL;
        }
    }
    bool stays_tied = !output->rows && (shares || !(breaks_tie(input) || breaks_tie(output)));
    if (shared.replacement || shared.rows) {
        TRY(wm_apply_change(adapter, &shared, base->family, embedding->tensor, &embedding->tensor));
    }
    if (!stays_tied) {
        return untie(self, base, embeds, embedding->tensor);
    }
    output->is_done = true;
    return WM_STATUS_OK;
}

wm_status wm_update_vocabulary(wm_merging *self, const wm_finder *base, const wm_embeddings *embeds,
                               int64_t rows_before)
{
    const wm_tensor *embedding = wm_finder_find(base, embeds->embedding.text)->tensor;
    wm_entry *head = *embeds->head.text ? wm_finder_find(base, embeds->head.text) : NULL;
    if (head && embeds->are_tied && embedding->flags & WM_TENSOR_ADAPTED &&
        !(head->tensor->flags & WM_TENSOR_ADAPTED)) {
        wm_change whole = {.name = embeds->head.text, .replacement = embedding};
        TRY(wm_apply_change(&self->adapter, &whole, base->family, embedding, &head->tensor));
        head->tensor->tied_to = embedding;
    }
    if (head && head->tensor->rank && head->tensor->shape[0] != embedding->shape[0] &&
        (head->tensor->flags | embedding->flags) & WM_TENSOR_ADAPTED) {
        return FAIL(self->error, WM_ERR_INCOMPLETE,
                    "with %s the embedding has %" PRId64 " rows, and the head %" PRId64
                    ". Save the adapter with save_embedding_layers=True.",
                    self->adapter.name, embedding->shape[0], head->tensor->shape[0]);
    }
    if (embedding->shape[0] == rows_before) {
        return WM_STATUS_OK;
    }
    if (embedding->shape[0] > rows_before && !self->result->overlay.first_new_row) {
        self->result->overlay.first_new_row = rows_before;
    }
    return wm_change_config(self, "vocab_size", wm_int_value(embedding->shape[0]));
}
