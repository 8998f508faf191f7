/* The commands that a release shows: the one that made it, and the one that would upload it. */
#include "base/address.h"
#include "catalog/place.h"
#include "release/release.h"

#define PLAIN "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-/:@,+="

/* Double quotes are preferred, since Windows' shells take them too. A command stays on one line. */
static void add_word(wm_builder *text, wm_text word)
{
    bool is_plain = word.size > 0;
    bool expands = false;
    for (size_t i = 0; i < word.size; i++) {
        bool is_last = i + 1 == word.size;
        is_plain = is_plain && strchr(PLAIN, word.data[i]);
        expands = expands || strchr("\"$`!", word.data[i]) ||
                  (word.data[i] == '\\' && (is_last || word.data[i + 1] == '\\'));
    }
    const char *quote = is_plain ? "" : expands ? "'" : "\"";
    wm_builder_format(text, " %s%s", quote, word.size && *word.data == '-' ? "./" : "");
    for (size_t i = 0; i < word.size; i++) {
        if (expands && word.data[i] == '\'') {
            wm_builder_string(text, "'\\''");
        } else {
            wm_builder_add(text, (unsigned char)word.data[i] < ' ' ? "?" : &word.data[i], 1);
        }
    }
    wm_builder_string(text, quote);
}

static void add_option(wm_builder *text, const char *option, const char *value)
{
    if (value) {
        wm_builder_format(text, " %s", option);
        add_word(text, wm_text_of(value));
    }
}

static void add_number(wm_builder *text, const char *option, uint64_t number)
{
    if (number) {
        wm_builder_format(text, " %s %" PRIu64, option, number);
    }
}

/* By its address on the Hub, or else by the last part of its location. */
static void add_source(wm_builder *text, const char *given)
{
    wm_repository place;
    char *location = wm_arena_string(text->arena, given);
    if (!location) {
        text->failed = true;
        return;
    }
    wm_strip_secrets(location);
    if (wm_starts_with(location, "hf://")) {
        add_word(text, wm_text_of(location));
    } else if (wm_repository_at(location, &place)) {
        const char *id = wm_repository_id(text->arena, place);
        const char *address = id ? wm_arena_format(text->arena, "hf://%s", id) : NULL;
        text->failed |= !address;
        add_word(text, wm_text_of(address ? address : ""));
    } else {
        add_word(text, place.name.size ? place.name : wm_text_of("."));
    }
}

static void add_opening(wm_builder *text, const wm_settings *settings)
{
    const wm_open_options *options = &settings->options;
    add_source(text, settings->location);
    add_option(text, "--root", options->root);
    for (size_t i = 0; i < options->lora_count; i++) {
        wm_builder_string(text, " --lora");
        add_source(text, options->loras[i]);
        if (options->lora_scales[i] != 1) {
            wm_builder_format(text, " --lora-scale %s",
                              wm_format_decimal(options->lora_scales[i], 4).text);
        }
    }
    for (size_t i = 0; i < options->allow_count; i++) {
        add_option(text, "--allow", options->allow[i]);
    }
}

void wm_write_release_command(const wm_release *self, wm_builder *text)
{
    const wm_release_options *options = &self->options;
    wm_builder_string(text, "weightmap release");
    add_opening(text, &self->model->settings);
    wm_builder_format(text, " -o %s-GGUF --name %s --%s ", self->name, self->name,
                      options->size_count ? "size" : "quant");
    for (size_t i = 0; i < self->rung_count; i++) {
        wm_builder_format(text, "%s%s", i ? "," : "", self->rungs[i].label);
    }
    if (options->flags & WM_CONVERT_CALIBRATE) {
        wm_builder_string(text, " --calibrate");
        add_number(text, "--tokens",
                   self->conversion.calibrating.calibration
                       ? self->conversion.calibrating.calibration->forecast.tokens
                       : 0);
    }
    add_option(text, "--text", options->text ? wm_path_name(options->text) : NULL);
    add_number(text, "--max-shard-size", options->max_shard_bytes);
    add_option(text, "--repo", options->repository);
    add_option(text, "--base-model", options->base_model);
}

/* Without an owner, the Hub takes the user who is logged in. */
void wm_write_upload_command(const wm_release *self, const char *folder, wm_builder *text)
{
    const char *repository = self->options.repository;
    wm_builder_format(text, "hf upload %s%s", repository ? repository : self->name,
                      repository ? "" : "-GGUF");
    add_word(text, wm_text_of(folder));
    wm_builder_string(text, " .");
}
