"""How libcurl is found and set up for macOS and Windows, as far as Linux can show it."""

import os
import subprocess

from support import ROOT, failure

LOADER = """
#include <stdio.h>
#include "remote/libcurl.h"
void *wm_os_load_library(const char *name) { puts(name); return NULL; }
bool wm_os_find_function(void *library, const char *name, void *function) { return false; }
void wm_error_set(wm_error *error, wm_status status, const char *format, ...) {}
int main(void) { wm_libcurl curl; return !wm_libcurl_load(&curl, NULL); }
"""

# Like a build without roots of its own, this one trusts nothing unless it is told to.
ROOTLESS_LIBCURL = """
#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <stdarg.h>
static long tls_options;
CURLcode curl_global_init(long flags) { return CURLE_OK; }
CURL *curl_easy_init(void) { return &tls_options; }
void curl_easy_reset(CURL *handle) { tls_options = 0; }
void curl_easy_cleanup(CURL *handle) {}
CURLcode (curl_easy_getinfo)(CURL *handle, CURLINFO what, ...) { return CURLE_OK; }
CURLcode (curl_easy_setopt)(CURL *handle, CURLoption option, ...) {
    va_list values;
    va_start(values, option);
    if (option == CURLOPT_SSL_OPTIONS) tls_options = va_arg(values, long);
    va_end(values);
    return CURLE_OK;
}
CURLcode curl_easy_perform(CURL *handle) { return CURLE_FAILED_INIT; }
const char *curl_easy_strerror(CURLcode code) {
    return tls_options == CURLSSLOPT_NATIVE_CA ? "the system's roots" : "no roots of its own";
}
"""


def compile_c(text, *options):
    subprocess.run(["cc", "-xc", "-", *options], input=text.encode(), cwd=ROOT, check=True)


def test_macos_is_given_only_the_systems_path(tmp_path):
    options = [
        "-D__APPLE__",
        "-Iinclude",
        "-Isrc/core",
        "-Isrc/files",
        "src/files/remote/libcurl.c",
    ]
    compile_c(LOADER, *options, "-o", tmp_path / "loader")
    assert subprocess.check_output(tmp_path / "loader").split() == [b"/usr/lib/libcurl.4.dylib"]


def test_the_systems_roots_are_asked_for_unless_others_are_named(web, tmp_path):
    compile_c(ROOTLESS_LIBCURL, "-shared", "-fPIC", "-o", tmp_path / "libcurl.so.4")
    os.environ["LD_LIBRARY_PATH"] = str(tmp_path)
    for variable in ["CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR"]:
        os.environ.pop(variable, None)
    assert "the system's roots" in failure("ls", f"{web.url}/m.gguf", status=4)
    os.environ["SSL_CERT_FILE"] = __file__
    assert "no roots of its own" in failure("ls", f"{web.url}/m.gguf", status=4)
