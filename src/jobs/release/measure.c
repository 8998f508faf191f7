/* Measures a release's files, and recommends one. */
#include "release/release.h"

#define USUAL_MIX "Q4_K_M"

/* Copies eval's rows, since its report keeps the files open. Their paths are our own strings. */
static wm_status keep_scores(const wm_release *self, const wm_value *scores, const wm_value **rows,
                             wm_error *error)
{
    wm_report *report = self->conversion.report;
    wm_list kept = {0};
    for (size_t i = 0; i < scores->count; i++) {
        const wm_value *row = &scores->as.items[i];
        wm_report_push(report, &kept, wm_report_record(report, row->as.members, row->count));
    }
    wm_value list = wm_list_value(&kept);
    *rows = wm_arena_copy(self->arena, &list, sizeof list);
    TRY_ALLOC(*rows && !report->failed, error);
    return WM_STATUS_OK;
}

static wm_status run_eval(wm_release *self, const wm_value **rows, wm_value *context)
{
    const wm_converting *conversion = &self->conversion;
    const wm_model **written = ARENA_ARRAY(self->arena, const wm_model *, self->rung_count);
    wm_eval_options options = {.struct_size = sizeof options,
                               .tokens = WM_MEASURED_TOKENS,
                               .others = written,
                               .other_count = self->rung_count,
                               .progress = self->options.progress,
                               .progress_context = self->options.progress_context};
    TRY_ALLOC(written, self->error);
    /* The files are closed again before they are renamed. */
    wm_arena scratch = {0};
    wm_report *result = NULL;
    wm_error problem;
    wm_status status = WM_STATUS_OK;
    for (size_t i = 0; !status && i < self->rung_count; i++) {
        status = wm_open_written(&scratch, conversion->outputs.items[i], &written[i], &problem);
    }
    wm_tell_stage(&conversion->calibrating, "measuring", NULL);
    if (!status) {
        status = wm_model_eval(self->model, &options, &result, &problem);
    }
    if (!status) {
        *context = *wm_value_find(wm_report_value(result), "context");
        status =
            keep_scores(self, wm_value_find(wm_report_value(result), "models"), rows, &problem);
    }
    wm_report_release(result);
    wm_arena_free(&scratch);
    if (status == WM_ERR_UNSUPPORTED) {
        wm_report_diagnose(conversion->report, WM_CODE_NOT_MEASURED,
                           "the card has no divergences, since %.*s",
                           TEXT_ARGS(wm_cause_of(&problem)));
        return WM_STATUS_OK;
    }
    return wm_pass_on(status, &problem, self->error);
}

static const wm_rung *recommend(const wm_release *self)
{
    const wm_rung *best = &self->rungs[self->rung_count - 1];
    for (const wm_rung *rung = self->rungs; rung < self->rungs + self->rung_count; rung++) {
        double divergence = wm_score_of(rung, "kl_divergence");
        if (rung->score ? divergence <= WM_ACCEPTED_DIVERGENCE
                        : strcmp(rung->label, USUAL_MIX) == 0) {
            return rung;
        }
        best = divergence < wm_score_of(best, "kl_divergence") ? rung : best;
    }
    return best;
}

/* A calibration has run them already. */
wm_status wm_measure_release(wm_release *self)
{
    const wm_converting *conversion = &self->conversion;
    const wm_value *rows = wm_member_value(&conversion->calibrating.result, "models");
    wm_value context = {0};
    if (rows) {
        context = *wm_member_value(&conversion->calibrating.result, "context");
    } else {
        TRY(run_eval(self, &rows, &context));
    }
    for (size_t i = 0; rows && i < self->rung_count; i++) {
        for (size_t j = 0; j < self->rung_count; j++) {
            if (self->rungs[j].output == conversion->outputs.items[i]) {
                self->rungs[j].score = wm_value_item(rows, i + 1, NULL);
            }
        }
    }
    if (rows) {
        wm_report_set(conversion->report, "context", context);
        wm_report_set(conversion->report, "models", *rows);
    }
    self->recommended = recommend(self);
    return WM_STATUS_OK;
}
