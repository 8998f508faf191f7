/* The settings that AWS's tools read from the environment and from ~/.aws. Nothing is asked of an
 * instance's metadata service, and no helper program is run. */
#ifndef WM_REMOTE_S3_ACCOUNT_H
#define WM_REMOTE_S3_ACCOUNT_H

#include "remote/remote.h"

/* Each is NULL if it is not set. */
typedef struct wm_s3_account {
    const char *key;
    const char *secret;
    const char *session;
    const char *region;
    const char *endpoint;
} wm_s3_account;

wm_status wm_find_s3_account(const wm_approach *approach, wm_s3_account *account);

#endif
