/* Lays sequences out in panels. */
#include "eval/batch.h"

bool wm_add_sequence(wm_token_batch *self, wm_arena *arena, const int32_t *tokens, size_t length)
{
    bool fits = VECTOR_PUSH(arena, &self->sequences, (wm_sequence){self->panels.count, length});
    for (size_t i = 0; fits && (i < length || i % WM_PANEL); i++) {
        fits = VECTOR_PUSH(arena, &self->tokens, i < length ? tokens[i] : 0) &&
               (i % WM_PANEL || VECTOR_PUSH(arena, &self->panels, self->sequences.count - 1));
    }
    return fits;
}
