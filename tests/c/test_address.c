/* Secrets in addresses, and addresses in the place of paths. */
#include "base/address.h"
#include "check.h"

static void messages_lose_their_secrets(void)
{
    static const char *const cases[][2] = {
        {"at https://me:pw@a.test/m?sig=1&b=2: gone", "at https://a.test/m: gone"},
        {"' HTTP://token@a.test:80?sig'.", "' HTTP://a.test:80'."},
        {"/work/https:/me:pw@a.test/m?sig=1/config.json is", "/work/https:/a.test/m is"},
        {"s3://me:p@w@bucket/k and gs://me:pw@b", "s3://bucket/k and gs://b"},
        {"http://me:p/w?x#y z@a.test/m is", "http://a.test/m is"},
        {"http://me:passw... is", "http:// is"},
        {"http://me:pw@[::1]:80/m", "http://[::1]:80/m"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        wm_error_set(&last_error, WM_ERR_IO, "%s", cases[i][0]);
        CHECK_STRING(last_error.message, cases[i][1]);
    }
}

static void other_text_stays(void)
{
    static const char *const cases[] = {
        "hf://owner/name@main/m.gguf:Q4_K_M",
        "Use a path, http(s)://, hf:// or s3://.",
        "cannot fetch http://a.test:8080: why? Ask me@a.test.",
        "C://me:x@y/a?b and notes:/a?b",
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        wm_error_set(&last_error, WM_ERR_IO, "%s", cases[i]);
        CHECK_STRING(last_error.message, cases[i]);
    }
}

static void a_secret_longer_than_a_message_goes_too(void)
{
    for (size_t size = 500; size < 20000; size *= 2) {
        char *secret = memset(memory_for(size + 1), 'Z', size);
        wm_error_set(&last_error, WM_ERR_IO, "http://me:%s@a.test/m?%s is gone", secret, secret);
        CHECK(!strchr(last_error.message, 'Z'));
        CHECK(size > 2000 || wm_ends_with(last_error.message, "//a.test/m is gone"));
    }
}

static void any_text_only_gets_shorter(void)
{
    static const char *const pieces[] = {"http", "://", ":/", ":", "/", "@", "?",
                                         " ",    "[",   "8",  "a", ".", "#"};
    for (int round = 0; round < 20000; round++) {
        wm_builder text = {.arena = &scratch};
        for (uint64_t count = 1 + random_below(14); count; count--) {
            wm_builder_string(&text, pieces[random_below(COUNT_OF(pieces))]);
        }
        CHECK(text.items);
        char *copy = wm_arena_string(&scratch, text.items);
        wm_strip_secrets(copy);
        CHECK(strlen(copy) < text.count || strcmp(copy, text.items) == 0);
    }
}

static void an_address_is_no_path(void)
{
    static const char *const addresses[] = {"s3://b/k", " HTTP://a.test", "https:/a.test/m"};
    static const char *const paths[] = {NULL, "", "a:b/c", "C://m", "./http://m", "/https:/a.test"};
    for (size_t i = 0; i < COUNT_OF(addresses); i++) {
        CHECK_FAILS(wm_require_local(addresses[i], "it", &last_error), WM_ERR_ARGUMENT, "address");
    }
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        CHECK_OK(wm_require_local(paths[i], "it", &last_error));
    }
}

void run_tests(void)
{
    RUN(messages_lose_their_secrets);
    RUN(other_text_stays);
    RUN(a_secret_longer_than_a_message_goes_too);
    RUN(any_text_only_gets_shorter);
    RUN(an_address_is_no_path);
}
