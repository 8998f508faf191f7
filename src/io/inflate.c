/* Positional reads of a deflate stream, through zlib. */
#include "io/inflate.h"

#ifdef WM_HAVE_ZLIB
#include <stdlib.h>
#include <zlib.h>

#include "base/checked.h"
#include "os/parallel.h"

typedef struct inflated {
    wm_source source;
    wm_source *compressed;
    wm_inflate_pool *pool;
    uint32_t crc;
} inflated;

typedef struct decoder {
    z_stream stream;
    const inflated *member;
    uint64_t consumed;
    uint64_t produced;
    uLong crc;
    uint8_t skipped[16 << 10];
    size_t input_size;
    uint8_t input[];
} decoder;

/* A thread owns a decoder once it has swapped it out of its slot, so nothing is ever locked. The
 * other two fields are only hints for choosing a slot. */
typedef struct slot {
    _Atomic(decoder *) idle;
    _Atomic(const inflated *) member;
    atomic_uint_least64_t produced;
} slot;

struct wm_inflate_pool {
    slot slots[WM_THREADS_MAX];
    atomic_uint turn;
};

static void free_decoder(decoder *self)
{
    if (self) {
        inflateEnd(&self->stream);
        free(self);
    }
}

static void free_pool(void *resource)
{
    wm_inflate_pool *pool = resource;
    for (size_t i = 0; i < WM_THREADS_MAX; i++) {
        free_decoder(atomic_load(&pool->slots[i].idle));
    }
}

wm_inflate_pool *wm_inflate_pool_new(wm_arena *arena)
{
    wm_inflate_pool *pool = ARENA_NEW(arena, wm_inflate_pool);
    return pool && wm_arena_defer(arena, free_pool, pool) ? pool : NULL;
}

static void put_back(wm_inflate_pool *pool, decoder *self)
{
    size_t at = 0;
    while (at < WM_THREADS_MAX && atomic_load(&pool->slots[at].idle)) {
        at++;
    }
    slot *place =
        &pool->slots[at < WM_THREADS_MAX ? at : atomic_fetch_add(&pool->turn, 1) % WM_THREADS_MAX];
    atomic_store(&place->member, self->member);
    atomic_store(&place->produced, self->produced);
    free_decoder(atomic_exchange(&place->idle, self));
}

static decoder *take_decoder(const inflated *member, uint64_t offset)
{
    slot *best = NULL;
    uint64_t nearest = 0;
    for (slot *each = member->pool->slots; each < member->pool->slots + WM_THREADS_MAX; each++) {
        uint64_t produced = atomic_load(&each->produced);
        if (atomic_load(&each->idle) && atomic_load(&each->member) == member &&
            produced <= offset && produced >= nearest) {
            best = each;
            nearest = produced;
        }
    }
    decoder *self = best ? atomic_exchange(&best->idle, NULL) : NULL;
    if (self && self->member == member && self->produced <= offset) {
        return self;
    }
    free_decoder(self);
    size_t input_size =
        (size_t)wm_min(member->compressed->size, member->compressed->is_remote ? MIB : 32 * KIB);
    self = calloc(1, sizeof *self + input_size);
    if (!self || inflateInit2(&self->stream, -MAX_WBITS) != Z_OK) {
        free(self);
        return NULL;
    }
    self->member = member;
    self->input_size = input_size;
    return self;
}

static wm_status produce(decoder *self, uint8_t *out, uInt size, wm_error *error)
{
    wm_source *compressed = self->member->compressed;
    z_stream *stream = &self->stream;
    stream->next_out = out;
    stream->avail_out = size;
    while (stream->avail_out) {
        if (!stream->avail_in) {
            /* Often only a header is wanted, so the first read is small. */
            stream->avail_in = (uInt)wm_min(self->consumed ? self->input_size : 1024,
                                            compressed->size - self->consumed);
            stream->next_in = self->input;
            TRY(wm_source_read(compressed, self->consumed, self->input, stream->avail_in, error));
            self->consumed += stream->avail_in;
        }
        int result = inflate(stream, Z_NO_FLUSH);
        TRY_ALLOC(result != Z_MEM_ERROR, error);
        if (result != Z_OK && (result != Z_STREAM_END || stream->avail_out)) {
            return FAIL(error, WM_ERR_FORMAT, "%s has damaged compressed data. Download it again.",
                        compressed->name);
        }
    }
    self->crc = crc32(self->crc, out, size);
    self->produced += size;
    if (self->produced == self->member->source.size && self->member->crc &&
        self->crc != self->member->crc) {
        return FAIL(error, WM_ERR_FORMAT,
                    "%s has compressed data that fails its CRC. Download it again.",
                    compressed->name);
    }
    return WM_STATUS_OK;
}

static wm_status read_inflated(wm_source *source, uint64_t offset, void *buffer, size_t size,
                               wm_error *error)
{
    const inflated *member = (inflated *)source;
    decoder *self = take_decoder(member, offset);
    TRY_ALLOC(self, error);
    wm_status status = WM_STATUS_OK;
    while (!status && self->produced < offset) {
        status = produce(self, self->skipped,
                         (uInt)wm_min(sizeof self->skipped, offset - self->produced), error);
    }
    while (!status && self->produced < offset + size) {
        status = produce(self, (uint8_t *)buffer + (self->produced - offset),
                         (uInt)wm_min(GIB, offset + size - self->produced), error);
    }
    if (status || self->produced == source->size) {
        free_decoder(self);
    } else {
        put_back(member->pool, self);
    }
    return status;
}

static wm_status check_inflated(wm_source *source, wm_error *error)
{
    return wm_source_check(((inflated *)source)->compressed, error);
}

wm_status wm_inflate_source(wm_arena *arena, wm_inflate_pool *pool, wm_source *compressed,
                            uint64_t size, uint32_t crc, wm_source **source, wm_error *error)
{
    static const wm_source_type type = {
        .read = read_inflated, .check = check_inflated, .is_decoded = true};
    inflated *self = ARENA_NEW(arena, inflated);
    TRY_ALLOC(self && pool, error);
    *self = (inflated){{.type = &type,
                        .name = compressed->name,
                        .archive = compressed->archive,
                        .size = size,
                        .gap = 4096},
                       compressed,
                       pool,
                       crc};
    *source = &self->source;
    return WM_STATUS_OK;
}

#else

wm_inflate_pool *wm_inflate_pool_new(wm_arena *arena)
{
    (void)arena;
    return NULL;
}

wm_status wm_inflate_source(wm_arena *arena, wm_inflate_pool *pool, wm_source *compressed,
                            uint64_t size, uint32_t crc, wm_source **source, wm_error *error)
{
    (void)arena, (void)pool, (void)size, (void)crc, (void)source;
    return FAIL(error, WM_ERR_UNSUPPORTED,
                "%s is compressed, and this weightmap was built without zlib. Unpack it, or build "
                "with zlib.",
                compressed->name);
}

#endif
