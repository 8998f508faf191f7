/* The public calls that read tensors. */
#include <stdlib.h>

#include "base/arguments.h"
#include "base/checked.h"
#include "tensor/reader.h"

static wm_status read_for_caller(const wm_reading *reading, const wm_read_options *options,
                                 wm_error *error)
{
    wm_status status = wm_read(reading, options, error);
    if (!reading->count) {
        return status;
    }
    return wm_reword_error(status, error, reading->requests->tensor->owner->wording);
}

wm_status wm_read_batch(const wm_read_request *requests, size_t count,
                        const wm_read_options *options, wm_error *error)
{
    REQUIRE(requests || !count, "the requests", error);
    for (size_t i = 0; i < count; i++) {
        const wm_tensor *tensor = requests[i].tensor;
        if (!tensor) {
            return FAIL(error, WM_ERR_ARGUMENT, "request %zu has no tensor", i);
        }
        size_t size = requests[i].buffer ? requests[i].size : 0;
        if (size < tensor->bytes) {
            return FAIL(error, WM_ERR_ARGUMENT,
                        "%s needs a buffer of %" PRIu64 " bytes, and was given %zu", tensor->name,
                        tensor->bytes, size);
        }
    }
    return read_for_caller(&(wm_reading){.requests = requests, .count = count}, options, error);
}

wm_status wm_tensor_read(const wm_tensor *tensor, void *buffer, size_t size,
                         const wm_read_options *options, wm_error *error)
{
    wm_read_request request = {tensor, buffer, size};
    return wm_read_batch(&request, 1, options, error);
}

wm_status wm_tensor_stream(const wm_tensor *tensor, wm_stream_fn receive, void *context,
                           const wm_read_options *options, wm_error *error)
{
    REQUIRE(tensor, "the tensor", error);
    REQUIRE(receive, "the function that receives", error);
    wm_read_request request = {.tensor = tensor};
    wm_reading reading = {
        .requests = &request, .count = 1, .receive = receive, .receiver = context};
    return read_for_caller(&reading, options, error);
}

wm_status wm_read_ring(const wm_tensor *const *tensors, size_t count, const wm_ring *ring,
                       const wm_read_options *options, wm_error *error)
{
    wm_ring ours;
    TRY(wm_options_copy(&ours, sizeof ours, ring, error));
    REQUIRE(ours.acquire && ours.commit, "a ring with both of its functions", error);
    if (!ours.depth || ours.buffer_size < 64 * KIB) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "a ring needs a depth of at least 1, and buffers of at least 64 KiB");
    }
    for (size_t i = 0; i < count; i++) {
        REQUIRE(tensors && tensors[i], "a tensor", error);
    }
    wm_read_request *requests = calloc(count + 1, sizeof *requests);
    TRY_ALLOC(requests, error);
    for (size_t i = 0; i < count; i++) {
        requests[i].tensor = tensors[i];
    }
    wm_reading reading = {.requests = requests, .count = count, .ring = &ours};
    wm_status status = read_for_caller(&reading, options, error);
    free(requests);
    return status;
}
