/* Writes a tensor that is never in memory as a whole, and reads its last row back.
 *
 *     write_model OUT.safetensors
 */
#include <stdio.h>

#include "weightmap.h"

enum {
    ROWS = 4096,
    COLUMNS = 1024
};

/* Each byte is the low byte of its row's number. */
static bool produce(void *context, uint64_t offset, void *buffer, size_t size)
{
    (void)context;
    for (size_t i = 0; i < size; i++) {
        ((unsigned char *)buffer)[i] = (unsigned char)((offset + i) / COLUMNS);
    }
    return true;
}

static wm_status write_model(const char *path, wm_error *error)
{
    wm_tensor_data tensor = {.name = "rows",
                             .dtype = WM_DTYPE_U8,
                             .rank = 2,
                             .shape = (int64_t[]){ROWS, COLUMNS},
                             .produce = produce};
    wm_destination to = {.path = path, .replace = true};
    wm_model *model;
    wm_status status = wm_model_from_tensors(&tensor, 1, &model, error);
    status =
        status ? status : wm_model_save(model, &to, &(wm_pair){"format", "pt"}, 1, NULL, error);
    wm_model_release(model);
    return status;
}

static wm_status read_last_row(const char *path, unsigned char *row, wm_error *error)
{
    wm_slice last = {.kind = WM_SLICE_INDEX, .start = -1};
    wm_model *model;
    wm_tensor *view = NULL;
    wm_status status = wm_model_open(path, NULL, &model, error);
    status =
        status ? status : wm_tensor_slice(wm_model_find(model, "rows"), &last, 1, &view, error);
    status = status ? status : wm_tensor_read(view, row, COLUMNS, NULL, error);
    wm_tensor_release(view);
    wm_model_release(model);
    return status;
}

int main(int argc, char **argv)
{
    unsigned char row[COLUMNS];
    wm_error error = {.message = "usage: write_model OUT.safetensors"};
    if (argc != 2 || write_model(argv[1], &error) || read_last_row(argv[1], row, &error)) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    printf("the last row holds %d\n", row[0]);
    return 0;
}
