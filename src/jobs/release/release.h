/* A release is a folder that is ready to upload: a conversion's GGUFs, and documents on them. */
#ifndef WM_RELEASE_RELEASE_H
#define WM_RELEASE_RELEASE_H

#include "convert/convert.h"

#define WM_CHART_FILE "divergence.svg"

enum {
    WM_MEASURED_TOKENS = 2048
};

/* The most KL divergence that a recommended file should have. */
#define WM_ACCEPTED_DIVERGENCE 0.05

/* One GGUF of the ladder. */
typedef struct wm_rung {
    const wm_output *output;
    const char *file;  /* its first, without the folder */
    const char *label; /* its mix or size, as in that name */
    uint64_t bytes;
    double bits;           /* for each weight */
    const wm_value *score; /* a row of eval's report; or NULL */
} wm_rung;

typedef struct wm_release {
    wm_release_options options;
    const wm_model *model; /* with any adapter merged in */
    wm_arena *arena;
    wm_error *error;
    const char *name;   /* of letters, digits and ".-_" */
    const char *parent; /* the repository that the weights come from, or NULL */
    const char *relation;
    wm_converting conversion;
    wm_rung *rungs; /* from the smallest up */
    size_t rung_count;
    const wm_rung *recommended;
    const char *projector; /* its file's name, or NULL */
    bool has_drafters;
} wm_release;

static inline double wm_score_of(const wm_rung *rung, const char *key)
{
    return wm_value_float(wm_value_find(rung->score, key));
}

/* A key of the GGUFs, or NULL. */
static inline const wm_value *wm_release_key(const wm_release *self, const char *key)
{
    return wm_member_value(&self->rungs->output->catalog.metadata, key);
}

/* ---- origin.c ---- */

/* Opens the base that an adapter names, with the adapter merged in. */
wm_status wm_open_with_base(const wm_model *adapter, wm_model **merged, wm_error *error);
wm_status wm_choose_release_name(wm_release *self);
/* Sets `parent` and `relation`, once there are rungs. */
wm_status wm_find_parent(wm_release *self);

/* ---- commands.c. No path on this machine goes into the first. ---- */

void wm_write_release_command(const wm_release *self, wm_builder *text);
void wm_write_upload_command(const wm_release *self, const char *folder, wm_builder *text);

/* ---- measure.c ---- */

/* Sets the scores of rungs that are written, where the model can be run, and `recommended`. */
wm_status wm_measure_release(wm_release *self);

/* ---- The documents ---- */

wm_status wm_write_checksums(wm_release *self, wm_builder *text);
wm_status wm_write_release_card(const wm_release *self, wm_builder *text);
void wm_write_chart(const wm_release *self, wm_builder *text);
/* Also warns of what Ollama would get wrong. */
void wm_write_modelfile(const wm_release *self, wm_builder *text);

/* With a point, in every locale. */
typedef struct wm_decimal {
    char text[32];
} wm_decimal;
wm_decimal wm_format_decimal(double value, int places);

#endif
