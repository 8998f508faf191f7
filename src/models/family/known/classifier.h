/* For the families that have a sequence classification head. */
#ifndef WM_FAMILY_KNOWN_CLASSIFIER_H
#define WM_FAMILY_KNOWN_CLASSIFIER_H

#include "family/known/common.h"

extern const wm_trait wm_classifier;
bool wm_has_labels(const wm_scope *at);

#define LABELS_SHAPE "num_labels, hidden_size"

#endif
