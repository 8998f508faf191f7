/* The order of execution of a model's modules, inferred from their names. */
#ifndef WM_CATALOG_ORDER_H
#define WM_CATALOG_ORDER_H

#include "base/text.h"

/* What runs earlier has a lower rank. Ranks of stacks and of tensors can be compared. */
uint64_t wm_stack_rank(const char *stack);
/* For a tensor outside the layers. One whose name indicates no stage comes after its stack. */
uint64_t wm_non_layer_rank(const char *name);
/* Whether some segment of the name indicates a stage. */
bool wm_name_has_stage(const char *name);
/* False for a tower, an encoder and the like, which feed another stack. */
bool wm_stack_decodes(const char *stack);

#endif
