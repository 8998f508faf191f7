/* What a tensor is for. */
#ifndef WM_FAMILY_ROLES_H
#define WM_FAMILY_ROLES_H

#include "family/names.h"

typedef enum wm_role {
    WM_ROLE_OTHER,
    WM_ROLE_EMBEDDING,
    WM_ROLE_ATTENTION,
    WM_ROLE_RECURRENT,
    WM_ROLE_FEED_FORWARD,
    WM_ROLE_EXPERT,
    WM_ROLE_ROUTER,
    WM_ROLE_NORM,
    WM_ROLE_HEAD,
    WM_ROLE_CONVOLUTION,
    WM_ROLE_COUNT
} wm_role;

/* What a matrix does within its role. */
typedef enum wm_matrix_kind {
    WM_MATRIX_OTHER,
    WM_MATRIX_TOKENS, /* the embedding of tokens */
    WM_MATRIX_QUERY,
    WM_MATRIX_KEY,
    WM_MATRIX_VALUE, /* alone, or fused with the others */
    WM_MATRIX_OUTPUT,
    WM_MATRIX_GATE,
    WM_MATRIX_UP,
    WM_MATRIX_DOWN,
    WM_MATRIX_LOGITS
} wm_matrix_kind;

typedef struct wm_purpose {
    wm_role role;
    wm_matrix_kind matrix_kind;
} wm_purpose;

extern const char *const wm_role_names[WM_ROLE_COUNT];

/* For one of llama.cpp's names. */
wm_purpose wm_standard_purpose(const char *name);
/* The first rule that has a tensor of that name as its source, or NULL. */
const wm_rule *wm_rule_for(const wm_family *family, const char *name);
/* The bare name in transformers of one of llama.cpp's weights outside the layers; "" if none. */
wm_short_name wm_source_name(const wm_family *family, const char *target);
/* Whether the source's rows are the layer's inputs. */
bool wm_rule_transposes(const wm_rule *rule);
/* By the rule for that name, or as one of llama.cpp's, or else as a guess from the name. The
 * family may be NULL. */
wm_role wm_role_of(const wm_family *family, const char *name);

#endif
