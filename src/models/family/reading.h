/* The steps of wm_read_config. */
#ifndef WM_FAMILY_READING_H
#define WM_FAMILY_READING_H

#include "family/config.h"

/* The family whose tables are read. */
static inline const wm_family *wm_tables_of(const wm_config *self)
{
    return self->family ? self->family : &wm_unknown_family;
}

/* Whether the family has it, even as null. */
bool wm_has_setting(const wm_config *self, const char *name);
/* The family's defaults and each trait's, and the first choice of each fixed setting. */
wm_status wm_gather_defaults(const wm_config *self, wm_members *defaults, wm_error *error);
/* Whether a formula gives the setting where a config has null. */
bool wm_is_derived(const wm_config *self, const char *name);
/* NULL if the setting has only its own name. */
const wm_setting_aliases *wm_aliases_of(const wm_config *self, const char *setting);
/* What the model's config calls a setting. */
const char *wm_given_name(const wm_config *self, const char *setting);
wm_status wm_apply_definitions(wm_config *self, const wm_definition *definitions, wm_error *error);
/* Stores a config's error in self->problem for the jobs that need it. Returns other errors. */
wm_status wm_defer_problem(wm_config *self, wm_status status, const wm_error *problem,
                           wm_error *error);
wm_status wm_config_diagnose(wm_config *self, wm_code code, wm_error *error, const char *format,
                             ...) WM_PRINTF(4, 5);

/* Each of these three leaves the source as none if the model has no such thing. */
wm_status wm_read_config_json(wm_config *self, wm_error *error);
wm_status wm_read_params(wm_config *self, wm_error *error);
wm_status wm_read_gguf_keys(wm_config *self, wm_error *error);

/* Takes the family's settings from self->given. */
wm_status wm_take_settings(wm_config *self, wm_error *error);
/* The same for the RoPE settings, which come in three formats. */
wm_status wm_take_rope_settings(wm_config *self, wm_error *error);
/* Reports the settings in the file that nothing has used. */
wm_status wm_account_for_settings(const wm_config *self, wm_catalog *draft, wm_error *error);

#endif
