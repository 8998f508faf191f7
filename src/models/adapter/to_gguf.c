/* PEFT's adapter as a GGUF for llama.cpp. Each pair of factors goes through the family's rules as
 * their product, and is split into factors again at the end. */
#include "adapter/changes.h"
#include "catalog/companion.h"
#include "catalog/layer_name.h"
#include "catalog/place.h"
#include "catalog/sidecar.h"
#include "family/roles.h"
#include "gguf/mapping.h"
#include "scheme/scheme.h"
#include "tensor/adapted.h"

#define MERGE "Merge it instead, with 'weightmap convert BASE --lora ADAPTER'."

typedef struct translating {
    wm_adapter adapter;
    wm_error *error;
    wm_bridge bridge;
    wm_catalog standard; /* the base, as llama.cpp has it */
    wm_catalog products;
} translating;

static wm_status refuse(const translating *self, const char *name, const char *what)
{
    return wm_catalog_diagnose(self->adapter.catalog, WM_CODE_ADAPTER_VARIANT, self->error,
                               "%s %s %.200s, which llama.cpp's adapters cannot do. " MERGE,
                               self->adapter.name, what, name);
}

static wm_status check_change(const translating *self, const wm_change *change,
                              const wm_tensor *weight, wm_ledger *copies)
{
    const wm_tensor *copy = change->replacement;
    if (change->magnitudes) {
        return refuse(self, change->name, "has DoRA's magnitudes for");
    }
    if (change->rows || change->addend || (copy && change->was_trained)) {
        return refuse(self, change->name, "replaces values of");
    }
    if (copy && (copy->rank != 2 || !wm_same_shape(copy, weight))) {
        return refuse(self, change->name, "resizes");
    }
    if (copy) {
        return wm_ledger_enter(copies, copy->name, self->error);
    }
    return WM_STATUS_OK;
}

/* llama.cpp scales every product by one global alpha / rank. The rest of the scale goes into B. */
static wm_status add_product(translating *self, const wm_change *change, const wm_tensor *weight)
{
    wm_arena *arena = self->products.arena;
    wm_product product;
    wm_tensor *tensor;
    bool is_transposed;
    TRY(wm_fit_factors(&self->adapter, change, self->bridge.family, weight, &product,
                       &is_transposed));
    if (product.left->rank != weight->rank) {
        return refuse(self, change->name, "adapts the filters");
    }
    double alpha = self->adapter.alpha;
    float rest = (float)(alpha == 0 ? change->scale : change->scale * (double)change->rank / alpha);
    if (rest != 1) {
        const wm_tensor **b = is_transposed ? &product.right : &product.left;
        TRY(wm_make_mapped(arena, *b, (wm_function){WM_FUNCTION_AFFINE, rest, 0}, &tensor,
                           self->error));
        *b = tensor;
    }
    product.scale = 1;
    TRY(wm_make_product(arena, NULL, product, &tensor, self->error));
    TRY(wm_tensor_rename(arena, tensor, wm_tensor_text(weight), self->error));
    return wm_catalog_append(&self->products, tensor, self->error);
}

static wm_status refuse_untying(const translating *self, const wm_embeddings *embeds,
                                const wm_change *change)
{
    if (!embeds->are_always_tied || self->adapter.keeps_head_tied ||
        !(change->a || change->was_trained)) {
        return refuse(self, change->name, "changes the tied");
    }
    return wm_catalog_diagnose(self->adapter.catalog, WM_CODE_ADAPTER_VARIANT, self->error,
                               "%s changes the embedding and the head in different ways, and "
                               "llama.cpp always ties them in this model. Train it with "
                               "ensure_weight_tying=True.",
                               self->adapter.name);
}

/* With no head of its own, llama.cpp would apply the embedding's factors there too. */
static wm_status check_embeddings(const translating *self, const wm_finder *base)
{
    wm_embeddings embeds = wm_find_embeddings(&self->bridge, base);
    const char *names[] = {embeds.embedding.text, embeds.head.text};
    for (size_t i = 0; embeds.are_tied && i < COUNT_OF(names); i++) {
        wm_change *change = wm_find_change(&self->adapter, base->family, names[i]);
        if (change && (change->a || change->was_trained || change->rows)) {
            return refuse_untying(self, &embeds, change);
        }
        if (change && i) {
            change->is_done = true;
        }
    }
    return WM_STATUS_OK;
}

static wm_status find_products(translating *self)
{
    static const wm_ledger_rule unused = {NULL, WM_CODE_ASSUMED_SETTING,
                                          "which is taken to be as in the base, and is left out"};
    wm_adapter *adapter = &self->adapter;
    wm_ledger copies = {.catalog = adapter->catalog, .place = adapter->name};
    wm_catalog view;
    wm_finder base = {.catalog = &view, .family = self->bridge.family};
    TRY(wm_copy_catalog(self->standard.arena, &self->standard, &view, self->error));
    TRY(wm_bridge_to_adapter(&self->bridge, adapter, &view));
    TRY(wm_finder_start(&base, self->error));
    TRY(check_embeddings(self, &base));
    wm_infer_stack_order(adapter, &base);
    for (size_t i = 0; i < adapter->changes.count; i++) {
        wm_change *change = &adapter->changes.items[i];
        const wm_entry *entry = change->is_done ? NULL : wm_finder_find(&base, change->name);
        if (!entry && change->was_trained) {
            return refuse(self, change->name, "adds");
        }
        if (!entry) {
            continue;
        }
        TRY(check_change(self, change, entry->tensor, &copies));
        if (change->a) {
            TRY(add_product(self, change, entry->tensor));
        }
        change->is_done = true;
    }
    TRY(wm_ledger_report_unused(&copies, &unused, self->error));
    TRY(wm_check_unapplied_changes(adapter, &self->bridge, true));
    TRY(wm_check_coverage(adapter, &self->bridge, &base));
    return wm_catalog_index(&self->products, self->error);
}

static wm_status add_factor(const translating *self, const wm_tensor *factor, bool is_transposed,
                            const char *weight, char letter)
{
    wm_catalog *draft = self->adapter.catalog;
    const char *name = wm_arena_format(draft->arena, "%s.lora_%c", weight, letter);
    wm_tensor *tensor;
    TRY_ALLOC(name, self->error);
    if (is_transposed) {
        TRY(wm_make_transpose(draft->arena, factor, (uint8_t[]){1, 0}, &tensor, self->error));
        factor = tensor;
    }
    TRY(wm_make_adapted(draft->arena, factor, factor, &tensor, self->error));
    TRY(wm_tensor_rename(draft->arena, tensor, wm_text_of(name), self->error));
    return wm_catalog_append(draft, tensor, self->error);
}

static wm_status add_factors(const translating *self, const wm_tensor *tensor)
{
    const char *const *ignored = self->bridge.family->unadapted;
    const wm_product *product = wm_factors_of(tensor);
    bool is_classifier = wm_starts_with(tensor->name, "cls.");
    if (!product || is_classifier || wm_globs_match(ignored, tensor->name)) {
        return refuse(self, tensor->name, "adapts");
    }
    /* llama.cpp looks up an embedding's rows in lora_a. */
    if (wm_ends_with(tensor->name, "token_embd.weight")) {
        TRY(add_factor(self, product->left, false, tensor->name, 'a'));
        return add_factor(self, product->right, true, tensor->name, 'b');
    }
    if (wm_standard_purpose(tensor->name).role == WM_ROLE_EMBEDDING) {
        return refuse(self, tensor->name, "adapts");
    }
    TRY(add_factor(self, product->right, false, tensor->name, 'a'));
    return add_factor(self, product->left, false, tensor->name, 'b');
}

static wm_status add_keys(const translating *self)
{
    wm_catalog *draft = self->adapter.catalog;
    const char *base = self->adapter.base_name ? self->adapter.base_name : "";
    const char *architecture = self->bridge.base.name;
    if (self->bridge.base.source != WM_CONFIG_GGUF) {
        architecture = wm_config_architecture(self->bridge.common);
    }
    const wm_member keys[] = {
        {"general.architecture", wm_name_value(architecture)},
        {"general.type", wm_name_value("adapter")},
        {"adapter.type", wm_name_value("lora")},
        {"adapter.lora.alpha", wm_typed(wm_float_value(self->adapter.alpha), WM_DTYPE_F32)},
        {"general.base_model.count", wm_u32_value(1)},
        {"general.base_model.0.name", wm_name_value(base)},
    };
    /* A path would say nothing on another machine. */
    bool is_repository = wm_split_repository(base, &(wm_repository){0});
    draft->metadata = (wm_members){0};
    for (size_t i = 0; i < COUNT_OF(keys) - (is_repository ? 0 : 2); i++) {
        TRY(wm_catalog_add_metadata(draft, keys[i].key, keys[i].value, self->error));
    }
    return WM_STATUS_OK;
}

/* The text is NULL if the model has no default chat template. */
static wm_status read_template(const translating *self, const wm_catalog *model, wm_text *text)
{
    wm_arena *arena = self->products.arena;
    wm_settings place = *model->settings;
    const wm_value *template = wm_member_value(&model->metadata, "tokenizer.chat_template");
    *text = (wm_text){0};
    place.owner = self->products.settings->owner;
    if (!wm_format_has(model, WM_FORMAT_OWN_SETTINGS)) {
        const wm_value *config;
        TRY(wm_sidecar_text(&place, arena, "chat_template.jinja", text, self->error));
        TRY(wm_sidecar_json(&place, arena, "tokenizer_config.json", &config, self->error));
        template = wm_value_find(config, "chat_template");
    }
    if (!text->data && wm_value_string(template)) {
        *text = wm_text_of(wm_value_string(template));
    }
    return WM_STATUS_OK;
}

/* llama.cpp takes the template from the base. */
static wm_status check_template(const translating *self)
{
    wm_text own;
    wm_text bases;
    TRY(read_template(self, self->adapter.file, &own));
    if (!own.data) {
        return WM_STATUS_OK;
    }
    TRY(read_template(self, self->bridge.base.catalog, &bases));
    if (bases.data && wm_text_equal(own, bases)) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(self->adapter.catalog, WM_CODE_PROMPT_NEEDED, self->error,
                               "%s comes with another chat template than its base's, which an "
                               "adapter's GGUF cannot hold. Give that to llama.cpp as "
                               "--chat-template-file, or merge the adapter.",
                               self->adapter.name);
}

wm_status wm_examine_adapter(wm_catalog *draft, const wm_catalog *file, bool *has_only_factors,
                             wm_error *error)
{
    wm_adapter adapter = {draft, error, file, file->files.items[0], .scale = 1};
    TRY(wm_read_adapter(&adapter));
    *has_only_factors = true;
    for (size_t i = 0; i < adapter.changes.count; i++) {
        const wm_change *change = &adapter.changes.items[i];
        /* Outside the layers, whether llama.cpp takes factors depends on the base. */
        bool is_in_layer = wm_parse_layer_name(change->name, NULL, &(wm_layer_name_parts){0});
        *has_only_factors &=
            change->a && !change->magnitudes && !change->replacement && is_in_layer;
    }
    return WM_STATUS_OK;
}

wm_status wm_translate_adapter(wm_catalog *draft, const char *base, wm_error *error)
{
    translating self = {.adapter = {draft, error, draft, draft->files.items[0], .scale = 1},
                        .error = error,
                        .products = wm_catalog_draft(draft, draft->arena)};
    const wm_model *opened;
    TRY(wm_read_adapter(&self.adapter));
    TRY(wm_open_companion(draft, base, &opened, error));
    TRY(wm_bridge_start(&self.bridge, draft->arena, opened, error));
    TRY(wm_require_family(self.bridge.common, error));
    TRY(wm_check_base(&self.adapter, &self.bridge));
    TRY(wm_copy_catalog(draft->arena, &opened->catalog, &self.standard, error));
    TRY(wm_dequantize(&self.standard, error));
    TRY(wm_bridge_from_base(&self.bridge, &self.standard, error));
    TRY(wm_unstack_mlx_experts(&self.adapter, &self.standard));
    TRY(find_products(&self));
    TRY(check_template(&self));
    TRY(wm_map_to_standard(self.bridge.common, &self.products, error));
    memset(&draft->entries, 0, sizeof draft->entries);
    for (size_t i = 0; i < self.products.entries.count; i++) {
        if (self.products.entries.items[i].tensor->flags & WM_TENSOR_ADAPTED) {
            TRY(add_factors(&self, self.products.entries.items[i].tensor));
        }
    }
    TRY(add_keys(&self));
    return wm_catalog_sort(draft, error);
}
