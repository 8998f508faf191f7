/* Reads the LoRA of a diffusion model. For a module M it has
 *
 *     M.lora_down.weight, M.lora_up.weight    the factors, which diffusers calls lora_A and lora_B
 *     M.alpha                                 the product is scaled by this over the rank
 *     M.diff, M.diff_b                        added to the weight, and to the bias
 *
 * diffusers has no alphas, but may keep PEFT's config as JSON in the header, with each key after
 * its component's name. With neither, the scale is one. */
#include <stdio.h>

#include "adapter/diffusion.h"
#include "base/bytes.h"
#include "catalog/sidecar.h"
#include "family/denoiser_names.h"
#include "syntax/json.h"

#define HEADER_CONFIG "lora_adapter_metadata"

/* ---- Telling one ---- */

static wm_status is_diffusion_model(const wm_adapter *self, bool *answer)
{
    const wm_catalog *base = self->catalog;
    const char *root = base->settings->options.root;
    const wm_value *config;
    TRY(wm_sidecar_json(base->settings, base->arena, "config.json", &config, self->error));
    *answer = base->pipeline || wm_find_denoiser(base) ||
              wm_value_find(config, "_diffusers_version") ||
              wm_catalog_any_matches(base, WM_DENOISER_ROOT "*") ||
              (root && wm_starts_with(root, "text_encoder"));
    return WM_STATUS_OK;
}

wm_status wm_is_for_diffusion(wm_adapter *self, bool *answer)
{
    const wm_catalog *file = self->file;
    *answer = false;
    if (!file->entries.count || wm_format_has(file, WM_FORMAT_GGUF_KEYS)) {
        return WM_STATUS_OK;
    }
    TRY(wm_find_adapter_config(self));
    *answer = wm_find_member(&file->metadata, HEADER_CONFIG) ||
              wm_globs_match(GLOBS("lora_unet_*", "lora_te*", "diffusion_model.*"),
                             file->entries.items[0].tensor->name);
    if (*answer || self->config) {
        return WM_STATUS_OK;
    }
    return is_diffusion_model(self, answer);
}

/* ---- Tensors ---- */

/* `part` follows the module's name. A star is for the name that PEFT gives an adapter. */
static const wm_tensor **place_of(wm_module_change *change, const char *part)
{
    const struct {
        const char *const *globs;
        const wm_tensor **place;
    } places[] = {
        {GLOBS("?lora[._]down.weight", ".lora_linear_layer.down.weight", ".lora_A.*weight"),
         &change->factors.a},
        {GLOBS("?lora[._]up.weight", ".lora_linear_layer.up.weight", ".lora_B.*weight"),
         &change->factors.b},
        {GLOBS(".lora_B.*bias"), &change->up_bias},
        {GLOBS(".lora_magnitude_vector*"), &change->factors.magnitudes},
        {GLOBS(".alpha"), &change->alpha},
        {GLOBS(".diff"), &change->difference},
        {GLOBS(".diff_b"), &change->bias_difference},
    };
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (wm_globs_match(places[i].globs, part)) {
            return places[i].place;
        }
    }
    return NULL;
}

/* Older releases of diffusers kept the factors in attention's processor. */
static wm_short_name module_of(const char *name, const char *part)
{
    wm_short_name module;
    const char *processor = strstr(name, ".processor.to_");
    if (processor && processor < part) {
        const char *projection = processor + strlen(".processor");
        snprintf(module.text, sizeof module.text, "%.*s%.*s%s", (int)(processor - name), name,
                 (int)(part - projection), projection,
                 wm_starts_with(projection, ".to_out_") ? ".0" : "");
    } else {
        snprintf(module.text, sizeof module.text, "%.*s", (int)(part - name), name);
    }
    return module;
}

static wm_status take_tensor(const wm_adapter *self, const wm_tensor *tensor,
                             wm_module_changes *changes, wm_ledger *unknown)
{
    const char *part = tensor->name;
    while ((part = strpbrk(part, "._")) && !place_of(&(wm_module_change){0}, part)) {
        part++;
    }
    if (!part) {
        return wm_ledger_enter(unknown, tensor->name, self->error);
    }
    wm_short_name module = module_of(tensor->name, part);
    wm_module_change *change =
        MAP_ADD(self->catalog->arena, changes, wm_text_of(module.text), (wm_module_change){0});
    TRY_ALLOC(change, self->error);
    change->factors.name = changes->names.items[changes->latest].data;
    return wm_put_part(self, place_of(change, part), tensor);
}

static wm_status check_change(const wm_adapter *self, wm_module_change *change)
{
    wm_change *factors = &change->factors;
    const wm_tensor *a = factors->a;
    const wm_tensor *b = factors->b;
    if (!a != !b || (!a && (factors->magnitudes || change->up_bias)) ||
        (!a && !change->difference && !change->bias_difference)) {
        return FAIL(self->error, WM_ERR_INCOMPLETE, "%s lacks a factor for %.200s. " WM_SAVE_AGAIN,
                    self->name, factors->name);
    }
    if (a && (a->rank < 2 || b->rank != a->rank || !a->bytes || b->shape[1] != a->shape[0])) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s is damaged: its factors for %.200s are %s and %s, which have no "
                    "product. " WM_SAVE_AGAIN,
                    self->name, factors->name, wm_format_shape(a->shape, a->rank).text,
                    wm_format_shape(b->shape, b->rank).text);
    }
    if (change->alpha && wm_tensor_value_count(change->alpha) != 1) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s is damaged: %.200s is not one number. " WM_SAVE_AGAIN, self->name,
                    change->alpha->name);
    }
    factors->rank = a ? a->shape[0] : 0;
    factors->scale = self->scale;
    return WM_STATUS_OK;
}

/* ---- Scales ---- */

/* All are read at once, since on a server each read is a request. */
static wm_status scale_by_alphas(const wm_adapter *self, wm_module_changes *changes)
{
    wm_arena *arena = self->catalog->arena;
    VECTOR(wm_read_request) requests = {0};
    uint8_t *values = ARENA_ARRAY(arena, uint8_t, (uint64_t)changes->count * sizeof(float));
    TRY_ALLOC(values, self->error);
    for (size_t i = 0; i < changes->count; i++) {
        wm_tensor *alpha;
        if (changes->items[i].alpha) {
            TRY(wm_make_cast(arena, changes->items[i].alpha, WM_DTYPE_F32, 0, &alpha, self->error));
            wm_read_request request = {alpha, values + i * sizeof(float), sizeof(float)};
            TRY_ALLOC(VECTOR_PUSH(arena, &requests, request), self->error);
        }
    }
    TRY(wm_read_batch(requests.items, requests.count, NULL, self->error));
    for (size_t i = 0; i < changes->count; i++) {
        wm_change *factors = &changes->items[i].factors;
        if (changes->items[i].alpha && factors->rank) {
            factors->scale =
                self->scale * wm_load_float(values + i * sizeof(float)) / (double)factors->rank;
        }
    }
    return WM_STATUS_OK;
}

/* The settings that begin with the component's name, without it; or if there are none, all. */
static wm_status read_component_config(wm_adapter *self, const wm_value *whole, wm_text prefix)
{
    wm_arena *arena = self->catalog->arena;
    wm_members own = {0};
    wm_value *config = ARENA_NEW(arena, wm_value);
    TRY_ALLOC(config, self->error);
    for (size_t i = 0; wm_value_key(whole, i); i++) {
        wm_member member = whole->as.members[i];
        if (strncmp(member.key, prefix.data, prefix.size) == 0) {
            member.key += prefix.size;
            TRY_ALLOC(VECTOR_PUSH(arena, &own, member), self->error);
        }
    }
    *config = wm_object_value(&own);
    self->config = own.count ? config : whole;
    return wm_read_peft_config(self);
}

static wm_status scale_by_config(const wm_adapter *self, wm_module_changes *changes)
{
    wm_adapter component = *self;
    wm_text prefix = {0};
    for (size_t i = 0; i < changes->count; i++) {
        wm_change *factors = &changes->items[i].factors;
        wm_text own = {factors->name, wm_component_prefix_size(factors->name)};
        if (!prefix.data || !wm_text_equal(own, prefix)) {
            prefix = own;
            component = *self;
            TRY(read_component_config(&component, self->config, prefix));
        }
        if (!factors->a) {
            continue;
        }
        TRY(wm_scale_change(&component, factors->name + prefix.size, factors));
        if (factors->rank != factors->a->shape[0]) {
            return FAIL(self->error, WM_ERR_FORMAT,
                        "the factors that %s has for %.200s do not have the rank of %" PRId64
                        " that %s gives. Check that these belong together.",
                        self->name, factors->name, factors->rank, self->config_file);
        }
    }
    return WM_STATUS_OK;
}

static wm_status read_header_config(wm_adapter *self)
{
    const wm_member *header = wm_find_member(&self->file->metadata, HEADER_CONFIG);
    if (!header || !wm_value_string(&header->value)) {
        return WM_STATUS_OK;
    }
    wm_value *config = ARENA_NEW(self->catalog->arena, wm_value);
    self->config_file = wm_arena_format(self->catalog->arena, "the header of %s", self->name);
    TRY_ALLOC(config && self->config_file, self->error);
    TRY(wm_json_read_text(wm_text_of(header->value.as.string), self->config_file,
                          &self->catalog->settings->limits, self->catalog->arena, config,
                          self->error));
    self->config = wm_value_count(config) ? config : NULL;
    return WM_STATUS_OK;
}

wm_status wm_read_diffusion_adapter(wm_adapter *self, wm_module_changes *changes)
{
    static const wm_ledger_rule rule = {NULL, WM_CODE_ADAPTER_VARIANT,
                                        "which belongs to no plain LoRA: LoHa, LoKr and kohya's "
                                        "DoRA are not applied. Merge it with "
                                        "the tool that trained it."};
    wm_ledger unknown = {.catalog = self->catalog, .place = self->name};
    for (size_t i = 0; i < self->file->entries.count; i++) {
        TRY(take_tensor(self, self->file->entries.items[i].tensor, changes, &unknown));
    }
    TRY(wm_ledger_report_unused(&unknown, &rule, self->error));
    for (size_t i = 0; i < changes->count; i++) {
        TRY(check_change(self, &changes->items[i]));
    }
    TRY(read_header_config(self));
    if (self->config && !wm_catalog_any_matches(self->file, "*.alpha")) {
        return scale_by_config(self, changes);
    }
    return scale_by_alphas(self, changes);
}
