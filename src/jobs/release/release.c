/* A release from start to end. Its files appear together, once they are measured and described. */
#include "release/release.h"

#include "adapter/adapter.h"
#include "base/address.h"
#include "base/arguments.h"
#include "gguf/card.h"
#include "os/os.h"

#define LADDER "Q3_K_M,IQ4_XS,Q4_K_M,Q5_K_M,Q6_K,Q8_0"
/* The Hub takes files of up to 50 GB. */
#define SHARD_BYTES UINT64_C(49000000000)

/* In the order of the first files of `documents`. */
enum {
    CARD,
    CHECKSUMS,
    MODELFILE,
    CHART
};

static const char *const document_names[] = {WM_CARD_FILE, "SHA256SUMS", "Modelfile",
                                             WM_CHART_FILE};

/* ---- Before anything is written ---- */

/* As the Hub's and llama.cpp's tags have it. */
static const char *in_upper_case(wm_arena *arena, const char *mixes)
{
    char *copy = wm_arena_string(arena, mixes);
    for (char *at = copy; at && *at; at++) {
        *at = (char)(*at >= 'a' && *at <= 'z' ? *at - 'a' + 'A' : *at);
    }
    return copy;
}

static wm_status choose_types(const wm_release *self, wm_convert_options *converting)
{
    const wm_release_options *options = &self->options;
    REQUIRE(options->sizes || !options->size_count, "`sizes`", self->error);
    wm_size_limit *sizes = ARENA_ARRAY(self->arena, wm_size_limit, options->size_count);
    TRY_ALLOC(sizes, self->error);
    for (size_t i = 0; i < options->size_count; i++) {
        sizes[i] = options->sizes[i];
        TRY_ALLOC(!sizes[i].mix || (sizes[i].mix = in_upper_case(self->arena, sizes[i].mix)),
                  self->error);
    }
    converting->sizes = sizes;
    converting->size_count = options->size_count;
    if (options->quant || !options->size_count) {
        converting->quant = in_upper_case(self->arena, options->quant ? options->quant : LADDER);
        TRY_ALLOC(converting->quant, self->error);
    }
    return WM_STATUS_OK;
}

static const char *path_of(const wm_release *self, const char *folder, const char *prefix,
                           const char *suffix)
{
    const char *name = wm_arena_format(self->arena, "%s%s%s.gguf", prefix, self->name, suffix);
    return name ? wm_path_join(self->arena, folder, name) : NULL;
}

static wm_status make_request(wm_release *self, const char *folder)
{
    const wm_release_options *options = &self->options;
    wm_request *request = &self->conversion.request;
    *request = (wm_request){.model = self->model,
                            .path = path_of(self, folder, "", "-" WM_MIX_MARK),
                            .options = {.struct_size = sizeof request->options,
                                        .flags = options->flags,
                                        .text = options->text,
                                        .tokens = options->tokens,
                                        .memory_budget = options->memory_budget,
                                        .max_shard_bytes = options->max_shard_bytes
                                                               ? options->max_shard_bytes
                                                               : SHARD_BYTES,
                                        .progress = options->progress,
                                        .stage = options->stage,
                                        .progress_context = options->progress_context},
                            .may_lack_projector = true};
    TRY_ALLOC(request->path, self->error);
    if (!wm_format_has(&self->model->catalog, WM_FORMAT_GGUF_KEYS)) {
        request->options.mmproj = path_of(self, folder, "mmproj-", "");
        TRY_ALLOC(request->options.mmproj, self->error);
    }
    return choose_types(self, &request->options);
}

/* They are empty until the GGUFs are measured. A licence may ask that its text go along. */
static wm_status lay_out_documents(wm_release *self, const char *folder)
{
    static const char *const licences[] = {"LICENSE",    "LICENSE.md", "LICENSE.txt",  "NOTICE",
                                           "NOTICE.txt", "Notice",     "USE_POLICY.md"};
    wm_output *documents = self->conversion.documents = ARENA_NEW(self->arena, wm_output);
    TRY_ALLOC(documents, self->error);
    documents->path = wm_arena_string(self->arena, folder);
    documents->catalog = wm_catalog_draft(&self->model->catalog, self->arena);
    TRY_ALLOC(documents->path, self->error);
    for (size_t i = 0; i < COUNT_OF(document_names); i++) {
        TRY(wm_lay_out_text(wm_path_join(self->arena, folder, document_names[i]),
                            &(wm_builder){.arena = self->arena}, &documents->files, self->error));
    }
    bool has_folder = !wm_format_has(&self->model->catalog, WM_FORMAT_OWN_SETTINGS);
    for (size_t i = 0; has_folder && i < COUNT_OF(licences); i++) {
        TRY(wm_lay_out_copy(documents, &self->model->settings, licences[i], self->error));
    }
    return WM_STATUS_OK;
}

static wm_status add_rung(wm_release *self, const wm_output *output)
{
    const char *label = wm_path_name(output->path) + strlen(self->name) + 1;
    wm_rung rung = {output,
                    wm_path_name(output->files.items[0].path),
                    wm_arena_copy(self->arena, label, strlen(label) - strlen(".gguf")),
                    wm_output_bytes(&output->files),
                    wm_bits_per_weight(&output->catalog),
                    NULL};
    TRY_ALLOC(rung.label, self->error);
    size_t at = self->rung_count++;
    for (; at && self->rungs[at - 1].bytes > rung.bytes; at--) {
        self->rungs[at] = self->rungs[at - 1];
    }
    self->rungs[at] = rung;
    return WM_STATUS_OK;
}

static wm_status sort_outputs(wm_release *self)
{
    const wm_converting *conversion = &self->conversion;
    const char *projector = conversion->request.options.mmproj;
    self->rungs = ARENA_ARRAY(self->arena, wm_rung, conversion->request.variants.count);
    TRY_ALLOC(self->rungs, self->error);
    for (size_t i = 0; i < conversion->outputs.count; i++) {
        const wm_output *output = conversion->outputs.items[i];
        if (!output->is_companion) {
            TRY(add_rung(self, output));
        } else if (projector && strcmp(output->path, projector) == 0) {
            self->projector = wm_path_name(output->path);
        } else {
            self->has_drafters = true;
        }
    }
    return WM_STATUS_OK;
}

static bool writes(const wm_release *self, const char *name)
{
    const wm_outputs *outputs = &self->conversion.outputs;
    for (size_t i = 0; i < outputs->count; i++) {
        for (size_t j = 0; j < outputs->items[i]->files.count; j++) {
            if (strcmp(wm_path_name(outputs->items[i]->files.items[j].path), name) == 0) {
                return true;
            }
        }
    }
    return false;
}

static wm_status warn_of_gaps(wm_release *self, const char *folder)
{
    wm_report *report = self->conversion.report;
    wm_strings names = {0};
    wm_strings others = {0};
    TRY_ALLOC(wm_os_list(folder, self->arena, &names, NULL) != WM_ERR_MEMORY &&
                  wm_strings_sort(self->arena, &names),
              self->error);
    for (size_t i = 0; i < names.count; i++) {
        if (wm_ends_with(names.items[i], ".gguf") && !writes(self, names.items[i])) {
            TRY_ALLOC(VECTOR_PUSH(self->arena, &others, names.items[i]), self->error);
        }
    }
    if (others.count) {
        wm_report_diagnose(report, WM_CODE_FILES_STAY,
                           "%s has other GGUFs, which the card does not list, and an upload would "
                           "take along: %s",
                           folder, wm_format_names(&others, 4).text);
    }
    if (!wm_release_key(self, "general.license")) {
        wm_report_diagnose(report, WM_CODE_METADATA_LEFT_OUT,
                           "the model's card gives no licence, so the new one has none; add it "
                           "there before you upload");
    }
    return WM_STATUS_OK;
}

/* ---- The documents ---- */

static wm_status write_documents(wm_release *self)
{
    wm_output_files *files = &self->conversion.documents->files;
    wm_builder texts[COUNT_OF(document_names)];
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        texts[i] = (wm_builder){.arena = self->arena};
    }
    TRY(wm_write_checksums(self, &texts[CHECKSUMS]));
    TRY(wm_write_release_card(self, &texts[CARD]));
    wm_write_modelfile(self, &texts[MODELFILE]);
    if (self->rungs->score) {
        wm_write_chart(self, &texts[CHART]);
    }
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        TRY_ALLOC(!texts[i].failed, self->error);
        files->items[i].header = (wm_text){texts[i].items, texts[i].count};
        files->items[i].size = texts[i].count;
    }
    if (!self->rungs->score) {
        memmove(&files->items[CHART], &files->items[CHART + 1],
                (--files->count - CHART) * sizeof *files->items);
    }
    self->conversion.writer.total += wm_output_bytes(files);
    return wm_write_outputs(&self->conversion.writer, files, 1, self->error);
}

/* ---- The job ---- */

static wm_status report_release(wm_release *self, bool is_written)
{
    wm_converting *conversion = &self->conversion;
    wm_builder upload = {.arena = self->arena};
    wm_write_upload_command(self, conversion->documents->path, &upload);
    TRY_ALLOC(!upload.failed &&
                  VECTOR_PUSH(self->arena, &conversion->outputs, conversion->documents),
              self->error);
    wm_report_outputs(conversion->report, &conversion->outputs, is_written);
    wm_report_set(
        conversion->report, "recommended",
        wm_name_value(is_written ? self->recommended->output->files.items[0].path : NULL));
    wm_report_set(conversion->report, "upload", wm_name_value(upload.items));
    return WM_STATUS_OK;
}

static wm_status write_all(wm_release *self)
{
    TRY(wm_write_conversion(&self->conversion, self->error));
    TRY(wm_measure_release(self));
    TRY(write_documents(self));
    TRY(report_release(self, true));
    return wm_guard_commit(self->conversion.guard);
}

static wm_status check_arguments(const wm_release *self, const char *folder)
{
    const uint32_t known = WM_CONVERT_FORCE | WM_CONVERT_DRY_RUN | WM_CONVERT_CALIBRATE;
    REQUIRE(folder && *folder, "the output", self->error);
    TRY(wm_require_local(folder, "the output", self->error));
    if (self->options.flags & ~known) {
        return FAIL(self->error, WM_ERR_ARGUMENT, "unknown flag for a release");
    }
    if (!self->model->settings.location) {
        return FAIL(self->error, WM_ERR_INCOMPLETE,
                    "a model that was built in memory has no config. Write it beside one.");
    }
    if (self->model->catalog.is_merge) {
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "a merge has no card of its own, so its release would pass for that of its "
                    "first model. Convert it to a folder, give that a README.md, and release it.");
    }
    if (wm_ends_with(folder, ".gguf") || strstr(folder, WM_MIX_MARK)) {
        return FAIL(self->error, WM_ERR_ARGUMENT,
                    "a release is a folder, whose files it names itself, and '%s' names a GGUF. "
                    "Name a folder.",
                    folder);
    }
    return WM_STATUS_OK;
}

static wm_status release(wm_release *self, const char *folder, const wm_release_options *given)
{
    self->arena = wm_report_arena(self->conversion.report);
    TRY(wm_options_copy(&self->options, sizeof self->options, given, self->error));
    TRY(check_arguments(self, folder));
    TRY(wm_choose_release_name(self));
    TRY(make_request(self, folder));
    TRY(lay_out_documents(self, folder));
    TRY(wm_prepare_conversion(&self->conversion, self->error));
    TRY(sort_outputs(self));
    TRY(wm_find_parent(self));
    TRY(warn_of_gaps(self, folder));
    if (self->options.flags & WM_CONVERT_DRY_RUN) {
        wm_report_calibrating(&self->conversion.calibrating);
        return report_release(self, false);
    }
    wm_status status = write_all(self);
    wm_end_calibrating(&self->conversion.calibrating, status);
    return status;
}

wm_status wm_model_write_release(const wm_model *model, const char *folder,
                                 const wm_release_options *options, wm_report **report,
                                 wm_error *error)
{
    wm_release self = {.model = model, .error = error};
    wm_model *merged = NULL;
    wm_status status = WM_STATUS_OK;
    if (model && model->settings.location && wm_is_adapter(&model->catalog)) {
        status =
            wm_reword_error(wm_open_with_base(model, &merged, error), error, model->owner.wording);
        self.model = merged;
    }
    if (!status) {
        status = wm_report_start(self.model, &self.conversion.report, error);
    }
    if (!status && merged) {
        wm_report_repeat(self.conversion.report, merged->catalog.diagnostics.items,
                         merged->catalog.diagnostics.count);
    }
    if (!status) {
        status = release(&self, folder, options);
    }
    wm_model_release(merged);
    return wm_report_finish(self.conversion.report, status, report, error);
}
