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

enum {
    MAX_MARKS = 256, /* of about 40 KiB each */
    MARKS_IN_A_SKIP = 32,
    MIN_MARK_SPACING = 256 << 10
};

typedef struct decoder {
    z_stream stream;
    const inflated *member;
    uint64_t consumed;
    uint64_t produced;
    uLong crc;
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

typedef struct slot_cache {
    slot *slots;
    size_t count;
    atomic_uint turn;
} slot_cache;

struct wm_inflate_pool {
    slot_cache parked; /* decoders left where reads ended */
    slot_cache marks;  /* checkpoints: copies without input, copied again for use */
    slot slots[WM_THREADS_MAX + MAX_MARKS];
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
    for (size_t i = 0; i < COUNT_OF(pool->slots); i++) {
        free_decoder(atomic_load(&pool->slots[i].idle));
    }
}

wm_inflate_pool *wm_inflate_pool_new(wm_arena *arena)
{
    wm_inflate_pool *pool = ARENA_NEW(arena, wm_inflate_pool);
    if (!pool || !wm_arena_defer(arena, free_pool, pool)) {
        return NULL;
    }
    pool->parked.slots = pool->slots;
    pool->parked.count = WM_THREADS_MAX;
    pool->marks.slots = pool->slots + WM_THREADS_MAX;
    pool->marks.count = MAX_MARKS;
    return pool;
}

/* In a full cache, the slots are evicted round-robin. */
static void put(slot_cache *onto, decoder *self)
{
    size_t at = 0;
    while (at < onto->count && atomic_load(&onto->slots[at].idle)) {
        at++;
    }
    slot *place =
        &onto->slots[at < onto->count ? at : atomic_fetch_add(&onto->turn, 1) % onto->count];
    atomic_store(&place->member, self->member);
    atomic_store(&place->produced, self->produced);
    free_decoder(atomic_exchange(&place->idle, self));
}

/* The member's decoder that has produced the most between `least` and `most`, or NULL. */
static decoder *take(slot_cache *from, const inflated *member, uint64_t least, uint64_t most)
{
    slot *best = NULL;
    for (slot *each = from->slots; each < from->slots + from->count; each++) {
        uint64_t produced = atomic_load(&each->produced);
        if (atomic_load(&each->idle) && atomic_load(&each->member) == member && produced <= most &&
            produced >= least) {
            best = each;
            least = produced;
        }
    }
    decoder *self = best ? atomic_exchange(&best->idle, NULL) : NULL;
    if (self && self->member == member && self->produced <= most) {
        return self;
    }
    free_decoder(self);
    return NULL;
}

/* A decoder at the same place as another, or at the start if that is NULL. */
static decoder *new_decoder(const inflated *member, decoder *like, size_t input_size)
{
    decoder *self = calloc(1, sizeof *self + input_size);
    if (!self || (like ? inflateCopy(&self->stream, &like->stream)
                       : inflateInit2(&self->stream, -MAX_WBITS)) != Z_OK) {
        free(self);
        return NULL;
    }
    if (like) {
        self->consumed = like->consumed - like->stream.avail_in;
        self->produced = like->produced;
        self->crc = like->crc;
        self->stream.avail_in = 0;
    }
    self->member = member;
    self->input_size = input_size;
    return self;
}

static decoder *nearest_decoder(const inflated *member, uint64_t offset)
{
    wm_inflate_pool *pool = member->pool;
    decoder *parked = take(&pool->parked, member, 0, offset);
    decoder *mark = take(&pool->marks, member, parked ? parked->produced + 1 : 0, offset);
    if (parked && !mark) {
        return parked;
    }
    if (parked) {
        put(&pool->parked, parked);
    }
    const wm_source *compressed = member->compressed;
    uint64_t input_size = wm_source_rereads_slowly(compressed) ? MIB : 32 * KIB;
    decoder *self = new_decoder(member, mark, (size_t)wm_min(compressed->size, input_size));
    if (mark) {
        put(&pool->marks, mark);
    }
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

static wm_status skip_to(decoder *self, uint64_t offset, wm_error *error)
{
    uint8_t skipped[16 << 10];
    uint64_t spacing = wm_max((offset - self->produced) / MARKS_IN_A_SKIP, MIN_MARK_SPACING);
    uint64_t marked = self->produced;
    while (self->produced < offset) {
        TRY(produce(self, skipped, (uInt)wm_min(sizeof skipped, offset - self->produced), error));
        if (self->produced - marked >= spacing) {
            decoder *mark = new_decoder(self->member, self, 0);
            TRY_ALLOC(mark, error);
            put(&self->member->pool->marks, mark);
            marked = self->produced;
        }
    }
    return WM_STATUS_OK;
}

static wm_status read_inflated(wm_source *source, uint64_t offset, void *buffer, size_t size,
                               wm_error *error)
{
    const inflated *member = (inflated *)source;
    decoder *self = nearest_decoder(member, offset);
    TRY_ALLOC(self, error);
    wm_status status = skip_to(self, offset, error);
    while (!status && self->produced < offset + size) {
        status = produce(self, (uint8_t *)buffer + (self->produced - offset),
                         (uInt)wm_min(GIB, offset + size - self->produced), error);
    }
    if (status || self->produced == source->size) {
        free_decoder(self);
    } else {
        put(&member->pool->parked, self);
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
                        .gap = 64 * KIB,
                        .is_sequential = true},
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
