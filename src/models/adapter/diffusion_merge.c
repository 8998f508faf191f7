/* Merges a diffusion model's LoRA. One side may fuse projections that the other has apart, so each
 * change goes to a range of a weight's rows. */
#include <stdio.h>

#include "adapter/diffusion.h"
#include "catalog/title.h"
#include "family/denoiser_names.h"

typedef struct row_range {
    int64_t first;
    int64_t count;
} row_range;

/* Where the base has one of diffusers' modules. */
typedef struct site {
    size_t weight; /* positions in the catalog */
    size_t bias;   /* or WM_TABLE_ABSENT */
    row_range rows;
    bool has_shift_first;
} site;

typedef struct merger {
    const wm_adapter *adapter;
    wm_catalog *base;
    const wm_catalog *original;
    wm_arena *arena;
    wm_error *error;
    wm_naming naming;
    NAME_MAP(site) sites;
    wm_name_set components;
} merger;

/* ---- The base's modules ---- */

static wm_status add_sites(merger *self, size_t position)
{
    const wm_tensor *weight = self->base->entries.items[position].tensor;
    const char *root = self->base->settings->options.root;
    if (!weight->rank || !wm_globs_match(GLOBS("*[._]weight", "*norm.scale"), weight->name)) {
        return WM_STATUS_OK;
    }
    int size =
        (int)(weight->name_size - strlen(wm_ends_with(weight->name, "t") ? "weight" : "scale"));
    wm_short_name bias;
    wm_short_name module;
    snprintf(bias.text, sizeof bias.text, "%.*sbias", size, weight->name);
    snprintf(module.text, sizeof module.text, "%s%s%.*s", root ? root : "",
             root && *root && !wm_ends_with(root, ".") ? "." : "", size - 1, weight->name);
    wm_module_keys keys = wm_keys_of_module(self->naming, wm_text_of(module.text));
    int64_t columns = weight->rank > 1 ? weight->shape[1] : 0;
    if (keys.count > 1 && weight->shape[0] / (int64_t)keys.count < columns) {
        return WM_STATUS_OK;
    }
    TRY_ALLOC(wm_name_set_put(&self->components, self->arena, wm_text_of(keys.component)),
              self->error);
    for (size_t i = 0; i < keys.count; i++) {
        int64_t first = (int64_t)i * columns;
        site found = {position,
                      wm_catalog_position(self->base, wm_text_of(bias.text)),
                      {first, i + 1 < keys.count ? columns : weight->shape[0] - first},
                      keys.has_shift_first};
        TRY_ALLOC(MAP_ADD(self->arena, &self->sites, wm_text_of(keys.parts[i].text), found),
                  self->error);
    }
    return WM_STATUS_OK;
}

/* ---- Changing some rows ---- */

static wm_status take_rows(const merger *self, row_range rows, const wm_tensor **tensor)
{
    wm_tensor *view;
    if (!*tensor || rows.count == (*tensor)->shape[0]) {
        return WM_STATUS_OK;
    }
    TRY(wm_make_rows(self->arena, *tensor, rows.first, rows.first + rows.count, &view,
                     self->error));
    *tensor = view;
    return WM_STATUS_OK;
}

/* The tensor becomes F32. */
static wm_status replace_rows(const merger *self, wm_tensor **tensor, row_range rows,
                              const wm_tensor *replacement)
{
    const wm_tensor *before = *tensor;
    int64_t end = rows.first + rows.count;
    TRY(wm_make_cast(self->arena, before, WM_DTYPE_F32, 0, tensor, self->error));
    const wm_tensor *parts[] = {*tensor, replacement, *tensor};
    TRY(take_rows(self, (row_range){0, rows.first}, &parts[0]));
    TRY(take_rows(self, (row_range){end, before->shape[0] - end}, &parts[2]));
    size_t skipped = rows.first == 0;
    size_t count = COUNT_OF(parts) - skipped - (end == before->shape[0]);
    TRY(wm_make_concat(self->arena, parts + skipped, count, 0, tensor, self->error));
    (*tensor)->flags |= WM_TENSOR_ADAPTED;
    return WM_STATUS_OK;
}

static wm_status misfit(const merger *self, const wm_tensor *part, const char *module)
{
    return FAIL(self->error, WM_ERR_FORMAT,
                "%.200s of %s has the shape %s, which does not fit the base's %.200s. %s",
                part->name, self->adapter->name, wm_format_shape(part->shape, part->rank).text,
                module, self->adapter->advice);
}

/* In these two, `from` is of the change's rows, and `to` of the base's. */
static wm_status add_difference(const merger *self, wm_term difference, row_range from,
                                size_t position, row_range to)
{
    if (!difference.tensor) {
        return WM_STATUS_OK;
    }
    if (position == WM_TABLE_ABSENT) {
        return misfit(self, difference.tensor, "module, which has no bias");
    }
    wm_tensor **tensor = &self->base->entries.items[position].tensor;
    wm_term terms[] = {{*tensor, 1}, difference};
    wm_tensor *sum;
    TRY(take_rows(self, from, &terms[1].tensor));
    if ((*tensor)->rank) {
        TRY(take_rows(self, to, &terms[0].tensor));
    }
    if (!wm_same_shape(terms[0].tensor, terms[1].tensor)) {
        return misfit(self, difference.tensor, (*tensor)->name);
    }
    TRY(wm_make_sum(self->arena, terms, COUNT_OF(terms), &sum, self->error));
    return replace_rows(self, tensor, to, sum);
}

static wm_status add_product(const merger *self, wm_change factors, row_range from, size_t position,
                             row_range to)
{
    if (!factors.a) {
        return WM_STATUS_OK;
    }
    wm_tensor **tensor = &self->base->entries.items[position].tensor;
    const wm_tensor *original = wm_catalog_find(self->original, wm_tensor_text(*tensor));
    const wm_tensor *rows = *tensor;
    TRY(take_rows(self, to, &rows));
    TRY(take_rows(self, to, &original));
    TRY(take_rows(self, from, &factors.b));
    TRY(take_rows(self, from, &factors.magnitudes));
    /* A linear layer's form would be taken to allow a transposed weight. */
    factors.form = rows->rank == 2 ? WM_FORM_PARAMETER : WM_FORM_LINEAR;
    wm_tensor *sum;
    TRY(wm_make_copy(self->arena, rows, &sum, self->error));
    TRY(wm_apply_change(self->adapter, &factors, NULL, original, &sum));
    return replace_rows(self, tensor, to, sum);
}

static wm_status change_rows(const merger *self, const wm_module_change *change, row_range from,
                             const site *place, int64_t first)
{
    row_range to = {first, from.count};
    double scale = self->adapter->scale;
    TRY(add_product(self, change->factors, from, place->weight, to));
    TRY(add_difference(self, (wm_term){change->difference, scale}, from, place->weight, to));
    TRY(add_difference(self, (wm_term){change->bias_difference, scale}, from, place->bias, to));
    return add_difference(self, (wm_term){change->up_bias, change->factors.scale}, from,
                          place->bias, to);
}

/* ---- One module ---- */

static wm_status check_rows(const merger *self, const wm_module_change *change, int64_t count,
                            const site *place)
{
    const wm_tensor *parts[] = {change->factors.b, change->difference, change->bias_difference,
                                change->up_bias, change->factors.magnitudes};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (parts[i] && (!parts[i]->rank || parts[i]->shape[0] != count)) {
            return misfit(self, parts[i], self->base->entries.items[place->weight].tensor->name);
        }
    }
    return WM_STATUS_OK;
}

static wm_status change_site(const merger *self, const wm_module_change *change, int64_t first,
                             const site *place, bool has_shift_first)
{
    const wm_tensor *weight = self->base->entries.items[place->weight].tensor;
    int64_t half = place->rows.count / 2;
    if (has_shift_first == place->has_shift_first || weight->rank != 2 ||
        half != weight->shape[1]) {
        return change_rows(self, change, (row_range){first, place->rows.count}, place,
                           place->rows.first);
    }
    TRY(change_rows(self, change, (row_range){0, half}, place, half));
    return change_rows(self, change, (row_range){half, half}, place, 0);
}

/* *is_found is false if the base lacks the module. */
static wm_status change_module(const merger *self, const wm_module_change *change,
                               const wm_module_keys *keys, bool *is_found)
{
    const site *places[WM_MAX_FUSED] = {0};
    int64_t count = 0;
    *is_found = false;
    for (size_t i = 0; i < keys->count; i++) {
        places[i] = MAP_FIND(&self->sites, wm_text_of(keys->parts[i].text));
        if (!places[i]) {
            return WM_STATUS_OK;
        }
        count += places[i]->rows.count;
    }
    *is_found = true;
    int64_t first = 0;
    for (size_t i = 0; i < keys->count; first += places[i++]->rows.count) {
        TRY(check_rows(self, change, count, places[i]));
        TRY(change_site(self, change, first, places[i], keys->has_shift_first));
    }
    return WM_STATUS_OK;
}

/* ---- All of them ---- */

static wm_status report_unapplied(const merger *self, const wm_ledger *unmatched,
                                  const wm_ledger *elsewhere, size_t applied_count)
{
    const char *title = wm_catalog_title(self->base);
    const char *lacking =
        wm_arena_format(self->arena, "and %s has no such module. %s", title, self->adapter->advice);
    const char *apart = wm_arena_format(
        self->arena, "of a component that %s lacks: left out. Merge it into that component too.",
        title);
    TRY_ALLOC(lacking && apart, self->error);
    wm_ledger_rule refusal = {NULL, WM_CODE_UNMAPPED_TENSOR, lacking};
    wm_ledger_rule warning = {NULL, WM_CODE_PARTIAL_OUTPUT, apart};
    TRY(wm_ledger_report_unused(unmatched, &refusal, self->error));
    return wm_ledger_report_unused(elsewhere, applied_count ? &warning : &refusal, self->error);
}

wm_status wm_merge_diffusion_adapter(wm_adapter *adapter, const wm_catalog *original)
{
    wm_catalog *base = adapter->catalog;
    merger self = {adapter,     base,           original,
                   base->arena, adapter->error, .naming = wm_naming_of(base)};
    wm_module_changes changes = {0};
    adapter->advice = "Use the model that the adapter was trained on.";
    TRY(wm_read_diffusion_adapter(adapter, &changes));
    for (size_t i = 0; i < base->entries.count; i++) {
        TRY(add_sites(&self, i));
    }
    wm_ledger unmatched = {.catalog = base, .place = adapter->name};
    wm_ledger elsewhere = unmatched;
    size_t applied_count = 0;
    for (size_t i = 0; i < changes.count; i++) {
        const char *module = changes.items[i].factors.name;
        wm_module_keys keys = wm_keys_of_module(self.naming, wm_text_of(module));
        bool is_found;
        TRY(change_module(&self, &changes.items[i], &keys, &is_found));
        applied_count += is_found;
        if (!is_found) {
            bool has_component = wm_name_set_has(&self.components, wm_text_of(keys.component));
            TRY(wm_ledger_enter(has_component ? &unmatched : &elsewhere, module, self.error));
        }
    }
    return report_unapplied(&self, &unmatched, &elsewhere, applied_count);
}
