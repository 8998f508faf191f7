/* HMAC, and the parts of a URL that a signature covers. botocore judges whole signatures, in
 * tests/peers/test_signing.py. */
#include "base/sha256.h"
#include "check.h"
#include "remote/sigv4.h"
#include "remote/url.h"

/* Cases 2 and 6 of RFC 4231: a key shorter than a block, and a longer one. */
static void hmac_gives_the_published_digests(void)
{
    char digits[WM_SHA256_DIGITS + 1];
    const char *text = "what do ya want for nothing?";
    wm_digest_to_hex(wm_hmac_sha256("Jefe", 4, text, strlen(text)), digits);
    CHECK_STRING(digits, "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
    uint8_t key[131];
    memset(key, 0xAA, sizeof key);
    text = "Test Using Larger Than Block-Size Key - Hash Key First";
    wm_digest_to_hex(wm_hmac_sha256(key, sizeof key, text, strlen(text)), digits);
    CHECK_STRING(digits, "60e431591ee0b67f0d8a26aacbf5b77f8e0bc6213728c5140546040f0ee37f54");
}

static void a_host_keeps_any_port_but_the_default(void)
{
    static const char *const cases[][2] = {
        {"https://a.test:443/k", "a.test"}, {"http://a.test:443/k", "a.test:443"},
        {"http://a.test:80", "a.test"},     {"http://a.test:8080?q", "a.test:8080"},
        {"http://[::1]:80/", "[::1]"},      {"https://me:p@ss@a.test/k@1", "a.test"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        on_case("%s", cases[i][0]);
        CHECK(wm_text_is(wm_url_host(cases[i][0]), cases[i][1]));
    }
}

static void dot_segments_are_resolved(void)
{
    static const char *const cases[][2] = {
        {"a/b/../c", "a/c"}, {"./a/./b/.", "a/b/"},  {"../../a", "a"},
        {"a//b/..", "a//"},  {"a../.b/", "a../.b/"}, {"a/..", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        CHECK_STRING(wm_url_resolve_dots(&scratch, cases[i][0]), cases[i][1]);
    }
}

static const char *authorization(const char *url)
{
    const wm_sigv4_key key = {"id", "secret", NULL, "us-east-1"};
    wm_strings lines = {0};
    CHECK(wm_sigv4_sign(&scratch, &key, url, &(struct tm){.tm_year = 125, .tm_mday = 1}, &lines));
    return lines.items[lines.count - 1];
}

static void only_what_the_server_sees_is_signed(void)
{
    const char *want = authorization("http://a.test/?a=&a-b=1&c=1&c=2");
    CHECK_STRING(authorization("http://a.test:80?c=2&a-b=1&c=1&a#part"), want);
    CHECK(strcmp(authorization("http://a.test/?a=&a-b=1&c=1&c=3"), want) != 0);
}

void run_tests(void)
{
    RUN(hmac_gives_the_published_digests);
    RUN(a_host_keeps_any_port_but_the_default);
    RUN(dot_segments_are_resolved);
    RUN(only_what_the_server_sees_is_signed);
}
