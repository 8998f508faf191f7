/* What the command line needs from the system: arguments, paths, the terminal and Ctrl-C. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#include <windows.h>

#include <shellapi.h>

static char *to_utf8(const wchar_t *wide)
{
    int size = WideCharToMultiByte(CP_UTF8, 0, wide, -1, NULL, 0, NULL, NULL);
    char *text = allocate((size_t)size, 1);
    WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, size, NULL, NULL);
    return text;
}

const char *home_folder(void)
{
    const wchar_t *home = _wgetenv(L"USERPROFILE");
    return home ? to_utf8(home) : NULL;
}

FILE *open_to_read(const char *path)
{
    int size = MultiByteToWideChar(CP_UTF8, 0, path, -1, NULL, 0);
    wchar_t *wide = allocate((size_t)size, sizeof *wide);
    MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, size);
    return _wfopen(wide, L"rb");
}

char **platform_start(int *argc, char **argv)
{
    _setmode(_fileno(stdout), _O_BINARY);
    SetConsoleOutputCP(CP_UTF8);
    wchar_t **wide = CommandLineToArgvW(GetCommandLineW(), argc);
    if (!wide) {
        die(EXIT_IO, "cannot read the command line");
    }
    argv = allocate((size_t)*argc + 1, sizeof *argv);
    for (int i = 0; i < *argc; i++) {
        argv[i] = to_utf8(wide[i]);
    }
    LocalFree(wide);
    return argv;
}

size_t terminal_columns(FILE *stream)
{
    CONSOLE_SCREEN_BUFFER_INFO screen;
    if (!GetConsoleScreenBufferInfo((HANDLE)_get_osfhandle(_fileno(stream)), &screen)) {
        return 0;
    }
    return (size_t)(screen.srWindow.Right - screen.srWindow.Left) + 1;
}

uint64_t milliseconds_now(void)
{
    return GetTickCount64();
}

static bool enable_escapes(FILE *stream)
{
    HANDLE console = (HANDLE)_get_osfhandle(_fileno(stream));
    DWORD mode;
    return GetConsoleMode(console, &mode) &&
           SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
}
#else
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

const char *home_folder(void)
{
    return getenv("HOME");
}

FILE *open_to_read(const char *path)
{
    return fopen(path, "rb");
}

uint64_t milliseconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

char **platform_start(int *argc, char **argv) /* NOLINT(readability-non-const-parameter) */
{
    (void)argc;
    /* Past RLIMIT_FSIZE, a write should fail instead of killing us, so that we can clean up. */
    signal(SIGXFSZ, SIG_IGN);
    return argv;
}

size_t terminal_columns(FILE *stream)
{
    struct winsize size;
    if (!isatty(fileno(stream))) {
        return 0;
    }
    return ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
}
static bool enable_escapes(FILE *stream)
{
    const char *terminal = getenv("TERM");
    return isatty(fileno(stream)) && terminal && strcmp(terminal, "dumb") != 0;
}

#endif

const char *style(FILE *stream, const char *sequence)
{
    const char *refused = getenv("NO_COLOR");
    return (!refused || !*refused) && enable_escapes(stream) ? sequence : "";
}

static const int interruptions[] = {
    SIGINT,
    SIGTERM,
#ifdef SIGHUP
    SIGHUP,
#endif
};

static volatile sig_atomic_t caught;

static void note_signal(int number)
{
    /* A second Ctrl-C ends the process at once. */
    signal(number, SIG_DFL);
    caught = number;
}

static void handle_unless_ignored(void (*handler)(int))
{
    for (size_t i = 0; i < COUNT_OF(interruptions); i++) {
        if (signal(interruptions[i], handler) == SIG_IGN) {
            signal(interruptions[i], SIG_IGN);
        }
    }
}

void catch_interrupt(void)
{
    handle_unless_ignored(note_signal);
}

bool not_interrupted(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    (void)done;
    (void)total;
    return !caught;
}

void exit_if_interrupted(void)
{
    handle_unless_ignored(SIG_DFL);
    if (caught) {
#ifdef _WIN32
        /* There raise() gives the status 3, which is ours for bad input. */
        ExitProcess(STATUS_CONTROL_C_EXIT);
#else
        raise(caught);
#endif
    }
}
