/* The steps of wm_read_config. */
#ifndef WM_FAMILY_READING_H
#define WM_FAMILY_READING_H

#include "family/hooks.h"

#define WM_ARCHITECTURE_KEY "general.architecture"

/* The family whose tables are read. */
static inline const wm_family *wm_tables_of(const wm_config *self)
{
    return self->family ? self->family : &wm_unknown_family;
}

/* False at the end of a list, or without one. */
static inline bool wm_is_binding(const wm_binding *binding)
{
    return binding && (binding->setting || binding->key);
}

/* Whether a key is left to a trait other than this one. */
bool wm_is_replaced(const wm_config *self, const wm_trait *trait, const char *key);
/* The family's defaults and each trait's, and the first choice of each fixed setting. */
wm_status wm_gather_defaults(const wm_config *self, wm_members *defaults, wm_error *error);
bool wm_is_nullable(const wm_config *self, const char *name);
/* NULL if the setting has only its own name. */
const wm_setting_aliases *wm_aliases_of(const wm_config *self, const char *setting);
void wm_config_diagnose(wm_config *self, wm_code code, const char *format, ...) WM_PRINTF(3, 4);

/* Each of these three leaves the source as none if the model has no such thing. */
wm_status wm_read_config_json(wm_config *self, wm_error *error);
wm_status wm_read_params(wm_config *self, wm_error *error);
wm_status wm_read_gguf_keys(wm_config *self, wm_error *error);

/* Takes the family's settings from self->given. */
wm_status wm_take_settings(wm_config *self, wm_error *error);
/* The same for the RoPE settings, which come in three formats. */
wm_status wm_take_rope_settings(wm_config *self, wm_error *error);
/* Before the first setting: gives the hyper-parameters what holds for the whole family. */
void wm_start_hparams(wm_config *self);
/* Copies a value into the field of a binding. */
void wm_load_field(wm_config *self, const wm_binding *binding, const wm_value *value);
/* After the last setting: completes the hyper-parameters. */
void wm_read_hparams(wm_config *self);

/* Fails for a config whose architecture cannot be converted. */
wm_status wm_refuse_architecture(const wm_config *self, wm_error *error);
/* Reports the settings in the file that nothing has used. */
wm_status wm_account_for_settings(const wm_config *self, wm_catalog *draft, wm_error *error);

/* Puts the resolved settings under the family's usual names, and perhaps under the common ones too.
 * A null is kept only where it overrides a default. */
wm_status wm_put_settings(const wm_config *self, bool under_common_names, wm_members *members,
                          wm_error *error);

#endif
