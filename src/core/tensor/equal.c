/* Compares tensors by their digests, so that each is read once and in order. */
#include "tensor/equal.h"

#include "base/sha256.h"

static wm_status digest(const wm_tensor *tensor, char *digits, wm_error *error)
{
    wm_sha256 state;
    wm_sha256_start(&state);
    TRY(wm_tensor_stream(tensor, wm_sha256_receive, &state, NULL, error));
    wm_sha256_finish(&state, digits);
    return WM_STATUS_OK;
}

wm_status wm_have_same_bytes(const wm_tensor *a, const wm_tensor *b, bool *are_same,
                             wm_error *error)
{
    char digests[2][WM_SHA256_DIGITS + 1];
    TRY(digest(a, digests[0], error));
    TRY(digest(b, digests[1], error));
    *are_same = strcmp(digests[0], digests[1]) == 0;
    return WM_STATUS_OK;
}
