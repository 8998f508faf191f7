/* Checks the tensors that no scheme has recognised. Quantised codes taken for weights would make a
 * model that loads and is wrong, so nothing may be left that looks like part of a quantised layer.
 *
 * A tensor's module is its name without the last segment: "mlp.up" for "mlp.up.weight". */
#include "catalog/ledger.h"
#include "catalog/title.h"
#include "scheme/group.h"

/* These mean a quantised layer wherever they are. The last are AWQ's, which divide activations. */
static const char *const *const quantised_names = GLOBS(
    "*.qweight", "*.qzeros", "*._weight_qdata", "*._weight_scale", "*.weight_packed",
    "*.weight_scale", "*.weight_scale_inv", "*.weight_scale_2", "*.SCB", "*.q_weight", "*.trellis",
    "*.W_q", "*_proj.biases", "*.weight.absmax", "*.bitmask", "*.pre_quant_scale",
    "*.svdquant_lora_*", "*.act.scales", "*.act_fn.scales", "*.gelu_impl.scales");
/* Last segments that name scales, zero points, codebooks and the like. */
static const char *const *const scale_names =
    GLOBS("*[Ss]cale*", "*[Ss]caling*", "*zero*", "*amax*", "*absmax*", "*codebook*", "*centroids*",
          "*lookup*", "*g_idx*", "*offset*", "*shift*", "biases", "alpha", "s", "[Ss]_*", "*_s");
static const char *const *const weight_names =
    GLOBS("*weight*", "*proj*", "*kernel*", "*embed*", "*codes", "*blocks", "*data", "[BWw]",
          "[Ww][_0-9]*");

static wm_text parent_of(wm_text name)
{
    while (name.size && name.data[--name.size] != '.') {
    }
    return name;
}

/* The parts of a weight, as in "up.weight._scale" or "up.weight_quantizer._amax", belong to the
 * weight's own module. */
static wm_text module_of(const wm_tensor *tensor)
{
    wm_text module = parent_of(wm_tensor_text(tensor));
    wm_text outer = parent_of(module);
    size_t start = outer.size ? outer.size + 1 : 0;
    bool is_part = wm_text_starts((wm_text){module.data + start, module.size - start}, "weight");
    return is_part ? outer : module;
}

/* Masks and position ids are integers too, so integers count only under a weight's name. */
static bool is_narrow_weight(const wm_tensor *tensor)
{
    const wm_dtype_info *type = &wm_dtypes[tensor->dtype];
    const char *name = wm_last_segment(tensor->name);
    if (tensor->rank < 2 || wm_globs_match(scale_names, name)) {
        return false;
    }
    if (wm_is_narrow_float(tensor->dtype)) {
        return true;
    }
    return wm_is_integer(tensor->dtype) && type->block_bytes <= 4 &&
           wm_globs_match(weight_names, name);
}

typedef struct leftovers {
    wm_name_set decoded; /* the modules whose ".weight" came from a group */
    wm_name_set narrow;  /* those with a low-precision weight that did not */
    wm_ledger parts;     /* tensors that belong to some scheme */
    wm_ledger unscaled;  /* low-precision weights without scales, in a quantised model */
    wm_ledger unrelated; /* other tensors of a decoded module */
} leftovers;

static wm_status list_modules(leftovers *self, const wm_catalog *catalog, wm_error *error)
{
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const wm_tensor *tensor = catalog->entries.items[i].tensor;
        wm_name_set *modules = NULL;
        if (tensor->flags & WM_TENSOR_DEQUANTISED && wm_ends_with(tensor->name, ".weight")) {
            modules = &self->decoded;
        } else if (is_narrow_weight(tensor)) {
            modules = &self->narrow;
        }
        TRY_ALLOC(!modules || wm_name_set_put(modules, catalog->arena, module_of(tensor)), error);
    }
    return WM_STATUS_OK;
}

/* NULL for a tensor that needs no check. */
static wm_ledger *ledger_for(leftovers *self, const wm_tensor *tensor, bool is_quantised)
{
    if (tensor->flags & WM_TENSOR_DEQUANTISED) {
        return NULL;
    }
    bool beside_decoded = wm_name_set_has(&self->decoded, module_of(tensor));
    bool beside_narrow = wm_name_set_has(&self->narrow, module_of(tensor));
    if (wm_globs_match(quantised_names, tensor->name) ||
        ((beside_decoded || beside_narrow) &&
         wm_globs_match(scale_names, wm_last_segment(tensor->name)))) {
        return &self->parts;
    }
    if (is_quantised && is_narrow_weight(tensor)) {
        return &self->unscaled;
    }
    return beside_decoded ? &self->unrelated : NULL;
}

static wm_status refuse_all(const wm_ledger *ledger, const char *problem, wm_error *error)
{
    const char *explanation = wm_arena_format(ledger->catalog->arena, "%s %s", problem,
                                              wm_undecodable_remedy(ledger->catalog));
    TRY_ALLOC(explanation, error);
    return wm_ledger_report_unused(
        ledger, &(wm_ledger_rule){NULL, WM_CODE_UNSUPPORTED_QUANTISATION, explanation}, error);
}

wm_status wm_check_leftovers(wm_grouping *grouping, bool is_quantised)
{
    wm_catalog *catalog = grouping->result;
    wm_error *error = grouping->error;
    const wm_ledger empty = {.catalog = catalog, .place = wm_catalog_title(catalog)};
    leftovers self = {.parts = empty, .unscaled = empty, .unrelated = empty};
    TRY(list_modules(&self, catalog, error));
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const wm_tensor *tensor = catalog->entries.items[i].tensor;
        wm_ledger *ledger = ledger_for(&self, tensor, is_quantised);
        if (ledger) {
            TRY(wm_ledger_enter(ledger, tensor->name, error));
        }
    }
    TRY(refuse_all(&self.parts,
                   "which would change the weights, and belongs to no complete group of a scheme "
                   "that weightmap decodes.",
                   error));
    TRY(refuse_all(&self.unscaled, "quantised, and with no scales that weightmap knows.", error));
    const wm_ledger_rule rules[] = {
        {GLOBS("*bias"), WM_CODE_HARMLESS, NULL},
        {NULL, WM_CODE_UNUSED_TENSOR, "which had no part in dequantising the weight beside it"},
    };
    return wm_ledger_report_unused(&self.unrelated, rules, error);
}
