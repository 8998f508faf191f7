/* Finds a model's projector, and reads its settings as transformers would. */
#include "family/projector.h"

#include "catalog/sidecar.h"
#include "family/reading.h"

#define IMAGES_FILE "preprocessor_config.json"
#define PROCESSOR_FILE "processor_config.json"

#define PROJECTOR(row) extern const wm_projector row;
#include "family/known/projectors.inc"
#undef PROJECTOR

const wm_projector *const wm_projectors[] = {
#define PROJECTOR(row) &(row),
#include "family/known/projectors.inc"
    NULL};

const wm_projector *wm_find_projector(const wm_config *text)
{
    if (text->source != WM_CONFIG_JSON || !text->name) {
        return NULL;
    }
    const wm_projector *const *projector = wm_projectors;
    while (*projector && !wm_globs_match((*projector)->wrappers, text->name)) {
        projector++;
    }
    return *projector;
}

/* ---- Where the settings are ---- */

static wm_status place_section(wm_config *section, const char *file, const wm_value *given,
                               wm_error *error)
{
    static const wm_value empty = {.type = WM_VALUE_OBJECT};
    section->file = wm_path_join(section->arena, section->catalog->settings->folder, file);
    TRY_ALLOC(section->file, error);
    section->given = section->whole = wm_value_type_of(given) ? given : &empty;
    if (section->given->type != WM_VALUE_OBJECT) {
        return FAIL(error, WM_ERR_FORMAT,
                    "%s has something other than an object for the settings of %s. Correct it.",
                    section->file, section->family->model_type);
    }
    return WM_STATUS_OK;
}

static wm_status add_members(wm_arena *arena, const char *prefix, const wm_value *object,
                             wm_members *members, wm_error *error)
{
    for (size_t i = 0; i < object->count; i++) {
        wm_member member = object->as.members[i];
        member.key = wm_arena_format(arena, "%s.%s", prefix, member.key);
        TRY_ALLOC(member.key && VECTOR_PUSH(arena, members, member), error);
    }
    return WM_STATUS_OK;
}

static wm_status give_members(wm_config *section, const wm_members *members, wm_error *error)
{
    wm_value object = wm_object_value(members);
    section->given = section->whole = wm_arena_copy(section->arena, &object, sizeof object);
    TRY_ALLOC(section->given, error);
    return WM_STATUS_OK;
}

/* Skips the text model's settings, which may be at the top level too, and are checked elsewhere. */
static wm_status place_wrapper(wm_config *section, const wm_config *text, wm_error *error)
{
    wm_members own = {0};
    wm_members defaults = {0};
    TRY(wm_gather_defaults(section, &defaults, error));
    for (size_t i = 0; i < text->whole->count; i++) {
        const wm_member *member = &text->whole->as.members[i];
        bool is_texts = text->given == text->whole || wm_has_setting(text, member->key) ||
                        wm_starts_with(member->key, "rope_");
        if (wm_find_member(&defaults, member->key) || !is_texts) {
            TRY_ALLOC(VECTOR_PUSH(section->arena, &own, *member), error);
        }
    }
    section->file = text->file;
    return give_members(section, &own, error);
}

static wm_status flatten(wm_config *section, wm_error *error)
{
    wm_members flat = {0};
    for (size_t i = 0; i < section->given->count; i++) {
        const wm_member *member = &section->given->as.members[i];
        if (member->value.type == WM_VALUE_OBJECT) {
            TRY(add_members(section->arena, member->key, &member->value, &flat, error));
        } else {
            TRY_ALLOC(VECTOR_PUSH(section->arena, &flat, *member), error);
        }
    }
    return give_members(section, &flat, error);
}

/* transformers 5 saves the image processor inside the processor, and looks there first. */
static wm_status place_processors(wm_config *sections, wm_error *error)
{
    wm_config *images = &sections[WM_SECTION_IMAGES];
    const wm_settings *place = images->catalog->settings;
    const char *file = PROCESSOR_FILE;
    const wm_value *processor;
    TRY(wm_sidecar_settings(place, images->arena, file, &processor, error));
    TRY(place_section(&sections[WM_SECTION_PROCESSOR], file, processor, error));
    const wm_value *given = wm_value_find(processor, "image_processor");
    if (!wm_value_type_of(given)) {
        file = IMAGES_FILE;
        TRY(wm_sidecar_settings(place, images->arena, file, &given, error));
    }
    if (!given) {
        return FAIL(error, WM_ERR_INCOMPLETE,
                    "%s has no " IMAGES_FILE " beside it, and no image_processor in a "
                    "" PROCESSOR_FILE ", so nothing says how its pictures are prepared. Copy that "
                    "file from the model that this one was made from, or leave out --mmproj.",
                    sections[WM_SECTION_TOWER].file);
    }
    TRY(place_section(images, file, given, error));
    return flatten(images, error);
}

/* ---- Reading ---- */

wm_status wm_read_projector_config(wm_projector_config *self, const wm_projector *projector,
                                   const wm_config *text, wm_catalog *draft, wm_error *error)
{
    self->from_text = *projector->hparams;
    self->from_text.vision.text_size = text->hparams.hidden_size;
    self->from_text.vision.text_norm_eps = text->hparams.norm_eps;
    wm_config *sections = self->sections;
    for (size_t i = 0; i < WM_SECTION_COUNT; i++) {
        self->rows[i] = (wm_family){.model_type = projector->name,
                                    .gguf_name = "clip",
                                    .flags = WM_FAMILY_PROJECTOR,
                                    .defaults = i == WM_SECTION_TOWER ? projector->defaults : NULL,
                                    .traits = projector->traits[i],
                                    .parts = projector->parts,
                                    .buffers = projector->buffers};
        sections[i] = (wm_config){.arena = draft->arena,
                                  .catalog = draft,
                                  .source = WM_CONFIG_JSON,
                                  .family = &self->rows[i]};
    }
    TRY(place_wrapper(&sections[WM_SECTION_WRAPPER], text, error));
    TRY(place_section(&sections[WM_SECTION_TOWER], "config.json",
                      wm_value_find(text->whole, "vision_config"), error));
    TRY(place_processors(sections, error));

    for (size_t i = 0; i < WM_SECTION_COUNT; i++) {
        self->rows[i].hparams = i ? &sections[i - 1].hparams : &self->from_text;
        TRY(wm_take_settings(&sections[i], error));
        wm_read_hparams(&sections[i]);
        TRY(wm_check_config(&sections[i], draft, error));
    }
    return WM_STATUS_OK;
}
