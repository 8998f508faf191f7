/* What a trait's functions call. None returns an error: the config, the checker or the writer keeps
 * the first, so that those functions read straight down. */
#ifndef WM_FAMILY_HOOKS_H
#define WM_FAMILY_HOOKS_H

#include "family/config.h"

/* ---- Settings. Names are not copied. ---- */

/* Whether the family has it, even as null. */
bool wm_has_setting(const wm_config *self, const char *name);
/* What the model's config calls it. */
const char *wm_given_name(const wm_config *self, const char *setting);
/* NULL if it is absent or null. */
const wm_value *wm_get(const wm_config *self, const char *name);
/* False if it is absent or null. */
bool wm_get_flag(const wm_config *self, const char *name);
/* The fallback is for one that is absent or null. One of another type is rejected. */
uint32_t wm_get_count(wm_config *self, const char *name, uint32_t fallback);
double wm_get_real(wm_config *self, const char *name, double fallback);
bool wm_setting_is(const wm_config *self, const char *name, const char *text);
/* Whether it is a list that has the number. */
bool wm_setting_lists(const wm_config *self, const char *name, uint64_t number);

/* The field that is bound to the setting follows it. */
void wm_set(wm_config *self, const char *name, wm_value value);
/* These set one that is absent or null. A NULL pointer, or a size of zero, sets nothing. */
void wm_assume(wm_config *self, const char *name, const wm_value *value);
void wm_assume_size(wm_config *self, const char *name, uint64_t size);
void wm_assume_count(wm_config *self, const char *name, uint64_t count);
void wm_assume_real(wm_config *self, const char *name, double real);
void wm_assume_flag(wm_config *self, const char *name, bool flag);
void wm_assume_text(wm_config *self, const char *name, const char *text);
/* The same with a list for the caller to fill, an item for each layer. NULL if it is not set. */
wm_value *wm_assume_by_layer(wm_config *self, const char *name);

/* Makes the config unfit for any job that depends on every setting. */
void wm_config_fail(wm_config *self, wm_status status, const char *format, ...) WM_PRINTF(3, 4);
void wm_reject(wm_config *self, const char *name);
/* Fails with the config's problem, or else by blaming the setting. */
wm_status wm_fail_setting(const wm_config *self, const char *name, wm_error *error);

/* ---- Values, keys and tensors. `name` is for rejecting a value. ---- */

uint32_t wm_count_in(wm_config *self, const wm_value *value, const char *name);
double wm_real_in(wm_config *self, const wm_value *value, const char *name);
/* An item of a list. Any other value is its own item. */
const wm_value *wm_item_of(wm_config *self, const wm_value *value, size_t index, const char *name);
/* As wm_config_key, and counts the key as understood. */
const wm_value *wm_take_key(wm_config *self, const char *key);
uint32_t wm_key_count(wm_config *self, const char *key, uint32_t fallback);
/* That key's number for a layer, whether it has one for each or one for all. */
uint32_t wm_layer_key(wm_config *self, const char *key, uint32_t layer);
/* '#' in the name is any layer. */
bool wm_has_tensor(const wm_config *self, const char *name);
bool wm_layer_has_tensor(const wm_config *self, const char *name, uint32_t layer);
/* Zero if there is no such tensor. */
uint64_t wm_rows_of(const wm_config *self, const char *name);

/* By transformers' name, which may be NULL. */
wm_activation wm_activation_named(const char *name);

static inline uint32_t wm_quotient(uint64_t size, uint64_t divisor)
{
    return divisor ? (uint32_t)(size / divisor) : 0;
}

/* Zero, which no size may be, if it is too large. */
static inline uint32_t wm_size_product(uint32_t a, uint32_t b)
{
    return (uint64_t)a * b <= UINT32_MAX ? a * b : 0;
}

/* The same for a real that is rounded down, as by Python's int(). */
static inline uint32_t wm_whole_size(double size)
{
    return size >= 0 && size < UINT32_MAX ? (uint32_t)(size + 0.0001) : 0;
}

static inline bool wm_divides(uint64_t divisor, uint64_t size)
{
    return divisor && size % divisor == 0;
}

static inline const wm_layer_hparams *wm_layer_at(const wm_hparams *hp, uint32_t number)
{
    return hp->layers ? &hp->layers[number] : &hp->usual;
}

/* As head_dim will be, for use before it is derived. */
static inline uint32_t wm_head_dim(const wm_hparams *hp)
{
    return hp->usual.head_dim ? hp->usual.head_dim : wm_quotient(hp->hidden_size, hp->head_count);
}

/* ---- Checks. A message follows the config's name. ---- */

struct wm_checker {
    wm_config *config;
    wm_catalog *draft;
    wm_error *error;
    wm_status status;
    struct {
        uint32_t tokens;
        const char *reason;
    } limits[4];
    size_t limit_count;
};

/* Gives the diagnostic unless the condition holds. */
void wm_require(wm_checker *self, bool holds, wm_code code, const char *format, ...)
    WM_PRINTF(4, 5);
/* The same where the GGUF records the setting, and only llama.cpp departs from it. */
void wm_require_to_run(wm_checker *self, bool holds, wm_code code, const char *format, ...)
    WM_PRINTF(4, 5);
/* llama.cpp matches transformers only up to so many tokens. */
void wm_limit_context(wm_checker *self, uint32_t tokens, const char *reason);
/* A setting as JSON, for a message. */
const char *wm_show(wm_checker *self, const char *name);

/* ---- GGUF keys, after the architecture's name ---- */

struct wm_key_writer {
    const wm_config *config;
    const wm_trait *trait;
    wm_members *members;
    wm_error *error;
    wm_status status;
};

/* A size or a real must be above zero. */
void wm_put_size(wm_key_writer *self, const char *key, uint64_t size);
void wm_put_count(wm_key_writer *self, const char *key, uint64_t count);
void wm_put_real(wm_key_writer *self, const char *key, double real);
void wm_put_negative(wm_key_writer *self, const char *key, double real);
void wm_put_flag(wm_key_writer *self, const char *key, bool flag);
void wm_put_text(wm_key_writer *self, const char *key, const char *text);
/* The items are copied. Strings have WM_DTYPE_UNKNOWN. */
void wm_put_list(wm_key_writer *self, const char *key, wm_dtype dtype, const wm_value *items,
                 size_t count);
void wm_put_reals(wm_key_writer *self, const char *key, const double *reals, size_t count);
/* For the first `layers`. The next three are for all blocks. */
void wm_put_flags(wm_key_writer *self, const char *key, uint32_t layers, wm_condition holds);
void wm_put_layer_flags(wm_key_writer *self, const char *key, wm_condition holds);
void wm_put_layer_reals(wm_key_writer *self, const char *key, double real);
void wm_put_layer_counts(wm_key_writer *self, const char *key,
                         uint32_t (*count)(const wm_scope *at));

#endif
