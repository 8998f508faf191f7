/* Memory, libraries, cores and clocks for Windows. */
#include "os/os.h"

#define WIN32_LEAN_AND_MEAN
#include <string.h>
#include <windows.h>

void *wm_buffer_alloc(size_t size)
{
    /* Large pages need a privilege that programs rarely hold. */
    return VirtualAlloc(NULL, size ? size : 1, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void wm_buffer_free(void *buffer, size_t size)
{
    (void)size;
    if (buffer) {
        VirtualFree(buffer, 0, MEM_RELEASE);
    }
}

void *wm_os_load_library(const char *name)
{
    /* Not from the current folder, which may be an untrusted download. */
    return strstr(name, ".dll") ? LoadLibraryExA(name, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)
                                : NULL;
}

bool wm_os_find_function(void *library, const char *name, void *function)
{
    FARPROC address = GetProcAddress(library, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

void wm_os_sleep(uint64_t milliseconds)
{
    Sleep((DWORD)milliseconds);
}

unsigned wm_os_core_count(void)
{
    SYSTEM_INFO system;
    GetSystemInfo(&system);
    return system.dwNumberOfProcessors;
}

uint64_t wm_os_process_id(void)
{
    return GetCurrentProcessId();
}

uint64_t wm_os_now(void)
{
    return GetTickCount64() * 1000000;
}

struct tm wm_os_utc(void)
{
    time_t now = time(NULL);
    struct tm utc = {0};
    gmtime_s(&utc, &now);
    return utc;
}
