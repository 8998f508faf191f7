/* The table of formats that claim whole folders. */
#include "open/claim.h"

#include "assemble/distributed.h"
#include "catalog/sidecar.h"

static wm_bid bid_unpacked(const wm_folder *folder)
{
    return wm_strings_contain(&folder->others, "data.pkl") ? WM_BID_POSSIBLE : WM_BID_NONE;
}

static wm_status open_unpacked(wm_catalog *catalog, const wm_folder *folder, wm_error *error)
{
    return wm_describe_torch_folder(catalog, folder->path, error);
}

static wm_bid bid_wrapped(const wm_folder *folder)
{
    return folder->others.count == 1 ? WM_BID_POSSIBLE : WM_BID_NONE;
}

static wm_status open_wrapped(wm_catalog *catalog, const wm_folder *folder, wm_error *error)
{
    const char *inner = wm_path_join(catalog->arena, folder->path, folder->others.items[0]);
    const char *pickle = wm_path_join(catalog->arena, folder->others.items[0], "data.pkl");
    TRY_ALLOC(inner && pickle, error);
    wm_source *source;
    TRY(wm_sidecar_open(catalog->settings, catalog->arena, pickle, &source, error));
    if (!source) {
        return wm_folder_fail_no_weights(catalog->arena, folder, error);
    }
    return wm_describe_torch_folder(catalog, inner, error);
}

static wm_bid bid_latest(const wm_folder *folder)
{
    return wm_strings_contain(&folder->others, "latest") ? WM_BID_POSSIBLE : WM_BID_NONE;
}

/* DeepSpeed can be told not to update the file, and a run may have died before it did. */
static wm_status check_latest(wm_catalog *catalog, const wm_folder *folder, const char *tag,
                              wm_error *error)
{
    uint64_t named;
    uint64_t highest;
    const char *last = wm_last_step(folder, WM_ZERO_STEP_PREFIX, &highest);
    if (!last || !wm_parse_step(tag, WM_ZERO_STEP_PREFIX, &named) || named >= highest) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(catalog, WM_CODE_NEWER_CHECKPOINT, error,
                               "the file 'latest' in %s names %s, though %s is there too. Name the "
                               "folder of the step that you want",
                               wm_path_or_dot(folder->path), tag, last);
}

/* Trainers other than DeepSpeed give that name to a folder or to a link. */
static wm_status open_latest(wm_catalog *catalog, const wm_folder *folder, wm_error *error)
{
    const char *path;
    TRY(wm_find_latest_step(catalog, folder, &path, error));
    if (path) {
        TRY(check_latest(catalog, folder, wm_path_name(path), error));
        return wm_open_zero(catalog, path, error);
    }
    if (bid_wrapped(folder)) {
        return open_wrapped(catalog, folder, error);
    }
    return wm_folder_fail_no_weights(catalog->arena, folder, error);
}

static const wm_claimant latest_step = {NULL, bid_latest, open_latest};
/* A PyTorch archive that was unpacked, and the folder that it was unpacked in. */
static const wm_claimant unpacked_archive = {"data.pkl", bid_unpacked, open_unpacked};
static const wm_claimant wrapped_archive = {NULL, bid_wrapped, open_wrapped};

/* Of equal bids, the first wins. */
static const wm_claimant *const claims[] = {
    &unpacked_archive,
    &wm_pipeline_claimant,
    &wm_dcp_claimant,
    &wm_accelerate_claimant,
    &wm_safetensors_ranks_claimant,
    &wm_zero_claimant,
    &wm_rank_files_claimant,
    &latest_step,
    &wm_onnx_claimant,
    &wm_unread_claimant,
    &wrapped_archive,
};

const wm_claimant *wm_claim_of_folder(const wm_folder *folder)
{
    const wm_claimant *winner = NULL;
    wm_bid highest = wm_folder_bid(folder);
    for (size_t i = 0; i < COUNT_OF(claims); i++) {
        wm_bid bid = claims[i]->bid(folder);
        if (bid > highest) {
            highest = bid;
            winner = claims[i];
        }
    }
    return winner;
}

const wm_claimant *wm_claim_of_marker(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(claims); i++) {
        if (claims[i]->marker && wm_glob_matches(claims[i]->marker, name)) {
            return claims[i];
        }
    }
    return NULL;
}
