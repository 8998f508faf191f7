/* Every file of the corpus reads the same through a store that offers nothing but reads, and
 * every failed read and every cut is reported. tests/cli checks the values themselves. */
#include "fixtures.h"
#include "open/open.h"
#include "syntax/json.h"

typedef struct corpus_case {
    const char *path;
    wm_open_options options;
} corpus_case;

static wm_status digest_model(wm_model *model, uint64_t *digest)
{
    wm_status status = wm_model_count_parameters(model, digest, &last_error);
    for (size_t i = 0; !status && i < wm_model_tensor_count(model); i++) {
        const wm_tensor *tensor = wm_model_tensor(model, i);
        digest_bytes(digest, tensor->name, tensor->name_size);
        status = wm_tensor_stream(tensor, digest_bytes, digest, NULL, &last_error);
    }
    wm_model_release(model);
    return status;
}

static wm_status digest_case(const wm_store *store, const corpus_case *which, uint64_t *digest)
{
    wm_model *model;
    TRY(wm_model_open_in(store, which->path, &which->options, &model, &last_error));
    return digest_model(model, digest);
}

static void visit_case(const char *folder, void (*visit)(const corpus_case *))
{
    wm_limits limits;
    wm_source *source;
    wm_value about;
    CHECK_OK(wm_limits_init(&limits, NULL, 0, &last_error));
    CHECK_OK(wm_file_source(&scratch, wm_path_join(&scratch, folder, "case.json"), &source,
                            &last_error));
    CHECK_OK(wm_json_read_file(source, &limits, &scratch, &about, &last_error));
    if (wm_value_find(&about, "error")) {
        return;
    }
    corpus_case which = {
        wm_path_join(&scratch, folder, wm_value_string(wm_value_find(&about, "open"))),
        {.struct_size = sizeof which.options}};
    const char *flag = wm_value_string(wm_value_item(wm_value_find(&about, "args"), 0, NULL));
    which.options.flags = !flag                           ? 0
                          : strcmp(flag, "--single") == 0 ? WM_OPEN_SINGLE
                                                          : WM_OPEN_DEQUANTIZE;
    on_case("%s", folder + strlen(CORPUS));
    visit(&which);
}

/* Cases lie two folders deep. */
static size_t visit_folder(const char *folder, size_t depth, void (*visit)(const corpus_case *))
{
    if (depth == 2) {
        visit_case(folder, visit);
        return 1;
    }
    wm_strings names = {0};
    CHECK_OK(wm_os_list(folder, &scratch, &names, &last_error));
    size_t visited = 0;
    for (size_t i = 0; i < names.count; i++) {
        if (!strchr(names.items[i], '.')) {
            visited +=
                visit_folder(wm_path_join(&scratch, folder, names.items[i]), depth + 1, visit);
        }
    }
    return visited;
}

static void read_roughly(const corpus_case *which)
{
    uint64_t want = 0;
    uint64_t got = 1;
    rough_store *store = new_rough_store();
    CHECK_OK(digest_case(wm_local_store(), which, &want));
    CHECK_OK(digest_case(&store->store, which, &got));
    CHECK(got == want);
    for (uint64_t reads = atomic_load(&store->reads); reads > 0; reads--) {
        store = new_rough_store();
        store->failing_read = reads;
        got = ~want;
        wm_status status = digest_case(&store->store, which, &got);
        /* Weights that are left out are read only to tell whether they are a copy. */
        if (status || got != want || !strstr(which->path, "two-weight-sets")) {
            CHECK_FAILS(status, WM_ERR_IO, "injected fault");
        }
    }
}

static void a_rough_store_gives_the_same_or_an_error(void)
{
    CHECK(visit_folder(CORPUS, 0, read_roughly) >= 30);
}

static wm_status digest_memory(wm_text file, uint64_t *digest, bool *warned)
{
    wm_model *model;
    TRY(wm_model_open_memory(file.data, file.size, NULL, &model, &last_error));
    *warned = wm_model_warning_count(model) > 0;
    return digest_model(model, digest);
}

static void cut_everywhere(const corpus_case *which)
{
    wm_model *whole;
    CHECK_OK(wm_model_open(which->path, &which->options, &whole, &last_error));
    wm_text file = read_file(wm_model_file(whole, 0));
    wm_model_release(whole);
    uint64_t want = 0;
    bool warned = false;
    wm_model *model;
    /* A lone member of a split set says that it is incomplete. */
    if (wm_model_open_memory(file.data, file.size, NULL, &model, NULL) == WM_ERR_INCOMPLETE) {
        return;
    }
    wm_model_release(model);
    CHECK_OK(digest_memory(file, &want, &warned));
    for (size_t size = 0; size < file.size; size += file.size < 30000 ? 1 : 997) {
        uint64_t got = 0;
        wm_status status = digest_memory((wm_text){file.data, size}, &got, &warned);
        CHECK(status ? status == WM_ERR_FORMAT || status == WM_ERR_INCOMPLETE
                     : got == want || warned);
    }
}

static void a_cut_file_is_refused_unless_nothing_is_lost(void)
{
    CHECK(visit_folder(CORPUS, 0, cut_everywhere) >= 30);
}

void run_tests(void)
{
    RUN(a_rough_store_gives_the_same_or_an_error);
    RUN(a_cut_file_is_refused_unless_nothing_is_lost);
}
