/* Models of one family may be stored in different forms, which meet in llama.cpp's. */
#include "merge/operand.h"

#include <math.h>

#include "convert/convert.h"
#include "family/names.h"
#include "gguf/mapping.h"
#include "merge/tokenizers.h"
#include "scheme/scheme.h"

static wm_status take_tensors(wm_operand *self, const wm_model *model, wm_arena *arena,
                              wm_error *error)
{
    self->catalog = wm_catalog_draft(&model->catalog, arena);
    for (size_t i = 0; i < model->catalog.entries.count; i++) {
        wm_tensor *copy;
        TRY(wm_make_copy(arena, model->catalog.entries.items[i].tensor, &copy, error));
        TRY(wm_catalog_append(&self->catalog, copy, error));
    }
    TRY(wm_catalog_index(&self->catalog, error));
    if (wm_catalog_has_flag(&model->catalog, WM_OPEN_DEQUANTIZE)) {
        return WM_STATUS_OK;
    }
    return wm_dequantize(&self->catalog, error);
}

static bool has_names_of(const wm_catalog *catalog, const wm_catalog *leader)
{
    for (size_t i = 0; i < leader->entries.count; i++) {
        const wm_tensor *tensor = leader->entries.items[i].tensor;
        if (!tensor->tied_to && !wm_catalog_find(catalog, wm_tensor_text(tensor))) {
            return false;
        }
    }
    return true;
}

/* Gives the mapped tensors whatever prefixes the leader's have. Those that no rule maps, such as a
 * tower's, stay as they were. */
static wm_status rename_like(wm_operand *self, const wm_catalog *mapped, const wm_operand *leader,
                             wm_error *error)
{
    const wm_family *family = leader->config.family;
    wm_arena *arena = mapped->arena;
    NAME_MAP(const char *) names = {0};
    for (size_t i = 0; i < leader->catalog.entries.count; i++) {
        const char *name = leader->catalog.entries.items[i].tensor->name;
        TRY_ALLOC(MAP_ADD(arena, &names, wm_text_of(wm_bare_name(family, name).text), name), error);
    }
    wm_catalog renamed = wm_catalog_draft(mapped, arena);
    const wm_catalog *lists[] = {mapped, &self->catalog};
    for (size_t list = 0; list < COUNT_OF(lists); list++) {
        for (size_t i = 0; i < lists[list]->entries.count; i++) {
            const wm_tensor *tensor = lists[list]->entries.items[i].tensor;
            const char **name =
                MAP_FIND(&names, wm_text_of(wm_bare_name(family, tensor->name).text));
            if (!list || wm_globs_match(family->left_out, tensor->name)) {
                TRY(wm_catalog_append_as(&renamed, tensor, name ? *name : tensor->name, error));
            }
        }
    }
    self->catalog = renamed;
    return wm_catalog_index(&self->catalog, error);
}

static wm_status map_like(wm_operand *self, const wm_operand *leader, wm_error *error)
{
    wm_arena *arena = self->catalog.arena;
    if (leader->config.source == WM_CONFIG_GGUF) {
        const wm_model *preview;
        TRY(wm_preview_like(arena, self->model, &leader->catalog, &preview, error));
        return take_tensors(self, preview, arena, error);
    }
    wm_catalog mapped;
    wm_name_set names = {0};
    TRY_ALLOC(wm_catalog_copy(&self->catalog, &mapped), error);
    TRY(wm_catalog_index(&mapped, error));
    if (self->config.source != WM_CONFIG_GGUF) {
        TRY(wm_map_to_standard(&self->config, &mapped, error));
    }
    for (size_t i = 0; i < leader->catalog.entries.count; i++) {
        const char *name = leader->catalog.entries.items[i].tensor->name;
        wm_short_name bare = wm_bare_name(leader->config.family, name);
        TRY_ALLOC(wm_name_set_put(&names, arena, wm_text_of(bare.text)), error);
    }
    TRY(wm_map_to_variants(&leader->config, &names, &mapped, error));
    return rename_like(self, &mapped, leader, error);
}

/* Models that have the same shapes may still compute differently, as by another RoPE. */
static wm_status compare_settings(const wm_operand *self, const wm_operand *leader,
                                  wm_catalog *merged, wm_error *error)
{
    const wm_hparams *own = &self->config.hparams;
    const wm_hparams *other = &leader->config.hparams;
    const struct {
        const char *name;
        double own;
        double other;
    } settings[] = {
        {"number of heads", own->head_count, other->head_count},
        {"rope_theta", own->rope.freq_base, other->rope.freq_base},
        {"epsilon of the norms", own->norm_eps, other->norm_eps},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (fabs(settings[i].own - settings[i].other) > 1e-6 * settings[i].other) {
            TRY(wm_catalog_diagnose(merged, WM_CODE_CONFLICTING_SETTINGS, error,
                                    "%s has another %s than %s, whose config the merge has",
                                    wm_model_title(self->model), settings[i].name,
                                    wm_model_title(leader->model)));
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_prepare_operand(wm_operand *self, const wm_model *model, const wm_operand *leader,
                             wm_catalog *merged, wm_error *error)
{
    self->model = model;
    TRY(wm_config_of(model, merged->arena, &self->config, error));
    self->config.use = WM_USE_READING;
    TRY(take_tensors(self, model, merged->arena, error));
    if (leader) {
        TRY(wm_compare_tokenizers(self, leader, merged, error));
    }
    if (!leader || !wm_has_rules(&self->config) || !wm_has_rules(&leader->config)) {
        return WM_STATUS_OK;
    }
    TRY(compare_settings(self, leader, merged, error));
    bool are_ggufs =
        self->config.source == WM_CONFIG_GGUF && leader->config.source == WM_CONFIG_GGUF;
    if (are_ggufs || has_names_of(&self->catalog, &leader->catalog)) {
        return WM_STATUS_OK;
    }
    return map_like(self, leader, error);
}
