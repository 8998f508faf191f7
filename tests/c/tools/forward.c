/* forward MODEL SEQUENCE... writes each token's logits, or an encoder's hidden states, as floats. A
 * sequence is token ids with commas between. */
#include <stdio.h>
#include <stdlib.h>

#include "eval/network.h"

static wm_status read_sequence(wm_token_batch *batch, wm_arena *arena, const char *text,
                               wm_error *error)
{
    VECTOR(int32_t) ids = {0};
    for (uint64_t id; wm_parse_digits(&text, &id); text += *text == ',') {
        TRY_ALLOC(VECTOR_PUSH(arena, &ids, (int32_t)id), error);
    }
    TRY_ALLOC(wm_add_sequence(batch, arena, ids.items, ids.count), error);
    return WM_STATUS_OK;
}

static wm_status run(const wm_model *model, char **sequences, wm_arena *arena, wm_error *error)
{
    static wm_network network;
    wm_token_batch batch = {0};
    wm_activations out;
    for (; *sequences; sequences++) {
        TRY(read_sequence(&batch, arena, *sequences, error));
    }
    TRY(wm_open_network(&network, model, arena, error));
    TRY(wm_forward(&network, &batch, arena, &out, error));
    if (network.has_head) {
        wm_activations hidden = out;
        size_t width = network.config.hparams.vocab_size;
        TRY_ALLOC(wm_allocate_activations(arena, hidden.panels, width, &out), error);
        TRY(wm_compute_logits(&network, &batch, hidden, 0, out, error));
    }
    for (size_t token = 0; token < batch.tokens.count; token++) {
        size_t length = wm_sequence_at(&batch, token / WM_PANEL).length;
        for (size_t i = 0; wm_position_of(&batch, token) < length && i < out.width; i++) {
            fwrite(wm_at(out, token, i), sizeof(float), 1, stdout);
        }
    }
    return WM_STATUS_OK;
}

int main(int argc, char **argv)
{
    wm_model *model = NULL;
    wm_arena arena = {0};
    wm_error error = {WM_ERR_ARGUMENT, "usage: forward MODEL SEQUENCE..."};
    bool has_failed = argc < 3 || wm_model_open(argv[1], NULL, &model, &error) ||
                      run(model, argv + 2, &arena, &error);
    if (has_failed) {
        fprintf(stderr, "%s\n", error.message);
    }
    wm_arena_free(&arena);
    wm_model_release(model);
    return has_failed;
}
