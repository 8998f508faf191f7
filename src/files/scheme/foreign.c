/* Quantisation schemes that weightmap recognises but does not decode. Naming one only improves the
 * message; leftovers.c is what keeps any other from being taken for plain weights. */
#include "catalog/title.h"
#include "scheme/group.h"

typedef struct foreign_scheme {
    const char *name;
    const char *codes;     /* the suffix of its main tensor, which holds integers */
    const char *companion; /* and that of another with the same stem */
    bool is_packed;        /* it has fewer integers than weights */
} foreign_scheme;

static const foreign_scheme schemes[] = {
    {"EXL2", ".q_weight", ".q_scale", true},
    {"EXL3", ".trellis", ".suh", true},
    {"HQQ", ".W_q", ".scale", true},
    {"AQLM", ".codes", ".codebooks", true},
    {"PyTorch's own quantised form", "", ".q_zero_point", false},
};

/* Sets *scheme to NULL if there is none. */
static wm_status find_foreign(wm_grouping *grouping, bool packed_only,
                              const foreign_scheme **scheme, const wm_tensor **codes)
{
    const wm_catalog *catalog = grouping->catalog;
    for (size_t i = 0; i < catalog->entries.count; i++) {
        *codes = catalog->entries.items[i].tensor;
        if (!wm_is_integer((*codes)->dtype) || (packed_only && (*codes)->rank < 2)) {
            continue;
        }
        for (*scheme = schemes; *scheme < schemes + COUNT_OF(schemes); (*scheme)++) {
            wm_group group;
            if ((packed_only && !(*scheme)->is_packed) ||
                !wm_group_start(&group, *codes, (*scheme)->codes)) {
                continue;
            }
            wm_text companion = wm_group_name(grouping, &group, (*scheme)->companion);
            TRY_ALLOC(!grouping->name.failed, grouping->error);
            if (wm_catalog_find(catalog, companion)) {
                return WM_STATUS_OK;
            }
        }
    }
    *scheme = NULL;
    return WM_STATUS_OK;
}

wm_status wm_refuse_foreign_scheme(wm_grouping *grouping)
{
    const foreign_scheme *scheme;
    const wm_tensor *codes;
    TRY(find_foreign(grouping, false, &scheme, &codes));
    if (!scheme) {
        return WM_STATUS_OK;
    }
    return FAIL(grouping->error, WM_ERR_UNSUPPORTED,
                "%s has %.200s in %s, which weightmap cannot dequantise. %s",
                wm_catalog_title(grouping->catalog), codes->name, scheme->name,
                wm_undecodable_remedy(grouping->catalog));
}

wm_status wm_note_foreign_scheme(wm_grouping *grouping)
{
    const foreign_scheme *scheme;
    const wm_tensor *codes;
    TRY(find_foreign(grouping, true, &scheme, &codes));
    if (!scheme) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        grouping->result, WM_CODE_NOT_DECODED, grouping->error,
        "%s has weights in %s, such as %.200s. They are listed and counted as "
        "stored, so the model has more parameters than are shown",
        wm_catalog_title(grouping->catalog), scheme->name, codes->name);
}
