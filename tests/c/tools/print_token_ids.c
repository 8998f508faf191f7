/* print_token_ids MODEL FILE
 *
 * The file has texts, each ended by the byte 0xFF. Prints the model's first token, and then a line
 * of ids for each text. */
#include <stdio.h>

#include "gguf/translate.h"

static wm_status print_ids(const wm_encoder *encoder, wm_text text, wm_arena *arena,
                           wm_error *error)
{
    wm_token_ids ids = {0};
    TRY(wm_encode_text(encoder, text, arena, &ids, error));
    for (size_t i = 0; i < ids.count; i++) {
        printf("%" PRId32 " ", ids.items[i]);
    }
    printf("\n");
    return WM_STATUS_OK;
}

static wm_status print_all(const wm_model *model, const char *path, wm_arena *arena,
                           wm_error *error)
{
    const wm_encoder *encoder;
    wm_source *source;
    wm_text texts;
    TRY(wm_model_encoder(model, arena, &encoder, error));
    TRY(wm_file_source(arena, path, &source, error));
    TRY(wm_source_bytes(source, arena, source->size, &texts, error));
    printf("%" PRId32 "\n", wm_encoder_first_token(encoder));
    for (size_t start = 0, end = 0; end < texts.size; end++) {
        if (texts.data[end] == '\xFF') {
            TRY(print_ids(encoder, (wm_text){texts.data + start, end - start}, arena, error));
            start = end + 1;
        }
    }
    return WM_STATUS_OK;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        return 2;
    }
    wm_error error;
    wm_arena arena = {0};
    wm_model *model = NULL;
    wm_status status = wm_model_open(argv[1], NULL, &model, &error);
    if (!status) {
        status = print_all(model, argv[2], &arena, &error);
    }
    if (status) {
        (void)fprintf(stderr, "%s\n", error.message);
    }
    wm_arena_free(&arena);
    wm_model_release(model);
    return status ? 3 : 0;
}
