/* The wire format of protocol buffers. */
#include "syntax/protobuf.h"

#include "base/checked.h"

enum {
    LONGEST_VARINT = 10
};

static wm_text take(wm_message *from, uint64_t size)
{
    *from->damaged |= size > from->rest.size;
    wm_text taken = {from->rest.data, (size_t)wm_min(size, from->rest.size)};
    from->rest = (wm_text){taken.data + taken.size, from->rest.size - taken.size};
    return taken;
}

uint64_t wm_take_varint(wm_message *from)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        wm_text byte = take(from, 1);
        if (!byte.size) {
            break;
        }
        value |= (uint64_t)(*byte.data & 0x7F) << shift;
        if (!(*byte.data & 0x80)) {
            break;
        }
    }
    return value;
}

/* Moves on to a field's value, and gives the size of that. */
static uint64_t take_key(wm_message *from, wm_tag *tag)
{
    uint64_t key = wm_take_varint(from);
    *tag = (wm_tag){.number = key / 8, .type = (wm_wire_type)(key % 8)};
    wm_message ahead = *from;
    switch (key % 8) {
    case WM_WIRE_VARINT:
        tag->integer = wm_take_varint(&ahead);
        return from->rest.size - ahead.rest.size;
    case WM_WIRE_FIXED_64:
        return 8;
    case WM_WIRE_DELIMITED:
        return wm_take_varint(from);
    case WM_WIRE_FIXED_32:
        return 4;
    default:
        *from->damaged = true;
        return 0;
    }
}

bool wm_next_field(wm_message *from, wm_field *found)
{
    if (!from->rest.size || *from->damaged) {
        return false;
    }
    wm_tag tag;
    wm_text bytes = take(from, take_key(from, &tag));
    *found =
        (wm_field){tag.number, tag.integer, tag.type == WM_WIRE_VARINT ? wm_text_of("") : bytes};
    return !*from->damaged;
}

bool wm_message_is_damaged(wm_cursor *in)
{
    return wm_cursor_note(in, FAIL(in->error, WM_ERR_FORMAT,
                                   "%s is damaged near byte %" PRIu64 ". Download it again.",
                                   in->source->name, wm_cursor_offset(in)));
}

bool wm_next_tag(wm_cursor *in, uint64_t end, wm_tag *tag)
{
    if (!in->status && tag->end > wm_cursor_offset(in)) {
        wm_cursor_leap(in, tag->end - wm_cursor_offset(in));
    }
    uint64_t offset = wm_cursor_offset(in);
    if (in->status || offset >= end) {
        return false;
    }
    wm_cursor_has(in, (size_t)2 * LONGEST_VARINT);
    bool damaged = false;
    wm_message from = {{in->at, (size_t)(in->end - in->at)}, &damaged};
    uint64_t size = take_key(&from, tag);
    if (damaged || !tag->number) {
        return wm_message_is_damaged(in);
    }
    in->at += from.rest.data - in->at;
    tag->start = wm_cursor_offset(in);
    tag->end = tag->start + size;
    if (!wm_cursor_expect(in, size, 1)) {
        return false;
    }
    return tag->end <= end || wm_message_is_damaged(in);
}

wm_text wm_tag_bytes(wm_cursor *in, const wm_tag *tag)
{
    const char *bytes = wm_cursor_take(in, tag->end - tag->start);
    return bytes ? (wm_text){bytes, (size_t)(tag->end - tag->start)} : wm_text_of("");
}
