/* Merges an adapter into a diffusion model. Both are made of names, since those are the syntax. */
#include <stdio.h>
#include <unistd.h>

#include "catalog/model.h"
#include "fuzz.h"

enum {
    MOST_TENSORS = 24,
    WIDTH = 6
};

/* A line is a tensor's name, or if it begins with a brace the adapter's config. A name that ends in
 * "alpha" is a scalar's, and in "bias" a vector's. */
static bool save_names(wm_arena *arena, char *lines, const char *path)
{
    static const float zeros[WIDTH * WIDTH];
    static const int64_t shape[] = {WIDTH, WIDTH};
    wm_tensor_data tensors[MOST_TENSORS];
    wm_pair config = {"lora_adapter_metadata", NULL};
    size_t count = 0;
    for (char *line; count < MOST_TENSORS && (line = strsep(&lines, "\n"));) {
        uint32_t rank = wm_ends_with(line, "alpha") ? 0 : wm_ends_with(line, "bias") ? 1 : 2;
        if (*line == '{') {
            config.value = line;
        } else {
            tensors[count++] = (wm_tensor_data){line, WM_DTYPE_F32, rank, shape, zeros, NULL, NULL};
        }
    }
    wm_model *model;
    return !wm_model_from_tensors(tensors, count, &model, NULL) && wm_model_defer(arena, model) &&
           !wm_model_save(model, &(wm_destination){.path = path, .replace = true}, &config,
                          config.value != NULL, NULL, NULL);
}

void merge_into_denoiser(wm_text names)
{
    wm_arena arena = {0};
    const char *base =
        wm_arena_format(&arena, P_tmpdir "/weightmap-fuzz-%d.safetensors", (int)getpid());
    const char *adapter = wm_arena_format(&arena, "%s.lora", base);
    char *lines = wm_arena_copy(&arena, names.data, names.size);
    wm_open_options options = {.struct_size = sizeof options, .loras = &adapter, .lora_count = 1};
    wm_model *model;
    if (strlen(lines) < names.size && save_names(&arena, lines + strlen(lines) + 1, adapter) &&
        save_names(&arena, lines, base) && !wm_model_open(base, &options, &model, NULL)) {
        wm_model_hash(model, NULL, NULL, NULL);
        wm_model_release(model);
    }
    unlink(base);
    unlink(adapter);
    wm_arena_free(&arena);
}
