/* Chooses the output's format from its name. Any name could be a folder's, so one that looks like a
 * file's gives an error or a warning. */
#include "catalog/ledger.h"
#include "convert/conversion.h"
#include "convert/model_folder.h"

static const char *const other_formats[] = {".pt",  ".pth",  ".bin",  ".ckpt", ".npy",
                                            ".npz", ".onnx", ".ggml", ".json", ".h5",
                                            ".pkl", ".zip",  NULL};
static const char *const typos[] = {
    ".s*tensor", ".s*tensors", ".safetensors?", ".safetens??", ".safetens???", ".sft", ".ggu",
    ".guf",      ".gguf?",     ".ggfu",         ".guff",       ".gugf",        NULL};

static wm_status check_new_folder(wm_job *job, const char *suffix)
{
    const char *output = job->output;
    if (strcmp(output, "-") == 0) {
        return FAIL(job->error, WM_ERR_ARGUMENT,
                    "a model is written out of order, so it cannot go to standard output. Name a "
                    ".safetensors file, a .gguf file or a folder.");
    }
    if (wm_globs_match(other_formats, suffix) || wm_globs_match(typos, suffix)) {
        return FAIL(
            job->error, WM_ERR_ARGUMENT,
            "cannot write '%s'. Name a .safetensors file or a .gguf file, or for a folder of "
            "that name, '%s/'.",
            output, output);
    }
    if (strlen(suffix) > 1 && !suffix[1 + strspn(suffix + 1, "abcdefghijklmnopqrstuvwxyz")]) {
        return wm_catalog_diagnose(
            &job->draft, WM_CODE_OUTPUT_IS_FOLDER, job->error,
            "%s is a folder, since it ends in neither .safetensors nor .gguf", output);
    }
    return WM_STATUS_OK;
}

static wm_status choose_folder(wm_job *job)
{
    /* No library loads a share of a split directly, so they all use model.safetensors. */
    const char *name = job->share || job->options.target
                           ? wm_weights_names[0]
                           : wm_weights_name_for(job->draft.files.items[0]);
    job->target = WM_OUTPUT_FOLDER;
    job->weights_path = wm_path_join(job->draft.arena, job->output, name);
    TRY_ALLOC(job->weights_path, job->error);
    return WM_STATUS_OK;
}

wm_status wm_choose_target(wm_job *job, const char *output)
{
    if (!*output || strstr(output, "://")) {
        return FAIL(job->error, WM_ERR_ARGUMENT,
                    "cannot write '%s'. Name a local .safetensors file, a .gguf file or a folder.",
                    output);
    }
    const char *name = wm_path_name(output);
    const char *dot = strrchr(name, '.');
    const char *suffix = wm_arena_lower_case(job->draft.arena, dot ? dot : "");
    job->output = job->weights_path = wm_arena_string(job->draft.arena, output);
    TRY_ALLOC(suffix && job->output, job->error);
    if (wm_os_kind_of(output) == WM_OS_FOLDER) {
        return choose_folder(job);
    }
    if (strcmp(suffix, ".gguf") == 0) {
        job->target = WM_OUTPUT_GGUF;
    } else if (strcmp(suffix, ".safetensors") == 0) {
        job->target = WM_OUTPUT_SAFETENSORS;
    } else {
        TRY(check_new_folder(job, suffix));
        TRY(choose_folder(job));
    }
    return WM_STATUS_OK;
}
