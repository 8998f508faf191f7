/* The fuzz targets. Each puts its input into a folder of fixed companions, under the name that
 * leads to its parser, and then uses the model. FUZZ_TARGET in the environment names the row. */
#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "fuzz.h"

#define LLAMA ROOT "/tests/models/llama/"
#define ADAPTER ROOT "/tests/models/adapter/"
#define MLX_ADAPTER ROOT "/tests/models/mlx-adapter/"
#define GPTQ ROOT "/tests/corpus/quantised/gptq-4bit/"
#define SHARDED ROOT "/tests/corpus/safetensors/sharded/"
#define SAVED(folder, name)                                     \
    {                                                           \
        name, ROOT "/tests/models/distributed/" folder "/" name \
    }
#define EACH_RANK(folder, before, after)                              \
    SAVED(folder, before "0" after), SAVED(folder, before "1" after), \
        SAVED(folder, before "2" after), SAVED(folder, before "3" after)
/* For `file`: the input takes the place of the companion that it is most like. */
#define ANY_COMPANION "*"

typedef struct target {
    const char *name;
    const char *file;                          /* that the input becomes */
    const char *opens;                         /* that file, or "" for the folder */
    const char *companions[MOST_FILES - 2][2]; /* a name, and the file that it is a copy of */
} target;

static const target targets[] = {
    {"json",
     "config.json",
     "",
     {{"model.safetensors", LLAMA "model.safetensors"},
      {"tokenizer.json", LLAMA "tokenizer.json"}}},
    {"safetensors", "m.safetensors", "m.safetensors", {{"config.json", GPTQ "config.json"}}},
    {"index",
     "model.safetensors.index.json",
     "",
     {{"model-00001-of-00002.safetensors", SHARDED "model-00001-of-00002.safetensors"},
      {"model-00002-of-00002.safetensors", SHARDED "model-00002-of-00002.safetensors"}}},
    {"gguf", "m.gguf", "m.gguf", {{0}}},
    {"ggml", "m.bin", "m.bin", {{0}}},
    {"zip", "m.pt", "m.pt", {{0}}},
    {"pickle",
     "data.pkl",
     "data.pkl",
     {{"data/0", LLAMA "model.safetensors"},
      {"data/1", LLAMA "model.safetensors"},
      {"data/2", LLAMA "config.json"},
      {"data/3", LLAMA "config.json"},
      {"data/4", LLAMA "config.json"},
      {"data/5", LLAMA "config.json"},
      {"data/6", LLAMA "config.json"},
      {"data/7", LLAMA "config.json"},
      {"data/8", LLAMA "config.json"}}},
    {"npy", "m.npy", "m.npy", {{0}}},
    {"onnx",
     "m.onnx",
     "m.onnx",
     {{"weights.data", ROOT "/tests/corpus/onnx/external/weights.data"}}},
    {"pipeline",
     "model_index.json",
     "",
     {{"unet/diffusion_pytorch_model.safetensors", LLAMA "model.safetensors"},
      {"unet/config.json", LLAMA "config.json"},
      {"unet_1/model.safetensors", LLAMA "model.safetensors"},
      {"unet_1/config.json", LLAMA "config.json"},
      {"text_encoder/model.safetensors", GPTQ "model.safetensors"},
      {"text_encoder/config.json", GPTQ "config.json"},
      {"scheduler/scheduler_config.json", LLAMA "config.json"}}},
    {"tokenizers",
     "tokenizer.json",
     "",
     {{"model.safetensors", LLAMA "model.safetensors"}, {"config.json", LLAMA "config.json"}}},
    {"encoding",
     NULL,
     "",
     {{"model.safetensors", LLAMA "model.safetensors"}, {"config.json", LLAMA "config.json"}}},
    {"ranks",
     "tekken.json",
     "",
     {{"model.safetensors", LLAMA "model.safetensors"}, {"config.json", LLAMA "config.json"}}},
    {"card",
     "README.md",
     "",
     {{"model.safetensors", LLAMA "model.safetensors"},
      {"config.json", LLAMA "config.json"},
      {"tokenizer.json", LLAMA "tokenizer.json"}}},
    {"quantisation", "config.json", "", {{"model.safetensors", GPTQ "model.safetensors"}}},
    {"schemes", NULL, "", {{0}}},
    {"denoiser", NULL, "", {{0}}},
    {"ini", NULL, "", {{0}}},
    {"adapter",
     NULL,
     "",
     {{"adapter_config.json", ADAPTER "adapter_config.json"},
      {"adapter_model.safetensors", ADAPTER "adapter_model.safetensors"},
      {"mlx-config", MLX_ADAPTER "adapter_config.json"},
      {"mlx-weights", MLX_ADAPTER "adapter_model.safetensors"}}},
    {"dcp",
     ANY_COMPANION,
     "",
     {SAVED("dcp-toy", ".metadata"), EACH_RANK("dcp-toy", "__", "_0.distcp")}},
    {"dcp_safetensors",
     ANY_COMPANION,
     "",
     {SAVED("safe", ".metadata"), EACH_RANK("safe", "__", "_0.distcp")}},
    {"fsdp", ANY_COMPANION, "", {EACH_RANK("ranks-placed", "model_world_size_4_rank_", ".pt")}},
    {"zero2",
     ANY_COMPANION,
     "",
     {SAVED("zero-2/global_step1", "mp_rank_00_model_states.pt"),
      EACH_RANK("zero-2/global_step1", "bf16_zero_pp_rank_", "_mp_rank_00_optim_states.pt")}},
    {"zero3",
     ANY_COMPANION,
     "",
     {EACH_RANK("zero-3/global_step1", "zero_pp_rank_", "_mp_rank_00_model_states.pt"),
      EACH_RANK("zero-3/global_step1", "bf16_zero_pp_rank_", "_mp_rank_00_optim_states.pt")}},
    {"imatrix", NULL, "", {{"model.safetensors", LLAMA "model.safetensors"}}},
    {"references", NULL, "", {{NULL}}},
    {"sidecars",
     NULL,
     "",
     {{"model.safetensors", LLAMA "model.safetensors"},
      {"config.json", LLAMA "config.json"},
      {"tokenizer.json", LLAMA "tokenizer.json"}}},
};

/* The input of the target "sidecars" becomes each of these in turn. */
static const char *const sidecars[] = {"generation_config.json", "special_tokens_map.json",
                                       "added_tokens.json", "chat_template.json", "modules.json"};

static const target *chosen;
static memory_store companions;
static wm_arena lasting;

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    (void)argc, (void)argv;
    const char *name = getenv("FUZZ_TARGET");
    for (size_t i = 0; name && i < COUNT_OF(targets); i++) {
        chosen = strcmp(targets[i].name, name) == 0 ? &targets[i] : chosen;
    }
    if (!chosen) {
        fputs("Set FUZZ_TARGET to the name of a row in fuzz/targets.c.\n", stderr);
        exit(EXIT_FAILURE);
    }
    memory_store_init(&companions);
    for (size_t i = 0; chosen->companions[i][0]; i++) {
        memory_file *file = &companions.files[companions.count++];
        wm_source *source;
        file->name = chosen->companions[i][0];
        if (wm_file_source(&lasting, chosen->companions[i][1], &source, NULL) ||
            wm_source_bytes(source, &lasting, MIB, &file->content, NULL)) {
            abort();
        }
    }
    return 0;
}

static void try_as(const char *name, const char *opens, wm_text input)
{
    memory_store folder = companions;
    folder.files[folder.count++] = (memory_file){name, input};
    if (strcmp(name, "tokenizer.json") == 0) {
        folder.files[folder.count++] = (memory_file){"tokenizer_config.json", input};
    }
    /* The input's length picks the options, so each run stays short. */
    exercise(&folder, opens,
             (input.size & 1 ? WM_OPEN_PARTIAL : 0) | (input.size & 2 ? WM_OPEN_DEQUANTIZE : 0));
}

/* A config, a zero byte, and the weights. A scheme is read only where the two agree. */
static void try_as_quantised(wm_text input)
{
    const char *end = memchr(input.data, 0, input.size);
    if (!end) {
        return;
    }
    size_t size = (size_t)(end - input.data);
    memory_store folder = companions;
    folder.files[folder.count++] = (memory_file){"config.json", {input.data, size}};
    folder.files[folder.count++] = (memory_file){"m.safetensors", {end + 1, input.size - size - 1}};
    exercise(&folder, "m.safetensors", WM_OPEN_DEQUANTIZE);
}

/* A tokenizer.json, a zero byte, and a text; or only a text. */
static void try_encoding(wm_text input)
{
    const char *end = memchr(input.data, 0, input.size);
    if (!end) {
        split_text(input);
        return;
    }
    size_t size = (size_t)(end - input.data);
    memory_store folder = companions;
    folder.files[folder.count++] = (memory_file){"tokenizer.json", {input.data, size}};
    encode_text(&folder, (wm_text){end + 1, input.size - size - 1});
}

/* The config or the weights, beside the other file of each dialect in turn. */
static void try_as_adapter(wm_text input)
{
    for (size_t first = 0; first < companions.count; first += 2) {
        memory_store folder = companions;
        folder.files[0].content = companions.files[first].content;
        folder.files[1].content = companions.files[first + 1].content;
        folder.files[!wm_text_starts(input, "{")].content = input;
        fit_adapter(&folder, LLAMA);
    }
}

static void try_as_companion(wm_text input)
{
    memory_store folder = companions;
    size_t likest = 0;
    size_t most = 0;
    for (size_t i = 0; i < folder.count; i++) {
        wm_text own = folder.files[i].content;
        size_t equal = 0;
        for (size_t at = 0; at < own.size && at < input.size; at++) {
            equal += own.data[at] == input.data[at];
        }
        if (equal > most) {
            most = equal;
            likest = i;
        }
    }
    folder.files[likest].content = input;
    exercise(&folder, "", input.size & 1 ? WM_OPEN_PARTIAL : 0);
}

static bool is_chosen(const char *name)
{
    return strcmp(chosen->name, name) == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    wm_text input = {(const char *)data, size};
    if (is_chosen("json")) {
        round_trip_json(input);
    }
    if (is_chosen("tokenizers") && !wm_text_starts(input, "{")) {
        try_as("tokenizer.model", "", input);
    } else if (is_chosen("ranks") && !wm_text_starts(input, "{")) {
        try_as("tiktoken.model", "", input);
    } else if (is_chosen("pickle") && size > 2 && data[2] == 0x8A) {
        /* The magic number of the format before zip. */
        try_as("m.pt", "m.pt", input);
    } else if (is_chosen("adapter")) {
        try_as_adapter(input);
    } else if (is_chosen("denoiser")) {
        merge_into_denoiser(input);
    } else if (is_chosen("encoding")) {
        try_encoding(input);
    } else if (is_chosen("schemes")) {
        try_as_quantised(input);
    } else if (is_chosen("imatrix")) {
        read_plain_imatrix(&companions, input);
    } else if (is_chosen("references")) {
        read_references(input);
    } else if (is_chosen("ini")) {
        read_ini(input);
    } else if (is_chosen("sidecars")) {
        for (size_t i = 0; i < COUNT_OF(sidecars); i++) {
            try_as(sidecars[i], "", input);
        }
    } else if (strcmp(chosen->file, ANY_COMPANION) == 0) {
        try_as_companion(input);
    } else {
        try_as(chosen->file, chosen->opens, input);
    }
    return 0;
}
