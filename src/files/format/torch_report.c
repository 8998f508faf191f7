/* Reports what a PyTorch pickle holds that became neither a tensor nor metadata. */
#include "base/checked.h"
#include "format/torch.h"

enum {
    MAX_LISTED = 3
};

wm_status wm_torch_list_globals(wm_catalog *catalog, const wm_unpickler *unpickler, wm_error *error)
{
    for (size_t i = 0; i < unpickler->globals.count; i++) {
        const char *name = unpickler->globals.items[i].data;
        if (!wm_torch_knows_global(name)) {
            const char *kept = wm_arena_string(catalog->arena, name);
            TRY_ALLOC(kept && VECTOR_PUSH(catalog->arena, &catalog->globals, kept), error);
        }
    }
    return WM_STATUS_OK;
}

static wm_status report_missing_data(const wm_torch *torch)
{
    wm_catalog *catalog = torch->catalog;
    wm_error *error = torch->error;
    if (torch->lost.count) {
        TRY(wm_catalog_missing(catalog, error, "%s is truncated: the data of %s is missing",
                               torch->file, wm_format_names(&torch->lost, MAX_LISTED).text));
    }
    if (torch->dataless.count) {
        TRY(wm_catalog_diagnose(catalog, WM_CODE_NO_VALUES, error,
                                "%s has no data for %s, saved from the meta device", torch->file,
                                wm_format_names(&torch->dataless, MAX_LISTED).text));
    }
    if (torch->distributed.count) {
        TRY(wm_catalog_diagnose(
            catalog, WM_CODE_NO_VALUES, error,
            "%s holds only one rank's shard of %s; for whole weights, put all "
            "ranks' files in one folder, named like model_rank_0.pt, and open that",
            torch->file, wm_format_names(&torch->distributed, 1).text));
    }
    return WM_STATUS_OK;
}

static wm_status report_composites(const wm_torch *torch, const wm_strings *names,
                                   const char *description)
{
    if (!names->count) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(torch->catalog, WM_CODE_NOT_DECODED, torch->error, "in %s, %s %s %s",
                               torch->file, wm_format_names(names, MAX_LISTED).text,
                               names->count == 1 ? "is" : "are", description);
}

static wm_status report_unused_data(const wm_torch *torch)
{
    size_t unreached = 0;
    uint64_t unreached_bytes = 0;
    uint64_t outside_views = 0;
    uint64_t after_storages = 0;
    for (size_t i = 0; i < torch->storages.count; i++) {
        const wm_torch_storage *storage = &torch->storages.items[i];
        if (!storage->reached) {
            unreached++;
            unreached_bytes += storage->bytes;
        } else {
            outside_views += storage->bytes - storage->viewed_bytes;
        }
        if (storage->is_whole_source && storage->dtype && storage->source->size > storage->bytes) {
            after_storages += storage->source->size - storage->bytes;
        }
    }
    wm_catalog *catalog = torch->catalog;
    if (unreached) {
        TRY(wm_catalog_diagnose(catalog, WM_CODE_STRAY_BYTES, torch->error,
                                "%s holds %zu storage%s of %s that no listed tensor reaches",
                                torch->file, unreached, unreached == 1 ? "" : "s",
                                wm_format_size(unreached_bytes).text));
    }
    if (after_storages) {
        TRY(wm_catalog_diagnose(catalog, WM_CODE_STRAY_BYTES, torch->error,
                                "%s has %s after the ends of its storages", torch->file,
                                wm_format_size(after_storages).text));
    }
    if (outside_views) {
        TRY(wm_catalog_diagnose(
            catalog, WM_CODE_UNUSED_STORAGE, torch->error,
            "%s holds at least %s that no tensor uses, since a view is saved with "
            "all of its storage",
            torch->file, wm_format_size(outside_views).text));
    }
    return WM_STATUS_OK;
}

wm_status wm_torch_report(const wm_torch *torch)
{
    TRY(wm_torch_list_globals(torch->catalog, &torch->unpickler, torch->error));
    TRY(report_missing_data(torch));
    TRY(report_composites(torch, &torch->quantised,
                          "quantised, and listed as integers, with a q_scale and a q_zero_point "
                          "under the same name"));
    TRY(report_composites(torch, &torch->sparse,
                          "sparse, and listed as indices, values and a size under the same name"));
    TRY(report_composites(torch, &torch->subclassed,
                          "no plain tensor, and listed as parts under the same name"));
    if (!torch->visitor) {
        TRY(report_unused_data(torch));
    }
    /* Trainers save RNG states, and an optimizer lists its parameters' indices. */
    const wm_ledger_rule rules[] = {
        {GLOBS("*rng_state*", "*random_state*", "*param_groups.*.params"), WM_CODE_HARMLESS, NULL},
        {NULL, WM_CODE_NOT_LISTED, "which weightmap leaves out as neither tensor nor metadata"},
    };
    return wm_ledger_report_unused(&torch->left_out, rules, torch->error);
}
