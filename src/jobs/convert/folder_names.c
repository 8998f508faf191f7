/* Checks the tensor names in an output folder against its config.json. transformers initialises
 * missing weights randomly, so a folder with wrong names would load, but as another model. */
#include "catalog/title.h"
#include "convert/model_folder.h"
#include "convert/passes.h"
#include "gguf/mapper.h"

/* ---- Prefixes that training wrappers add ---- */

static wm_status unwrap_name(wm_catalog *draft, wm_tensor *tensor, size_t skipped,
                             bool *has_changed, wm_error *error)
{
    /* These are from torch.compile, FSDP and activation checkpointing. */
    const char *const *wrappers =
        GLOBS("_orig_mod.", "_fsdp_wrapped_module.", "_checkpoint_wrapped_module.");
    wm_builder name = {.arena = draft->arena};
    if (!skipped && !strstr(tensor->name, "_orig_mod.") &&
        !strstr(tensor->name, "_wrapped_module.")) {
        return WM_STATUS_OK;
    }
    for (const char *rest = tensor->name + skipped; *rest;) {
        size_t size = strcspn(rest, ".");
        size += rest[size] == '.';
        size_t start = name.count;
        wm_builder_add(&name, rest, size);
        TRY_ALLOC(!name.failed, error);
        if (wm_globs_match(wrappers, name.items + start)) {
            name.count = start;
        }
        rest += size;
    }
    *has_changed = true;
    return wm_tensor_rename(name.arena, tensor, (wm_text){name.items, name.count}, error);
}

/* Rebuilds the index, since the entries hold the hashes of the old names. */
static wm_status index_again(wm_catalog *draft, wm_error *error)
{
    size_t count = draft->entries.count;
    draft->entries.count = 0;
    for (size_t i = 0; i < count; i++) {
        TRY(wm_catalog_append(draft, draft->entries.items[i].tensor, error));
    }
    return wm_catalog_index(draft, error);
}

static wm_status unwrap_names(wm_catalog *draft, wm_error *error)
{
    static const char ddp[] = "module.";
    bool is_ddp = true;
    bool has_changed = false;
    for (size_t i = 0; i < draft->entries.count; i++) {
        const char *name = draft->entries.items[i].tensor->name;
        is_ddp = is_ddp && wm_starts_with(name, ddp) && name[strlen(ddp)];
    }
    for (size_t i = 0; i < draft->entries.count; i++) {
        TRY(unwrap_name(draft, draft->entries.items[i].tensor, is_ddp ? strlen(ddp) : 0,
                        &has_changed, error));
    }
    if (!has_changed) {
        return WM_STATUS_OK;
    }
    TRY(index_again(draft, error));
    return wm_catalog_diagnose(draft, WM_CODE_RENAMED, error,
                               "the names lose what DDP, FSDP or torch.compile has added to them");
}

/* The length of the training checkpoint's key that a name begins with, or 0. */
static size_t trainers_key(const wm_config *config, const char *name)
{
    const char *const *keys =
        GLOBS("state_dict.", "model_state_dict.", "app.model.", "module.", "base_model.model.");
    for (; *keys; keys++) {
        if (wm_starts_with(name, *keys)) {
            return strlen(*keys) - 1;
        }
    }
    const char *root = config->family ? config->family->root : NULL;
    bool repeats_root = root && *root && wm_starts_with(name, "model.") &&
                        wm_starts_with(name + strlen("model."), root);
    return repeats_root ? strlen("model") : 0;
}

static wm_status check_wrapping(wm_catalog *draft, const wm_config *config, bool *is_wrapped,
                                wm_error *error)
{
    *is_wrapped = true;
    for (size_t i = 0; i < draft->entries.count; i++) {
        const char *name = draft->entries.items[i].tensor->name;
        if (strstr(name, ".base_layer.")) {
            return wm_catalog_diagnose(
                draft, WM_CODE_NAMES_MISMATCH, error,
                "%s is a PEFT model whose adapter is not merged, so transformers would not find "
                "%.200s. Put its adapter_config.json beside it",
                wm_catalog_title(draft), name);
        }
    }
    for (size_t i = 0; i < draft->entries.count; i++) {
        const char *name = draft->entries.items[i].tensor->name;
        size_t key = trainers_key(config, name);
        if (key) {
            return wm_catalog_diagnose(
                draft, WM_CODE_NAMES_MISMATCH, error,
                "transformers would not find the weights of %s under names like %.200s. Take the "
                "model alone with --root %.*s",
                wm_catalog_title(draft), name, (int)key, name);
        }
    }
    *is_wrapped = false;
    return WM_STATUS_OK;
}

/* ---- Experts as quantisers and MLX store them ---- */

/* transformers loads separate experts only under the names that it saves them with. */
static bool is_foreign(unsigned flags, const wm_rule *rule)
{
    return flags & WM_RULE_FOREIGN || (flags & WM_RULE_VARIANT && wm_is_for_each_expert(rule));
}

static bool fits_a_rule(const wm_family *family, const char *name, bool wants_foreign)
{
    wm_short_name bare = wm_bare_name(family, name);
    FOR_EACH_RULE (family->parts) {
        if (is_foreign(part->flags | rule->flags, rule) == wants_foreign &&
            wm_name_fits(rule->source, bare.text)) {
            return true;
        }
    }
    return false;
}

/* Mapping to GGUF accepts every variant, and mapping back gives the one that transformers loads. */
static wm_status remap_foreign(wm_catalog *draft, wm_config *config, wm_error *error)
{
    const wm_family *family = config->family;
    wm_catalog foreign = wm_catalog_draft(draft, draft->arena);
    size_t kept = 0;
    for (size_t i = 0; i < draft->entries.count; i++) {
        wm_entry entry = draft->entries.items[i];
        if (fits_a_rule(family, entry.tensor->name, true)) {
            TRY(wm_catalog_append(&foreign, entry.tensor, error));
        } else {
            draft->entries.items[kept++] = entry;
        }
    }
    if (!foreign.entries.count) {
        return WM_STATUS_OK;
    }
    draft->entries.count = kept;
    const char *first = foreign.entries.items[0].tensor->name;
    int root = (int)(strlen(first) - strlen(wm_bare_name(family, first).text));
    TRY(wm_map_to_standard(config, &foreign, error));
    TRY(wm_map_to_variants(config, &(wm_name_set){0}, &foreign, error));
    for (size_t i = 0; i < foreign.entries.count; i++) {
        const wm_tensor *tensor = foreign.entries.items[i].tensor;
        const char *name = wm_arena_format(draft->arena, "%.*s%s", root, first,
                                           wm_bare_name(family, tensor->name).text);
        TRY_ALLOC(name, error);
        TRY(wm_catalog_append_as(draft, tensor, name, error));
    }
    TRY(wm_catalog_index(draft, error));
    return wm_catalog_diagnose(draft, WM_CODE_RENAMED, error,
                               "the experts get the names and forms that transformers loads");
}

/* ---- The names of a known family ---- */

typedef struct checking {
    wm_mapper mapper;     /* must be first: the callbacks cast its address */
    wm_name_set supplied; /* the GGUF names of the weights that have a source */
    wm_strings missing;
    bool has_head;
} checking;

static wm_short_name source_of(const wm_site *site)
{
    return wm_expand_name(site->rule->source, site->layer, 0, site->is_bias);
}

static wm_status find_source(wm_mapper *mapper, const wm_site *site)
{
    checking *self = (checking *)mapper;
    if (is_foreign(site->flags, site->rule) || !wm_find_input(mapper, source_of(site).text)) {
        return WM_STATUS_OK;
    }
    self->has_head |= (site->flags & WM_RULE_HEAD) != 0;
    TRY_ALLOC(
        wm_name_set_put(&self->supplied, mapper->draft->arena, wm_text_of(wm_target_at(site).text)),
        mapper->error);
    return WM_STATUS_OK;
}

/* The head is optional, as it depends on the class. It can stand in for a tied embedding. */
static wm_status require_source(wm_mapper *mapper, const wm_site *site)
{
    checking *self = (checking *)mapper;
    wm_short_name target = wm_target_at(site);
    if (site->is_bias || site->flags & (WM_RULE_VARIANT | WM_RULE_HEAD | WM_RULE_OUTSIDE) ||
        wm_name_set_has(&self->supplied, wm_text_of(target.text)) ||
        (self->has_head && strcmp(target.text, WM_EMBEDDING_NAME) == 0)) {
        return WM_STATUS_OK;
    }
    const char *name = wm_arena_string(mapper->draft->arena, source_of(site).text);
    TRY_ALLOC(name && VECTOR_PUSH(mapper->draft->arena, &self->missing, name), mapper->error);
    return WM_STATUS_OK;
}

/* The first tensor that the family has no use for, or NULL. */
static const char *find_unexpected(const wm_family *family, const wm_catalog *draft)
{
    for (size_t i = 0; i < draft->entries.count; i++) {
        const char *name = draft->entries.items[i].tensor->name;
        if (!fits_a_rule(family, name, false) && !wm_globs_match(family->left_out, name) &&
            !wm_globs_match(family->buffers, name)) {
            return name;
        }
    }
    return NULL;
}

static wm_status report_missing(const wm_request *request, wm_catalog *draft, const checking *self,
                                wm_error *error)
{
    const wm_convert_options *options = &request->options;
    const wm_config *config = self->mapper.config;
    bool is_selection = options->only_count || options->drop_count || options->layers ||
                        wm_catalog_has_flag(draft, WM_OPEN_SINGLE | WM_OPEN_PARTIAL);
    const char *unexpected = find_unexpected(config->family, draft);
    if (unexpected && !(is_selection && self->supplied.count)) {
        return wm_catalog_diagnose(
            draft, WM_CODE_NAMES_MISMATCH, error,
            "%s calls for %s, and %s has names like %.200s, so transformers would give those "
            "weights random values. Change the names with --rename, or name a .safetensors file as "
            "the output",
            config->file, wm_format_names(&self->missing, 3).text, wm_catalog_title(draft),
            unexpected);
    }
    /* With --layers, the config is either shortened or warned about elsewhere. */
    const char *class = wm_class_of(config->whole);
    if (options->layers || (class && wm_ends_with(class, "EncoderModel"))) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        draft, WM_CODE_PARTIAL_OUTPUT, error,
        "the output is only a part of the model that its config.json describes: it lacks %s",
        wm_format_names(&self->missing, 3).text);
}

/* The rules cover only models that llama.cpp can run. With other settings, such as dense layers in
 * an MoE, a model has tensors that they do not list. */
static bool is_described_by_rules(const wm_catalog *draft, const wm_config *config)
{
    wm_catalog scratch = wm_catalog_draft(draft, draft->arena);
    wm_config copy = *config;
    return wm_check_config(&copy, &scratch, NULL) == WM_STATUS_OK;
}

static wm_status check_family(const wm_request *request, wm_catalog *draft, wm_config *config,
                              wm_error *error)
{
    checking self = {.mapper = {.config = config, .draft = draft, .error = error}};
    TRY(remap_foreign(draft, config, error));
    TRY(wm_mapper_start(&self.mapper));
    TRY(wm_each_site(&self.mapper, find_source));
    TRY(wm_each_site(&self.mapper, require_source));
    if (!self.missing.count || (self.supplied.count && !is_described_by_rules(draft, config))) {
        return WM_STATUS_OK;
    }
    return report_missing(request, draft, &self, error);
}

/* Each quantiser has names of its own for the parts of a weight, and its own loader. */
static bool stays_quantised(const wm_catalog *draft, const wm_config *config)
{
    const wm_value *places[] = {config->whole, config->given};
    const char *const *keys = GLOBS("quantization_config", "compression_config", "quantization");
    for (; *keys && !wm_catalog_has_flag(draft, WM_OPEN_DEQUANTIZE); keys++) {
        if (wm_value_count(wm_value_find(places[0], *keys)) ||
            wm_value_count(wm_value_find(places[1], *keys))) {
            return true;
        }
    }
    return false;
}

wm_status wm_fit_names_to_config(const wm_request *request, wm_catalog *draft, wm_error *error)
{
    if (wm_format_has(draft, WM_FORMAT_OWN_SETTINGS) || !draft->entries.count ||
        strcmp(request->weights_name, wm_weights_names[0]) != 0) {
        return WM_STATUS_OK;
    }
    wm_config config;
    TRY(wm_config_of(request->model, draft->arena, &config, error));
    config.use = WM_USE_READING;
    if (wm_format_has(draft, WM_FORMAT_GRAPH)) {
        return wm_catalog_diagnose(
            draft, config.source == WM_CONFIG_JSON ? WM_CODE_NAMES_MISMATCH : WM_CODE_FOREIGN_NAMES,
            error,
            "the tensors of %s have the names and forms of an exported graph, so transformers and "
            "diffusers would not load them as the model. Name a .safetensors file as the output",
            wm_catalog_title(draft));
    }
    if (config.source != WM_CONFIG_JSON || !config.name) {
        return WM_STATUS_OK;
    }
    TRY(unwrap_names(draft, error));
    /* Custom code (auto_map) may use any tensor names. */
    if (wm_value_count(wm_value_find(config.whole, "auto_map"))) {
        return WM_STATUS_OK;
    }
    bool is_wrapped;
    TRY(check_wrapping(draft, &config, &is_wrapped, error));
    if (is_wrapped || wm_require_family(&config, NULL) || config.problem ||
        stays_quantised(draft, &config)) {
        return WM_STATUS_OK;
    }
    return check_family(request, draft, &config, error);
}
