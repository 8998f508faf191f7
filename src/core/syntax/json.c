/* The JSON parser's uncommon paths: window ends, escapes, numbers, whole values and encodings. */
#include "syntax/json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/utf8.h"

void wm_json_open(wm_json *json, wm_source *source, uint64_t start, uint64_t limit,
                  const wm_limits *limits, wm_error *error)
{
    *json = (wm_json){.limits = limits, .remedy = "The file is damaged: download it again."};
    wm_cursor_open_whole(&json->in, source, start, limit, error);
    wm_cursor_limit(&json->in, limits, WM_LIMIT_HEADER_BYTES, limit - start);
}

/* Carries on from a UTF-8 copy of the rest of the input. */
static void transcode_utf16(wm_json *json, bool big_endian)
{
    wm_cursor *in = &json->in;
    wm_builder text = {.arena = &json->transcoded};
    while (wm_cursor_has(in, 4) || wm_cursor_has(in, 2)) {
        const uint8_t *bytes = (const uint8_t *)in->at;
        uint32_t first = (uint32_t)bytes[!big_endian] << 8 | bytes[big_endian];
        uint32_t pair =
            wm_utf16_pair(first, (uint32_t)bytes[2 + !big_endian] << 8 | bytes[2 + big_endian]);
        in->at += pair && in->end - in->at >= 4 ? 4 : 2;
        char encoded[4];
        wm_builder_add(&text, encoded, wm_utf8_encode(pair ? pair : first, encoded));
    }
    wm_source *copy = wm_memory_source(&json->transcoded, in->source->name, text.items, text.count);
    if (wm_cursor_need(in, copy && !text.failed) && !in->status) {
        wm_cursor_close(in);
        wm_cursor_open(in, copy, 0, copy->size, in->error);
    }
}

void wm_json_open_file(wm_json *json, wm_source *source, const wm_limits *limits, wm_error *error)
{
    wm_json_open(json, source, 0, source->size, limits, error);
    json->remedy = "Correct it, or download it again.";
    wm_cursor_has(&json->in, 3);
    const char *head = json->in.at;
    if (wm_starts_with(head, "\xEF\xBB\xBF")) {
        json->in.at += 3;
    } else if (wm_starts_with(head, "\xFF\xFE") || wm_starts_with(head, "\xFE\xFF")) {
        json->in.at += 2;
        transcode_utf16(json, head[0] == '\xFE');
    } else if (!head[0] != !head[1] && source->size >= 2) {
        transcode_utf16(json, !head[0]);
    }
    json->is_text = true;
    json->text_start = wm_cursor_offset(&json->in);
}

void wm_json_end(wm_json *json)
{
    wm_json_look(json);
    if (wm_cursor_left(&json->in)) {
        wm_json_expected(json, "nothing more");
    }
}

wm_status wm_json_close(wm_json *json)
{
    wm_arena_free(&json->transcoded);
    return wm_cursor_close(&json->in);
}

typedef struct position {
    uint64_t line;
    uint64_t column; /* in characters */
    char byte;
} position;

/* Parsing counts no lines, so the text is read again up to the fault. `before` is the last byte
 * that is not white space. */
static wm_status locate(const wm_json *json, position *fault, position *before)
{
    const wm_cursor *in = &json->in;
    wm_cursor again;
    wm_cursor_open_whole(&again, in->source, json->text_start, wm_cursor_offset(in), in->error);
    *fault = (position){1, 1, *in->at};
    *before = (position){0};
    while (wm_cursor_has(&again, 1)) {
        char byte = *again.at++;
        if (!strchr(" \t\r\n", byte)) {
            *before = (position){fault->line, fault->column, byte};
        }
        if (byte == '\n') {
            fault->line++;
            fault->column = 1;
        } else if ((byte & 0xC0) != 0x80) {
            fault->column++;
        }
    }
    return wm_cursor_close(&again);
}

/* For a file that people edit, this names the common mistakes. */
static wm_status fail_in_text(const wm_json *json, const char *ending, const char *what)
{
    position fault;
    position before;
    TRY(locate(json, &fault, &before));
    const char *mistake = "";
    if (before.byte == ',' && (fault.byte == '}' || fault.byte == ']')) {
        mistake = "a trailing comma";
        fault = before;
    } else if (fault.byte == '/' || fault.byte == '#') {
        mistake = "a comment";
    } else if (fault.byte == '\'') {
        mistake = "a single quote";
    }
    return FAIL(json->in.error, WM_ERR_FORMAT,
                "%s has bad JSON at line %" PRIu64 ", column %" PRIu64 "%s: %s %s. %s",
                json->in.source->name, fault.line, fault.column, ending,
                *mistake ? "JSON does not allow" : "expected", *mistake ? mistake : what,
                json->remedy);
}

bool wm_json_expected(wm_json *json, const char *what)
{
    wm_cursor *in = &json->in;
    const char *ending = wm_cursor_left(in) ? "" : ", where it ends";
    if (json->is_text && in->error) {
        wm_cursor_note(in, fail_in_text(json, ending, what));
    } else {
        wm_cursor_note(in,
                       FAIL(in->error, WM_ERR_FORMAT,
                            "%s has bad JSON at byte %" PRIu64 "%s: expected %s. %s",
                            in->source->name, wm_cursor_offset(in), ending, what, json->remedy));
    }
    return false;
}

void wm_json_skip_space(wm_json *json)
{
    wm_cursor *in = &json->in;
    do {
        char *at = in->at;
        while (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t') {
            at++;
        }
        in->at = at;
    } while (in->at == in->end && wm_cursor_extend(in));
}

/* Reads the escape at `text`. Gives its length, or 0 if it is malformed. */
static size_t read_escape(const char *text, uint32_t *code)
{
    static const char letters[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = text[1] ? strchr(letters, text[1]) : NULL;
    if (letter) {
        *code = (uint32_t)meanings[letter - letters];
        return 2;
    }
    if (text[1] != 'u' || !wm_parse_hex(text + 2, 4, code)) {
        return 0;
    }
    uint32_t low;
    if (text[6] == '\\' && text[7] == 'u' && wm_parse_hex(text + 8, 4, &low) &&
        wm_utf16_pair(*code, low)) {
        *code = wm_utf16_pair(*code, low);
        return 12;
    }
    return 6;
}

bool wm_json_string_slowly(wm_json *json, wm_text *text)
{
    wm_cursor *in = &json->in;
    *text = (wm_text){"", 0};
    if (*in->at != '"') {
        return wm_json_expected(json, "a string");
    }
    /* The string is unescaped where it lies. Positions count from its quote, as that may move. */
    size_t from = 1;
    size_t to = 1;
    for (;;) {
        size_t plain = (size_t)(wm_json_find_special(in->at + from) - (in->at + from));
        memmove(in->at + to, in->at + from, plain);
        from += plain;
        to += plain;
        if (!wm_cursor_has(in, from + 12) && in->status) {
            return false;
        }
        const char *next = in->at + from;
        if (*next == '"') {
            break;
        }
        uint32_t code = 0;
        size_t length = *next == '\\' ? read_escape(next, &code) : wm_utf8_decode(next, 4, &code);
        if (!length || (unsigned char)*next < ' ') {
            in->at += from;
            return wm_json_expected(json, "UTF-8 text, an escape or a closing quote");
        }
        from += length;
        to += wm_utf8_encode(code, in->at + to);
    }
    *text = (wm_text){in->at + 1, to - 1};
    in->at += from + 1;
    return true;
}

static bool take_word(wm_json *json, const char *word)
{
    if (!wm_cursor_has(&json->in, strlen(word)) || !wm_starts_with(json->in.at, word)) {
        return false;
    }
    json->in.at += strlen(word);
    return true;
}

/* strtod() expects the locale's decimal point, so it is given the digits without one. */
static double to_double(bool negative, wm_text whole, wm_text fraction, int64_t exponent)
{
    /* No tie between doubles has this many digits; a final 1 stands for any that are dropped. */
    enum {
        KEPT_DIGITS = 780
    };
    char text[KEPT_DIGITS + 32] = {negative ? '-' : '+', '0'};
    size_t length = 2;
    exponent -= (int64_t)fraction.size;
    for (size_t i = 0; i < whole.size + fraction.size; i++) {
        const char *digit = i < whole.size ? &whole.data[i] : &fraction.data[i - whole.size];
        if (length == KEPT_DIGITS) {
            exponent++;
            if (*digit != '0') {
                text[length - 1] = '1';
            }
        } else if (length > 2 || *digit != '0') {
            text[length++] = *digit;
        }
    }
    snprintf(text + length, sizeof text - length, "e%" PRId64, exponent);
    return strtod(text, NULL);
}

static wm_text take_digits(const char **at)
{
    wm_text digits = {*at, strspn(*at, "0123456789")};
    *at += digits.size;
    return digits;
}

static bool to_integer(bool negative, wm_text digits, wm_value *value)
{
    uint64_t magnitude = 0;
    for (size_t i = 0; i < digits.size; i++) {
        uint64_t digit = (uint64_t)(digits.data[i] - '0');
        if (magnitude > (UINT64_MAX - digit) / 10) {
            return false;
        }
        magnitude = magnitude * 10 + digit;
    }
    *value = negative ? wm_int_value((int64_t)(0 - magnitude)) : wm_uint_value(magnitude);
    return !negative || magnitude <= (uint64_t)INT64_MAX + 1;
}

static void read_number(wm_json *json, wm_value *value)
{
    wm_cursor *in = &json->in;
    while (in->at + strspn(in->at, "0123456789+-.eE") == in->end && wm_cursor_extend(in)) {
    }
    bool negative = *in->at == '-';
    const char *at = in->at + negative;
    wm_text whole = take_digits(&at);
    wm_text fraction = {at, 0};
    bool valid = whole.size == 1 || (whole.size > 1 && whole.data[0] != '0');
    if (*at == '.') {
        at++;
        fraction = take_digits(&at);
        valid = valid && fraction.size;
    }
    int64_t exponent = 0;
    if (*at == 'e' || *at == 'E') {
        bool downward = at[1] == '-';
        at += 1 + (downward || at[1] == '+');
        valid = valid && wm_is_digit(*at);
        uint64_t power;
        exponent = wm_parse_digits(&at, &power) ? (int64_t)wm_min(power, INT32_MAX) : INT32_MAX;
        exponent = downward ? -exponent : exponent;
    }
    if (!valid) {
        wm_json_expected(json, "a value");
        return;
    }
    if (at != whole.data + whole.size || !to_integer(negative, whole, value)) {
        *value = wm_float_value(to_double(negative, whole, fraction, exponent));
    }
    in->at += at - in->at;
}

uint64_t wm_json_size_slowly(wm_json *json)
{
    wm_value value = {0};
    if (wm_is_digit(*json->in.at)) {
        read_number(json, &value);
    }
    if (value.type != WM_VALUE_INT) {
        wm_json_expected(json, "a whole number from 0 to 2^63 - 1");
    }
    return wm_value_uint(&value);
}

static wm_text keep(wm_json *json, wm_arena *arena, wm_text text)
{
    if (arena) {
        text.data = wm_arena_copy(arena, text.data, text.size);
        wm_cursor_need(&json->in, text.data);
    }
    return text;
}

static void read_scalar(wm_json *json, wm_value *value)
{
    if (take_word(json, "true")) {
        *value = wm_bool_value(true);
    } else if (take_word(json, "false")) {
        *value = wm_bool_value(false);
    } else if (take_word(json, "NaN")) {
        *value = wm_float_value(NAN);
    } else if (take_word(json, "Infinity")) {
        *value = wm_float_value(INFINITY);
    } else if (take_word(json, "-Infinity")) {
        *value = wm_float_value(-INFINITY);
    } else if (!take_word(json, "null")) {
        read_number(json, value);
    }
}

/* Without an arena, the value is checked and dropped. */
static void read_value(wm_json *json, wm_arena *arena, wm_value *value, uint64_t depth)
{
    *value = (wm_value){0};
    json->values_kept += arena != NULL;
    if (!wm_cursor_limit(&json->in, json->limits, WM_LIMIT_NESTING, depth) ||
        !wm_cursor_limit(&json->in, json->limits, WM_LIMIT_JSON_VALUES, json->values_kept)) {
        return;
    }
    char first = wm_json_peek(json);
    wm_text text;
    if (first == '{') {
        wm_members members = {0};
        wm_json_enter(json, '{');
        while (wm_json_next_key(json, &text)) {
            wm_member member = {.key = keep(json, arena, text).data};
            read_value(json, arena, &member.value, depth + 1);
            wm_cursor_need(&json->in, !arena || VECTOR_PUSH(arena, &members, member));
        }
        *value = wm_object_value(&members);
    } else if (first == '[') {
        VECTOR(wm_value) items = {0};
        wm_json_enter(json, '[');
        while (wm_json_next_item(json)) {
            wm_value item;
            read_value(json, arena, &item, depth + 1);
            wm_cursor_need(&json->in, !arena || VECTOR_PUSH(arena, &items, item));
        }
        *value = (wm_value){.type = WM_VALUE_ARRAY, .count = items.count, .as.items = items.items};
    } else if (first == '"') {
        wm_json_string(json, &text);
        *value = wm_string_value(keep(json, arena, text));
    } else {
        read_scalar(json, value);
    }
}

void wm_json_value(wm_json *json, wm_arena *arena, wm_value *value)
{
    read_value(json, arena, value, 0);
    if (json->in.status) {
        *value = (wm_value){0};
    }
}

void wm_json_skip(wm_json *json)
{
    wm_value dropped;
    read_value(json, NULL, &dropped, 0);
}

wm_status wm_json_read_file(wm_source *source, const wm_limits *limits, wm_arena *arena,
                            wm_value *value, wm_error *error)
{
    wm_json json;
    wm_json_open_file(&json, source, limits, error);
    wm_json_value(&json, arena, value);
    wm_json_end(&json);
    return wm_json_close(&json);
}

wm_status wm_json_read_text(wm_text text, const char *name, const wm_limits *limits,
                            wm_arena *arena, wm_value *value, wm_error *error)
{
    wm_source *source = wm_memory_source(arena, name, text.data, text.size);
    TRY_ALLOC(source, error);
    return wm_json_read_file(source, limits, arena, value, error);
}

wm_status wm_json_read_table(const char *text, wm_arena *arena, wm_value *value, wm_error *error)
{
    wm_limits limits;
    TRY(wm_limits_init(&limits, NULL, 0, error));
    return wm_json_read_text(wm_text_of(text), "a built-in table", &limits, arena, value, error);
}
