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

bool wm_add_streams(wm_token_batch *self, wm_arena *arena, size_t first, size_t count)
{
    size_t end = self->sequences.count;
    size_t panels = self->panels.count - self->sequences.items[first].first_panel;
    self->streams = (wm_streams){count, panels};
    /* So that the tokens do not move while they are copied. */
    bool fits = VECTOR_RESERVE(arena, &self->tokens, (uint64_t)count * panels * WM_PANEL);
    for (size_t i = 0; fits && i < count * (end - first); i++) {
        wm_sequence own = self->sequences.items[first + i];
        fits = wm_add_sequence(self, arena, self->tokens.items + own.first_panel * WM_PANEL,
                               own.length);
    }
    return fits;
}
