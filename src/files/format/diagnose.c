/* Says what a file is when it is not a model, and what to do about it. */
#include "format/format.h"

#define MAGIC(bytes)             \
    {                            \
        bytes, sizeof(bytes) - 1 \
    }

#define HDF5_REMEDY                                            \
    "Use a safetensors copy, or save its arrays in Python: "   \
    "f = h5py.File(PATH); names = []; f.visit(names.append); " \
    "numpy.savez('model.npz', **{n: f[n] for n in names if isinstance(f[n], h5py.Dataset)})"

static const struct {
    wm_text magic;
    const char *message;
} non_models[] = {
    {MAGIC("version https://git-lfs"), "is a Git LFS pointer, not the weights. Run 'git lfs "
                                       "install' and 'git lfs pull' in its repository."},
    {MAGIC("/annex/objects/"),
     "is a git-annex pointer, not the weights. Run 'git annex get' on it."},
    {MAGIC("\x00\x05\x16\x07"),
     "is a macOS companion file. Open the one without '._' in its name."},
    {MAGIC("\x1F\x8B"), "is compressed with gzip. Unpack it first."},
    {MAGIC("\x28\xB5\x2F\xFD"), "is compressed with zstd. Unpack it first."},
    {MAGIC("\xFD\x37zXZ"), "is compressed with xz. Unpack it first."},
    {MAGIC("7z\xBC\xAF"), "is a 7-Zip archive. Unpack it first."},
    {MAGIC("\x89HDF"),
     "is an HDF5 file, as Keras and TensorFlow save, which weightmap does not read. " HDF5_REMEDY},
    {MAGIC("\x0C\xDB\x3A\x2A"), "is the manifest of " WM_ORBAX_REFUSAL},
    {MAGIC("ccgg"), "is a GGML file in ggllm.cpp's Falcon layout, which weightmap does not read. "
                    "Convert the original model instead."},
    {MAGIC("\x80"), "is a plain pickle, or the start of a truncated checkpoint. weightmap reads "
                    "what torch.save writes; download or save it again."},
    {MAGIC("<?xml"), "is XML, probably a server's error message. Download it again."},
    {MAGIC("<"), "is an HTML page, not the weights. Download it from the file's direct link (on "
                 "the Hub, /resolve/ in place of /blob/)."},
    {MAGIC("{"), "is JSON, not weights or an index of them. Open the model's folder instead."},
};

/* A MessagePack map whose first key is a short string. */
static bool is_msgpack(wm_text head)
{
    const uint8_t *bytes = (const uint8_t *)head.data;
    bool is_long_map = bytes[0] == 0xDE;
    const uint8_t *key = bytes + (is_long_map ? 3 : 1);
    return (is_long_map || (bytes[0] > 0x80 && bytes[0] <= 0x8F)) && key[0] > 0xA0 &&
           key[0] <= 0xBF && key[1] > ' ' && key[1] < 0x7F;
}

wm_status wm_diagnose(const wm_source *source, wm_text head, wm_error *error)
{
    const char *name = source->name;
    if (!source->size) {
        return FAIL(error, WM_ERR_FORMAT, "%s is empty. Download it again.", name);
    }
    size_t zeros = 0;
    while (zeros < head.size && !head.data[zeros]) {
        zeros++;
    }
    if (zeros == head.size) {
        return FAIL(error, WM_ERR_FORMAT,
                    "%s begins with nothing but zeros, as a download that never arrived does. "
                    "Download it again.",
                    name);
    }
    if (source->size < 10) {
        return FAIL(error, WM_ERR_FORMAT, "%s is truncated: it has only %s. Download it again.",
                    name, wm_format_size(source->size).text);
    }

    size_t skipped = wm_text_starts(head, "\xEF\xBB\xBF") ? 3 : 0;
    skipped += strspn(head.data + skipped, " \t\r\n");
    for (size_t i = 0; i < COUNT_OF(non_models); i++) {
        wm_text magic = non_models[i].magic;
        if (head.size - skipped >= magic.size &&
            memcmp(head.data + skipped, magic.data, magic.size) == 0) {
            return FAIL(error, WM_ERR_FORMAT, "%s %s", name, non_models[i].message);
        }
    }
    if (is_msgpack(head)) {
        return FAIL(
            error, WM_ERR_FORMAT,
            "%s is a MessagePack file, as Flax saves, which weightmap does not read. Use a "
            "safetensors copy, or save its arrays in Python: "
            "tree = flax.serialization.msgpack_restore(open(PATH, 'rb').read()); " WM_SAVE_JAX_TREE,
            name);
    }
    if (head.size > 262 && memcmp(head.data + 257, "ustar", 5) == 0) {
        return FAIL(error, WM_ERR_UNSUPPORTED, "%s is a tar archive. Unpack it first.", name);
    }
    return FAIL(error, WM_ERR_FORMAT,
                "%s is in no format that weightmap reads: it begins with the bytes %02x %02x %02x "
                "%02x. Check that it is the right file.",
                name, (uint8_t)head.data[0], (uint8_t)head.data[1], (uint8_t)head.data[2],
                (uint8_t)head.data[3]);
}
