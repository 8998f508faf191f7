/* The directory of a zip archive, and its members as sources. */
#ifndef WM_SYNTAX_ZIP_H
#define WM_SYNTAX_ZIP_H

#include "base/hash.h"
#include "base/limits.h"
#include "io/inflate.h"

#define WM_DISTCP_REMEDY "To join them, open the folder that it is in"

typedef struct wm_zip_member {
    uint64_t header_offset;
    uint64_t stored_size;
    uint64_t size;
    uint32_t crc;
    uint16_t method;
    bool encrypted;
    bool opened;
} wm_zip_member;

typedef struct wm_zip {
    wm_source *source;
    wm_arena *arena;
    NAME_MAP(wm_zip_member) members; /* their names have forward slashes */
    wm_inflate_pool *pool;
    bool has_repeats;     /* of a name */
    uint64_t stray_bytes; /* that belong to no member and no record */
} wm_zip;

/* The struct must not move afterwards. The sources that it opens do not depend on it. */
wm_status wm_zip_read(wm_zip *zip, wm_arena *arena, wm_source *source, const wm_limits *limits,
                      wm_error *error);

/* Reads nothing: where a member's data starts is found out when that is first needed. */
wm_status wm_zip_open(wm_zip *zip, size_t member, wm_source **source, wm_error *error);
/* The CRC that its archive gives a member that is not compressed. 0 for any other source. */
uint32_t wm_zip_crc(const wm_source *source);

#endif
