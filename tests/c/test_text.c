/* Natural order, globs, sorting and the set of names. */
#include "base/hash.h"
#include "check.h"
#include "io/store.h"

static void natural_order_is_total(void)
{
    static const char *const ordered[] = {"",
                                          "a",
                                          "a.1",
                                          "a.1.b",
                                          "a.2",
                                          "a.02",
                                          "a.10",
                                          "a.10.b",
                                          "a.11",
                                          "a.100",
                                          "a.b",
                                          "a1",
                                          "a1b",
                                          "a10",
                                          "ab",
                                          "long.common.prefix.9",
                                          "long.common.prefix.10",
                                          "\xC3\xA9"};
    for (size_t i = 0; i < COUNT_OF(ordered); i++) {
        for (size_t j = 0; j < COUNT_OF(ordered); j++) {
            on_case("%s %s", ordered[i], ordered[j]);
            int order = wm_natural_compare(wm_text_of(ordered[i]), wm_text_of(ordered[j]), 0);
            CHECK_EQUAL((order > 0) - (order < 0), (i > j) - (i < j));
        }
    }
}

static void shuffled_names_sort(void)
{
    wm_strings names = {0};
    for (unsigned i = 0; i < 5000; i++) {
        CHECK(VECTOR_PUSH(&scratch, &names, wm_arena_format(&scratch, "h.%u.w", i * 37 % 5000)));
    }
    CHECK(wm_strings_sort(&scratch, &names));
    for (unsigned i = 0; i < 5000; i++) {
        CHECK_STRING(names.items[i], wm_arena_format(&scratch, "h.%u.w", i));
    }
}

static void globs_match_whole_names(void)
{
    static const struct {
        const char *glob;
        const char *name;
        bool matches;
    } cases[] = {
        {"*", "", true},
        {"a*c", "abbc", true},
        {"a*c", "abcd", false},
        {"*.w", "a.w.w", true},
        {"a?c",
         "a\xE5\xB1\x82"
         "c",
         true},
        {"h.[0-3].*", "h.2.w", true},
        {"h.[0-3].*", "h.4.w", false},
        {"h.[!0-3]", "h.4", true},
        {"[]]", "]", true},
        {"a[", "a[", true},
        {"b", "ab", false},
        {"*a*a*a*a*a*a*a*b", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        on_case("%s %s", cases[i].glob, cases[i].name);
        CHECK_EQUAL(wm_glob_matches(cases[i].glob, cases[i].name), cases[i].matches);
    }
}

static void a_set_numbers_names_as_they_come(void)
{
    wm_name_set set = {0};
    CHECK(wm_name_set_find(&set, wm_text_of("x")) == WM_TABLE_ABSENT);
    for (size_t round = 0; round < 2; round++) {
        for (size_t i = 0; i < 20000; i++) {
            CHECK_EQUAL(
                wm_name_set_add(&set, &scratch,
                                wm_text_of(wm_arena_format(&scratch, "%0*zu", (int)(i % 40), i))),
                i);
        }
    }
    CHECK_EQUAL(set.count, 20000);
}

static void paths_that_leave_their_folder_are_told(void)
{
    static const char *const outside[] = {"",       "..",  "../x", "a/../../x",  "a\\..\\x",
                                          "/etc/x", "\\x", "C:x",  "http://h/x", ".. /x"};
    static const char *const inside[] = {"x", "sub/x", "./x", "a..b", "..x"};
    for (size_t i = 0; i < COUNT_OF(outside); i++) {
        CHECK(!wm_path_stays_inside(outside[i]));
    }
    for (size_t i = 0; i < COUNT_OF(inside); i++) {
        CHECK(wm_path_stays_inside(inside[i]));
    }
}

void run_tests(void)
{
    RUN(natural_order_is_total);
    RUN(shuffled_names_sort);
    RUN(globs_match_whole_names);
    RUN(a_set_numbers_names_as_they_come);
    RUN(paths_that_leave_their_folder_are_told);
}
