/* Chooses the output's container from its name. Any name could be a folder's, so one that looks
 * like a file's gives an error or a warning. */
#include "catalog/ledger.h"
#include "convert/request.h"

static const char *const other_formats[] = {".pt",  ".pth",  ".bin",  ".ckpt", ".npy",
                                            ".npz", ".onnx", ".ggml", ".json", ".h5",
                                            ".pkl", ".zip",  NULL};
static const char *const typos[] = {
    ".s*tensor", ".s*tensors", ".safetensors?", ".safetens??", ".safetens???", ".sft", ".ggu",
    ".guf",      ".gguf?",     ".ggfu",         ".guff",       ".gugf",        NULL};

static wm_status check_new_folder(wm_catalog *draft, const char *output, const char *suffix,
                                  wm_error *error)
{
    if (strcmp(output, "-") == 0) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "a model is written out of order, so it cannot go to standard output. Name a "
                    ".safetensors file, a .gguf file or a folder.");
    }
    if (wm_globs_match(other_formats, suffix) || wm_globs_match(typos, suffix)) {
        return FAIL(
            error, WM_ERR_ARGUMENT,
            "cannot write '%s'. Name a .safetensors file or a .gguf file, or for a folder of "
            "that name, '%s/'.",
            output, output);
    }
    if (strlen(suffix) > 1 && !suffix[1 + strspn(suffix + 1, "abcdefghijklmnopqrstuvwxyz")]) {
        return wm_catalog_diagnose(
            draft, WM_CODE_OUTPUT_IS_FOLDER, error,
            "%s is a folder, since it ends in neither .safetensors nor .gguf", output);
    }
    return WM_STATUS_OK;
}

wm_status wm_resolve_container(wm_request *request, wm_catalog *draft, wm_error *error)
{
    const char *output = request->path;
    if (!*output || strstr(output, "://")) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "cannot write '%s'. Name a local .safetensors file, a .gguf file or a folder.",
                    output);
    }
    const char *name = wm_path_name(output);
    const char *dot = strrchr(name, '.');
    const char *suffix = wm_arena_lower_case(draft->arena, dot ? dot : "");
    TRY_ALLOC(suffix, error);
    request->container = WM_CONTAINER_FOLDER;
    if (wm_os_kind_of(output) == WM_OS_FOLDER) {
        return WM_STATUS_OK;
    }
    if (strcmp(suffix, ".gguf") == 0) {
        request->container = WM_CONTAINER_GGUF;
    } else if (strcmp(suffix, ".safetensors") == 0) {
        request->container = WM_CONTAINER_SAFETENSORS;
    } else {
        TRY(check_new_folder(draft, output, suffix, error));
    }
    return WM_STATUS_OK;
}
