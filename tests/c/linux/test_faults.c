/* Fails the Nth allocation, read or write of a job, for every N. The job must then give the right
 * error and leave the old output alone, or else finish with the usual bytes. Nothing may leak.
 * The linker sends the library's calls here. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../fixtures.h"
#include "base/xxh64.h"
#include "eval/texts.h"
#include "gguf/translate.h"

#define MODELS CORPUS "/../models/"

typedef enum fault {
    NO_FAULT,
    ALLOCATION,
    READ,
    WRITE,
    FAULT_COUNT
} fault;

static fault armed;
static uint64_t countdown;
static int64_t live_blocks;

static bool strikes(fault kind, int code)
{
    bool now = kind == armed && --countdown == 0;
    errno = now ? code : errno;
    return now;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses) */
#define WRAP(type, name, ...)        \
    type __real_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__)

static void *counted(void *block)
{
    live_blocks += block != NULL;
    return block;
}

WRAP(void *, malloc, size_t size)
{
    return strikes(ALLOCATION, ENOMEM) ? NULL : counted(__real_malloc(size));
}

WRAP(void *, calloc, size_t count, size_t size)
{
    return strikes(ALLOCATION, ENOMEM) ? NULL : counted(__real_calloc(count, size));
}

WRAP(char *, getcwd, char *buffer, size_t size)
{
    return counted(__real_getcwd(buffer, size));
}

WRAP(void, free, void *block)
{
    live_blocks -= block != NULL;
    __real_free(block);
}

WRAP(void *, mmap64, void *at, size_t size, int access, int flags, int file, off_t offset)
{
    return file < 0 && strikes(ALLOCATION, ENOMEM)
               ? MAP_FAILED
               : __real_mmap64(at, size, access, flags, file, offset);
}

WRAP(ssize_t, pread64, int file, void *buffer, size_t size, off_t offset)
{
    return strikes(READ, EIO) ? -1 : __real_pread64(file, buffer, size, offset);
}

WRAP(ssize_t, pwrite64, int file, const void *data, size_t size, off_t offset)
{
    return strikes(WRITE, ENOSPC) ? -1 : __real_pwrite64(file, data, size, offset);
}
/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses) */

typedef struct job {
    const char *source;
    wm_status (*run)(const wm_model *model, const char *output, wm_report **report);
    const char *output; /* in the folder, where it holds "old" at first */
} job;

static wm_status convert_as(const wm_model *model, const char *output, wm_convert_options options,
                            wm_report **report)
{
    options.struct_size = sizeof options;
    options.flags |= WM_CONVERT_FORCE;
    return wm_model_convert(model, output, &options, report, &last_error);
}

static wm_status to_shards(const wm_model *model, const char *output, wm_report **report)
{
    return convert_as(model, output,
                      (wm_convert_options){.max_shard_bytes = 6000,
                                           .renames = &(wm_pair){"*.weight", "*.w"},
                                           .rename_count = 1},
                      report);
}

static wm_status to_gguf(const wm_model *model, const char *output, wm_report **report)
{
    return convert_as(model, output,
                      (wm_convert_options){.quant = "Q4_K_M",
                                           .metadata = &(wm_pair){"n", "[1]"},
                                           .metadata_count = 1},
                      report);
}

static wm_status to_size(const wm_model *model, const char *output, wm_report **report)
{
    return convert_as(model, output,
                      (wm_convert_options){.size = 8000,
                                           .tensor_types = &(wm_pair){"*_q.weight", "Q8_0"},
                                           .tensor_type_count = 1},
                      report);
}

static wm_status to_two_mixes(const wm_model *model, const char *output, wm_report **report)
{
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%.*s{quant}.gguf", (int)(wm_path_name(output) - output),
             output);
    return convert_as(
        model, pattern,
        (wm_convert_options){.quant = "q4_0,q8_0", .imatrix = MODELS "imatrix/llama.dat"}, report);
}

static wm_status to_gguf_with_pieces(const wm_model *model, const char *output, wm_report **report)
{
    return convert_as(model, output, (wm_convert_options){.vocab_folder = MODELS "sentencepiece"},
                      report);
}

static wm_status to_gguf_with_unigram(const wm_model *model, const char *output, wm_report **report)
{
    return convert_as(model, output, (wm_convert_options){.vocab_folder = MODELS "unigram"},
                      report);
}

static wm_status to_adapter(const wm_model *model, const char *output, wm_report **report)
{
    return convert_as(model, output, (wm_convert_options){.base = MODELS "llama"}, report);
}

static wm_status diff_merged(const wm_model *model, const char *output, wm_report **report)
{
    wm_open_options options = {.struct_size = sizeof options,
                               .threads = 1,
                               .loras = (const char *[]){MODELS "adapter"},
                               .lora_count = 1};
    wm_model *merged;
    (void)output;
    TRY(wm_model_open(MODELS "gguf/llama.gguf", &options, &merged, &last_error));
    wm_status status = wm_model_diff(model, merged, 0, NULL, report, &last_error);
    wm_model_release(merged);
    return status;
}

/* The output is that of the weights, and the job names their folder. */
static wm_status way_back(const wm_model *model, const char *output, wm_report **report)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s", (int)(wm_path_name(output) - output), output);
    return convert_as(model, folder, (wm_convert_options){.target = "transformers"}, report);
}

/* A dry run, since its files would be in subfolders. */
static wm_status to_pipeline(const wm_model *model, const char *output, wm_report **report)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s", (int)(wm_path_name(output) - output), output);
    wm_convert_options options = {.struct_size = sizeof options, .flags = WM_CONVERT_DRY_RUN};
    return wm_model_convert(model, folder, &options, report, &last_error);
}

/* A dry run, since measuring makes too many allocations to fail each. */
static wm_status release(const wm_model *model, const char *output, wm_report **report)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s", (int)(wm_path_name(output) - output), output);
    wm_release_options options = {
        .struct_size = sizeof options, .flags = WM_CONVERT_DRY_RUN, .quant = "q8_0"};
    return wm_model_write_release(model, folder, &options, report, &last_error);
}

static wm_status references(const wm_model *model, const char *output, wm_report **report)
{
    wm_reference_options options = {.struct_size = sizeof options, .flags = WM_REFERENCES_NESTED};
    return wm_model_write_references(model, &(wm_destination){.path = output, .replace = true},
                                     &options, report, &last_error);
}

static wm_status stacked(const wm_model *model, const char *output, wm_report **report)
{
    wm_reference_options options = {.struct_size = sizeof options,
                                    .flags = WM_REFERENCES_STACK_LAYERS |
                                             WM_REFERENCES_STACK_STEPS |
                                             WM_REFERENCES_SHARED_DIMENSIONS,
                                    .others = &model,
                                    .other_count = 1};
    return wm_model_write_references(model, &(wm_destination){.path = output, .replace = true},
                                     &options, report, &last_error);
}

static const wm_node nodes[] = {{"a", MIB}, {"b", MIB}};

static wm_status plan_largest(const wm_model *model, const char *output, wm_report **report)
{
    (void)output;
    wm_plan_options options = {.struct_size = sizeof options,
                               .kv_dtype = WM_DTYPE_Q8_0,
                               .nodes = (const wm_node[]){{"a", 64 * MIB}, {"cpu", 64 * MIB}},
                               .node_count = 2,
                               .quant = "max"};
    return wm_model_plan(model, &options, report, &last_error);
}

static wm_status plan_longest(const wm_model *model, const char *output, wm_report **report)
{
    wm_plan_options options = {.struct_size = sizeof options,
                               .nodes = nodes,
                               .node_count = 2,
                               .device_map = &(wm_destination){.path = output, .replace = true},
                               .flags = WM_PLAN_FILL | WM_PLAN_LONGEST_CONTEXT};
    return wm_model_plan(model, &options, report, &last_error);
}

static wm_status plan_and_page(const wm_model *model, const char *output, wm_report **report)
{
    wm_plan_options options = {.struct_size = sizeof options,
                               .nodes = nodes,
                               .node_count = 2,
                               .context = 8,
                               .quant = "Q8_0"};
    TRY(wm_model_plan(model, &options, report, &last_error));
    return wm_model_write_page(model, *report, &(wm_destination){.path = output, .replace = true},
                               NULL, &last_error);
}

static wm_status verify(const wm_model *model, const char *output, wm_report **report)
{
    (void)output;
    return wm_model_verify(model, NULL, report, &last_error);
}

static wm_status hash(const wm_model *model, const char *output, wm_report **report)
{
    (void)output;
    return wm_model_hash(model, NULL, report, &last_error);
}

static wm_status diff(const wm_model *model, const char *output, wm_report **report)
{
    (void)output;
    return wm_model_diff(model, model, 0, NULL, report, &last_error);
}

static wm_status merge_and_compare(const wm_model *model, const char *output, wm_report **report)
{
    wm_merge_options options = {.struct_size = sizeof options, .method = WM_MERGE_SLERP};
    wm_model *merged;
    TRY(wm_model_merge((const wm_model *[]){model, model}, 2, &options, &merged, &last_error));
    /* A page would do without a config that cannot be read, and warn. */
    wm_status status = wm_model_config(merged, NULL, &last_error);
    wm_destination to = {.path = output, .replace = true};
    if (!status) {
        status = wm_model_write_value_page(merged, model, NULL, &to, NULL, report, &last_error);
    }
    wm_model_release(merged);
    return status;
}

static wm_status encode(const wm_model *model, const char *output, wm_report **report)
{
    (void)output, (void)report;
    wm_arena arena = {0};
    wm_token_ids ids = {0};
    const wm_encoder *encoder;
    wm_status status = wm_model_encoder(model, &arena, &encoder, &last_error);
    if (!status) {
        status = wm_encode_text(encoder, wm_measurement_text(), &arena, &ids, &last_error);
    }
    wm_arena_free(&arena);
    return status;
}

static wm_status eval(const wm_model *model, const char *output, wm_report **report)
{
    (void)output;
    wm_eval_options options = {
        .struct_size = sizeof options, .tokens = 4, .others = &model, .other_count = 1};
    return wm_model_eval(model, &options, report, &last_error);
}

static const job jobs[] = {
    {MODELS "llama", to_shards, "out.safetensors"},
    {MODELS "llama", to_gguf, "out.gguf"},
    {MODELS "llama", to_gguf_with_pieces, "out.gguf"},
    {MODELS "llama", to_gguf_with_unigram, "out.gguf"},
    {MODELS "gguf/llama.gguf", to_size, "out.gguf"},
    {MODELS "gguf/llama.gguf", to_two_mixes, "q8_0.gguf"},
    {MODELS "gguf/llama.gguf", way_back, "model.safetensors"},
    {MODELS "gguf/llama.gguf", diff_merged, "out"},
    {MODELS "adapter", to_adapter, "out.gguf"},
    {MODELS "llama", plan_and_page, "out.html"},
    {MODELS "gguf/llama.gguf", plan_largest, "out"},
    {MODELS "llama", plan_longest, "out.json"},
    {MODELS "llama", diff, "out"},
    {MODELS "llama", merge_and_compare, "out.html"},
    {MODELS "llama", release, "out"},
    {MODELS "llama", eval, "out"},
    {MODELS "gguf/llama.gguf", encode, "out"},
    {CORPUS "/safetensors/sharded", references, "out.json"},
    {MODELS "llama", stacked, "out.json"},
    {CORPUS "/safetensors/overlay", hash, "out"},
    {CORPUS "/safetensors/stale-index", verify, "out"},
    {CORPUS "/gguf/split", to_gguf, "out.gguf"},
    {CORPUS "/gguf/big-endian", hash, "out"},
    {CORPUS "/ggml/two-parts", hash, "out"},
    {CORPUS "/torch/rezipped", verify, "out"},
    {CORPUS "/torch/before-zip", to_shards, "out.safetensors"},
    {CORPUS "/torch/training-checkpoint", hash, "out"},
    {CORPUS "/torch/meta-llama3", hash, "out"},
    {MODELS "distributed/dcp-toy", hash, "out"},
    {MODELS "distributed/ranks-strided", hash, "out"},
    {CORPUS "/onnx/nested", hash, "out"},
    {CORPUS "/onnx/file-for-each", hash, "out"},
    {MODELS "pipeline", to_pipeline, "out"},
    {CORPUS "/numpy/npz", verify, "out"},
    {CORPUS "/quantised/gptq-4bit", to_shards, "out.safetensors"},
    {CORPUS "/quantised/fp8-blocks", hash, "out"},
    {CORPUS "/quantised/compressed-int4", hash, "out"},
    {CORPUS "/quantised/modelopt-nvfp4", hash, "out"},
    {CORPUS "/quantised/mlx-3bit", hash, "out"},
};

static uint64_t digest_value(const wm_value *value, uint64_t digest)
{
    double number = wm_value_float(value) + wm_value_bool(value);
    if (wm_value_string(value)) {
        return wm_xxh64(wm_value_string(value), wm_value_count(value), digest);
    }
    for (size_t i = 0; i < wm_value_count(value); i++) {
        digest = digest_value(wm_value_item(value, i, NULL), digest);
    }
    return wm_xxh64(&number, sizeof number, digest);
}

/* Empties the folder, and gives a digest of what was in it. */
static uint64_t take_contents(const char *folder)
{
    wm_arena kept = scratch;
    wm_strings names = {0};
    uint64_t digest = 0;
    scratch = (wm_arena){0};
    CHECK_OK(wm_os_list(folder, &scratch, &names, &last_error));
    for (size_t i = 0; i < names.count; i++) {
        const char *path = wm_path_join(&scratch, folder, names.items[i]);
        if (wm_os_kind_of(path) == WM_OS_REGULAR) {
            wm_text content = read_file(path);
            digest += wm_xxh64(content.data, content.size, wm_xxh64(path, strlen(path), 0));
            wm_os_remove(path);
        }
    }
    wm_arena_free(&scratch);
    scratch = kept;
    return digest;
}

static void write_old(const char *path)
{
    FILE *file = fopen(path, "wb");
    CHECK(file && fputs("old", file) >= 0 && fclose(file) == 0);
}

static int next_descriptor(void)
{
    int descriptor = dup(0);
    close(descriptor);
    return descriptor;
}

static wm_status attempt(const job *which, const char *output, fault kind, uint64_t number,
                         uint64_t *digest)
{
    wm_open_options options = {
        .struct_size = sizeof options, .flags = WM_OPEN_DEQUANTIZE, .threads = 1};
    wm_model *model;
    wm_report *report = NULL;
    int64_t blocks = live_blocks;
    int descriptor = next_descriptor();
    write_old(output);
    armed = kind;
    countdown = number;
    wm_status status = wm_model_open(which->source, &options, &model, &last_error);
    status = status ? status : which->run(model, output, &report);
    armed = NO_FAULT;
    *digest = status ? 0 : digest_value(wm_report_value(report), wm_model_warning_count(model));
    wm_report_release(report);
    wm_model_release(model);
    CHECK_EQUAL(live_blocks, blocks);
    CHECK_EQUAL(next_descriptor(), descriptor);
    return status;
}

static void each_fault_gives_its_error_and_loses_nothing(void)
{
    static const char *const words[FAULT_COUNT] = {"", "memory", "Input/output error",
                                                   "Free some space"};
    const char *folder = temporary_folder();
    uint64_t errors[FAULT_COUNT] = {0};
    for (const job *which = jobs; which < jobs + COUNT_OF(jobs); which++) {
        const char *output = wm_path_join(&scratch, folder, which->output);
        uint64_t usual;
        write_old(output);
        uint64_t old = take_contents(folder);
        on_case("%s", which->source);
        CHECK_OK(attempt(which, output, NO_FAULT, 0, &usual));
        usual += take_contents(folder);
        for (fault kind = ALLOCATION; kind < FAULT_COUNT; kind++) {
            for (uint64_t number = 1, struck = true; struck; number++) {
                on_case("job %d, fault %d, number %" PRIu64, (int)(which - jobs), (int)kind,
                        number);
                uint64_t digest;
                wm_status status = attempt(which, output, kind, number, &digest);
                struck = countdown == 0 || countdown > number;
                CHECK_FAILS(status,
                            !status              ? WM_STATUS_OK
                            : kind == ALLOCATION ? WM_ERR_MEMORY
                                                 : WM_ERR_IO,
                            words[kind]);
                CHECK(digest + take_contents(folder) == (status ? old : usual));
                errors[kind] += status != WM_STATUS_OK;
            }
        }
    }
    CHECK(errors[ALLOCATION] > 100 && errors[READ] > 100 && errors[WRITE] > 20);
}

void run_tests(void)
{
    RUN(each_fault_gives_its_error_and_loses_nothing);
}
