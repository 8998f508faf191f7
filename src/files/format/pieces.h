/* The pieces of tensors that the files of a distributed checkpoint hold. */
#ifndef WM_FORMAT_PIECES_H
#define WM_FORMAT_PIECES_H

#include "catalog/catalog.h"

typedef struct wm_piece {
    const char *name;
    wm_dtype dtype;
    size_t rank;
    const int64_t *whole;    /* the shape of the whole tensor, or NULL if no file says */
    const int64_t *start;    /* along each axis of the whole */
    const wm_tensor *tensor; /* NULL if its data is missing */
    uint32_t crc;            /* of its storage, or 0 if that is not known */
    bool is_distributed;     /* a DTensor's or a ShardedTensor's */
} wm_piece;

typedef VECTOR(wm_piece) wm_pieces;

/* ---- One rank's file of DTensors or ShardedTensors: torch_sharded.c ---- */

typedef struct wm_rank_file {
    wm_pieces pieces;
    uint64_t ranks;  /* a lower bound on the world size */
    bool is_sharded; /* it has a distributed tensor */
} wm_rank_file;

/* Describes a file of any format. The catalog gets this rank's part of each tensor. */
wm_status wm_read_rank_file(wm_catalog *catalog, wm_source *source, wm_rank_file *file,
                            wm_error *error);

/* ---- torch.distributed.checkpoint: dcp_metadata.c and dcp_record.c ---- */

/* A piece whose tensor is yet to be found in a file. A non-tensor value has only a name and a byte
 * range. */
typedef struct wm_dcp_record {
    wm_piece piece;
    const int64_t *shape;
    size_t file; /* its number among the files, or WM_TABLE_ABSENT if it has none */
    uint64_t offset;
    uint64_t length;
} wm_dcp_record;

/* Zero-initialised, it is empty. It must not be moved afterwards. */
typedef struct wm_dcp_index {
    VECTOR(wm_dcp_record) records;
    wm_name_set files;
} wm_dcp_index;

/* Adds what a .metadata file says to the index. */
wm_status wm_dcp_read_metadata(wm_catalog *catalog, wm_source *source, wm_dcp_index *index,
                               wm_error *error);

/* The tensor of a record that torch.save wrote. Nothing is read until its values are. The record
 * must last, and lie inside the file. */
wm_status wm_dcp_make_record(const wm_catalog *catalog, const wm_dcp_record *record,
                             wm_source *file, wm_tensor **tensor, wm_error *error);

/* Describes and indexes the safetensors that take up a file from `offset` on. Each tensor gets a
 * piece, in the same order, which does not know the whole shape. */
wm_status wm_dcp_read_safetensors(wm_catalog *catalog, wm_source *file, uint64_t offset,
                                  wm_pieces *pieces, wm_error *error);

#endif
