/* Every public function, given NULL for each pointer that it needs. */
#include "fixtures.h"

#define REFUSED(call) CHECK_FAILS(call, WM_ERR_ARGUMENT, "")
/* An option struct with just these fields. */
#define OPTIONS(type, ...) (&(type){.struct_size = sizeof(type), __VA_ARGS__})

static wm_error *const error = &last_error;
static const char *const no_string[] = {NULL};
static const wm_pair no_key = {NULL, "value"};

static const wm_model *open_example(void)
{
    return open_in(wm_local_store(), CORPUS "/../models/llama", 0);
}

static void getters_give_zero(void)
{
    CHECK(!wm_dtype_from_name(NULL));
    CHECK(!wm_model_format(NULL) && !wm_model_location(NULL) && !wm_model_metadata(NULL));
    CHECK(!wm_model_file_count(NULL) && !wm_model_file(NULL, 0));
    CHECK(!wm_model_warning_count(NULL) && !wm_model_warning(NULL, 0));
    CHECK(!wm_model_global_count(NULL) && !wm_model_global(NULL, 0));
    CHECK(!wm_model_tensor_count(NULL) && !wm_model_tensor(NULL, 0) && !wm_model_bytes(NULL));
    CHECK(!wm_model_find(NULL, "t") && !wm_model_find(open_example(), NULL));
    CHECK(!wm_value_find(wm_model_metadata(open_example()), NULL) && !wm_value_item(NULL, 0, NULL));
    CHECK(!wm_tensor_name(NULL) && !wm_tensor_dtype(NULL) && !wm_tensor_dtype_name(NULL));
    CHECK(!wm_tensor_rank(NULL) && !wm_tensor_shape(NULL) && !wm_tensor_value_count(NULL));
    CHECK(!wm_tensor_bytes(NULL) && !wm_tensor_tied_to(NULL) && !wm_tensor_file(NULL));
    CHECK(!wm_layers_count(NULL) && !wm_layers_get(NULL, 0));
    CHECK(!wm_layers_embeddings(NULL) && !wm_layers_rest(NULL));
    CHECK(!wm_layer_name(NULL) && !wm_layer_stack(NULL) && !wm_layer_number(NULL));
    CHECK(!wm_layer_bytes(NULL) && !wm_layer_tensor_count(NULL) && !wm_layer_tensor(NULL, 0));
    CHECK(!wm_layer_short_name(NULL, 0) && !wm_borrow_data(NULL) && !wm_report_value(NULL));
}

static void opening_is_refused(void)
{
    wm_model *model = memory_for(1);
    REFUSED(wm_model_open(NULL, NULL, &model, error));
    CHECK(!model);
    REFUSED(wm_model_open(CORPUS, NULL, NULL, error));
    REFUSED(wm_model_open(CORPUS, OPTIONS(wm_open_options, .limit_count = 1), &model, error));
    REFUSED(wm_model_open_memory(NULL, 8, NULL, &model, error));
    REFUSED(wm_model_open_memory("", 0, NULL, NULL, error));
    REFUSED(wm_model_from_tensors(NULL, 1, &model, error));
    REFUSED(wm_model_from_tensors(NULL, 0, NULL, error));
    wm_tensor_data shapeless = {.name = "t", .dtype = WM_DTYPE_U8, .rank = 1, .data = ""};
    REFUSED(wm_model_from_tensors(&shapeless, 1, &model, error));
}

static void questions_are_refused(void)
{
    const wm_model *model = open_example();
    const wm_tensor **tensors = memory_for(wm_model_tensor_count(model) * sizeof *tensors);
    wm_layers *layers;
    uint64_t parameters;
    size_t count;
    CHECK(!wm_model_count_buffers(NULL));
    REFUSED(wm_model_count_parameters(NULL, &parameters, error));
    REFUSED(wm_model_count_parameters(model, NULL, error));
    REFUSED(wm_model_select(NULL, NULL, 0, tensors, &count, error));
    REFUSED(wm_model_select(model, NULL, 1, tensors, &count, error));
    REFUSED(wm_model_select(model, no_string, 1, tensors, &count, error));
    REFUSED(wm_model_select(model, NULL, 0, NULL, &count, error));
    REFUSED(wm_model_select(model, NULL, 0, tensors, NULL, error));
    REFUSED(wm_layers_find(NULL, NULL, &layers, error));
    REFUSED(wm_layers_find(model, NULL, NULL, error));
    REFUSED(wm_print_value(wm_model_metadata(model), NULL, NULL, error));
    wm_print_text(NULL, true, NULL, NULL);
    wm_print_real(1, WM_DTYPE_F32, true, NULL, NULL);
}

static void reading_is_refused(void)
{
    const wm_tensor *tensor = wm_model_tensor(open_example(), 0);
    const wm_tensor *typo = wm_model_find(open_example(), "typo");
    wm_tensor *view = memory_for(1);
    wm_borrow *borrow;
    int64_t offset;
    REFUSED(wm_tensor_cast(typo, WM_DTYPE_F32, 0, &view, error));
    CHECK(!view);
    REFUSED(wm_tensor_cast(tensor, WM_DTYPE_F32, 0, NULL, error));
    REFUSED(wm_tensor_slice(typo, NULL, 0, &view, error));
    REFUSED(wm_tensor_slice(tensor, NULL, 1, &view, error));
    REFUSED(wm_tensor_slice(tensor, NULL, 0, NULL, error));
    REFUSED(wm_tensor_offset(typo, &offset, error));
    REFUSED(wm_tensor_offset(tensor, NULL, error));
    REFUSED(wm_tensor_read(typo, &offset, sizeof offset, NULL, error));
    REFUSED(wm_tensor_read(tensor, NULL, SIZE_MAX, NULL, error));
    REFUSED(wm_read_batch(NULL, 1, NULL, error));
    REFUSED(wm_tensor_stream(typo, digest_bytes, &offset, NULL, error));
    REFUSED(wm_tensor_stream(tensor, NULL, NULL, NULL, error));
    REFUSED(wm_tensor_save_npy(typo, temporary_path(), NULL, error));
    REFUSED(wm_tensor_save_npy(tensor, NULL, NULL, error));
    REFUSED(
        wm_tensor_write_npy(typo, &(wm_destination){.path = temporary_path()}, NULL, NULL, error));
    REFUSED(wm_tensor_write_npy(tensor, NULL, NULL, NULL, error));
    REFUSED(wm_borrow_batch(NULL, 1, 0, &borrow, error));
    REFUSED(wm_borrow_batch(&typo, 1, 0, &borrow, error));
    REFUSED(wm_borrow_batch(&tensor, 1, 0, NULL, error));
}

static void jobs_without_a_model_are_refused(void)
{
    const wm_destination to = {.path = temporary_path()};
    const wm_plan_options *plan =
        OPTIONS(wm_plan_options, .nodes = &(wm_node){"a", MIB}, .node_count = 1);
    wm_report *report = memory_for(1);
    REFUSED(wm_model_convert(NULL, to.path, NULL, &report, error));
    CHECK(!report);
    REFUSED(wm_model_save(NULL, &to, NULL, 0, NULL, error));
    REFUSED(wm_model_write_references(NULL, &to, NULL, &report, error));
    REFUSED(wm_verify_references(NULL, NULL, &report, error));
    REFUSED(wm_model_plan(NULL, plan, &report, error));
    REFUSED(wm_model_split(NULL, to.path, plan, NULL, &report, error));
    REFUSED(wm_model_split(open_example(), NULL, plan, NULL, &report, error));
    REFUSED(wm_model_write_page(NULL, NULL, &to, &report, error));
    REFUSED(wm_model_write_value_page(NULL, open_example(), NULL, &to, NULL, &report, error));
    REFUSED(wm_model_write_value_page(open_example(), NULL, NULL, NULL, NULL, &report, error));
    REFUSED(wm_list_checkpoints(NULL, NULL, &report, error));
    wm_model *merged;
    REFUSED(wm_model_merge(NULL, 2, NULL, &merged, error));
    REFUSED(wm_model_merge((const wm_model *[]){open_example(), NULL}, 2, NULL, &merged, error));
    REFUSED(wm_model_merge((const wm_model *[]){open_example()}, 1, NULL, NULL, error));
    REFUSED(wm_model_verify(NULL, NULL, &report, error));
    REFUSED(wm_model_stats(NULL, NULL, &report, error));
    REFUSED(wm_model_hash(NULL, NULL, &report, error));
    REFUSED(wm_model_eval(NULL, NULL, &report, error));
    REFUSED(wm_model_write_release(NULL, to.path, NULL, &report, error));
    REFUSED(wm_model_write_release(open_example(), NULL, NULL, &report, error));
    wm_eval_options others = {.struct_size = sizeof others, .other_count = 1};
    REFUSED(wm_model_eval(open_example(), &others, &report, error));
    others.others = (const wm_model *[]){NULL};
    REFUSED(wm_model_eval(open_example(), &others, &report, error));
    REFUSED(wm_model_diff(NULL, open_example(), 0, NULL, &report, error));
    REFUSED(wm_model_diff(open_example(), NULL, 0, NULL, &report, error));
}

static void jobs_with_a_gap_in_their_options_are_refused(void)
{
    const wm_model *model = open_example();
    const wm_destination to = {.path = temporary_path()};
    const wm_convert_options *const conversions[] = {
        OPTIONS(wm_convert_options, .only_count = 1),
        OPTIONS(wm_convert_options, .drop = no_string, .drop_count = 1),
        OPTIONS(wm_convert_options, .renames = &(wm_pair){"a", NULL}, .rename_count = 1),
        OPTIONS(wm_convert_options, .metadata = &no_key, .metadata_count = 1),
    };
    for (size_t i = 0; i < COUNT_OF(conversions); i++) {
        REFUSED(wm_model_convert(model, to.path, conversions[i], NULL, error));
    }
    REFUSED(wm_model_convert(model, NULL, NULL, NULL, error));
    REFUSED(wm_model_save(model, NULL, NULL, 0, NULL, error));
    REFUSED(wm_model_save(model, &to, NULL, 1, NULL, error));
    REFUSED(wm_model_write_references(model, NULL, NULL, NULL, error));
    REFUSED(wm_model_write_references(model, &to, OPTIONS(wm_reference_options, .drop_count = 1),
                                      NULL, error));
    REFUSED(wm_model_write_references(
        model, &to, OPTIONS(wm_reference_options, .dimension_count = 1), NULL, error));
    REFUSED(wm_model_write_references(
        model, &to,
        OPTIONS(wm_reference_options, .flags = WM_REFERENCES_STACK_STEPS, .other_count = 1), NULL,
        error));
    REFUSED(wm_model_plan(model, OPTIONS(wm_plan_options, .node_count = 1), NULL, error));
    REFUSED(wm_model_write_page(model, NULL, NULL, NULL, error));
    REFUSED(wm_model_hash(model, OPTIONS(wm_scan_options, .glob_count = 1), NULL, error));
}

void run_tests(void)
{
    RUN(getters_give_zero);
    RUN(opening_is_refused);
    RUN(questions_are_refused);
    RUN(reading_is_refused);
    RUN(jobs_without_a_model_are_refused);
    RUN(jobs_with_a_gap_in_their_options_are_refused);
}
