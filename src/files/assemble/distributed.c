/* What all distributed checkpoints share: ranks in file names, missing ranks, optimizer state. */
#include "assemble/distributed.h"

#include "catalog/layer_name.h"
#include "catalog/sidecar.h"
#include "format/archive.h"

bool wm_parse_ranked(const char *name, wm_ranked_name *ranked)
{
    for (const char *word = strstr(name, "rank"); word; word = strstr(word + 1, "rank")) {
        const char *digits = word + strlen("rank");
        digits += *digits == '_' || *digits == '-';
        ranked->after = digits;
        if (wm_parse_digits(&ranked->after, &ranked->rank)) {
            ranked->before = (wm_text){name, (size_t)(digits - name)};
            ranked->digits = (wm_text){digits, (size_t)(ranked->after - digits)};
            return true;
        }
    }
    return false;
}

/* False if the name has no rank. */
static bool rank_of_file(const char *name, uint64_t *rank)
{
    const char *digits = name + strcspn(name, "0123456789");
    if (wm_starts_with(name, "__")) {
        return wm_parse_digits(&digits, rank);
    }
    if (wm_is_safetensors_rank(name)) {
        /* These count from one. */
        return wm_parse_digits(&digits, rank) && (*rank)-- > 0;
    }
    wm_ranked_name ranked;
    if (!wm_parse_ranked(name, &ranked)) {
        return false;
    }
    *rank = ranked.rank;
    return true;
}

wm_status wm_name_missing_ranks(const wm_catalog *catalog, const char *folder,
                                const wm_parts *parts, const char **message, wm_error *error)
{
    wm_strings absent = {0};
    *message = NULL;
    for (size_t i = 0; i < parts->count; i++) {
        if (parts->items[i].status != WM_ERR_NOT_FOUND) {
            continue;
        }
        const char *name = parts->items[i].name;
        uint64_t rank;
        if (rank_of_file(name, &rank)) {
            name = wm_arena_format(catalog->arena, "rank %" PRIu64 " (%s)", rank, name);
        }
        TRY_ALLOC(name && VECTOR_PUSH(catalog->arena, &absent, name), error);
    }
    if (!absent.count) {
        return WM_STATUS_OK;
    }
    TRY_ALLOC(wm_strings_sort(catalog->arena, &absent), error);
    *message = wm_arena_format(catalog->arena, "the checkpoint in %s is missing %s",
                               wm_path_or_dot(folder), wm_format_names(&absent, 4).text);
    TRY_ALLOC(*message, error);
    return WM_STATUS_OK;
}

wm_status wm_gather_ranks(wm_catalog *catalog, const char *folder, const wm_parts *parts,
                          wm_error *error)
{
    const char *missing;
    wm_parts present = {0};
    TRY(wm_name_missing_ranks(catalog, folder, parts, &missing, error));
    for (size_t i = 0; i < parts->count; i++) {
        if (parts->items[i].status != WM_ERR_NOT_FOUND) {
            TRY_ALLOC(VECTOR_PUSH(catalog->arena, &present, parts->items[i]), error);
        }
    }
    if (missing && !present.count) {
        return FAIL(error, WM_ERR_INCOMPLETE, "%s. Copy all of its files there.", missing);
    }
    if (missing) {
        TRY(wm_catalog_missing(catalog, error, "%s", missing));
    }
    return wm_parts_gather(catalog, folder, &present, 0, error);
}

/* The sibling of the optimizer's key that all other tensors are under, or empty. */
static wm_text find_model_key(const wm_catalog *catalog, wm_text optimizer)
{
    size_t outer = optimizer.size;
    while (outer && optimizer.data[outer - 1] != '.') {
        outer--;
    }
    wm_text key = {"", 0};
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const char *name = catalog->entries.items[i].tensor->name;
        if (wm_optimizer_key_size(name)) {
            continue;
        }
        const char *dot =
            strncmp(name, optimizer.data, outer) == 0 ? strchr(name + outer, '.') : NULL;
        wm_text own = {name, dot ? (size_t)(dot - name) : 0};
        if (!dot || (key.size && !wm_text_equal(key, own))) {
            return (wm_text){"", 0};
        }
        key = own;
    }
    return key;
}

static wm_status note_optimizer(wm_catalog *catalog, const char *place, wm_error *error)
{
    wm_text optimizer = {"", 0};
    uint64_t bytes = 0;
    size_t count = 0;
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const wm_tensor *tensor = catalog->entries.items[i].tensor;
        size_t size = wm_optimizer_key_size(tensor->name);
        if (size) {
            optimizer = (wm_text){tensor->name, size};
            bytes += tensor->bytes;
            count++;
        }
    }
    if (!count || count == catalog->entries.count) {
        return WM_STATUS_OK;
    }
    wm_text key = find_model_key(catalog, optimizer);
    if (key.size) {
        return wm_catalog_diagnose(
            catalog, WM_CODE_OPTIMIZER_STATE, error,
            "%s has %s of an optimizer's state; --root %.*s gives the model alone", place,
            wm_format_size(bytes).text, TEXT_ARGS(key));
    }
    return wm_catalog_diagnose(
        catalog, WM_CODE_OPTIMIZER_STATE, error,
        "%s has %s of an optimizer's state; to convert the model alone, pass "
        "--drop '%.*s.*'",
        place, wm_format_size(bytes).text, TEXT_ARGS(optimizer));
}

wm_status wm_use_trainers_sidecars(wm_catalog *catalog, const char *folder, wm_error *error)
{
    const wm_settings *settings = catalog->settings;
    wm_arena *arena = catalog->arena;
    size_t size = strlen(folder);
    const char *path = wm_arena_copy(arena, folder, size - (size && !*wm_path_name(folder)));
    const char *parent = path ? wm_path_folder(arena, path) : NULL;
    TRY_ALLOC(parent, error);
    const char *name = wm_path_name(path);
    uint64_t step;
    bool is_subfolder = (wm_parse_step(name, WM_ZERO_STEP_PREFIX, &step) ||
                         strcmp(name, WM_ACCELERATE_FOLDER) == 0) &&
                        !wm_ends_with(parent, "://");
    if (!is_subfolder || strcmp(folder, settings->folder) != 0) {
        return WM_STATUS_OK;
    }
    wm_source *config;
    TRY(wm_sidecar_open(settings, arena, "config.json", &config, error));
    if (!config) {
        catalog->sidecar_folder = parent;
    }
    return WM_STATUS_OK;
}

wm_status wm_finish_distributed(wm_catalog *catalog, const char *folder, const char *format,
                                wm_error *error)
{
    const char *place = wm_path_or_dot(folder);
    const char *root = catalog->settings->options.root;
    catalog->format = format;
    catalog->traits = 0;
    uint64_t size = 0;
    for (size_t i = 0; i < catalog->sources.count; i++) {
        size += catalog->sources.items[i]->size;
    }
    /* Many pieces may refer to the same bytes. */
    TRY(wm_check_expansion(catalog, place, size, error));
    return root && *root ? WM_STATUS_OK : note_optimizer(catalog, place, error);
}
