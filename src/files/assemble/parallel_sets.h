/* Model-parallel sets: files that each hold a slice of every matrix. Meta's consolidated.NN.pth
 * are such, and so are the x.bin, x.bin.1, ... that early llama.cpp made of them. */
#ifndef WM_ASSEMBLE_PARALLEL_SETS_H
#define WM_ASSEMBLE_PARALLEL_SETS_H

#include "assemble/folder.h"

/* `catalog` describes the file `name`. If that is one of such a set, it becomes the whole set. */
wm_status wm_join_parallel_set(wm_catalog *catalog, const wm_folder *folder, const char *name,
                               wm_error *error);

#endif
