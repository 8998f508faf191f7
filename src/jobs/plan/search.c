/* Searches for the longest context, and the largest quantisation, that fit. */
#include "plan/plan.h"

/* Whether the plan fits, and llama.cpp's too if there is one. */
static wm_status try_out(wm_plan *plan, bool *fits)
{
    uint64_t shortfall;
    TRY(wm_place_groups(plan, &shortfall));
    if (!shortfall) {
        TRY(wm_plan_llama_cpp(plan, NULL, &shortfall));
    }
    *fits = !shortfall;
    return WM_STATUS_OK;
}

wm_status wm_find_longest_context(wm_plan *plan)
{
    TRY(wm_measure_caches(plan));
    if (!plan->cache_is_known) {
        return FAIL(plan->error, WM_ERR_UNSUPPORTED,
                    "the KV cache of %s is unknown, and so is the longest context that fits. Leave "
                    "--context out, and allow for the cache with --reserve.",
                    plan->source->catalog.files.items[0]);
    }
    uint64_t trained = wm_trained_context(plan);
    uint64_t least = 1;
    for (uint64_t most = trained; least < most;) {
        bool fits;
        plan->options.context = most - (most - least) / 2;
        TRY(try_out(plan, &fits));
        if (fits) {
            least = plan->options.context;
        } else {
            most = plan->options.context - 1;
        }
    }
    plan->options.context = least;
    if (least == trained) {
        WM_ASSUME(plan, "the context is no longer than the model was trained for");
    }
    return WM_STATUS_OK;
}

/* Each mix is tried with a scratch report, so that those that do not fit leave no diagnostics. */
wm_status wm_find_largest_quantisation(wm_plan *plan)
{
    static const char *const mixes[] = {"Q8_0",   "Q6_K",   "Q5_K_M", "Q5_K_S", "Q4_K_M", "Q4_K_S",
                                        "IQ4_XS", "Q3_K_L", "Q3_K_M", "Q3_K_S", "Q2_K"};
    bool fits = false;
    for (size_t i = 0; !fits && i < COUNT_OF(mixes); i++) {
        plan->options.quant = mixes[i];
        wm_plan trial = *plan;
        wm_status status = wm_report_start(plan->source, &trial.report, plan->error);
        if (!status) {
            trial.arena = wm_report_arena(trial.report);
            status = wm_measure_weights(&trial);
        }
        if (!status) {
            status = try_out(&trial, &fits);
        }
        wm_report_release(trial.report);
        TRY(status);
    }
    return WM_STATUS_OK;
}
