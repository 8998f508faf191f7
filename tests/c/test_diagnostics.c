/* Codes and levels, as a caller in C sees them. */
#include "fixtures.h"

#define ONE_RANK CORPUS "/torch/dtensor/m.pt"

static wm_status convert(const wm_model *model, const char *allowed)
{
    wm_convert_options options = {.struct_size = sizeof options,
                                  .flags = WM_CONVERT_DRY_RUN,
                                  .allow = &allowed,
                                  .allow_count = allowed != NULL};
    return wm_model_convert(model, "unwritten.safetensors", &options, NULL, &last_error);
}

static void a_model_lists_its_diagnostics(void)
{
    wm_model *model;
    CHECK_OK(wm_model_open(ONE_RANK, NULL, &model, &last_error));
    const wm_diagnostic *first = wm_model_diagnostic(model, 0);
    CHECK_STRING(first->code, "no-values");
    CHECK_EQUAL(first->level, WM_LEVEL_WARNING);
    CHECK_STRING(first->message, wm_model_warning(model, 0));
    CHECK(!wm_model_diagnostic(model, wm_model_diagnostic_count(model)));
    CHECK(!wm_model_diagnostic(NULL, 0) && !wm_error_code(NULL));
    wm_model_release(model);
}

static void a_job_can_allow_what_it_refuses(void)
{
    wm_model *model;
    CHECK_OK(wm_model_open(ONE_RANK, NULL, &model, &last_error));
    CHECK_FAILS(convert(model, NULL), WM_ERR_UNSUPPORTED, "`allow` with no-values");
    CHECK_STRING(wm_error_code(&last_error), "no-values");
    CHECK_FAILS(convert(model, "outside-link"), WM_ERR_UNSUPPORTED, "no-values");
    CHECK_OK(convert(model, "no-values"));
    CHECK_FAILS(convert(model, "no-such-code"), WM_ERR_ARGUMENT, "no-such-code");
    CHECK(!wm_error_code(&last_error));
    wm_model_release(model);
}

static void what_an_opening_allows_outlives_its_options(void)
{
    char code[] = "no-values";
    const char *allowed = code;
    wm_open_options options = {.struct_size = sizeof options, .allow = &allowed, .allow_count = 1};
    wm_model *model;
    CHECK_OK(wm_model_open(ONE_RANK, &options, &model, &last_error));
    code[0] = 'x';
    allowed = NULL;
    CHECK_OK(convert(model, NULL));
    wm_model_release(model);
    CHECK_FAILS(wm_model_open(ONE_RANK, &options, &model, &last_error), WM_ERR_ARGUMENT, "allow");
}

void run_tests(void)
{
    RUN(a_model_lists_its_diagnostics);
    RUN(a_job_can_allow_what_it_refuses);
    RUN(what_an_opening_allows_outlives_its_options);
}
