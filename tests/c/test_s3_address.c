/* The URLs of buckets, against a table that tests/peers holds against botocore. Its columns are the
 * region, the addressing style, the variants, the endpoint, the bucket and the URL. */
#include <stdio.h>

#include "check.h"
#include "remote/s3_account.h"

static void buckets_are_where_botocore_has_them(void)
{
    FILE *table = fopen(CORPUS "/../s3_addresses.txt", "r");
    char row[6][100];
    size_t count = 0;
    CHECK(table);
    while (fscanf(table, "%99s %99s %99s %99s %99s %99s", row[0], row[1], row[2], row[3], row[4],
                  row[5]) == 6) {
        wm_s3_account account = {.addressing_style = row[1],
                                 .uses_fips = strstr(row[2], "fips") != NULL,
                                 .uses_dual_stack = strstr(row[2], "dualstack") != NULL,
                                 .endpoint = *row[3] == '-' ? NULL : row[3]};
        CHECK_STRING(wm_s3_bucket_url(&scratch, &account, row[0], row[4]), row[5]);
        count++;
    }
    CHECK(count && feof(table));
    fclose(table);
}

void run_tests(void)
{
    RUN(buckets_are_where_botocore_has_them);
}
