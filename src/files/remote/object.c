/* Every response's position, size and version are validated against the first response before its
 * bytes are used. So if the server gives a version, a read never mixes two versions of a file. */
#include "remote/object.h"

#include "base/checked.h"
#include "remote/route.h"

enum {
    /* A round trip takes about as long as this many bytes do. */
    WORTH_A_REQUEST = 1 << 20,
    /* Up to this size, a server that ignores Range is tolerated, by skipping bytes. */
    SMALL_OBJECT = 32 << 20
};

static const char changed[] = "changed on the server after it was opened. Open it again.";

typedef struct object {
    wm_source source;
    wm_http *http;
    wm_route route;
    const char *etag;
    const char *modified;
    uint8_t *head;
    size_t head_size;
    bool came_at_once;
} object;

typedef struct read_state {
    object *object;
    bool opening; /* the size and the version are not known yet */
    uint64_t offset;
    uint8_t *out;
    size_t size;
    size_t done;
    bool validated;    /* in this attempt */
    uint64_t position; /* in the object, of the body's next byte */
    const char *problem;
} read_state;

static const char *strong(const char *etag)
{
    return wm_starts_with(etag, "W/") ? etag + 2 : etag;
}

/* Copies of one file on several servers can have different dates, so the ETag goes first. */
static bool is_other_version(const object *self, const wm_http_reply *reply)
{
    if (*self->etag && *reply->etag) {
        return strcmp(strong(self->etag), strong(reply->etag)) != 0;
    }
    return *self->modified && *reply->modified && strcmp(self->modified, reply->modified) != 0;
}

static bool reject(read_state *self, const char *problem)
{
    self->problem = problem;
    return false;
}

static bool validate(read_state *self, const wm_http_reply *reply)
{
    const object *from = self->object;
    bool whole = reply->status == 200;
    uint64_t total = whole ? reply->length : reply->total;
    uint64_t wanted = self->offset + self->done;
    self->validated = true;
    self->position = whole ? 0 : reply->range_start;
    if (*reply->encoding && strcmp(reply->encoding, "identity") != 0) {
        return reject(
            self,
            "comes compressed, so its bytes cannot be addressed. Download it, and open the copy.");
    }
    if (!self->opening && ((total != WM_HTTP_UNKNOWN && total != from->source.size) ||
                           is_other_version(from, reply))) {
        return reject(self, changed);
    }
    if (whole ? wanted && from->source.size > SMALL_OBJECT
              : self->position != wanted || (self->opening && total == WM_HTTP_UNKNOWN)) {
        return reject(
            self,
            "is on a server that does not honour byte ranges. Download it, and open the copy.");
    }
    return true;
}

static bool receive(void *context, const wm_http_reply *reply, const char *data, size_t size)
{
    read_state *self = context;
    if (!self->validated && !validate(self, reply)) {
        return false;
    }
    uint64_t wanted = self->offset + self->done;
    size_t skipped = (size_t)wm_min(size, wanted - wm_min(wanted, self->position));
    size_t taken = (size_t)wm_min(size - skipped, self->size - self->done);
    memcpy(self->out + self->done, data + skipped, taken);
    self->done += taken;
    self->position += size;
    /* A whole body without a length is counted, if it is small. */
    if (self->opening && reply->status == 200 && reply->length == WM_HTTP_UNKNOWN) {
        return self->position <= SMALL_OBJECT ||
               reject(self, "is on a server that gives neither its size nor byte ranges. "
                            "Download it, and open the copy.");
    }
    return skipped + taken == size;
}

static uint64_t size_in(const read_state *self, const wm_http_reply *reply)
{
    if (reply->status == 200) {
        return reply->length != WM_HTTP_UNKNOWN ? reply->length : self->position;
    }
    return reply->status == 416 ? 0 : reply->total;
}

/* Whether a first response gave the size. A range of an empty object gets a 416. An interrupted 206
 * is enough, since the rest can be requested. */
static bool tells_the_size(const read_state *self, const wm_http_reply *reply)
{
    if (reply->fault && !(reply->status == 206 && self->done)) {
        return false;
    }
    return reply->status == 416 ||
           (reply->status / 100 == 2 && size_in(self, reply) != WM_HTTP_UNKNOWN);
}

static void finish_opening(read_state *self, const wm_http_reply *reply)
{
    object *from = self->object;
    from->source.size = size_in(self, reply);
    from->source.version = *reply->etag ? reply->etag : NULL;
    from->etag = reply->etag;
    from->modified = reply->modified;
    self->opening = false;
    self->size = (size_t)wm_min(reply->fault ? self->size : self->done, from->source.size);
    self->done = (size_t)wm_min(self->done, self->size);
    from->came_at_once = self->done == from->source.size;
}

/* One request, for all remaining bytes. */
static wm_status attempt(read_state *self, wm_arena *arena, const char *url, wm_http_reply *reply,
                         wm_error *error)
{
    const object *from = self->object;
    self->validated = false;
    wm_http_request request = {.url = url,
                               .offset = self->offset + self->done,
                               .size = self->size - self->done,
                               .receive = receive,
                               .context = self};
    TRY(wm_http_try(from->http, arena, &request, reply, error));
    if (self->problem) {
        return FAIL(error, WM_ERR_IO, "%s %s", from->source.name, self->problem);
    }
    if (self->opening && tells_the_size(self, reply)) {
        finish_opening(self, reply);
    } else if (self->opening) {
        self->done = 0;
    }
    return WM_STATUS_OK;
}

static wm_status transfer(read_state *self, wm_arena *arena, wm_http_reply *reply, wm_error *error)
{
    object *from = self->object;
    wm_route_cursor cursor = {0};
    for (unsigned failures = 0;;) {
        size_t before = self->done;
        TRY(wm_route_find(&from->route, from->http, arena, &cursor, reply, error));
        if (cursor.url) {
            TRY(attempt(self, arena, cursor.url, reply, error));
        }
        if (self->done == self->size) {
            return WM_STATUS_OK;
        }
        if (self->done > before) {
            failures = 0;
            cursor = (wm_route_cursor){0};
            continue;
        }
        if (reply->status / 100 == 4 && !reply->transient && wm_route_fall_back(&cursor)) {
            continue;
        }
        if (reply->status / 100 == 2 && !reply->fault) {
            reply->fault = "the server sends no data";
            reply->transient = true;
        }
        if (!wm_http_back_off(from->http, reply, &failures)) {
            break;
        }
    }
    if (!self->opening && (reply->status == 404 || reply->status == 416)) {
        return FAIL(error, WM_ERR_IO, "%s %s", from->source.name, changed);
    }
    return wm_http_fail(from->http, reply, from->source.name, error);
}

static wm_status read_object(wm_source *source, uint64_t offset, void *buffer, size_t size,
                             wm_error *error)
{
    read_state self = {.object = (object *)source, .offset = offset, .out = buffer, .size = size};
    if (offset < self.object->head_size) {
        self.done = (size_t)wm_min(size, self.object->head_size - offset);
        memcpy(buffer, self.object->head + offset, self.done);
    }
    wm_arena arena = {0};
    wm_http_reply reply;
    wm_status status = self.done < size ? transfer(&self, &arena, &reply, error) : WM_STATUS_OK;
    wm_arena_free(&arena);
    return status;
}

wm_status wm_object_open(wm_http *http, wm_arena *arena, const char *url, const char *name,
                         size_t head_size, wm_source **source, wm_http_reply *reply,
                         wm_error *error)
{
    static const wm_source_type type = {.read = read_object};
    *reply = (wm_http_reply){.commit = "", .error_code = "", .region = ""};
    object *self = ARENA_NEW(arena, object);
    TRY_ALLOC(self && url && wm_route_init(&self->route, arena, url), error);
    self->source = (wm_source){.type = &type,
                               .name = wm_arena_string(arena, name),
                               .gap = WORTH_A_REQUEST,
                               .is_remote = true};
    self->http = http;
    self->head = wm_arena_alloc(arena, head_size);
    TRY_ALLOC(self->source.name && self->head, error);
    read_state first = {.object = self, .opening = true, .out = self->head, .size = head_size};
    TRY(transfer(&first, arena, reply, error));
    self->head_size = first.done;
    self->route.redirects = reply->redirects;
    *source = &self->source;
    return WM_STATUS_OK;
}

bool wm_object_came_at_once(const wm_source *source)
{
    return ((const object *)source)->came_at_once;
}

void wm_object_pin(wm_source *source, const char *url)
{
    ((object *)source)->route.url = url;
}
