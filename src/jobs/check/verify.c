/* Checks that a model is intact. A finding means that it is not; a note is only informative. */
#include "check/checksums.h"
#include "check/stats.h"

typedef struct verifying {
    const wm_survey *survey;
    wm_stats_table table;
    wm_list findings;
    wm_list notes;
} verifying;

static void add(const verifying *self, wm_list *list, const char *kind, const wm_tensor *tensor,
                wm_value message)
{
    wm_report *report = self->survey->report;
    wm_report_push(report, list,
                   RECORD(report, {"kind", wm_name_value(kind)},
                          {"tensor", wm_name_value(tensor ? tensor->name : NULL)},
                          {"message", message}));
}

/* These were allowed, or the model would not be open. */
static bool is_about_checkpoint(const wm_diagnostic *diagnostic)
{
    wm_code code = wm_find_code(diagnostic->code);
    return code == WM_CODE_MIXED_STEPS || code == WM_CODE_UNKNOWN_RANKS ||
           code == WM_CODE_NEWER_CHECKPOINT;
}

static void check_headers(verifying *self)
{
    const wm_model *model = self->survey->model;
    const wm_catalog *catalog = &model->catalog;
    for (size_t i = 0; i < catalog->diagnostics.count; i++) {
        const wm_diagnostic *each = &catalog->diagnostics.items[i];
        if (wm_diagnostic_has(each, WM_IS_FAULT)) {
            add(self, &self->findings, "format", NULL, wm_name_value(each->message));
        } else if (is_about_checkpoint(each)) {
            add(self, &self->findings, "checkpoint", NULL, wm_name_value(each->message));
        }
    }
    /* Writers disagree on whether total_size counts headers and tied tensors. */
    uint64_t in_files = 0;
    for (size_t i = 0; i < catalog->sources.count; i++) {
        in_files += catalog->sources.items[i]->size;
    }
    uint64_t claimed = catalog->claimed_bytes;
    bool is_as_stored = !catalog->thinned && !catalog->incomplete &&
                        !wm_catalog_has_flag(catalog, WM_OPEN_DEQUANTIZE);
    if (claimed && is_as_stored && (claimed < wm_model_bytes(model) || claimed > in_files)) {
        add(self, &self->notes, "index", NULL,
            wm_report_format(self->survey->report,
                             "the index gives a total of %" PRIu64
                             " bytes, and the tensors have %" PRIu64,
                             claimed, wm_model_bytes(model)));
    }
}

static wm_status check_values(verifying *self)
{
    wm_survey survey = *self->survey;
    wm_error problem;
    survey.error = &problem;
    wm_status status = wm_stats_finish(&survey, &self->table);
    if (status == WM_ERR_FORMAT) {
        add(self, &self->findings, "format", NULL,
            wm_report_format(survey.report, "%s", problem.message));
        return WM_STATUS_OK;
    }
    TRY(wm_pass_on(status, &problem, self->survey->error));
    for (size_t i = 0; i < survey.count; i++) {
        const wm_tensor *tensor = survey.tensors[i];
        const wm_stats *stats = &self->table.stats[i];
        if (stats->nans || stats->infinities) {
            add(self, &self->findings, "non_finite", tensor,
                wm_report_format(survey.report,
                                 "%s holds NaN or infinity: %" PRIu64 " NaN, %" PRIu64 " infinite",
                                 tensor->name, stats->nans, stats->infinities));
        } else if (stats->count && stats->zeros == stats->count) {
            add(self, &self->notes, "zero", tensor,
                wm_report_format(survey.report, "%s is all zero", tensor->name));
        }
    }
    return WM_STATUS_OK;
}

static wm_status run(wm_survey *survey, const void *context)
{
    (void)context;
    verifying self = {.survey = survey};
    wm_report *report = survey->report;
    wm_checksums sums;
    TRY(wm_select_for_survey(survey));
    check_headers(&self);
    TRY(wm_stats_start(survey, &self.table));
    TRY(wm_check_checksums(survey, &self.table, &sums));
    for (size_t i = 0; i < sums.failures.count; i++) {
        add(&self, &self.findings, "checksum", NULL, sums.failures.items[i]);
    }
    TRY(check_values(&self));
    wm_report_set(report, "ok", wm_bool_value(!self.findings.count));
    wm_report_set(report, "findings", wm_list_value(&self.findings));
    wm_report_set(report, "notes", wm_list_value(&self.notes));
    wm_report_set(report, "tensor_count", wm_uint_value(survey->count));
    wm_report_set(report, "crc_count", wm_uint_value(sums.crcs));
    wm_report_set(report, "sha256_count", wm_uint_value(sums.digests));
    return WM_STATUS_OK;
}

wm_status wm_model_verify(const wm_model *model, const wm_scan_options *options, wm_report **report,
                          wm_error *error)
{
    return wm_survey_run(model, options, run, NULL, report, error);
}
