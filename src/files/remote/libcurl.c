/* Finds libcurl and its functions. */
#include "remote/libcurl.h"

#include "os/os.h"

#define FIND(name) wm_os_find_function(library, "curl_" #name, &curl->name)

static const char *const names[] = {
#if defined(__APPLE__)
    /* A bare name would also be looked for in the current folder, which may be untrusted. */
    "/usr/lib/libcurl.4.dylib",
#elif defined(_WIN32)
    "libcurl-x64.dll",
    "libcurl-4.dll",
    "libcurl.dll",
#else
    "libcurl.so.4",
    "libcurl-gnutls.so.4",
#endif
};

wm_status wm_libcurl_load(wm_libcurl *curl, wm_error *error)
{
    void *library = NULL;
    for (size_t i = 0; !library && i < COUNT_OF(names); i++) {
        library = wm_os_load_library(names[i]);
    }
    if (!library || !FIND(global_init) || !FIND(easy_init) || !FIND(easy_reset) ||
        !FIND(easy_setopt) || !FIND(easy_perform) || !FIND(easy_getinfo) || !FIND(easy_strerror) ||
        !FIND(easy_cleanup)) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "remote models need libcurl, which was not found. Install it (libcurl4 on "
                    "Debian); on Windows, put libcurl-x64.dll, or the DLLs of weightmap's archive, "
                    "beside the program.");
    }
    return curl->global_init(WM_CURL_GLOBAL_DEFAULT) == 0
               ? WM_STATUS_OK
               : FAIL(error, WM_ERR_IO, "libcurl failed to start");
}
