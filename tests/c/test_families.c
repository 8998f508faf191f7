/* What the compiler cannot check in the family table: the names inside its strings. */
#include "check.h"
#include "family/projector.h"
#include "family/reading.h"
#include "family/sizes.h"

/* A model in which every count is 2, but for a part of each head that is rotated. */
static wm_scope any_model(void)
{
    static wm_config config = {.file = "config.json"};
    const uint32_t two = 2;
    for (size_t at = 0; at < sizeof config.hparams; at += sizeof two) {
        memcpy((char *)&config.hparams + at, &two, sizeof two);
    }
    config.hparams.gates_attention = true;
    config.hparams.rope.dims = 1;
    return (wm_scope){&config, &config.hparams, &config.hparams.usual, 0};
}

static int64_t size_of(wm_text text)
{
    wm_scope at = any_model();
    int64_t size;
    CHECK_OK(wm_size_of(&at, text, &size, &last_error));
    return size;
}

static void a_size_is_a_sum_of_products(void)
{
    wm_scope at = any_model();
    int64_t size;
    CHECK_EQUAL(size_of(wm_text_of("3 * hidden_size * head_dim + 1 + 5 * vocab_size")), 23);
    CHECK_FAILS(wm_size_of(&at, wm_text_of("2 * hiden_size"), &size, &last_error), WM_ERR_ARGUMENT,
                "hiden_size");
    CHECK_FAILS(wm_size_of(&at, wm_text_of("head_dim / 2"), &size, &last_error), WM_ERR_ARGUMENT,
                "/ 2");
    CHECK_FAILS(wm_size_of(&at, wm_text_of("2000000000 * head_dim"), &size, &last_error),
                WM_ERR_FORMAT, "config.json gives no usable");
}

static void check_pattern(const char *pattern)
{
    while (*(pattern += strspn(pattern, " ()"))) {
        wm_text word = {pattern, strcspn(pattern, " ()")};
        CHECK(word.size == 1 || wm_text_is(word, "...") || size_of(word) > 0);
        pattern += word.size;
    }
}

static void check_rule(const wm_rule *rule)
{
    wm_scope at = any_model();
    int64_t shape[WM_RANK_MAX];
    size_t rank;
    on_case("%s", rule->source);
    CHECK(!rule->shape || !wm_shape_of(&at, rule, false, shape, &rank, &last_error));
    for (const wm_step *step = rule->steps; step && step->kind; step++) {
        if (step->kind == WM_STEP_TAKE || step->kind == WM_STEP_PUT) {
            CHECK(size_of(wm_text_of(step->first)) >= 0 && size_of(wm_text_of(step->second)) > 0);
        } else if (step->kind == WM_STEP_REARRANGE) {
            check_pattern(step->first);
            check_pattern(step->second);
        }
    }
}

static void check_parts(const wm_rule_group *parts)
{
    for (const wm_rule_group *part = parts; part && part->rules; part++) {
        CHECK(!part->layers || size_of(wm_text_of(part->layers)) > 0);
        for (const wm_rule *rule = part->rules; rule->source; rule++) {
            check_rule(rule);
        }
    }
}

static void every_size_in_a_rule_has_a_known_name(void)
{
    for (const wm_family *const *family = wm_families; *family; family++) {
        check_parts((*family)->parts);
        check_parts((*family)->mtp_parts);
    }
    for (const wm_projector *const *projector = wm_projectors; *projector; projector++) {
        check_parts((*projector)->parts);
    }
}

static bool has_trait(const wm_family *family, const wm_trait *trait)
{
    const wm_trait *const *each = family->traits;
    while (*each && *each != trait) {
        each++;
    }
    return *each;
}

/* Whether any family with the trait has the setting. */
static bool is_declared(const wm_trait *trait, const char *setting)
{
    for (const wm_family *const *family = wm_families; *family; family++) {
        wm_members defaults = {0};
        if (has_trait(*family, trait)) {
            wm_config config = {.arena = &scratch, .family = *family};
            CHECK_OK(wm_gather_defaults(&config, &defaults, &last_error));
        }
        if (wm_find_member(&defaults, setting)) {
            return true;
        }
    }
    return false;
}

static void every_bound_setting_is_declared(void)
{
    for (const wm_family *const *family = wm_families; *family; family++) {
        for (const wm_trait *const *trait = (*family)->traits; *trait; trait++) {
            for (const wm_binding *each = (*trait)->bindings; wm_is_binding(each); each++) {
                on_case("%s of %s", each->setting ? each->setting : "", (*family)->model_type);
                CHECK(!each->setting || is_declared(*trait, each->setting));
            }
        }
    }
}

void run_tests(void)
{
    RUN(a_size_is_a_sum_of_products);
    RUN(every_size_in_a_rule_has_a_known_name);
    RUN(every_bound_setting_is_declared);
}
