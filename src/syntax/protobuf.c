/* The wire format of protocol buffers. */
#include "syntax/protobuf.h"

#include "base/checked.h"

enum {
    VARINT = 0,
    FIXED_64 = 1,
    DELIMITED = 2,
    FIXED_32 = 5
};

static wm_text take(wm_message *from, uint64_t size)
{
    *from->damaged |= size > from->rest.size;
    wm_text taken = {from->rest.data, (size_t)wm_min(size, from->rest.size)};
    from->rest = (wm_text){taken.data + taken.size, from->rest.size - taken.size};
    return taken;
}

static uint64_t take_varint(wm_message *from)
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

bool wm_next_field(wm_message *from, wm_field *found)
{
    if (!from->rest.size || *from->damaged) {
        return false;
    }
    uint64_t tag = take_varint(from);
    *found = (wm_field){tag / 8, 0, {"", 0}};
    switch (tag % 8) {
    case VARINT:
        found->integer = take_varint(from);
        break;
    case FIXED_64:
        found->bytes = take(from, 8);
        break;
    case DELIMITED:
        found->bytes = take(from, take_varint(from));
        break;
    case FIXED_32:
        found->bytes = take(from, 4);
        break;
    default:
        *from->damaged = true;
    }
    return !*from->damaged;
}
