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
 *     ---
 *
 * The parser works on a terminated copy whose lines all end in "\n". `outer` is always the column
 * of the enclosing block, and what belongs to a node lies to the right of that. */
#include "syntax/yaml.h"

#include "base/utf8.h"

typedef struct parser {
    const char *at;
    const char *line; /* the start of the one that has `at` */
    const char *start;
    const char *name;
    const wm_limits *limits;
    wm_arena *arena;
    wm_error *error;
    uint64_t depth;
    uint64_t values;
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
    if (is_one_of(*self->at, "&*!") || is_mark(self->at, '?')) {
        return refuse(self, "an anchor, alias, tag or complex key, which weightmap does not read,");
    }
    size_t length = plain_length(self->at, in_flow);
    if (!length || is_one_of(*self->at, ",]}|>%@`") || is_mark(self->at, '-')) {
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

static wm_status read_scalar(parser *self, ptrdiff_t outer, bool in_flow, wm_value *value)
{
    if (is_one_of(*self->at, "'\"")) {
        return read_quoted(self, value);
    }
    return read_plain(self, outer, in_flow, value);
}

/* A scalar that is no key: a few words mean null there, unless they are quoted. */
static wm_status read_leaf(parser *self, ptrdiff_t outer, bool in_flow, wm_value *value)
{
    static const char *const nulls[] = {"~", "[Nn]ull", "NULL"};
    bool is_quoted = is_one_of(*self->at, "'\"");
    TRY(read_scalar(self, outer, in_flow, value));
    if (!is_quoted && wm_any_glob_matches(nulls, COUNT_OF(nulls), value->as.string)) {
        *value = (wm_value){0};
    }
    return WM_STATUS_OK;
}

/* ---- Collections ---- */

static wm_status read_node(parser *self, ptrdiff_t outer, bool in_flow, wm_value *value);

/* Whether a scalar and a colon come next, on this line. */
static bool is_at_key(const parser *self, bool in_flow)
{
    const char *at = self->at;
    if (is_one_of(*at, "'\"")) {
        char quote = *at++;
        for (; *at && *at != '\n' && (*at != quote || wm_starts_with(at, "''")); at++) {
            at += *at == (quote == '"' ? '\\' : '\'');
        }
        at += *at == quote;
    } else if (!is_one_of(*at, "[{|>")) {
        at += plain_length(at, in_flow);
    }
    at += strspn(at, " \t");
    return in_flow ? *at == ':' : is_mark(at, ':');
}

/* Leaves the parser after the colon. */
static wm_status read_key(parser *self, bool in_flow, const char **key)
{
    if (!is_at_key(self, in_flow)) {
        return refuse(self, "text where a key and a colon belong");
    }
    wm_value text;
    TRY(read_scalar(self, PTRDIFF_MAX, in_flow, &text));
    *key = text.as.string;
    skip_blanks(self);
    if (*self->at != ':') {
        return refuse(self, "a key of several lines");
    }
    self->at++;
    return WM_STATUS_OK;
}

static wm_status read_flow(parser *self, wm_value *value)
{
    char closing = *self->at++ == '[' ? ']' : '}';
    wm_members members = {0};
    value_list items = {0};
    for (skip_to_content(self); *self->at != closing; skip_to_content(self)) {
        wm_member member = {0};
        if (closing == '}') {
            TRY(read_key(self, true, &member.key));
            skip_to_content(self);
        }
        if (!member.key || !is_one_of(*self->at, ",}")) {
            TRY(read_node(self, -1, true, &member.value));
        }
        TRY_ALLOC(member.key ? VECTOR_PUSH(self->arena, &members, member)
                             : VECTOR_PUSH(self->arena, &items, member.value),
                  self->error);
        skip_to_content(self);
        if (*self->at == ',') {
            self->at++;
        } else if (*self->at != closing) {
            return refuse(self, "no comma or closing bracket");
        }
    }
    self->at++;
    *value = closing == '}' ? wm_object_value(&members) : wm_array_value(items.items, items.count);
    return WM_STATUS_OK;
}

static bool starts_line(const parser *self)
{
    return self->line + strspn(self->line, " \t") == self->at;
}

/* Reads what follows the dash or the key of an entry, and moves on to the next line's content. */
static wm_status read_entry(parser *self, ptrdiff_t indent, bool has_key, wm_value *value)
{
    const char *line = self->line;
    skip_to_content(self);
    bool is_item = is_mark(self->at, '-');
    if (has_key && self->line == line && (is_item || is_at_key(self, false))) {
        return refuse(self, "a value that needs quotes");
    }
    *value = (wm_value){0};
    if (*self->at && (column(self) > indent || (has_key && is_item && column(self) == indent))) {
        TRY(read_node(self, indent, false, value));
        skip_to_content(self);
    }
    if (*self->at && (column(self) > indent || !starts_line(self))) {
        return refuse(self, "stray text or a wrong indent");
    }
    return WM_STATUS_OK;
}

static wm_status read_sequence(parser *self, wm_value *value)
{
    ptrdiff_t indent = column(self);
    value_list items = {0};
    while (column(self) == indent && is_mark(self->at, '-')) {
        wm_value item;
        self->at++;
        TRY(read_entry(self, indent, false, &item));
        TRY_ALLOC(VECTOR_PUSH(self->arena, &items, item), self->error);
    }
    *value = wm_array_value(items.items, items.count);
    return WM_STATUS_OK;
}

static wm_status read_mapping(parser *self, wm_value *value)
{
    ptrdiff_t indent = column(self);
    wm_members members = {0};
    while (*self->at && column(self) == indent) {
        wm_member member;
        TRY(read_key(self, false, &member.key));
        TRY(read_entry(self, indent, true, &member.value));
        TRY_ALLOC(VECTOR_PUSH(self->arena, &members, member), self->error);
    }
    *value = wm_object_value(&members);
    return WM_STATUS_OK;
}

static wm_status read_node(parser *self, ptrdiff_t outer, bool in_flow, wm_value *value)
{
    TRY(wm_limit_check(self->limits, WM_LIMIT_NESTING, ++self->depth, self->name, self->error));
    TRY(wm_limit_check(self->limits, WM_LIMIT_JSON_VALUES, ++self->values, self->name,
                       self->error));
    if (is_one_of(*self->at, "[{")) {
        TRY(read_flow(self, value));
    } else if (!in_flow && is_mark(self->at, '-')) {
        TRY(read_sequence(self, value));
    } else if (!in_flow && is_at_key(self, false)) {
        TRY(read_mapping(self, value));
    } else if (!in_flow && outer >= 0 && is_one_of(*self->at, "|>")) {
        TRY(read_block_scalar(self, outer, value));
    } else {
        TRY(read_leaf(self, outer, in_flow, value));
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
    parser self = {.at = start,
                   .line = start,
                   .start = start,
                   .name = name,
                   .limits = limits,
                   .arena = arena,
                   .error = error};
    return read_entry(&self, -1, false, value);
}
