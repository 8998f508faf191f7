/* Reads an INI file line by line. */
#include "syntax/ini.h"

typedef struct reading {
    wm_arena *arena;
    wm_ini *ini;
    wm_ini_entry outer; /* the section's latest entry that is not nested, or zeros */
    size_t indent;      /* of that entry */
} reading;

static bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

static wm_text trimmed(const char *start, const char *end)
{
    while (start < end && is_blank(*start)) {
        start++;
    }
    while (end > start && is_blank(end[-1])) {
        end--;
    }
    return (wm_text){start, (size_t)(end - start)};
}

static bool starts_comment(char c)
{
    return c == '#' || c == ';';
}

/* configparser keeps a comment in the value, where it spoils it; AWS's other tools drop it. */
static wm_text without_comment(wm_text line)
{
    size_t size = 0;
    while (size < line.size &&
           !(starts_comment(line.data[size]) && (!size || is_blank(line.data[size - 1])))) {
        size++;
    }
    return trimmed(line.data, line.data + size);
}

static bool add_section(reading *self, wm_text line)
{
    const char *end = memchr(line.data, ']', line.size);
    self->outer = (wm_ini_entry){0};
    if (!end) {
        return true;
    }
    const char *name = wm_arena_copy(self->arena, line.data + 1, (size_t)(end - line.data - 1));
    return name && VECTOR_PUSH(self->arena, self->ini, (wm_ini_section){.name = name});
}

static bool add_entry(reading *self, wm_text line, size_t indent, bool is_nested)
{
    size_t size = 0;
    while (size < line.size && line.data[size] != '=' && (is_nested || line.data[size] != ':')) {
        size++;
    }
    if (size == line.size || !self->ini->count || (is_nested && *self->outer.value)) {
        return true;
    }
    wm_text key = trimmed(line.data, line.data + size);
    wm_text value = trimmed(line.data + size + 1, line.data + line.size);
    wm_ini_entry entry = {is_nested ? self->outer.key : NULL,
                          wm_arena_copy(self->arena, key.data, key.size),
                          wm_arena_copy(self->arena, value.data, value.size)};
    if (!is_nested) {
        self->outer = entry;
        self->indent = indent;
    }
    wm_ini_section *section = &self->ini->items[self->ini->count - 1];
    return entry.key && entry.value && VECTOR_PUSH(self->arena, &section->entries, entry);
}

wm_status wm_ini_read(wm_text text, wm_arena *arena, wm_ini *ini, wm_error *error)
{
    reading self = {.arena = arena, .ini = ini};
    *ini = (wm_ini){0};
    for (wm_text whole; wm_next_line(&text, &whole);) {
        wm_text line = without_comment(whole);
        size_t indent = (size_t)(line.data - whole.data);
        bool is_nested = self.outer.key && indent > self.indent;
        if (!is_nested && wm_text_starts(line, "[")) {
            TRY_ALLOC(add_section(&self, line), error);
        } else {
            TRY_ALLOC(add_entry(&self, line, indent, is_nested), error);
        }
    }
    return WM_STATUS_OK;
}

const wm_ini_section *wm_ini_section_named(const wm_ini *ini, const char *name)
{
    for (size_t i = ini->count; i-- > 0;) {
        if (strcmp(ini->items[i].name, name) == 0) {
            return &ini->items[i];
        }
    }
    return NULL;
}

static bool is_named(const wm_ini_entry *entry, const char *parent, const char *key)
{
    if (!parent) {
        return !entry->parent && wm_equal_ignoring_case(entry->key, key);
    }
    return entry->parent && wm_equal_ignoring_case(entry->parent, parent) &&
           strcmp(entry->key, key) == 0;
}

const char *wm_ini_value(const wm_ini_section *section, const char *parent, const char *key)
{
    for (size_t i = section ? section->entries.count : 0; i-- > 0;) {
        const wm_ini_entry *entry = &section->entries.items[i];
        if (is_named(entry, parent, key)) {
            return *entry->value ? entry->value : NULL;
        }
    }
    return NULL;
}
