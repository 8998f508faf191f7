/* Version 1 of the content hash. docs/reference/checking.md defines it, and it never changes. */
#include "base/sort.h"
#include "base/xxh64.h"
#include "check/scan.h"

static void summarise(const wm_scan_tile *piece, void *summary)
{
    const wm_dtype_info *type = &wm_dtypes[piece->tensors[0]->dtype];
    wm_store_le(
        summary, 8,
        wm_xxh64(piece->data[0], piece->values / type->block_values * type->block_bytes, 0));
}

static void merge(void *total, const void *summary)
{
    *(uint64_t *)total = wm_xxh64(summary, 8, *(uint64_t *)total);
}

/* Of text such as "BF16[2,3]". */
static uint64_t hash_description(wm_builder *text, const wm_tensor *tensor)
{
    text->count = 0;
    wm_builder_string(text, wm_tensor_dtype_name(tensor));
    wm_builder_string(text, "[");
    for (size_t i = 0; i < tensor->rank; i++) {
        wm_builder_string(text, i ? "," : "");
        wm_builder_number(text, (uint64_t)tensor->shape[i]);
    }
    wm_builder_string(text, "]");
    return wm_xxh64(text->items, text->count, 0);
}

static int compare_bytes(const void *a, const void *b, const void *context)
{
    (void)context;
    return strcmp((*(const wm_tensor *const *)a)->name, (*(const wm_tensor *const *)b)->name);
}

static wm_status hash_model(const wm_survey *survey, const uint64_t *hashes, uint64_t *hash)
{
    const void **places = ARENA_ARRAY(survey->arena, const void *, 2 * (uint64_t)survey->count);
    TRY_ALLOC(places, survey->error);
    for (size_t i = 0; i < survey->count; i++) {
        places[i] = &survey->tensors[i];
    }
    wm_sort(places, survey->count, places + survey->count, compare_bytes, NULL);
    *hash = 0;
    for (size_t i = 0; i < survey->count; i++) {
        const wm_tensor *const *place = places[i];
        uint8_t bytes[8];
        wm_store_le(bytes, sizeof bytes, hashes[place - survey->tensors]);
        *hash = wm_xxh64(bytes, sizeof bytes, wm_xxh64((*place)->name, (*place)->name_size, *hash));
    }
    return WM_STATUS_OK;
}

static wm_status run(wm_survey *survey, const void *context)
{
    (void)context;
    wm_report *report = survey->report;
    TRY(wm_select_for_survey(survey));
    wm_builder text = {.arena = survey->arena};
    uint64_t *hashes = ARENA_ARRAY(survey->arena, uint64_t, survey->count);
    for (size_t i = 0; hashes && i < survey->count; i++) {
        hashes[i] = hash_description(&text, survey->tensors[i]);
    }
    TRY_ALLOC(hashes && !text.failed, survey->error);
    TRY(wm_scan_run(survey, &(wm_scan){.tensors = survey->tensors,
                                       .count = survey->count,
                                       .summary_size = sizeof *hashes,
                                       .summarise = summarise,
                                       .merge = merge,
                                       .totals = hashes}));
    uint64_t whole;
    TRY(hash_model(survey, hashes, &whole));
    wm_list rows = {0};
    for (size_t i = 0; i < survey->count; i++) {
        wm_report_push(report, &rows,
                       RECORD(report, {"name", wm_name_value(survey->tensors[i]->name)},
                              {"hash", wm_report_format(report, "%016" PRIx64, hashes[i])}));
    }
    wm_report_set(report, "version", wm_int_value(1));
    wm_report_set(report, "hash", wm_report_format(report, "%016" PRIx64, whole));
    wm_report_set(report, "tensors", wm_list_value(&rows));
    return WM_STATUS_OK;
}

wm_status wm_model_hash(const wm_model *model, const wm_scan_options *options, wm_report **report,
                        wm_error *error)
{
    return wm_survey_run(model, options, run, NULL, report, error);
}
