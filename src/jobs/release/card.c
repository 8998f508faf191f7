/* A release's README.md. The source's own text goes only into the front matter, as JSON. */
#include <math.h>
#include <stdio.h>

#include "release/release.h"
#include "syntax/json_write.h"

wm_decimal wm_format_decimal(double value, int places)
{
    wm_decimal made = {"-"};
    double scale = pow(10, places);
    double units = round(fabs(value) * scale);
    if (units < 1e15) {
        snprintf(made.text, sizeof made.text, "%s%.0f.%0*.0f", value < 0 && units > 0 ? "-" : "",
                 floor(units / scale), places, fmod(units, scale));
    }
    return made;
}

/* ---- Front matter. JSON's strings and lists are YAML too. ---- */

static wm_status add_field(const wm_release *self, wm_builder *text, const char *field,
                           const wm_value *value)
{
    if (!wm_value_type_of(value)) {
        return WM_STATUS_OK;
    }
    wm_builder_format(text, "%s: ", field);
    TRY(wm_json_write(text, value, false, self->error));
    wm_builder_string(text, "\n");
    return WM_STATUS_OK;
}

/* A merged model may have two, which its key joins with a comma. */
static void add_licences(wm_builder *text, const char *licences)
{
    bool is_list = strchr(licences, ',');
    wm_builder_string(text, is_list ? "license: [" : "license: ");
    for (const char *at = licences; at;) {
        size_t size = strcspn(at, ",");
        wm_json_write_string(text, (wm_text){at, size});
        at = at[size] ? at + size + 1 : NULL;
        wm_builder_string(text, at ? ", " : is_list ? "]\n" : "\n");
    }
}

static wm_status add_front_matter(const wm_release *self, wm_builder *text)
{
    const char *licences = wm_value_string(wm_release_key(self, "general.license"));
    wm_builder_string(text, "---\n");
    if (self->parent) {
        wm_builder_format(text, "base_model: \"%s\"\nbase_model_relation: %s\n", self->parent,
                          self->relation);
    }
    if (licences && *licences) {
        add_licences(text, licences);
    }
    TRY(add_field(self, text, "license_name", wm_release_key(self, "general.license.name")));
    TRY(add_field(self, text, "license_link", wm_release_key(self, "general.license.link")));
    TRY(add_field(self, text, "language", wm_release_key(self, "general.languages")));
    if (self->projector || self->rungs->score) {
        wm_builder_format(text, "pipeline_tag: %s\n",
                          self->projector ? "image-text-to-text" : "text-generation");
    }
    wm_builder_string(text, "library_name: gguf\ntags: [\"gguf\", \"weightmap\"]\n---\n\n");
    return WM_STATUS_OK;
}

/* ---- The text ---- */

static void add_recommendation(const wm_release *self, wm_builder *text)
{
    const wm_rung *best = self->recommended;
    wm_builder_format(text, "**Take `%s`** (%s)", best->file, wm_format_size(best->bytes).text);
    if (self->rung_count == 1) {
        wm_builder_string(text, ".\n\n");
    } else if (!best->score) {
        wm_builder_string(text, ", the usual choice.\n\n");
    } else if (wm_score_of(best, "kl_divergence") <= WM_ACCEPTED_DIVERGENCE) {
        wm_builder_format(text, ". It is the smallest with a divergence of at most %s.\n\n",
                          wm_format_decimal(WM_ACCEPTED_DIVERGENCE, 2).text);
    } else {
        wm_builder_string(text, ". It has the least divergence.\n\n");
    }
}

static void add_table(const wm_release *self, wm_builder *text)
{
    bool is_measured = self->rungs->score;
    wm_builder_format(text, "| File | Size | Bits per weight |%s\n|---|--:|--:|%s\n",
                      is_measured ? " KL divergence | Same top token |" : "",
                      is_measured ? "--:|--:|" : "");
    for (const wm_rung *rung = self->rungs; rung < self->rungs + self->rung_count; rung++) {
        wm_builder_format(text, "| [`%s`](%s) | %s | %s |", rung->file, rung->file,
                          wm_format_size(rung->bytes).text, wm_format_decimal(rung->bits, 2).text);
        if (is_measured) {
            wm_builder_format(text, " %s \xC2\xB1 %s | %s%% |",
                              wm_format_decimal(wm_score_of(rung, "kl_divergence"), 5).text,
                              wm_format_decimal(wm_score_of(rung, "kl_error"), 5).text,
                              wm_format_decimal(100 * wm_score_of(rung, "top1_agreement"), 1).text);
        }
        wm_builder_string(text, "\n");
    }
    if (!is_measured) {
        wm_builder_string(text, "\nTheir divergence from the original was not measured.\n\n");
        return;
    }
    wm_builder_format(
        text,
        "\n![Each file's divergence against its size](" WM_CHART_FILE ")\n\n"
        "The KL divergence says how far a file's predictions stray from the original's, and less "
        "is better. It is the mean over %" PRIu64 " tokens of weightmap's built-in text, with its "
        "standard error. No file was calibrated on that text. It measures the weights: a runtime "
        "also rounds activations.\n\n",
        wm_value_uint(wm_value_find(self->rungs->score, "token_count")));
}

static void add_usage(const wm_release *self, wm_builder *text)
{
    const wm_rung *best = self->recommended;
    const char *repository = self->options.repository;
    wm_builder_string(text, "## Running it\n\n```sh\n");
    if (repository) {
        wm_builder_format(text, "llama-server -hf %s:%s\nollama run hf.co/%s:%s\n", repository,
                          best->label, repository, best->file);
    } else {
        wm_builder_format(text, "llama-server -m %s%s%s\nollama create my-model -f Modelfile\n",
                          best->file, self->projector ? " --mmproj " : "",
                          self->projector ? self->projector : "");
    }
    wm_builder_string(text, "```\n\n");
    if (self->projector) {
        wm_builder_format(text, "`%s` is the projector for pictures, and serves every file.\n\n",
                          self->projector);
    }
    if (self->has_drafters) {
        wm_builder_string(text,
                          "Each `mtp-` file drafts tokens for the file of the same name, if "
                          "llama-server is given it as `-md`, and `--spec-type draft-mtp`.\n\n");
    }
}

wm_status wm_write_release_card(const wm_release *self, wm_builder *text)
{
    TRY(add_front_matter(self, text));
    wm_builder_format(text, "# `%s` as GGUF\n\n", self->name);
    if (self->parent) {
        wm_builder_format(text, "Quantised from [`%s`](https://huggingface.co/%s)%s.\n\n",
                          self->parent, self->parent,
                          strcmp(self->relation, "finetune") == 0 ? ", with an adapter merged in"
                                                                  : "");
    }
    add_recommendation(self, text);
    add_table(self, text);
    add_usage(self, text);
    wm_builder_format(text, "## How it was made\n\nWith weightmap %s:\n\n```sh\n", wm_version());
    wm_write_release_command(self, text);
    wm_builder_string(text,
                      "\n```\n\n`sha256sum -c --ignore-missing SHA256SUMS` checks a download.\n");
    return WM_STATUS_OK;
}
