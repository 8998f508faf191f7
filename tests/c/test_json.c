/* The JSON parser. If JSON_SUITE names a folder, every y_* file in it must be accepted too. */
#include <math.h>
#include <stdlib.h>

#include "fixtures.h"
#include "syntax/json.h"

static wm_status parse(wm_text text, wm_value *value)
{
    wm_limits limits;
    CHECK_OK(wm_limits_init(&limits, NULL, 0, &last_error));
    return wm_json_read_file(wm_memory_source(&scratch, "x.json", text.data, text.size), &limits,
                             &scratch, value, &last_error);
}

static const wm_value *parsed(const char *text)
{
    wm_value *value = memory_for(sizeof *value);
    on_case("%.100s", text);
    CHECK_OK(parse(wm_text_of(text), value));
    return value;
}

static void numbers_keep_their_values(void)
{
    CHECK(wm_value_int(parsed("-9223372036854775808")) == INT64_MIN);
    CHECK(wm_value_uint(parsed("18446744073709551615")) == UINT64_MAX);
    CHECK(wm_value_float(parsed("18446744073709551616")) == 0x1p64);
    CHECK(wm_value_float(parsed("-9223372036854775809")) == -0x1p63);
    CHECK(wm_value_float(parsed("1e-05")) == (double)1e-05);
    CHECK(wm_value_float(parsed("-0.000123456789E+3")) == (double)-0.123456789);
    CHECK(wm_value_float(parsed("1e99999999999999999999")) == INFINITY);
    CHECK(wm_value_float(parsed("-Infinity")) == -INFINITY);
    CHECK(isnan((float)wm_value_float(parsed("NaN"))));
    /* Just above a tie, by a digit far beyond those that are kept. */
    CHECK(wm_value_float(parsed(wm_arena_format(&scratch, "9007199254740993.%01000d", 1))) ==
          9007199254740994.0);
}

static void malformed_text_is_refused(void)
{
    static const char *const texts[] = {
        "",         "{",           "[1,]",   "[,1]",      "[1 2]",        "{\"a\"}",
        "{\"a\":}", "{\"a\":1,}",  "{a:1}",  "{\"a\":1]", "01",           "1.",
        ".5",       "-",           "+1",     "1e",        "tru",          "\"a",
        "\"\\x\"",  "\"\\u12g4\"", "\"\t\"", "\"\xFF\"",  "\"\xC0\x80\"", "\"\xED\xA0\x80\"",
        "1 1",      "[]]"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        on_case("%s", texts[i]);
        wm_value value;
        CHECK_FAILS(parse(wm_text_of(texts[i]), &value), WM_ERR_FORMAT,
                    "x.json has bad JSON at line 1, column");
    }
}

static void deep_nesting_meets_a_limit(void)
{
    wm_value value;
    CHECK_FAILS(parse((wm_text){memset(memory_for(100000), '[', 100000), 100000}, &value),
                WM_ERR_LIMIT, "--limit nesting=");
}

static void every_token_may_straddle_a_window(void)
{
    const char *tokens =
        "{\"k\\u00e9y\" : [\"a\\n\\ud83d\\ude00\xE5\xB1\x82z\", -12.5e1, 1234567, true, null]}";
    for (int padding = (16 << 10) - 90; padding <= 16 << 10; padding++) {
        const wm_value *items = wm_value_find(
            parsed(wm_arena_format(&scratch, "%*s%s", padding, "", tokens)), "k\xC3\xA9y");
        CHECK_EQUAL(wm_value_count(items), 5);
        CHECK_STRING(wm_value_string(wm_value_item(items, 0, NULL)),
                     "a\n\xF0\x9F\x98\x80\xE5\xB1\x82z");
        CHECK(wm_value_float(wm_value_item(items, 1, NULL)) == -125);
        CHECK_EQUAL(wm_value_int(wm_value_item(items, 2, NULL)), 1234567);
        CHECK(wm_value_bool(wm_value_item(items, 3, NULL)));
    }
    CHECK_EQUAL(wm_value_count(parsed(wm_arena_format(&scratch, "\"\\t%01000000d\"", 0))), 1000001);
}

static void windows_encodings_read_the_same(void)
{
    static const uint16_t units[] = {0xFEFF, '"', 0x5C42, 0xD83D, 0xDE00, '"', '\r', '\n'};
    for (size_t variant = 0; variant < 4; variant++) {
        on_case("%zu", variant);
        uint8_t bytes[sizeof units];
        for (size_t i = 0; i < sizeof units; i++) {
            bytes[i] = (uint8_t)(units[i / 2] >> (8 * ((i ^ variant) & 1)));
        }
        size_t skipped = variant & 2;
        wm_value value;
        CHECK_OK(parse((wm_text){(char *)bytes + skipped, sizeof bytes - skipped}, &value));
        CHECK_STRING(wm_value_string(&value), "\xE5\xB1\x82\xF0\x9F\x98\x80");
    }
    CHECK_EQUAL(wm_value_int(parsed("\xEF\xBB\xBF\r\n7\r\n")), 7);
}

static void append(void *builder, const void *text, size_t size)
{
    wm_builder_add(builder, text, size);
}

static void a_terminal_gets_no_control_characters(void)
{
    static const char text[] = "\"\n\x7F\xC2\x85\xFF\xC3\xA9 ";
    wm_builder out = {.arena = &scratch};
    wm_print_text(text, false, append, &out);
    CHECK_STRING(out.items, "\"\\n\\x7f\\xc2\\x85\\xff\xC3\xA9 ");
    out.count = 0;
    wm_print_text(text, true, append, &out);
    CHECK_STRING(out.items, "\"\\\"\\n\\u007f\\u0085\\ufffd\xC3\xA9 \"");
    out.count = 0;
    CHECK_OK(wm_print_value(parsed("{\"a\":[1,2e0,-1e999,{}]}"), append, &out, &last_error));
    CHECK_STRING(out.items, "{\"a\": [1, 2.0, \"-Infinity\", {}]}");
    out.count = 0;
    wm_print_real((double)0.1F, WM_DTYPE_F32, false, append, &out);
    CHECK_STRING(out.items, "0.1");
}

static const char *suite;

static void the_suite_is_accepted(void)
{
    wm_strings names = {0};
    CHECK_OK(wm_os_list(suite, &scratch, &names, &last_error));
    size_t accepted = 0;
    for (size_t i = 0; i < names.count; i++) {
        if (!wm_starts_with(names.items[i], "y_")) {
            continue;
        }
        on_case("%s", names.items[i]);
        wm_value value;
        CHECK_OK(parse(read_file(wm_path_join(&scratch, suite, names.items[i])), &value));
        accepted++;
    }
    CHECK(accepted > 0);
}

void run_tests(void)
{
    RUN(numbers_keep_their_values);
    RUN(malformed_text_is_refused);
    RUN(deep_nesting_meets_a_limit);
    RUN(every_token_may_straddle_a_window);
    RUN(windows_encodings_read_the_same);
    RUN(a_terminal_gets_no_control_characters);
    suite = getenv("JSON_SUITE");
    if (suite) {
        RUN(the_suite_is_accepted);
    }
}
