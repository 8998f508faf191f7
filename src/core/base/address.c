/*     SCHEME://[USER[:PASSWORD]@]HOST[:PORT][/PATH][?QUERY]
 *
 * In a message, a URL ends at white space. */
#include "base/address.h"

#include "base/text.h"

#define SPACE " \t\r\n"
#define PUNCTUATION ".,:;')\""

static bool is_alphanumeric(char c)
{
    return wm_is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
}

static bool is_http(const char *scheme, size_t size)
{
    char name[sizeof "https"] = "";
    if (size < sizeof name) {
        memcpy(name, scheme, size);
    }
    return wm_equal_ignoring_case(name, "http") || wm_equal_ignoring_case(name, "https");
}

/* The offset of the first URL's authority, or 0 if there is none. One letter is a drive and not a
 * scheme. Path libraries, such as Python's, collapse the two slashes into one. */
static size_t find_authority(const char *text)
{
    for (const char *colon = strstr(text, ":/"); colon; colon = strstr(colon + 1, ":/")) {
        const char *scheme = colon;
        while (scheme > text && is_alphanumeric(scheme[-1])) {
            scheme--;
        }
        size_t size = (size_t)(colon - scheme);
        if (colon[2] == '/' ? size > 1 : is_http(scheme, size)) {
            return (size_t)(colon + 1 - text) + strspn(colon + 1, "/");
        }
    }
    return 0;
}

/* The size of "USER:PASSWORD@", which may hold an '@' itself, within the first `size` bytes. */
static size_t credentials_size(const char *authority, size_t size)
{
    while (size && authority[size - 1] != '@') {
        size--;
    }
    return size;
}

bool wm_has_broken_password(const char *authority)
{
    const char *end = authority + strcspn(authority, "/?#" SPACE);
    const char *host = authority + credentials_size(authority, (size_t)(end - authority));
    const char *colon = memchr(host, ':', (size_t)(end - host));
    if (!colon || *host == '[') {
        return false;
    }
    const char *rest = colon + 1 + strspn(colon + 1, "0123456789");
    return rest + strspn(rest, PUNCTUATION) < end;
}

static void cut(char *start, size_t size)
{
    memmove(start, start + size, strlen(start + size) + 1);
}

static void strip_credentials(char *authority)
{
    if (!wm_has_broken_password(authority)) {
        cut(authority, credentials_size(authority, strcspn(authority, "/?#" SPACE)));
        return;
    }
    /* Without any '@', the text was cut short inside the password. */
    const char *at = strchr(authority, '@');
    if (at) {
        cut(authority, credentials_size(authority, (size_t)(at - authority) + strcspn(at, SPACE)));
    } else {
        cut(authority, strcspn(authority, SPACE));
    }
}

static void strip_query(char *authority)
{
    char *query = authority + strcspn(authority, "?" SPACE);
    size_t size = strcspn(query, SPACE);
    while (size && strchr(PUNCTUATION, query[size - 1])) {
        size--;
    }
    cut(query, size);
}

void wm_strip_secrets(char *text)
{
    for (size_t start = find_authority(text); start; start = find_authority(text)) {
        text += start;
        strip_credentials(text);
        strip_query(text);
    }
}

wm_status wm_require_local(const char *path, const char *what, wm_error *error)
{
    size_t first_size = path ? strcspn(path, "/") : 0;
    if (first_size && path[first_size - 1] == ':' && find_authority(path)) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "%s must be on this machine, and %s is an address. Name a local path.", what,
                    path);
    }
    return WM_STATUS_OK;
}
