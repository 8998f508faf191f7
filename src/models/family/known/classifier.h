/* For the families that have a sequence classification head. */
#ifndef WM_FAMILY_KNOWN_CLASSIFIER_H
#define WM_FAMILY_KNOWN_CLASSIFIER_H

#include "family/known/common.h"

/* It defines $labels, a list of names, where the model has such a head. */
extern const wm_trait wm_classifier;

#define WHOLE_HEADS                                              \
    {"hidden_size % num_attention_heads == 0", WM_CODE_UNSUPPORTED_SETTING, \
     "has {num_attention_heads} heads, which do not divide its hidden_size of {hidden_size}"}

#define LABELS_SHAPE "length($labels), hidden_size"
#define SQUARE "hidden_size, hidden_size"

#endif
