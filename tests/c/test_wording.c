/* Messages name options as their reader does. */
#include "base/utf8.h"
#include "fixtures.h"

static void only_whole_flags_outside_quotes_change(void)
{
    static const char *const cases[][2] = {
        {"--only, --context or (--context-length).", "`only`, `context` or (`context_length`)."},
        {"the model's --drop '--drop' --single", "the model's `drop` '--drop' single=True"},
        {"run 'hf auth login --force' --raw", "run 'hf auth login --force' tobytes()"},
        {"models--force --forced --other '", "models--force --forced --other '"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        CHECK_STRING(wm_reword(&scratch, cases[i][0], WM_WORDING_PYTHON), cases[i][1]);
        CHECK_STRING(wm_reword(&scratch, cases[i][0], WM_WORDING_COMMAND_LINE), cases[i][0]);
    }
}

static void a_message_that_outgrows_its_error_keeps_both_ends(void)
{
    wm_builder words = {.arena = &scratch};
    for (size_t i = 0; i < 400; i++) {
        wm_builder_string(&words, " w\xC3\xB6rd");
    }
    wm_error error;
    wm_error_set(&error, WM_ERR_EXISTS, "file%s. Pass --force", words.items);
    CHECK_EQUAL(wm_reword_error(WM_ERR_EXISTS, &error, WM_WORDING_C), WM_ERR_EXISTS);
    CHECK(wm_glob_matches("file w*rd ... w*rd. Pass WM_CONVERT_FORCE (*`replace`)", error.message));
    CHECK(wm_utf8_valid(error.message, strlen(error.message)));
}

static void the_caller_chooses_the_wording(void)
{
    static const struct {
        uint32_t flag;
        const char *words;
    } callers[] = {{0, "pass WM_OPEN_PARTIAL to"},
                   {WM_OPEN_PYTHON_WORDING, "pass partial=True to"},
                   {WM_OPEN_COMMAND_LINE_WORDING, "pass --partial to"}};
    wm_text file = one_tensor_file("U8", (int64_t[]){4}, 1, "1234", 4);
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        wm_open_options options = {.struct_size = sizeof options, .flags = callers[i].flag};
        wm_model *model;
        CHECK_FAILS(wm_model_open_memory(file.data, file.size - 1, &options, &model, &last_error),
                    WM_ERR_INCOMPLETE, callers[i].words);
    }
}

static void views_and_reads_keep_the_wording(void)
{
    const wm_tensor *largest = tensor_in_memory("F32", (int64_t[]){1}, 1, "\xFF\xFF\x7F\x7F", 4);
    wm_tensor *view;
    uint64_t bytes = 0;
    CHECK_FAILS(wm_tensor_cast(largest, WM_DTYPE_U8, 0, &view, &last_error), WM_ERR_UNSUPPORTED,
                "with wm_tensor_read().");
    CHECK_OK(wm_tensor_cast(largest, WM_DTYPE_F16, 0, &view, &last_error));
    CHECK_FAILS(wm_tensor_read(view, &bytes, sizeof bytes, NULL, &last_error), WM_ERR_RANGE,
                "pass WM_CAST_SATURATE");
    CHECK_FAILS(wm_tensor_stream(view, digest_bytes, &bytes, NULL, &last_error), WM_ERR_RANGE,
                "pass WM_CAST_SATURATE");
    wm_tensor_release(view);
}

void run_tests(void)
{
    RUN(only_whole_flags_outside_quotes_change);
    RUN(a_message_that_outgrows_its_error_keeps_both_ends);
    RUN(the_caller_chooses_the_wording);
    RUN(views_and_reads_keep_the_wording);
}
