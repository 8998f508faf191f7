/* A quantisation is named at the end of its file's name: model-Q4_K_M[-00001-of-00002].gguf. */
#include <stdio.h>

#include "io/numbered.h"
#include "remote/hub.h"

/* The name without its number and suffix; empty for any file but the first of a model. */
static wm_text stem_of(const char *path)
{
    wm_numbered numbered;
    wm_text stem = wm_text_of(wm_path_name(path));
    if (!wm_text_ends(stem, ".gguf") || strstr(stem.data, "mmproj") ||
        strstr(stem.data, "imatrix") || wm_text_starts(stem, "mtp-")) {
        return (wm_text){"", 0};
    }
    stem.size -= strlen(".gguf");
    if (wm_parse_numbered(stem.data, &numbered)) {
        stem.size = numbered.number == 1 ? wm_numbered_stem(&numbered).size : 0;
    }
    return stem;
}

static bool is_called(wm_text stem, const char *quant)
{
    size_t size = strlen(quant);
    if (size > stem.size || (size < stem.size && !strchr("-._", stem.data[stem.size - size - 1]))) {
        return false;
    }
    char ending[64];
    snprintf(ending, sizeof ending, "%.*s", (int)size, stem.data + stem.size - size);
    return wm_equal_ignoring_case(ending, quant);
}

wm_status wm_choose_quant(const wm_locator *locator, const wm_hub_address *address,
                          const wm_name_set *files, const char **file)
{
    static const char *const originals[] = {"*.safetensors", "pytorch_model*.bin"};
    wm_arena *arena = locator->arena;
    const char *folder = wm_path_join(arena, address->path, "");
    TRY_ALLOC(folder, locator->error);
    wm_strings all = {0};
    wm_strings named = {0};
    bool has_original = false;
    for (size_t i = 0; i < files->count; i++) {
        const char *path = files->items[i].data;
        if (!wm_starts_with(path, folder)) {
            continue;
        }
        has_original =
            has_original || wm_any_glob_matches(originals, COUNT_OF(originals), wm_path_name(path));
        wm_text stem = stem_of(path);
        TRY_ALLOC(!stem.size || VECTOR_PUSH(arena, &all, path), locator->error);
        TRY_ALLOC(!stem.size || !address->quant || !is_called(stem, address->quant) ||
                      VECTOR_PUSH(arena, &named, path),
                  locator->error);
    }
    if (!address->quant && (has_original || !all.count)) {
        return WM_STATUS_OK;
    }
    const wm_strings *choices = named.count ? &named : &all;
    if (choices->count == 1 && (named.count || !address->quant)) {
        *file = choices->items[0];
        return WM_STATUS_OK;
    }
    if (address->quant && !named.count) {
        return FAIL(locator->error, WM_ERR_FORMAT, "%s has no GGUF for '%s'. It has: %s",
                    address->repository, address->quant,
                    all.count ? wm_format_names(choices, 24).text : "none");
    }
    return FAIL(locator->error, WM_ERR_FORMAT,
                "%s has several quantisations. Pick one by the end of its name, as in "
                "hf://%s:Q4_K_M, or by its path: %s",
                address->repository, address->repository, wm_format_names(choices, 24).text);
}
