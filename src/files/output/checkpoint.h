/* Lets a long job go on after it was killed. Its outputs get temporary names that the same job will
 * choose again, and its state is saved beside the first of them. */
#ifndef WM_OUTPUT_CHECKPOINT_H
#define WM_OUTPUT_CHECKPOINT_H

#include "output/writer.h"

enum {
    WM_STATE_PARTS = 3
};

typedef struct wm_state_part {
    void *data;
    size_t size;
} wm_state_part;

typedef struct wm_checkpoint {
    /* The caller sets these. Jobs with one key must write the same bytes. */
    uint64_t key;
    VECTOR(wm_output_file *) files;

    const char *path;
    uint64_t step; /* that the saved state is from; zero if there is none */
} wm_checkpoint;

/* Opens the claimed files, and sets `step`. What a job with another key left is removed. */
wm_status wm_open_checkpoint(wm_checkpoint *self, wm_writer *writer, wm_arena *arena,
                             wm_error *error);
/* From then on, the files stay if the job fails. */
wm_status wm_save_checkpoint(wm_checkpoint *self, uint64_t step,
                             const wm_state_part parts[WM_STATE_PARTS], wm_error *error);
wm_status wm_load_checkpoint(const wm_checkpoint *self, const wm_state_part parts[WM_STATE_PARTS],
                             wm_error *error);
/* Removes the state. Files that are not published then go, as they do for any job. */
void wm_drop_checkpoint(wm_checkpoint *self);

#endif
