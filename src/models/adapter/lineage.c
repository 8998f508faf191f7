/* Checks that the base is the model that an adapter names. A base model and its instruction-tuned
 * variant have the same shapes, so only their names can tell. Mirrors and quantised copies have
 * other owners and suffixes, and count as the same. */
#include "adapter/changes.h"
#include "catalog/place.h"
#include "os/os.h"

/* These suffixes describe the file format, so a name is compared only up to the first of them. */
static const char *const packaging[] = {
    "hf",   "gguf",          "mlx",         "bnb",       "unsloth", "awq",
    "gptq", "quanti[sz]ed",  "*[0-9]bit",   "*fp[0-9]*", "bf16",    "f16",
    "f32",  "int[0-9]",      "nf4",         "q[0-9]",    "iq[0-9]", "i1",
    "ud",   "w[0-9]a[0-9]*", "safetensors", NULL};
static const char *const untuned[] = {"base", "pt", NULL};
static const char *const tuned[] = {"instruct", "it", "chat", NULL};

/* A name's letters and digits in lower case, without the words above. */
typedef struct identity {
    wm_short_name stem;
    bool is_tuned;
} identity;

static identity identity_of(wm_text name)
{
    identity found = {{""}, false};
    size_t size = 0;
    size_t word = 0;
    for (size_t i = 0; i <= name.size && size + 1 < sizeof found.stem.text; i++) {
        int c = i < name.size ? name.data[i] : ' ';
        c += c >= 'A' && c <= 'Z' ? 'a' - 'A' : 0;
        if (wm_is_digit((char)c) || (c >= 'a' && c <= 'z')) {
            found.stem.text[size++] = (char)c;
            found.stem.text[size] = '\0';
            continue;
        }
        char *last = found.stem.text + word;
        if (word && wm_globs_match(packaging, last)) {
            *last = '\0';
            break;
        }
        found.is_tuned |= wm_globs_match(tuned, last);
        if (wm_globs_match(tuned, last) || wm_globs_match(untuned, last)) {
            *last = '\0';
            size = word;
        }
        word = size;
    }
    return found;
}

typedef enum relation {
    UNRELATED,
    VARIANT, /* one is tuned, and the other is not */
    SAME
} relation;

/* Mirrors may prefix the vendor's name, as in Meta-Llama-3.1-8B. */
static relation relate(wm_text a, wm_text b)
{
    identity one = identity_of(a);
    identity other = identity_of(b);
    if (!*one.stem.text || !*other.stem.text) {
        return wm_text_equal(a, b) ? SAME : UNRELATED;
    }
    if (!wm_ends_with(one.stem.text, other.stem.text) &&
        !wm_ends_with(other.stem.text, one.stem.text)) {
        return UNRELATED;
    }
    return one.is_tuned == other.is_tuned ? SAME : VARIANT;
}

/* Of the base's names, the closest to the one in the adapter's config. */
typedef struct name_match {
    relation relation;
    wm_text name;
} name_match;

static void consider(name_match *best, wm_text wanted, wm_text name)
{
    relation found = name.size ? relate(wanted, name) : UNRELATED;
    if (found > best->relation) {
        *best = (name_match){found, name};
    }
}

static wm_text text_or_empty(const wm_value *value)
{
    return wm_text_of(wm_value_string(value) ? wm_value_string(value) : "");
}

static const char *named_base(const wm_adapter *self)
{
    const wm_value *name = wm_value_find(self->config, "base_model_name_or_path");
    if (self->architecture) {
        name = wm_member_value(&self->file->metadata, "general.base_model.0.name");
    } else if (!name) {
        name = wm_value_find(self->config, "model");
    }
    return wm_value_string(name) && name->count ? wm_value_string(name) : NULL;
}

/* A relative path such as "outputs/run" also looks like a repository id. */
static bool names_repository(const char *named, wm_repository *repository)
{
    if (wm_repository_at(named, repository)) {
        return true;
    }
    wm_repository split;
    return wm_split_repository(named, &split) && split.owner.size &&
           wm_os_kind_of(named) == WM_OS_ABSENT;
}

static wm_status compare_names(wm_adapter *self, const wm_bridge *bridge)
{
    const wm_catalog *base = bridge->base.catalog;
    wm_repository wanted;
    wm_repository place;
    wm_repository saved_from;
    bool wants_repository = names_repository(self->base_name, &wanted);
    bool is_repository = wm_repository_of(base->settings, &place);
    const char *origin = text_or_empty(wm_value_find(bridge->base.whole, "_name_or_path")).data;
    bool has_origin = names_repository(origin, &saved_from);
    name_match best = {UNRELATED, place.name};
    consider(&best, wanted.name, place.name);
    if (bridge->base.source == WM_CONFIG_GGUF) {
        consider(&best, wanted.name,
                 text_or_empty(wm_value_find(bridge->base.metadata, "general.name")));
        consider(&best, wanted.name, wm_text_of(wm_path_name(base->files.items[0])));
    } else if (!is_repository && !best.relation) {
        /* A fine-tune's config still names its parent, so this counts only if nothing else does. */
        consider(&best, wanted.name, saved_from.name);
    }
    if (best.relation == SAME) {
        self->advice = "The base has the name that the adapter gives, so the adapter is likely "
                       "damaged. Save or download it again.";
        return WM_STATUS_OK;
    }
    if (best.relation == VARIANT || (wants_repository && is_repository)) {
        return wm_catalog_diagnose(self->catalog, WM_CODE_WRONG_BASE, self->error,
                                   "%s was trained on %.200s, and the base is %.*s. Use the model "
                                   "that it names",
                                   self->name, self->base_name, TEXT_ARGS(best.name));
    }
    if (!wants_repository || !has_origin) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(self->catalog, WM_CODE_CONFLICTING_SETTINGS, self->error,
                               "%s was trained on %.200s, and %s was saved from %.200s; they are "
                               "taken to be one model",
                               self->name, self->base_name, bridge->base.file, origin);
}

static wm_status compare_architectures(const wm_adapter *self, const wm_bridge *bridge)
{
    const char *name = bridge->base.name;
    if (!self->architecture) {
        return WM_STATUS_OK;
    }
    if (bridge->family && bridge->base.source != WM_CONFIG_GGUF) {
        name = wm_config_architecture(bridge->common);
    }
    if (!name || strcmp(name, self->architecture) == 0) {
        return WM_STATUS_OK;
    }
    return FAIL(self->error, WM_ERR_FORMAT,
                "%s is for %.100s, and %s is %.100s. Use the model that it was trained on.",
                self->name, self->architecture, bridge->base.catalog->files.items[0], name);
}

wm_status wm_check_base(wm_adapter *self, const wm_bridge *bridge)
{
    self->model_type = bridge->family ? bridge->family->model_type : bridge->base.name;
    self->base_name = named_base(self);
    self->advice = wm_arena_format(
        self->catalog->arena,
        "Use the model that the adapter was trained on%s%.200s. If this is it, save or download "
        "the adapter again.",
        self->base_name ? ", " : "", self->base_name ? self->base_name : "");
    TRY_ALLOC(self->advice, self->error);
    TRY(compare_architectures(self, bridge));
    if (!self->base_name) {
        return WM_STATUS_OK;
    }
    return compare_names(self, bridge);
}
