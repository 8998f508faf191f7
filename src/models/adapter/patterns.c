/* Indexes and matches the names in an adapter's config. */
#include "adapter/patterns.h"

#include "family/names.h"

wm_status wm_targets_read(wm_targets *self, wm_arena *arena, const wm_value *setting,
                          wm_error *error)
{
    self->regex = wm_value_string(setting);
    for (size_t i = 0; wm_value_type_of(setting) == WM_VALUE_ARRAY && i < setting->count; i++) {
        const char *ending = wm_value_string(&setting->as.items[i]);
        if (ending) {
            TRY_ALLOC(wm_name_set_put(&self->endings, arena, wm_text_of(ending)), error);
        }
    }
    return WM_STATUS_OK;
}

static bool starts_segment(const char *name, size_t at)
{
    return at == 0 || name[at - 1] == '.';
}

wm_match wm_targets_match(const wm_targets *self, const char *name)
{
    if (self->regex) {
        return wm_regex_matches(self->regex, name, 0);
    }
    for (size_t at = 0; name[at]; at++) {
        if (starts_segment(name, at) && wm_name_set_has(&self->endings, wm_text_of(name + at))) {
            return WM_MATCH_YES;
        }
    }
    return WM_MATCH_NO;
}

/* Splits a pattern into a literal and its wildcard mask, which both keep a leading '^'. False if it
 * has more syntax than anchors at its ends and dots, escaped or not. */
static bool read_literal(const char *pattern, wm_short_name *literal, wm_short_name *mask)
{
    *literal = *mask = (wm_short_name){""};
    for (size_t size = 0; *pattern && strcmp(pattern, "$") != 0; size++, pattern++) {
        bool is_escaped = wm_starts_with(pattern, "\\.");
        bool is_anchor = !size && *pattern == '^';
        pattern += is_escaped;
        if (size + 1 == sizeof literal->text ||
            (!is_anchor && strchr("\\^$*+?{}[]()|", *pattern))) {
            return false;
        }
        literal->text[size] = *pattern;
        mask->text[size] = is_anchor ? '^' : '_';
        if (*pattern == '.' && !is_escaped) {
            literal->text[size] = mask->text[size] = '?';
        }
    }
    return true;
}

wm_status wm_patterns_read(wm_patterns *self, wm_arena *arena, const wm_value *setting,
                           wm_error *error)
{
    self->object = setting;
    for (size_t i = 0; wm_value_key(setting, i); i++) {
        wm_short_name literal;
        wm_short_name mask;
        if (!read_literal(wm_value_key(setting, i), &literal, &mask)) {
            TRY_ALLOC(VECTOR_PUSH(arena, &self->others, i), error);
            continue;
        }
        TRY_ALLOC(MAP_ADD(arena, &self->literals, wm_text_of(literal.text), i), error);
        TRY_ALLOC(wm_name_set_put(&self->masks, arena, wm_text_of(mask.text)), error);
    }
    return WM_STATUS_OK;
}

/* The position of the literal that has this mask and matches the name, or SIZE_MAX. */
static size_t find_literal(const wm_patterns *self, wm_text mask, wm_text name)
{
    bool is_anchored = *mask.data == '^';
    size_t size = mask.size - is_anchored;
    if (size > name.size || (is_anchored && size < name.size) ||
        !starts_segment(name.data, name.size - size)) {
        return SIZE_MAX;
    }
    wm_short_name literal = {""};
    memcpy(literal.text, mask.data, mask.size);
    for (size_t i = 1; i <= size; i++) {
        if (mask.data[mask.size - i] == '_') {
            literal.text[mask.size - i] = name.data[name.size - i];
        }
    }
    const size_t *position = MAP_FIND(&self->literals, wm_text_of(literal.text));
    return position ? *position : SIZE_MAX;
}

static wm_match match_ending(const char *pattern, const char *name)
{
    wm_match match = WM_MATCH_NO;
    for (size_t at = 0; !match && name[at]; at++) {
        if (starts_segment(name, at)) {
            match = wm_regex_matches(pattern, name, at);
        }
    }
    return match;
}

wm_match wm_patterns_find(const wm_patterns *self, const char *name, const wm_member **member)
{
    size_t first = SIZE_MAX;
    for (size_t i = 0; i < self->masks.count; i++) {
        size_t position = find_literal(self, self->masks.items[i], wm_text_of(name));
        first = position < first ? position : first;
    }
    for (size_t i = 0; i < self->others.count && self->others.items[i] < first; i++) {
        *member = &self->object->as.members[self->others.items[i]];
        wm_match match = match_ending((*member)->key, name);
        if (match) {
            return match;
        }
    }
    if (first == SIZE_MAX) {
        return WM_MATCH_NO;
    }
    *member = &self->object->as.members[first];
    return WM_MATCH_YES;
}
