/* Parses front matter by recursive descent.
 *
 *     ---
 *     key: plain text, which        # a comment
 *       may go on
 *     list:                         a block is told by the column at which its entries start,
 *     - 'quoted'                    and a sequence may stand at the column of its key
 *     - key: [flow, {a: b}]
 *     text: |                       or >, which folds lines; then - or + for the last line breaks
 *       lines
 *     base: &name {a: !!str 1}      an anchor, and a tag
 *     more:
 *       <<: *name                   an alias; the merge key takes in the keys of a mapping
 *       ? a long key
 *       : its value
 *     ---
 *
 * The parser works on a terminated copy whose lines all end in "\n". `outer` is always the column
 * of the enclosing block, and what belongs to a node lies to the right of that. */
#include "syntax/yaml.h"

#include "base/hash.h"
#include "base/utf8.h"

/* What counts against the limits. An alias counts as the node that it stands for. */
typedef struct extent {
    uint64_t values;
    uint64_t bytes;
    uint64_t depth;
} extent;

typedef struct anchor {
    wm_value value;
    extent size;
} anchor;

typedef NAME_MAP(anchor) anchor_table;

typedef struct parser {
    const char *at;
    const char *line; /* the start of the one that has `at` */
    const char *start;
    const char *name;
    const wm_limits *limits;
    wm_arena *arena;
    wm_error *error;
    anchor_table *anchors;
    uint64_t depth;
    uint64_t deepest; /* within the node that is being read */
    uint64_t values;
    uint64_t aliased_bytes;
} parser;

typedef VECTOR(wm_value) value_list;

static wm_status refuse(const parser *self, const char *what)
{
    size_t line = 2;
    for (const char *c = self->start; c < self->at; c++) {
        line += *c == '\n';
    }
    return FAIL(self->error, WM_ERR_FORMAT, "%s has %s on line %zu.", self->name, what, line);
}

/* ---- White space ---- */

static bool is_one_of(char c, const char *set)
{
    return c && strchr(set, c);
}

static bool ends_word(char c)
{
    return !c || is_one_of(c, " \t\n");
}

/* Whether `at` has that character as a word of its own. */
static bool is_mark(const char *at, char mark)
{
    return *at == mark && ends_word(at[1]);
}

static ptrdiff_t column(const parser *self)
{
    return self->at - self->line;
}

static void skip_blanks(parser *self)
{
    self->at += strspn(self->at, " \t");
}

/* Gives the number of line breaks that it passed. */
static size_t skip_space(parser *self)
{
    size_t breaks = 0;
    for (skip_blanks(self); *self->at == '\n'; skip_blanks(self)) {
        self->line = ++self->at;
        breaks++;
    }
    return breaks;
}

static void skip_to_content(parser *self)
{
    for (skip_space(self); *self->at == '#'; skip_space(self)) {
        self->at += strcspn(self->at, "\n");
    }
}

/* ---- Scalars ---- */

static void add_breaks(wm_builder *text, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        wm_builder_string(text, "\n");
    }
}

/* One line break stands for a space, and more for one fewer. */
static void add_folded(wm_builder *text, size_t breaks)
{
    if (breaks == 1) {
        wm_builder_string(text, " ");
    } else {
        add_breaks(text, breaks - 1);
    }
}

static wm_status finish_string(const parser *self, const wm_builder *text, wm_value *value)
{
    TRY_ALLOC(!text->failed, self->error);
    *value = wm_string_value((wm_text){text->count ? text->items : "", text->count});
    return WM_STATUS_OK;
}

/* How much of this line a plain scalar takes, less the blanks at its end. */
static size_t plain_length(const char *at, bool in_flow)
{
    size_t length = 0;
    for (size_t i = 0; at[i] && at[i] != '\n' && !is_mark(at + i, ':'); i++) {
        bool is_comment = at[i] == '#' && (i == 0 || ends_word(at[i - 1]));
        if (is_comment || (in_flow && is_one_of(at[i + (at[i] == ':')], ",[]{}"))) {
            break;
        }
        if (!ends_word(at[i])) {
            length = i + 1;
        }
    }
    return length;
}

static wm_status read_plain(parser *self, ptrdiff_t outer, bool in_flow, wm_value *value)
{
    size_t length = plain_length(self->at, in_flow);
    if (!length || is_one_of(*self->at, ",]}|>%@`&*!") || is_mark(self->at, '-') ||
        is_mark(self->at, '?')) {
        return refuse(self, "a misplaced character");
    }
    wm_builder text = {.arena = self->arena};
    while (length) {
        wm_builder_add(&text, self->at, length);
        self->at += length;
        parser ahead = *self;
        size_t breaks = skip_space(&ahead);
        length = breaks && column(&ahead) > outer ? plain_length(ahead.at, in_flow) : 0;
        if (length) {
            add_folded(&text, breaks);
            *self = ahead;
        }
    }
    return finish_string(self, &text, value);
}

static wm_status read_escape(parser *self, wm_builder *text)
{
    static const char letters[] = "abt\tnvfre \"/\\N_LP";
    static const uint16_t meanings[] = {7,   8,   9,   9,    10,   11,   12,     13,    27,
                                        ' ', '"', '/', '\\', 0x85, 0xA0, 0x2028, 0x2029};
    static const char numeric[] = "xuU";
    char letter = *++self->at;
    if (letter == '\n') {
        add_breaks(text, skip_space(self) - 1);
        return WM_STATUS_OK;
    }
    uint32_t code = 0;
    size_t digits = 0;
    if (is_one_of(letter, letters)) {
        code = meanings[strchr(letters, letter) - letters];
    } else if (is_one_of(letter, numeric)) {
        digits = (size_t)2 << (strchr(numeric, letter) - numeric);
    }
    if ((digits && !wm_parse_hex(self->at + 1, digits, &code)) || !code || code > 0x10FFFF) {
        return refuse(self, "a bad escape");
    }
    self->at += 1 + digits;
    char bytes[4];
    wm_builder_add(text, bytes, wm_utf8_encode(code, bytes));
    return WM_STATUS_OK;
}

static wm_status read_quoted(parser *self, wm_value *value)
{
    const parser opening = *self;
    char quote = *self->at++;
    wm_builder text = {.arena = self->arena};
    while (*self->at) {
        const char *from = self->at;
        size_t breaks = skip_space(self);
        if (breaks) {
            add_folded(&text, breaks);
        } else if (self->at > from) {
            wm_builder_add(&text, from, (size_t)(self->at - from));
        } else if (quote == '"' && *from == '\\') {
            TRY(read_escape(self, &text));
        } else if (quote == '\'' && wm_starts_with(from, "''")) {
            wm_builder_string(&text, "'");
            self->at += 2;
        } else if (*self->at++ == quote) {
            return finish_string(self, &text, value);
        } else {
            wm_builder_add(&text, from, 1);
        }
    }
    return refuse(&opening, "a quote that is never closed");
}

typedef struct block_header {
    bool folds;
    char chomping;    /* '-' drops the last line breaks, '+' keeps them all, and 0 keeps one */
    ptrdiff_t indent; /* 0 leaves it to the first line */
} block_header;

static wm_status read_block_header(parser *self, ptrdiff_t outer, block_header *header)
{
    *header = (block_header){.folds = *self->at++ == '>'};
    for (; is_one_of(*self->at, "+-123456789"); self->at++) {
        if (wm_is_digit(*self->at)) {
            header->indent = outer + (*self->at - '0');
        } else {
            header->chomping = *self->at;
        }
    }
    skip_blanks(self);
    if (!is_one_of(*self->at, "#\n")) {
        return refuse(self, "text after | or >");
    }
    self->at += strcspn(self->at, "\n");
    return WM_STATUS_OK;
}

static wm_status read_block_scalar(parser *self, ptrdiff_t outer, wm_value *value)
{
    block_header header;
    TRY(read_block_header(self, outer, &header));
    wm_builder text = {.arena = self->arena};
    size_t breaks = 0;
    bool may_fold = false;
    for (self->line = ++self->at; *self->at; self->line = ++self->at) {
        ptrdiff_t spaces = (ptrdiff_t)strspn(self->at, " ");
        if (self->at[spaces] == '\n' && (!header.indent || spaces <= header.indent)) {
            self->at += spaces;
            breaks++;
            continue;
        }
        if (spaces <= outer || spaces < header.indent) {
            break;
        }
        if (!header.indent) {
            header.indent = spaces;
        }
        self->at += header.indent;
        /* A line that is indented further keeps the breaks on both its sides. */
        bool folds = header.folds && !ends_word(*self->at);
        (may_fold && folds ? add_folded : add_breaks)(&text, breaks);
        size_t length = strcspn(self->at, "\n");
        wm_builder_add(&text, self->at, length);
        self->at += length;
        may_fold = folds;
        breaks = 1;
    }
    if (header.chomping == '+') {
        add_breaks(&text, breaks);
    } else if (!header.chomping && text.count) {
        add_breaks(&text, 1);
    }
    return finish_string(self, &text, value);
}

/* A few words mean null, unless they are quoted or have the tag of a string. */
static wm_status read_scalar(parser *self, ptrdiff_t outer, bool in_flow, wm_text tag,
                             wm_value *value)
{
    static const char *const nulls[] = {"~", "[Nn]ull", "NULL"};
    if (is_one_of(*self->at, "'\"")) {
        return read_quoted(self, value);
    }
    TRY(read_plain(self, outer, in_flow, value));
    if (!wm_text_is(tag, "!!str") &&
        wm_any_glob_matches(nulls, COUNT_OF(nulls), value->as.string)) {
        *value = (wm_value){0};
    }
    return WM_STATUS_OK;
}

/* ---- Anchors, aliases and tags ---- */

/* A node that is being read. Its anchor and its tag may be empty. */
typedef struct node {
    wm_text anchor;
    wm_text tag;
    extent before;
} node;

/* Of the anchor, alias or tag at `at`, with its first character. */
static size_t name_length(const char *at)
{
    return strcspn(at, " \t\n,:[]{}");
}

static uint64_t bytes_so_far(const parser *self)
{
    return (uint64_t)(self->at - self->start) + self->aliased_bytes;
}

static wm_status check_limit(const parser *self, wm_limit_id limit, uint64_t amount)
{
    return wm_limit_check(self->limits, limit, amount, self->name, self->error);
}

static wm_status reach_depth(parser *self, uint64_t depth)
{
    self->deepest = wm_max(self->deepest, depth);
    return check_limit(self, WM_LIMIT_NESTING, depth);
}

static wm_status open_node(parser *self, node *opened)
{
    *opened = (node){{"", 0}, {"", 0}, {self->values, bytes_so_far(self), self->deepest}};
    self->deepest = self->depth;
    return check_limit(self, WM_LIMIT_JSON_VALUES, ++self->values);
}

/* Those of PyYAML's safe_load(), with which the Hub's library reads a card. */
static bool is_known_tag(wm_text tag)
{
    static const char *const tags[] = {"!",      "!!str",    "!!int",       "!!float", "!!bool",
                                       "!!null", "!!binary", "!!timestamp", "!!seq",   "!!map",
                                       "!!set",  "!!omap",   "!!pairs"};
    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        if (wm_text_is(tag, tags[i])) {
            return true;
        }
    }
    return false;
}

/* Reads any anchor and tag that come next on this line. */
static wm_status read_properties(parser *self, node *opened)
{
    for (; is_one_of(*self->at, "&!"); skip_blanks(self)) {
        wm_text word = {self->at, name_length(self->at)};
        if (*self->at == '&' && word.size > 1 && !opened->anchor.size) {
            opened->anchor = (wm_text){word.data + 1, word.size - 1};
        } else if (is_known_tag(word) && !opened->tag.size) {
            opened->tag = word;
        } else {
            return refuse(self, "a bad anchor or an unknown tag");
        }
        self->at += word.size;
    }
    return WM_STATUS_OK;
}

static wm_status close_node(parser *self, const node *opened, wm_value *value)
{
    if (wm_text_is(opened->tag, "!!null")) {
        *value = (wm_value){0};
    }
    anchor entry = {*value,
                    {self->values - opened->before.values,
                     bytes_so_far(self) - opened->before.bytes, self->deepest - self->depth}};
    self->deepest = wm_max(self->deepest, opened->before.depth);
    if (!opened->anchor.size) {
        return WM_STATUS_OK;
    }
    anchor *named = MAP_ADD(self->arena, self->anchors, opened->anchor, entry);
    TRY_ALLOC(named, self->error);
    *named = entry;
    return WM_STATUS_OK;
}

/* An anchor is known only once its node has ended, so no value can contain itself. */
static wm_status read_alias(parser *self, wm_value *value)
{
    wm_text name = {self->at + 1, name_length(self->at) - 1};
    const anchor *entry = MAP_FIND(self->anchors, name);
    if (!entry) {
        return refuse(self, "an alias with no anchor before it");
    }
    *value = entry->value;
    self->at = name.data + name.size;
    self->values += entry->size.values;
    self->aliased_bytes += entry->size.bytes;
    TRY(check_limit(self, WM_LIMIT_JSON_VALUES, self->values));
    TRY(check_limit(self, WM_LIMIT_HEADER_BYTES, bytes_so_far(self)));
    return reach_depth(self, self->depth + entry->size.depth);
}

/* ---- Collections ---- */

static wm_status read_content(parser *self, ptrdiff_t outer, bool in_flow, wm_text tag,
                              wm_value *value);

typedef struct mapping {
    wm_members merged; /* from the mappings that a merge key names */
    wm_members own;
} mapping;

static wm_status append_members(const parser *self, wm_members *members, const wm_value *object)
{
    if (object->type != WM_VALUE_OBJECT) {
        return refuse(self, "a merge key that names no mapping");
    }
    for (size_t i = 0; i < object->count; i++) {
        TRY_ALLOC(VECTOR_PUSH(self->arena, members, object->as.members[i]), self->error);
    }
    return WM_STATUS_OK;
}

/* Of repeated keys the last counts. So a list of merged mappings, whose first takes precedence, is
 * appended backwards, and a mapping's own keys come after them all. */
static wm_status add_pair(const parser *self, mapping *pairs, const wm_value *key,
                          const wm_value *value)
{
    if (key->type != WM_VALUE_STRING && key->type != WM_VALUE_NULL) {
        return refuse(self, "a collection as a key");
    }
    wm_member member = {key->type == WM_VALUE_STRING ? key->as.string : "null", *value};
    if (strcmp(member.key, "<<") != 0) {
        TRY_ALLOC(VECTOR_PUSH(self->arena, &pairs->own, member), self->error);
        return WM_STATUS_OK;
    }
    if (value->type != WM_VALUE_ARRAY) {
        return append_members(self, &pairs->merged, value);
    }
    for (size_t i = value->count; i-- > 0;) {
        TRY(append_members(self, &pairs->merged, &value->as.items[i]));
    }
    return WM_STATUS_OK;
}

static wm_status finish_mapping(const parser *self, mapping *pairs, wm_value *value)
{
    *value = wm_object_value(&pairs->own);
    if (pairs->merged.count) {
        TRY(append_members(self, &pairs->merged, value));
        *value = wm_object_value(&pairs->merged);
    }
    return WM_STATUS_OK;
}

/* Reads a key or a value within brackets, which may be empty, and the space around it. */
static wm_status read_flow_node(parser *self, wm_value *value)
{
    node opened;
    skip_to_content(self);
    TRY(open_node(self, &opened));
    TRY(read_properties(self, &opened));
    skip_to_content(self);
    *value = (wm_value){0};
    if (!is_one_of(*self->at, ",]}") && !is_mark(self->at, ':')) {
        TRY(read_content(self, -1, true, opened.tag, value));
        skip_to_content(self);
    }
    return close_node(self, &opened, value);
}

/* In a sequence, `items` is not NULL, and a key with a value is a mapping of its own. */
static wm_status read_flow_entry(parser *self, mapping *pairs, value_list *items)
{
    wm_value first;
    wm_value second = {0};
    self->at += is_mark(self->at, '?');
    TRY(read_flow_node(self, &first));
    bool is_pair = *self->at == ':';
    if (is_pair) {
        self->at++;
        TRY(read_flow_node(self, &second));
    }
    if (!items) {
        return add_pair(self, pairs, &first, &second);
    }
    if (is_pair) {
        mapping single = {0};
        TRY(add_pair(self, &single, &first, &second));
        TRY(finish_mapping(self, &single, &first));
    }
    TRY_ALLOC(VECTOR_PUSH(self->arena, items, first), self->error);
    return WM_STATUS_OK;
}

static wm_status read_flow(parser *self, wm_value *value)
{
    char closing = *self->at++ == '[' ? ']' : '}';
    mapping pairs = {0};
    value_list items = {0};
    for (skip_to_content(self); *self->at != closing; skip_to_content(self)) {
        TRY(read_flow_entry(self, &pairs, closing == ']' ? &items : NULL));
        if (*self->at == ',') {
            self->at++;
        } else if (*self->at != closing) {
            return refuse(self, "no comma or closing bracket");
        }
    }
    self->at++;
    if (closing == '}') {
        return finish_mapping(self, &pairs, value);
    }
    *value = wm_array_value(items.items, items.count);
    return WM_STATUS_OK;
}

/* Whether a block mapping's key comes next: a "?", or a scalar and a colon on this line. */
static bool is_at_key(const parser *self)
{
    const char *at = self->at;
    if (is_mark(at, '?')) {
        return true;
    }
    while (is_one_of(*at, "&!")) {
        at += name_length(at);
        at += strspn(at, " \t");
    }
    if (is_one_of(*at, "'\"")) {
        char quote = *at++;
        for (; *at && *at != '\n' && (*at != quote || wm_starts_with(at, "''")); at++) {
            at += *at == (quote == '"' ? '\\' : '\'');
        }
        at += *at == quote;
    } else if (!is_one_of(*at, "[{|>")) {
        at += plain_length(at, false);
    }
    at += strspn(at, " \t");
    return is_mark(at, ':');
}

/* Leaves the parser after the colon. */
static wm_status read_key(parser *self, wm_value *key)
{
    if (!is_at_key(self)) {
        return refuse(self, "text where a key and a colon belong");
    }
    node opened;
    TRY(open_node(self, &opened));
    TRY(read_properties(self, &opened));
    if (*self->at == '*') {
        TRY(read_alias(self, key));
    } else {
        TRY(read_scalar(self, PTRDIFF_MAX, false, opened.tag, key));
    }
    skip_blanks(self);
    if (*self->at != ':') {
        return refuse(self, "a key of several lines");
    }
    self->at++;
    return close_node(self, &opened, key);
}

static bool starts_line(const parser *self)
{
    return self->line + strspn(self->line, " \t") == self->at;
}

typedef enum entry_start {
    AFTER_DASH,
    AFTER_KEY,
    AFTER_MARK /* the "?" or the ":" of a key that has a line of its own */
} entry_start;

/* Reads the node of an entry, and moves on to the next line's content. */
static wm_status read_entry(parser *self, ptrdiff_t indent, entry_start start, wm_value *value)
{
    const char *line = self->line;
    node opened;
    skip_to_content(self);
    TRY(open_node(self, &opened));
    /* An anchor or a tag on the line of a key belongs to that key. */
    while (is_one_of(*self->at, "&!") && column(self) > indent && !is_at_key(self)) {
        TRY(read_properties(self, &opened));
        skip_to_content(self);
    }
    bool is_item = is_mark(self->at, '-');
    if (start == AFTER_KEY && self->line == line && (is_item || is_at_key(self))) {
        return refuse(self, "a value that needs quotes");
    }
    *value = (wm_value){0};
    bool is_unindented_list = start != AFTER_DASH && is_item && column(self) == indent;
    if (*self->at && (column(self) > indent || is_unindented_list)) {
        TRY(read_content(self, indent, false, opened.tag, value));
        skip_to_content(self);
    }
    if (*self->at && (column(self) > indent || !starts_line(self))) {
        return refuse(self, "stray text or a wrong indent");
    }
    return close_node(self, &opened, value);
}

static wm_status read_sequence(parser *self, wm_value *value)
{
    ptrdiff_t indent = column(self);
    value_list items = {0};
    while (column(self) == indent && is_mark(self->at, '-')) {
        wm_value item;
        self->at++;
        TRY(read_entry(self, indent, AFTER_DASH, &item));
        TRY_ALLOC(VECTOR_PUSH(self->arena, &items, item), self->error);
    }
    *value = wm_array_value(items.items, items.count);
    return WM_STATUS_OK;
}

static wm_status read_pair(parser *self, ptrdiff_t indent, wm_value *key, wm_value *value)
{
    if (!is_mark(self->at, '?')) {
        TRY(read_key(self, key));
        return read_entry(self, indent, AFTER_KEY, value);
    }
    self->at++;
    TRY(read_entry(self, indent, AFTER_MARK, key));
    *value = (wm_value){0};
    if (column(self) != indent || !is_mark(self->at, ':')) {
        return WM_STATUS_OK;
    }
    self->at++;
    return read_entry(self, indent, AFTER_MARK, value);
}

static wm_status read_mapping(parser *self, wm_value *value)
{
    ptrdiff_t indent = column(self);
    mapping pairs = {0};
    while (*self->at && column(self) == indent) {
        wm_value key;
        wm_value item;
        TRY(read_pair(self, indent, &key, &item));
        TRY(add_pair(self, &pairs, &key, &item));
    }
    return finish_mapping(self, &pairs, value);
}

/* Reads a node, after its anchor and its tag. */
static wm_status read_content(parser *self, ptrdiff_t outer, bool in_flow, wm_text tag,
                              wm_value *value)
{
    TRY(reach_depth(self, ++self->depth));
    if (is_one_of(*self->at, "[{")) {
        TRY(read_flow(self, value));
    } else if (!in_flow && is_mark(self->at, '-')) {
        TRY(read_sequence(self, value));
    } else if (!in_flow && is_at_key(self)) {
        TRY(read_mapping(self, value));
    } else if (!in_flow && outer >= 0 && is_one_of(*self->at, "|>")) {
        TRY(read_block_scalar(self, outer, value));
    } else if (*self->at == '*') {
        TRY(read_alias(self, value));
    } else {
        TRY(read_scalar(self, outer, in_flow, tag, value));
    }
    self->depth--;
    return WM_STATUS_OK;
}

/* ---- The document ---- */

/* Takes the first line off `rest`, and gives it without its ending. */
static wm_text take_line(wm_text *rest)
{
    wm_text line = {"", 0};
    wm_next_line(rest, &line);
    return line;
}

static bool is_fence(wm_text line)
{
    while (line.size && is_one_of(line.data[line.size - 1], " \t")) {
        line.size--;
    }
    return wm_text_is(line, "---");
}

wm_status wm_yaml_read_front_matter(wm_text text, const char *name, const wm_limits *limits,
                                    wm_arena *arena, wm_value *value, wm_error *error)
{
    *value = (wm_value){0};
    if (wm_text_starts(text, "\xEF\xBB\xBF")) {
        text = (wm_text){text.data + 3, text.size - 3};
    }
    while (text.size && is_one_of(*text.data, " \t\r\n")) {
        text = (wm_text){text.data + 1, text.size - 1};
    }
    if (!is_fence(take_line(&text))) {
        return WM_STATUS_OK;
    }
    wm_builder copy = {.arena = arena};
    for (wm_text line = take_line(&text); !is_fence(line); line = take_line(&text)) {
        if (!text.size) {
            return FAIL(error, WM_ERR_FORMAT, "%s has no --- to end its front matter.", name);
        }
        wm_builder_add(&copy, line.data, line.size);
        wm_builder_string(&copy, "\n");
    }
    TRY_ALLOC(!copy.failed, error);
    const char *start = copy.count ? copy.items : "";
    if (strlen(start) != copy.count || !wm_utf8_valid(start, copy.count)) {
        return FAIL(error, WM_ERR_FORMAT, "%s has front matter that is not UTF-8 text.", name);
    }
    anchor_table anchors = {0};
    parser self = {.at = start,
                   .line = start,
                   .start = start,
                   .name = name,
                   .limits = limits,
                   .arena = arena,
                   .error = error,
                   .anchors = &anchors};
    return read_entry(&self, -1, AFTER_DASH, value);
}
