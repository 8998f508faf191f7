/* A bucket's URL: virtual-hosted style if possible, and otherwise path style. */
#include "remote/s3_account.h"

/* AWS's partitions, by how their regions begin. */
static const struct {
    const char *prefix;
    const char *domain;
} partitions[] = {
    {"cn-", "amazonaws.com.cn"},   {"eusc-", "amazonaws.eu"},      {"us-iso-", "c2s.ic.gov"},
    {"us-isob-", "sc2s.sgov.gov"}, {"eu-isoe-", "cloud.adc-e.uk"}, {"us-isof-", "csp.hci.ic.gov"},
    {"", "amazonaws.com"},
};

static const char *aws_endpoint(wm_arena *arena, const wm_s3_account *account, const char *region)
{
    size_t i = 0;
    while (!wm_starts_with(region, partitions[i].prefix)) {
        i++;
    }
    return wm_arena_format(arena, "https://s3%s%s.%s.%s", account->uses_fips ? "-fips" : "",
                           account->uses_dual_stack ? ".dualstack" : "", region,
                           partitions[i].domain);
}

/* A dot in a bucket's name would not match the certificate of its own host. */
static bool can_be_host(const char *bucket, bool has_tls)
{
    size_t size = strspn(bucket, "abcdefghijklmnopqrstuvwxyz0123456789-.");
    return !bucket[size] && size >= 3 && size <= 63 && *bucket != '-' && bucket[size - 1] != '-' &&
           !(has_tls && strchr(bucket, '.'));
}

static bool is_ip_address(const char *host)
{
    return *host == '[' || strchr(":/", host[strspn(host, "0123456789.")]);
}

const char *wm_s3_bucket_url(wm_arena *arena, const wm_s3_account *account, const char *region,
                             const char *bucket)
{
    const char *style = account->addressing_style ? account->addressing_style : "auto";
    const char *endpoint = account->endpoint;
    bool wants_host = endpoint ? strcmp(style, "virtual") == 0 : strcmp(style, "path") != 0;
    if (!endpoint) {
        endpoint = aws_endpoint(arena, account, region);
    }
    if (!endpoint) {
        return NULL;
    }
    const char *host = strstr(endpoint, "://") + strlen("://");
    if (!wants_host || is_ip_address(host) ||
        !can_be_host(bucket, wm_starts_with(endpoint, "https:"))) {
        return wm_path_join(arena, endpoint, bucket);
    }
    return wm_arena_format(arena, "%.*s%s.%.*s", (int)(host - endpoint), endpoint, bucket,
                           (int)strlen(host) - wm_ends_with(host, "/"), host);
}
