/* The naming conventions of checkpoint folders. */
#include "assemble/folder.h"

/* Formats by suffix, in order of preference. */
static const char *const suffixes[] = {".safetensors", ".gguf", ".pth", ".pt",
                                       ".ckpt",        ".bin",  ".npz", ".npy"};
enum {
    NO_SUFFIX = COUNT_OF(suffixes)
};

/* Trainers save these beside the weights, with the same suffixes. */
static const char *const not_weights[] = {".*",
                                          "training_args.*",
                                          "optimizer*",
                                          "*optim_states*",
                                          "scheduler*",
                                          "rng_state*",
                                          "random_states*",
                                          "scaler.*",
                                          "trainer_state*",
                                          "imatrix*",
                                          "*.imatrix.*",
                                          "optim_*rank_*",
                                          "extra_state_*rank_*",
                                          "[0-9]*_adapters.safetensors"};
/* The names that Hugging Face's libraries load, and then their variants such as fp16. */
static const char *const usual_names[] = {"model.safetensors", "pytorch_model.bin",
                                          "diffusion_pytorch_model.safetensors",
                                          "diffusion_pytorch_model.bin"};
static const char *const variant_names[] = {"model.*safetensors*", "pytorch_model.*bin*",
                                            "diffusion_pytorch_model.*"};
/* Auxiliary weights, which accompany a model. */
static const char *const auxiliary_names[] = {"adapter_model.*", "*mmproj*", "mm_projector.*",
                                              "openvino_*", "ggml-vocab*"};
/* The folders in which transformers' Trainer, accelerate, DeepSpeed, verl and torchtitan save. */
static const char *const step_names[] = {"checkpoint[-_][0-9]*", "global_step[0-9_]*",
                                         "step[-_][0-9]*", "step[0-9]*"};

bool wm_is_checkpoint_name(const char *name)
{
    return wm_any_glob_matches(step_names, COUNT_OF(step_names), name);
}

bool wm_parse_consolidated(const char *name, uint64_t *rank, const char **suffix)
{
    *suffix = name;
    return wm_skip_prefix(suffix, "consolidated.") && wm_parse_digits(suffix, rank) &&
           **suffix == '.';
}

bool wm_parse_step(const char *name, const char *prefix, uint64_t *step)
{
    return wm_skip_prefix(&name, prefix) && wm_parse_digits(&name, step) && !*name;
}

#define NUMBER "[0-9][0-9][0-9][0-9][0-9]"

bool wm_is_safetensors_rank(const char *name)
{
    return wm_glob_matches("shard-" NUMBER "-model-" NUMBER "-of-" NUMBER ".safetensors", name) &&
           !wm_starts_with(name, "shard-00000");
}

bool wm_is_index_name(const char *name)
{
    return wm_ends_with(name, ".json") && strstr(name, ".index.");
}

static size_t suffix_index(const char *name)
{
    wm_text text = wm_text_of(name);
    if (wm_is_index_name(name)) {
        text.size = (size_t)(strstr(name, ".index.") - name);
    }
    size_t position = 0;
    while (position < NO_SUFFIX && !wm_text_ends(text, suffixes[position])) {
        position++;
    }
    return position;
}

bool wm_same_file_format(const char *a, const char *b)
{
    return suffix_index(a) == suffix_index(b);
}

wm_status wm_folder_list(const wm_catalog *catalog, const char *path, wm_folder *folder,
                         wm_error *error)
{
    const wm_store *store = catalog->settings->store;
    *folder = (wm_folder){.path = path};
    wm_strings all = {0};
    TRY(store->list(store, catalog->arena, path, &all, error));
    TRY_ALLOC(wm_strings_sort(catalog->arena, &all), error);
    folder->all = all;
    for (size_t i = 0; i < all.count; i++) {
        const char *name = all.items[i];
        if (suffix_index(name) != NO_SUFFIX &&
            !wm_any_glob_matches(not_weights, COUNT_OF(not_weights), name)) {
            TRY_ALLOC(VECTOR_PUSH(catalog->arena, &folder->names, name), error);
        } else if (*name != '.') {
            TRY_ALLOC(VECTOR_PUSH(catalog->arena, &folder->others, name), error);
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_folder_open(const wm_catalog *catalog, const wm_folder *folder, const char *name,
                         wm_source **source, wm_error *error)
{
    const wm_store *store = catalog->settings->store;
    const char *path = wm_path_join(catalog->arena, folder->path, name);
    TRY_ALLOC(path, error);
    return store->open(store, catalog->arena, path, source, error);
}

wm_status wm_folder_describe(wm_catalog *catalog, const wm_folder *folder, const char *name,
                             wm_error *error)
{
    wm_source *source;
    TRY(wm_folder_open(catalog, folder, name, &source, error));
    return wm_describe_file(catalog, source, error);
}

const char *wm_last_step(const wm_folder *folder, const char *prefix, uint64_t *step)
{
    for (size_t i = folder->others.count; i-- > 0;) {
        if (wm_parse_step(folder->others.items[i], prefix, step)) {
            return folder->others.items[i];
        }
    }
    return NULL;
}

bool wm_has_only_safetensors_ranks(const wm_folder *folder)
{
    bool has_any = false;
    for (size_t i = 0; i < folder->names.count; i++) {
        const char *name = folder->names.items[i];
        if (wm_is_safetensors_rank(name)) {
            has_any = true;
        } else if (!wm_is_index_name(name)) {
            return false;
        }
    }
    return has_any;
}

wm_bid wm_folder_bid(const wm_folder *folder)
{
    if (wm_has_only_safetensors_ranks(folder)) {
        return WM_BID_NONE;
    }
    for (size_t i = 0; i < folder->names.count; i++) {
        const char *name = folder->names.items[i];
        for (size_t j = 0; j < COUNT_OF(usual_names); j++) {
            if (wm_starts_with(name, usual_names[j])) {
                return WM_BID_SURE;
            }
        }
    }
    return folder->names.count ? WM_BID_POSSIBLE : WM_BID_NONE;
}

/* Lower is better. `whole` is the name without a shard number or ".index.json". */
static size_t preference_of(const char *name, const char *whole, bool numbered)
{
    enum {
        USUAL,
        VARIANT,
        OTHER,
        AUXILIARY
    } priority = OTHER;
    if (wm_any_glob_matches(usual_names, COUNT_OF(usual_names), whole)) {
        priority = USUAL;
    } else if (wm_any_glob_matches(variant_names, COUNT_OF(variant_names), whole)) {
        priority = VARIANT;
    } else if (wm_any_glob_matches(auxiliary_names, COUNT_OF(auxiliary_names), whole)) {
        priority = AUXILIARY;
    }
    /* transformers takes a single file before an index, and so do we. */
    size_t form = wm_is_index_name(name) ? 1 : !numbered && priority == USUAL ? 0 : 2;
    return ((size_t)priority * NO_SUFFIX + suffix_index(name)) * 3 + form;
}

wm_status wm_folder_fail_no_weights(wm_arena *arena, const wm_folder *folder, wm_error *error)
{
    wm_strings checkpoints = {0};
    for (size_t i = 0; i < folder->others.count; i++) {
        const char *name = folder->others.items[i];
        if (wm_is_checkpoint_name(name)) {
            TRY_ALLOC(VECTOR_PUSH(arena, &checkpoints, name), error);
        }
    }
    if (!checkpoints.count) {
        return FAIL(error, WM_ERR_FORMAT,
                    "%s holds no weight files. If they are in a subfolder, or have an unusual "
                    "suffix, name that.",
                    folder->path);
    }
    TRY_ALLOC(wm_strings_sort(arena, &checkpoints), error);
    return FAIL(error, WM_ERR_FORMAT,
                "%s holds no weight files, but a trainer's checkpoints. Name the one that you "
                "want, such as the latest, %s. It has %s",
                folder->path, checkpoints.items[checkpoints.count - 1],
                wm_format_names(&checkpoints, 12).text);
}

wm_status wm_folder_choose(const wm_catalog *catalog, const wm_folder *folder, const char **name,
                           wm_error *error)
{
    wm_arena *arena = catalog->arena;
    wm_name_set sets = {0};
    wm_strings best = {0};
    size_t best_rank = SIZE_MAX;
    for (size_t i = 0; i < folder->names.count; i++) {
        const char *candidate = folder->names.items[i];
        const char *whole = candidate;
        wm_numbered numbered;
        bool is_numbered = wm_parse_numbered(candidate, &numbered);
        uint64_t shard;
        const char *suffix;
        if (is_numbered || wm_parse_consolidated(candidate, &shard, &suffix)) {
            size_t known = sets.count;
            const char *set = is_numbered
                                  ? wm_arena_format(arena, "%.*s%s", (int)numbered.before.size,
                                                    candidate, numbered.after)
                                  : suffix;
            TRY_ALLOC(set && wm_name_set_put(&sets, arena, wm_text_of(set)), error);
            if (sets.count == known) {
                continue;
            }
            whole = is_numbered ? wm_numbered_index_name(arena, &numbered) : candidate;
        }
        if (whole && wm_ends_with(whole, ".index.json")) {
            whole = wm_arena_copy(arena, whole, strlen(whole) - strlen(".index.json"));
        }
        TRY_ALLOC(whole, error);
        size_t rank = preference_of(candidate, whole, is_numbered);
        if (rank <= best_rank) {
            best.count = rank < best_rank ? 0 : best.count;
            best_rank = rank;
            TRY_ALLOC(VECTOR_PUSH(arena, &best, candidate), error);
        }
    }
    if (!best.count) {
        return wm_folder_fail_no_weights(arena, folder, error);
    }
    if (best.count > 1) {
        return FAIL(error, WM_ERR_FORMAT,
                    "%s holds several sets of weights. Name the one that you want: %s",
                    folder->path, wm_format_names(&best, 24).text);
    }
    *name = best.items[0];
    return WM_STATUS_OK;
}

/* A different stem means a different model, such as an fp16 variant. */
static bool could_replace(const char *name, const wm_numbered *numbered, const char *like)
{
    wm_numbered other;
    if (!wm_parse_numbered(like, &other)) {
        return wm_same_file_format(name, like);
    }
    return wm_text_equal(numbered->before, other.before) && strcmp(numbered->tail, other.tail) == 0;
}

const char *wm_folder_complete_set(const wm_folder *folder, const char *like)
{
    const char *found = NULL;
    for (size_t i = 0; i < folder->names.count; i++) {
        const char *name = folder->names.items[i];
        wm_numbered first;
        if (!wm_parse_numbered(name, &first) || first.number != 1 ||
            !could_replace(name, &first, like)) {
            continue;
        }
        uint64_t present = 0;
        for (size_t j = i; j < folder->names.count; j++) {
            wm_numbered other;
            present +=
                wm_parse_numbered(folder->names.items[j], &other) && wm_same_set(&first, &other);
        }
        if (present == first.total) {
            if (found) {
                return NULL;
            }
            found = name;
        }
    }
    return found;
}
