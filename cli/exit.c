/* Messages, memory and the end of the process. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"
#include "print.h"

static int outcome = EXIT_DONE;

#ifdef WM_COVERAGE
int __llvm_profile_write_file(void);
#endif

static _Noreturn void leave(int status)
{
    fflush(stderr);
#ifdef WM_COVERAGE
    __llvm_profile_write_file();
#endif
    /* Nothing is freed: the OS reclaims a large model's memory far faster. */
    _Exit(status);
}

/* A message that quotes a misplaced argument may quote a URL. One with a password or a query is
 * redacted to its scheme. */
static void hide_secrets(char *message)
{
    for (char *at = strstr(message, ":/"); at; at = strstr(at, ":/")) {
        at += 1 + strspn(at + 1, "/");
        size_t size = strcspn(at, " ");
        if (memchr(at, '?', size) || (memchr(at, '@', size) && at[strcspn(at, ":@/")] != '/')) {
            memmove(at, at + size, strlen(at + size) + 1);
        }
    }
}

static void write_line(const char *colour, const char *lead, const char *format, va_list list)
    CLI_PRINTF(3, 0);

static void write_line(const char *colour, const char *lead, const char *format, va_list list)
{
    char message[2048];
    char safe[4 * sizeof message];
    vsnprintf(message, sizeof message, format, list);
    hide_secrets(message);
    make_printable(message, safe);
    fprintf(stderr, "%sweightmap:%s%s %s\n", style(stderr, colour), lead, style(stderr, PLAIN),
            safe);
}

void print_diagnostic(wm_level level, const char *format, ...)
{
    bool is_note = level == WM_LEVEL_NOTE;
    va_list list;
    va_start(list, format);
    write_line(is_note ? BOLD : YELLOW, is_note ? " note:" : " warning:", format, list);
    va_end(list);
}

void die(int status, const char *format, ...)
{
    va_list list;
    va_start(list, format);
    write_line(RED, "", format, list);
    va_end(list);
    leave(status);
}

void note_finding(void)
{
    outcome = EXIT_FINDING;
}

void finish_at_once(void)
{
    leave(outcome);
}

void finish(void)
{
    flush_output();
    finish_at_once();
}

void require(wm_status status, const wm_error *error)
{
    if (!status) {
        return;
    }
    exit_if_interrupted();
    json_refusal(error);
    if (status == WM_ERR_ARGUMENT || status == WM_ERR_EXISTS) {
        die(EXIT_USAGE, "%s", error->message);
    }
    bool environment = status == WM_ERR_IO || status == WM_ERR_NOT_FOUND || status == WM_ERR_MEMORY;
    die(environment ? EXIT_IO : EXIT_INPUT, "%s", error->message);
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory) {
        die(EXIT_IO, "out of memory");
    }
    return memory;
}

char *format_string(const char *format, ...)
{
    va_list list;
    va_start(list, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, list) + 1;
    va_end(list);
    char *text = allocate(size, 1);
    va_start(list, format);
    vsnprintf(text, size, format, list);
    va_end(list);
    return text;
}
