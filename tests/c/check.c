/* Runs a program's tests and reports on them. */
#include "check.h"

#include <stdio.h>
#include <stdlib.h>

wm_error last_error;
wm_arena scratch;
static char current_case[256];
static uint64_t random_state;
static int passed;

void run_one(const char *name, void (*test)(void))
{
    printf("%s\n", name);
    fflush(stdout);
    current_case[0] = '\0';
    random_state = 0x853C49E6748FEA9B;
    test();
    wm_arena_free(&scratch);
    passed++;
}

void on_case(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(current_case, sizeof current_case, format, arguments);
    va_end(arguments);
}

void check_failed(const char *file, int line, const char *format, ...)
{
    printf("%s:%d: FAILED [%s]: ", file, line, current_case);
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    printf("\n%d passed, 1 failed\n", passed);
    fflush(stdout);
    _Exit(1);
}

uint64_t random_below(uint64_t bound)
{
    random_state = random_state * 6364136223846793005 + 1442695040888963407;
    return (random_state >> 24) % bound;
}

void *memory_for(uint64_t size)
{
    void *memory = wm_arena_array(&scratch, size, 1);
    CHECK(memory);
    return memory;
}

int main(void)
{
    run_tests();
    printf("%d passed, 0 failed\n", passed);
    return passed == 0;
}
