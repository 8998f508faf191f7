/* The reader's sink for files. Every tile has its own place, so threads need no order. */
#include "output/data.h"

#include "tensor/reader.h"

typedef struct destination {
    wm_sink *sink;
    const uint64_t *offsets;
} destination;

static wm_status write_tile(void *context, const wm_tile *tile, wm_error *error)
{
    const destination *to = context;
    return wm_sink_write(to->sink, to->offsets[tile->request] + tile->offset, tile->data,
                         tile->size, error);
}

wm_status wm_write_tensors(wm_sink *sink, const wm_read_request *requests, const uint64_t *offsets,
                           size_t count, const wm_read_options *options, wm_error *error)
{
    destination to = {sink, offsets};
    return wm_read_tiles(requests, count, write_tile, &to, options, error);
}
