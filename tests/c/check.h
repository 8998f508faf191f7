/* The test harness. It needs only libc, so the same tests run under Wine and under emulators.
 * A test program defines run_tests(); the first check that fails ends it. */
#ifndef TESTS_CHECK_H
#define TESTS_CHECK_H

#include "base/checked.h"
#include "base/text.h"
#include "base/vector.h"

void run_tests(void);
void run_one(const char *name, void (*test)(void));
#define RUN(test) run_one(#test, test)

_Noreturn void check_failed(const char *file, int line, const char *format, ...) WM_PRINTF(3, 4);
/* Says which case a loop is on, for the report of a failure. */
void on_case(const char *format, ...) WM_PRINTF(1, 2);

/* Calls under test write their errors here. */
extern wm_error last_error;
/* Freed after each test. */
extern wm_arena scratch;

#define CHECK(condition) \
    ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, "%s", #condition))
#define CHECK_EQUAL(got, want) \
    check_equal(__FILE__, __LINE__, #got, (int64_t)(got), (int64_t)(want))
#define CHECK_STRING(got, want) check_string(__FILE__, __LINE__, got, want)
#define CHECK_OK(call) CHECK_FAILS(call, WM_STATUS_OK, "")
#define CHECK_FAILS(call, status, words) check_status(__FILE__, __LINE__, call, status, words)

static inline void check_equal(const char *file, int line, const char *what, int64_t got,
                               int64_t want)
{
    if (got != want) {
        check_failed(file, line, "%s is %" PRId64 ", not %" PRId64, what, got, want);
    }
}

static inline void check_string(const char *file, int line, const char *got, const char *want)
{
    if (!got || strcmp(got, want) != 0) {
        check_failed(file, line, "got '%s', not '%s'", got ? got : "NULL", want);
    }
}

static inline void check_status(const char *file, int line, wm_status got, wm_status want,
                                const char *words)
{
    if (got != want || (got && (last_error.status != got || !strstr(last_error.message, words)))) {
        check_failed(file, line, "status %d (%s), not %d (%s)", got, got ? last_error.message : "",
                     want, words);
    }
}

/* The same sequence in every run. */
uint64_t random_below(uint64_t bound);
/* Zeroed, in `scratch`. */
void *memory_for(uint64_t size);

#endif
