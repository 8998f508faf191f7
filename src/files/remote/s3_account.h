/* The settings that AWS's tools read from the environment and from ~/.aws. Nothing is asked of an
 * instance's metadata service, and no helper program is run. */
#ifndef WM_REMOTE_S3_ACCOUNT_H
#define WM_REMOTE_S3_ACCOUNT_H

#include "remote/remote.h"

/* Each string is NULL if it is not set. */
typedef struct wm_s3_account {
    const char *key;
    const char *secret;
    const char *session;
    const char *region;
    const char *endpoint;
    const char *addressing_style;
    bool uses_fips;
    bool uses_dual_stack;
    /* The setting by which AWS's tools would get their credentials, and which is not followed. */
    const char *unused_source;
} wm_s3_account;

wm_status wm_find_s3_account(const wm_locator *locator, wm_s3_account *account);

/* The URL that botocore has for a bucket, with no final slash. NULL when memory runs out. */
const char *wm_s3_bucket_url(wm_arena *arena, const wm_s3_account *account, const char *region,
                             const char *bucket);

#endif
