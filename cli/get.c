/* weightmap get: a tensor's values as text, JSON, raw bytes or a .npy file. */
#include <string.h>

#include "cli.h"
#include "print.h"

/* As NumPy does, a terminal is shown only the edges of a large tensor. */
enum {
    SHOWN_WHOLE = 1000,
    EDGE = 3,
    MAX_SHOWN = 20000
};

typedef struct printer {
    const wm_tensor *tensor;
    bool json;
    size_t depth; /* of brackets that are already open */
    uint64_t done;
} printer;

static uint64_t load_little(const unsigned char *bytes, size_t width)
{
    uint64_t value = 0;
    while (width-- > 0) {
        value = value << 8 | bytes[width];
    }
    return value;
}

static void print_real(const printer *self, const unsigned char *bytes, size_t width)
{
    uint64_t bits = load_little(bytes, width);
    uint32_t narrow_bits = (uint32_t)bits;
    double wide;
    float narrow;
    memcpy(&wide, &bits, sizeof wide);
    memcpy(&narrow, &narrow_bits, sizeof narrow);
    put_real(width == 4 ? narrow : wide, width == 4 ? WM_DTYPE_F32 : WM_DTYPE_F64, self->json);
}

static void print_value(const printer *self, const unsigned char *bytes, size_t width)
{
    uint64_t sign = (uint64_t)1 << (8 * width - 1) % 64;
    switch (wm_tensor_dtype_name(self->tensor)[0]) {
    case 'B':
        put(*bytes ? "true" : "false");
        break;
    case 'U':
        put_count(load_little(bytes, width));
        break;
    case 'I':
        put_format("%" PRId64, (int64_t)((load_little(bytes, width) ^ sign) - sign));
        break;
    case 'C':
        put("[");
        print_real(self, bytes, width / 2);
        put(", ");
        print_real(self, bytes + width / 2, width / 2);
        put("]");
        break;
    default:
        print_real(self, bytes, width);
    }
}

/* The number of axes whose index is zero at a position, counting from the last. */
static size_t axes_starting(const wm_tensor *tensor, uint64_t position)
{
    size_t count = 0;
    for (size_t i = wm_tensor_rank(tensor);
         i-- > 0 && position % (uint64_t)wm_tensor_shape(tensor)[i] == 0; count++) {
        position /= (uint64_t)wm_tensor_shape(tensor)[i];
    }
    return count;
}

static void repeat_text(const char *text, size_t times)
{
    while (times-- > 0) {
        put(text);
    }
}

static bool print_values(void *context, const void *data, size_t size)
{
    printer *self = context;
    size_t width = wm_dtype_block_bytes(wm_tensor_dtype(self->tensor));
    for (size_t at = 0; at < size; at += width) {
        size_t opening = axes_starting(self->tensor, self->done);
        if (self->done) {
            put(opening ? ",\n" : ", ");
            repeat_text(" ", opening ? self->depth + wm_tensor_rank(self->tensor) - opening : 0);
        }
        repeat_text("[", opening);
        print_value(self, (const unsigned char *)data + at, width);
        repeat_text("]", axes_starting(self->tensor, ++self->done));
    }
    return true;
}

static void print_whole(const wm_tensor *tensor, bool json, size_t depth)
{
    printer self = {tensor, json, depth, 0};
    wm_error error;
    require(wm_tensor_stream(tensor, print_values, &self, NULL, &error), &error);
    put(self.done ? "" : "[]");
}

static void print_edges(const wm_tensor *tensor, size_t depth)
{
    if (!wm_tensor_rank(tensor)) {
        print_whole(tensor, false, depth);
        return;
    }
    int64_t extent = wm_tensor_shape(tensor)[0];
    put("[");
    for (int64_t i = 0; i < extent; i++) {
        if (i) {
            put(wm_tensor_rank(tensor) > 1 ? ",\n" : ", ");
            repeat_text(" ", wm_tensor_rank(tensor) > 1 ? depth + 1 : 0);
        }
        if (i == EDGE && extent > 2 * EDGE + 1) {
            put("...");
            i = extent - EDGE - 1;
            continue;
        }
        wm_slice index = {.kind = WM_SLICE_INDEX, .start = i};
        wm_tensor *item;
        wm_error error;
        require(wm_tensor_slice(tensor, &index, 1, &item, &error), &error);
        print_edges(item, depth + 1);
        wm_tensor_release(item);
    }
    put("]");
}

/* With many short axes, the edges are most of the tensor. JSON has no way to leave values out. */
static void check_fits_terminal(const wm_tensor *tensor, bool json)
{
    uint64_t shown = 1;
    for (size_t i = 0; i < wm_tensor_rank(tensor); i++) {
        uint64_t extent = (uint64_t)wm_tensor_shape(tensor)[i];
        shown *= !json && extent > 2 * EDGE + 1 ? 2 * EDGE : extent;
    }
    if (shown > MAX_SHOWN) {
        die(EXIT_USAGE,
            "%s has %s, too many for a terminal. Choose some with --slice, save them with -o, or "
            "send them to a file or a pipe.",
            wm_tensor_name(tensor), format_counted(wm_tensor_value_count(tensor), "value"));
    }
}

static bool write_raw(void *context, const void *data, size_t size)
{
    (void)context;
    put_bytes(data, size);
    return true;
}

static const wm_tensor *cast(const wm_tensor *tensor, wm_dtype dtype, bool saturate)
{
    wm_tensor *view;
    wm_error error;
    require(wm_tensor_cast(tensor, dtype, saturate ? WM_CAST_SATURATE : 0, &view, &error), &error);
    return view;
}

/* Whether print_value() knows the dtype. Any other is printed through F32. */
static bool prints_directly(wm_dtype dtype)
{
    return (dtype >= WM_DTYPE_BOOL && dtype <= WM_DTYPE_I64) || dtype == WM_DTYPE_F64 ||
           dtype == WM_DTYPE_C64 || dtype == WM_DTYPE_C128;
}

static const wm_tensor *select_values(const arguments *args, const wm_model *model, bool as_text)
{
    const wm_tensor *tensor = wm_model_find(model, args->operands.items[1]);
    if (!tensor) {
        suggestion meant = {.typed = args->operands.items[1]};
        for (size_t i = 0; i < wm_model_tensor_count(model); i++) {
            consider_name(&meant, wm_tensor_name(wm_model_tensor(model, i)));
        }
        die(EXIT_INPUT, "%s has no tensor called '%s'.%s 'weightmap ls' lists them.",
            wm_model_location(model), meant.typed, format_suggestion(&meant, ""));
    }
    /* A cast comes first, so that the slice may cut through blocks. Only the slice is read. */
    if (has_option(args, "dtype")) {
        tensor = cast(tensor, option_dtype(args, "dtype"), has_option(args, "saturate"));
    }
    if (as_text && !prints_directly(wm_tensor_dtype(tensor))) {
        tensor = cast(tensor, WM_DTYPE_F32, false);
    }
    if (!has_option(args, "slice")) {
        return tensor;
    }
    size_t count;
    const wm_slice *slices = parse_slices(option_value(args, "slice"), &count);
    wm_tensor *view;
    wm_error error;
    require(wm_tensor_slice(tensor, slices, count, &view, &error), &error);
    return view;
}

static const wm_value *save(const wm_tensor *tensor, const wm_destination *to)
{
    wm_read_options options = {.struct_size = sizeof options, .progress = not_interrupted};
    wm_report *report;
    wm_error error;
    catch_interrupt();
    require(wm_tensor_write_npy(tensor, to, &options, &report, &error), &error);
    return wm_report_value(report);
}

static void run(const arguments *args)
{
    wm_destination to = option_destination(args, "output", false);
    const char *path = to.path;
    bool raw = has_option(args, "raw");
    bool json = has_option(args, "json");
    if (raw && (path || json)) {
        die(EXIT_USAGE, "--raw goes with neither -o nor --json");
    }
    if (raw && terminal_columns(stdout)) {
        die(EXIT_USAGE, "--raw writes binary data. Send it to a file or a pipe.");
    }
    const wm_model *model = open_model(args, args->operands.items[0]);
    const wm_tensor *tensor = select_values(args, model, !raw && !path);
    if (!path && terminal_columns(stdout)) {
        check_fits_terminal(tensor, json);
    }
    wm_error error;
    const wm_value *saved = path ? save(tensor, &to) : NULL;
    if (json) {
        put("{");
        json_tensor_members(tensor);
        if (path) {
            put(", \"replaced\": ");
            json_value(wm_value_find(saved, "replaced"));
            put(", \"removed\": ");
            json_value(wm_value_find(saved, "removed"));
        } else {
            put(", \"values\":\n");
            print_whole(tensor, true, 0);
        }
        put(",\n");
        json_diagnostics();
        put("}\n");
    } else if (raw) {
        require(wm_tensor_stream(tensor, write_raw, NULL, NULL, &error), &error);
    } else if (path) {
        print_replaced_and_removed(saved);
    } else {
        if (terminal_columns(stdout) && wm_tensor_value_count(tensor) > SHOWN_WHOLE) {
            print_edges(tensor, 0);
        } else {
            print_whole(tensor, false, 0);
        }
        put("\n");
    }
}

static const option options[] = {
    {"slice", "S", "a NumPy index, such as '0:8,::2'; only that much is read", 0},
    {"dtype", "T", "cast to a float dtype", 0},
    {"saturate", NULL, "clamp values that do not fit the dtype, instead of failing", 0},
    {"raw", NULL, "write little-endian, row-major bytes to standard output", 0},
    {"output", "F.npy", "write a NumPy file", 'o'},
    {"force", NULL, "replace an existing file", 'f'},
    {0},
};

const command get_command = {
    .name = "get",
    .operands = "SRC NAME",
    .summary = "Print or save a tensor's values",
    .examples =
        "./model lm_head.weight --slice '0:2,:8'\n./model lm_head.weight --dtype f32 -o head.npy\n",
    .min_operands = 2,
    .max_operands = 2,
    .options = options,
    .run = run,
};
