/* modules.json lists the modules, each with its class and its folder:
 *
 *     [{"path": "", "type": "sentence_transformers.models.Transformer"},
 *      {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]
 */
#include "gguf/pooling.h"

#include "catalog/sidecar.h"
#include "family/roles.h"
#include "gguf/heads.h"

#define CONTAINER_ADVICE "--container-only keeps the weights as they are."

typedef struct reading {
    wm_config *config;
    wm_catalog *draft;
    const char *folder;
    wm_pooling *pooling;
    wm_error *error;
    size_t dense_count;
    size_t max_dense; /* how many Dense modules the architecture supports */
} reading;

/* Each mode has a name, and in older files a setting of its own. llama.cpp's come first, in its
 * order. */
static const struct {
    const char *name;
    const char *setting;
    wm_pooling pooling;
} modes[] = {
    {"mean", "pooling_mode_mean_tokens", WM_POOLING_MEAN},
    {"cls", "pooling_mode_cls_token", WM_POOLING_FIRST},
    {"lasttoken", "pooling_mode_lasttoken", WM_POOLING_LAST},
    {"max", "pooling_mode_max_tokens", WM_POOLING_NONE},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", WM_POOLING_NONE},
    {"weightedmean", "pooling_mode_weightedmean_tokens", WM_POOLING_NONE},
};

const char *wm_pooling_setting(wm_pooling pooling)
{
    return modes[pooling - WM_POOLING_MEAN].setting;
}

static wm_status read_settings(const reading *self, const char *name, const wm_value **settings)
{
    TRY_ALLOC(name, self->error);
    return wm_sidecar_settings(self->draft->settings, self->draft->arena, name, settings,
                               self->error);
}

/* WM_POOLING_NONE unless there is just one mode, and llama.cpp has it. */
static wm_pooling mode_in(const wm_value *settings)
{
    const wm_value *named = wm_value_find(settings, "pooling_mode");
    if (wm_value_type_of(named) == WM_VALUE_ARRAY && named->count == 1) {
        named = &named->as.items[0];
    }
    const char *name = wm_value_string(named);
    bool is_named = wm_value_type_of(named) != WM_VALUE_NULL;
    wm_pooling found = is_named ? WM_POOLING_NONE : WM_POOLING_MEAN;
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        if (is_named ? name && strcmp(name, modes[i].name) == 0
                     : wm_find_flag(settings, modes[i].setting, false)) {
            found = modes[i].pooling;
            count++;
        }
    }
    return count > 1 ? WM_POOLING_NONE : found;
}

static wm_status read_pooling(const reading *self, const char *path, bool is_listed)
{
    const wm_value *settings;
    TRY(read_settings(self, wm_path_join(self->draft->arena, path, "config.json"), &settings));
    if (!settings && is_listed) {
        return FAIL(self->error, WM_ERR_INCOMPLETE,
                    "the modules.json of %s names %.200s, which has no config.json. Download that "
                    "too, or remove modules.json to get a vector for each token.",
                    self->folder, path);
    }
    if (!settings) {
        return WM_STATUS_OK;
    }
    *self->pooling = mode_in(settings);
    if (!*self->pooling) {
        return wm_catalog_diagnose(
            self->draft, WM_CODE_OTHER_ANSWERS, self->error,
            "%s of %s has a pooling_mode other than one of mean, cls and lasttoken, "
            "which are all that llama.cpp has, so the output would give a vector for each token",
            path, self->folder);
    }
    if (wm_find_flag(settings, "include_prompt", true)) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        self->draft, WM_CODE_SLIGHT_DIFFERENCE, self->error,
        "%.200s of %s has include_prompt off, and llama.cpp pools a prompt's "
        "tokens with the text's",
        path, self->folder);
}

static wm_status read_dense(reading *self, const char *path)
{
    const wm_value *settings;
    TRY(read_settings(self, wm_path_join(self->draft->arena, path, "config.json"), &settings));
    const char *activation = wm_find_string(settings, "activation_function");
    bool is_linear = activation && wm_ends_with(activation, ".Identity") &&
                     !wm_find_flag(settings, "bias", true) &&
                     !wm_find_flag(settings, "use_residual", false);
    if (!is_linear || !*self->pooling || self->dense_count == self->max_dense) {
        return wm_catalog_diagnose(
            self->draft, WM_CODE_UNSUPPORTED_SETTING, self->error,
            "llama.cpp would not run the Dense module '%.200s' of %s, since it has only %s, "
            "after the pooling, with no bias and no activation. " CONTAINER_ADVICE,
            path, self->folder, self->max_dense == 1 ? "one" : "two");
    }
    return wm_add_dense_module(self->config, self->draft, path, self->dense_count++, self->error);
}

static wm_status read_scoring(const reading *self, const char *path)
{
    const wm_value *settings;
    TRY(read_settings(self, wm_path_join(self->draft->arena, path, "config.json"), &settings));
    return wm_score_by_tokens(self->config, self->draft, settings, self->error);
}

static wm_status read_module(reading *self, const wm_value *module)
{
    const char *path = wm_find_string(module, "path");
    const char *type = wm_find_string(module, "type");
    bool is_standard = type && wm_starts_with(type, "sentence_transformers.");
    const char *class = is_standard ? strrchr(type, '.') + 1 : "";
    /* llama.cpp's tools normalise by default. */
    if (strcmp(class, "Transformer") == 0 || strcmp(class, "Normalize") == 0 ||
        strcmp(class, "Dropout") == 0) {
        return WM_STATUS_OK;
    }
    if (path && wm_path_stays_inside(path)) {
        if (strcmp(class, "Pooling") == 0) {
            return read_pooling(self, path, true);
        }
        if (strcmp(class, "Dense") == 0 && self->max_dense) {
            return read_dense(self, path);
        }
        if (strcmp(class, "LogitScore") == 0 && self->config->family->reranker) {
            return read_scoring(self, path);
        }
    }
    return wm_catalog_diagnose(
        self->draft, WM_CODE_OTHER_ANSWERS, self->error,
        "the modules.json of %s has the module '%.200s' (%.200s), which llama.cpp would "
        "not run, so the embeddings would be wrong",
        self->folder, path ? path : "", type ? type : "of no type");
}

static wm_status note_prompt(const reading *self)
{
    const wm_value *settings;
    TRY(read_settings(self, "config_sentence_transformers.json", &settings));
    const char *name = wm_find_string(settings, "default_prompt_name");
    const char *prompt = name ? wm_find_string(wm_value_find(settings, "prompts"), name) : NULL;
    if (!prompt || !*prompt) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(self->draft, WM_CODE_PROMPT_NEEDED, self->error,
                               "the config_sentence_transformers.json of %s puts the prompt '%s' "
                               "before each text, which llama.cpp does not; put it there yourself",
                               self->folder, prompt);
}

wm_status wm_read_pooling(wm_config *config, wm_catalog *draft, wm_pooling *pooling,
                          wm_error *error)
{
    enum {
        MAX_MODULES = 256
    };
    const char *folder = draft->settings->folder;
    reading self = {config, draft, wm_path_or_dot(folder), pooling, error, 0, 0};
    self.max_dense += wm_rule_for(config->family, "2_Dense." WM_DENSE_WEIGHT) != NULL;
    self.max_dense += wm_rule_for(config->family, "3_Dense." WM_DENSE_WEIGHT) != NULL;
    const wm_value *modules;
    *pooling = WM_POOLING_NONE;
    TRY(wm_sidecar_json(draft->settings, draft->arena, "modules.json", &modules, error));
    if (!modules) {
        return read_pooling(&self, "1_Pooling", false);
    }
    if (modules->type != WM_VALUE_ARRAY || modules->count > MAX_MODULES) {
        return FAIL(error, WM_ERR_FORMAT,
                    "the modules.json of %s is no list of at most %d modules. Correct it.",
                    self.folder, MAX_MODULES);
    }
    for (size_t i = 0; i < modules->count; i++) {
        TRY(read_module(&self, &modules->as.items[i]));
    }
    if (self.dense_count == 1 && self.max_dense == 1) {
        TRY(wm_catalog_diagnose(
            draft, WM_CODE_NEWER_RUNTIME, error,
            "%s has a Dense module, which only a llama.cpp newer than b9222 runs", self.folder));
    } else if (self.dense_count == 1) {
        return wm_catalog_diagnose(
            draft, WM_CODE_UNSUPPORTED_SETTING, error,
            "%s has one Dense module, and llama.cpp needs two. " CONTAINER_ADVICE, self.folder);
    }
    return note_prompt(&self);
}
