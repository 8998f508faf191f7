/* Runs the files that a calibration wrote on text that it held out, as `eval` would. The source has
 * been run on that text already, so only its head is read again. */
#include "catalog/title.h"
#include "convert/calibrating.h"
#include "convert/runtime.h"
#include "eval/score.h"
#include "scheme/scheme.h"

static wm_status open_written(const wm_calibrating *self, const wm_output *output,
                              wm_network *network, wm_arena *scratch)
{
    const wm_network *source = &self->calibration->network;
    wm_catalog written = wm_catalog_draft(&source->catalog, scratch);
    written.metadata = source->catalog.metadata;
    if (output->staging) {
        written.entries = output->staging->as_run.entries;
    } else {
        TRY(wm_list_written(output, &written, self->error));
    }
    if (output->quantising.factors && !output->staging) {
        written.traits |= WM_FORMAT_GGUF_KEYS;
        TRY(wm_catalog_index(&written, self->error));
        TRY(wm_fold_ggml_scales(&written, &(bool){false}, self->error));
    }
    TRY(wm_open_draft_network(network, &written, output->staging ? &source->config : NULL,
                              self->error));
    network->threads = source->threads;
    return WM_STATUS_OK;
}

static wm_status allow_cancelling(void *context, const wm_observation *seen, wm_error *error)
{
    (void)seen;
    return wm_report_written(context, 0, error);
}

static wm_status measure(wm_calibrating *self, wm_arena *scratch)
{
    wm_calibration *calibration = self->calibration;
    const wm_token_batch *batch = &calibration->held_out;
    size_t count = 1 + self->request->variants.count;
    wm_score *scores = ARENA_ARRAY(scratch, wm_score, count);
    wm_network *networks = ARENA_ARRAY(scratch, wm_network, count);
    float *divergences = ARENA_ARRAY(scratch, float, (uint64_t)count * batch->tokens.count);
    TRY_ALLOC(scores && networks && divergences, self->error);
    scores[0] =
        (wm_score){&calibration->network, calibration->held_out_hidden, .divergences = divergences};
    for (size_t i = 1; i < count; i++) {
        scores[i] = (wm_score){&networks[i], .divergences = divergences + i * batch->tokens.count};
        TRY(open_written(self, self->outputs->items[i - 1], &networks[i], scratch));
        networks[i].observe = allow_cancelling;
        networks[i].context = self->writer;
    }
    TRY(wm_score_batch(scores, count, batch, calibration->network.config.hparams.vocab_size,
                       self->error));
    calibration->is_at_chance = wm_is_at_chance(&scores[0]);

    const wm_model *model = self->request->model;
    wm_list rows = {0};
    wm_report_push(
        self->report, &rows,
        wm_describe_score(self->report, &scores[0], wm_model_title(model), &model->catalog));
    for (size_t i = 1; i < count; i++) {
        const wm_output *output = self->outputs->items[i - 1];
        const char *path = output->is_folder ? output->path : output->files.items[0].path;
        wm_report_push(self->report, &rows,
                       wm_describe_score(self->report, &scores[i], path, &output->catalog));
    }
    wm_arena *arena = wm_report_arena(self->report);
    wm_value context = wm_uint_value(batch->sequences.items[0].length);
    TRY_ALLOC(VECTOR_PUSH(arena, &self->result, (wm_member){"context", context}) &&
                  VECTOR_PUSH(arena, &self->result, (wm_member){"models", wm_list_value(&rows)}),
              self->error);
    return WM_STATUS_OK;
}

wm_status wm_prove_calibrated(wm_calibrating *self)
{
    if (!self->calibration) {
        return WM_STATUS_OK;
    }
    const wm_network *network = &self->calibration->network;
    const char *title = wm_catalog_title(&self->request->model->catalog);
    if (self->calibration->held_out.panels.count) {
        wm_arena scratch = {0};
        wm_tell_stage(self, "measuring", NULL);
        wm_status status = measure(self, &scratch);
        wm_arena_free(&scratch);
        TRY(status);
    } else if (self->request->calibrates) {
        wm_report_diagnose(self->report, WM_CODE_NOT_MEASURED,
                           "%s does not predict text, so its divergence is not measured", title);
    }
    /* A model's first layers alone are not expected to predict, and a decoder that was tuned to
     * embed or to rank may have lost the skill. */
    if (self->calibration->is_at_chance && wm_predicts_text(network) &&
        !self->request->first_layers && !wm_config_key(&network->config, "pooling_type")) {
        wm_report_diagnose(self->report, WM_CODE_NO_BETTER_THAN_CHANCE,
                           "%s predicts ordinary text no better than chance. " WM_CHANCE_ADVICE,
                           title);
    }
    return WM_STATUS_OK;
}
