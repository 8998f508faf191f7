/* Records which items were used, and reports the others. */
#include "catalog/ledger.h"

enum {
    MAX_LISTED = 6
};

wm_status wm_ledger_enter(wm_ledger *ledger, const char *name, wm_error *error)
{
    TRY_ALLOC(MAP_ADD(ledger->catalog->arena, &ledger->used, wm_text_of(name), false), error);
    return WM_STATUS_OK;
}

wm_status wm_ledger_enter_settings(wm_ledger *ledger, const wm_value *object, wm_error *error)
{
    for (size_t i = 0; wm_value_key(object, i); i++) {
        const wm_value *value = &object->as.members[i].value;
        if (value->count || wm_value_bool(value) || wm_value_float(value) != 0) {
            TRY(wm_ledger_enter(ledger, wm_value_key(object, i), error));
        }
    }
    return WM_STATUS_OK;
}

void wm_ledger_use(wm_ledger *ledger, const char *name)
{
    bool *is_used = MAP_FIND(&ledger->used, wm_text_of(name));
    if (is_used) {
        *is_used = true;
    }
}

static size_t find_rule(const wm_ledger_rule *rules, const char *name)
{
    size_t position = 0;
    while (rules[position].globs && !wm_globs_match(rules[position].globs, name)) {
        position++;
    }
    return position;
}

wm_status wm_ledger_report_unused(const wm_ledger *ledger, const wm_ledger_rule *rules,
                                  wm_error *error)
{
    wm_arena *arena = ledger->catalog->arena;
    size_t count = 1;
    while (rules[count - 1].globs) {
        count++;
    }
    wm_strings *left = ARENA_ARRAY(arena, wm_strings, count);
    TRY_ALLOC(left, error);
    for (size_t i = 0; i < ledger->used.count; i++) {
        if (!ledger->used.items[i]) {
            const char *name = ledger->used.names.items[i].data;
            wm_strings *names = &left[find_rule(rules, name)];
            TRY_ALLOC(VECTOR_PUSH(arena, names, name), error);
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (left[i].count && rules[i].code != WM_CODE_HARMLESS) {
            TRY(wm_catalog_diagnose(ledger->catalog, rules[i].code, error, "%s has %s, %s",
                                    ledger->place, wm_format_names(&left[i], MAX_LISTED).text,
                                    rules[i].words));
        }
    }
    return WM_STATUS_OK;
}
