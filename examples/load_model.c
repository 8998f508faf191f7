/* Loads a whole model into one buffer with a single batched call, and optionally writes the
 * tensors' bytes to a file, in natural order.
 *
 *     load_model SRC [DUMP]
 */
#include <stdio.h>
#include <stdlib.h>

#include "weightmap.h"

static void require(bool condition, const char *problem)
{
    if (!condition) {
        fprintf(stderr, "load_model: %s\n", problem);
        exit(1);
    }
}

int main(int argc, char **argv)
{
    require(argc == 2 || argc == 3, "usage: load_model SRC [DUMP]");
    wm_model *model;
    wm_error error;
    require(!wm_model_open(argv[1], NULL, &model, &error), error.message);

    size_t count = wm_model_tensor_count(model);
    const wm_tensor **tensors = calloc(count + 1, sizeof(const wm_tensor *));
    wm_read_request *requests = calloc(count + 1, sizeof *requests);
    require(tensors && requests, "out of memory");
    require(!wm_model_select(model, NULL, 0, tensors, &count, &error), error.message);

    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        total += (size_t)wm_tensor_bytes(tensors[i]);
    }
    char *weights = wm_buffer_alloc(total);
    require(weights, "out of memory");
    for (size_t i = 0, at = 0; i < count; at += requests[i++].size) {
        requests[i] =
            (wm_read_request){tensors[i], weights + at, (size_t)wm_tensor_bytes(tensors[i])};
    }
    require(!wm_read_batch(requests, count, NULL, &error), error.message);
    fprintf(stderr, "loaded %zu tensors, %zu bytes\n", count, total);

    if (argc == 3) {
        FILE *dump = fopen(argv[2], "wb");
        require(dump && fwrite(weights, 1, total, dump) == total && fclose(dump) == 0,
                "cannot write the dump");
    }
    wm_buffer_free(weights, total);
    free(requests);
    free(tensors);
    wm_model_release(model);
    return 0;
}
