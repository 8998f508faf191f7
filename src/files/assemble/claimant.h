/* Some models are a whole folder, in which no file has an identifying magic number. Such a format
 * claims the folder by its file names. To add one, add it to the table in open/claim.c. */
#ifndef WM_ASSEMBLE_CLAIMANT_H
#define WM_ASSEMBLE_CLAIMANT_H

#include "assemble/folder.h"

typedef struct wm_claimant {
    /* Optional. A glob for a file that every such folder has; opening that file opens the folder. A
     * server without listings finds the folder if the marker is among the names in
     * remote/finding.c. */
    const char *marker;
    /* Reads nothing, so that it costs no request. To win, it must be above wm_folder_bid. */
    wm_bid (*bid)(const wm_folder *folder);
    /* Fills an empty catalog, with its format and its files. Where the store cannot list, or the
     * marker was named, the folder may show no name but the marker, or none. */
    wm_status (*open)(wm_catalog *catalog, const wm_folder *folder, wm_error *error);
} wm_claimant;

#endif
