/* Files and the environment for Windows. Paths go through the wide API in their \\?\ form, which
 * has no length limit. Handles are overlapped: they have no file offset, and reads run side by
 * side. */
#include "os/os.h"

#define WIN32_LEAN_AND_MEAN
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <windows.h>

#include "base/checked.h"
#include "base/xxh64.h"

enum {
    MAX_TRANSFER = 1 << 30
};

static char *to_utf8(const wchar_t *wide, wm_arena *arena)
{
    int size = WideCharToMultiByte(CP_UTF8, 0, wide, -1, NULL, 0, NULL, NULL);
    char *text = size > 0 ? wm_arena_alloc(arena, (size_t)size) : NULL;
    if (text) {
        WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, size, NULL, NULL);
    }
    return text;
}

static wm_status fail_with(DWORD code, wm_error *error, const char *action, const char *name)
{
    wchar_t wide[256];
    DWORD length = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, NULL,
                                  code, 0, wide, COUNT_OF(wide), NULL);
    while (length && wcschr(L". \r\n", wide[length - 1])) {
        length--;
    }
    char cause[3 * COUNT_OF(wide)] = {0};
    WideCharToMultiByte(CP_UTF8, 0, wide, (int)length, cause, sizeof cause - 1, NULL, NULL);

    const char *remedy = "";
    wm_status status = WM_ERR_IO;
    if (code == ERROR_FILE_NOT_FOUND || code == ERROR_PATH_NOT_FOUND ||
        code == ERROR_INVALID_NAME) {
        status = WM_ERR_NOT_FOUND;
        remedy = " Check the path.";
    } else if (code == ERROR_ALREADY_EXISTS || code == ERROR_FILE_EXISTS) {
        status = WM_ERR_EXISTS;
    } else if (code == ERROR_ACCESS_DENIED || code == ERROR_SHARING_VIOLATION) {
        remedy = " Check its permissions, and close any program that has it open.";
    } else if (code == ERROR_DISK_FULL) {
        remedy = " Free some space, or write to another disk.";
    }
    return FAIL(error, status, "cannot %s %s: %s (error %lu).%s", action, name, cause, code,
                remedy);
}

static wm_status fail(wm_error *error, const char *action, const char *name)
{
    return fail_with(GetLastError(), error, action, name);
}

/* The absolute, normalised path; NULL, with the last error set, on failure. */
static wchar_t *full_path(const char *path, wm_arena *arena)
{
    int size = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, NULL, 0);
    wchar_t *wide = size > 0 ? ARENA_ARRAY(arena, wchar_t, (uint64_t)size) : NULL;
    if (!wide) {
        return NULL;
    }
    MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, size);
    DWORD room = GetFullPathNameW(wide, 0, NULL, NULL);
    wchar_t *full = room ? ARENA_ARRAY(arena, wchar_t, room) : NULL;
    return full && GetFullPathNameW(wide, room, full, NULL) ? full : NULL;
}

static wchar_t *long_path(const char *path, const wchar_t *suffix, wm_arena *arena)
{
    const wchar_t *full = full_path(path, arena);
    if (!full) {
        return NULL;
    }
    const wchar_t *prefix = L"\\\\?\\";
    if (wcsncmp(full, L"\\\\?\\", 4) == 0 || wcsncmp(full, L"\\\\.\\", 4) == 0) {
        prefix = L"";
    } else if (wcsncmp(full, L"\\\\", 2) == 0) {
        prefix = L"\\\\?\\UNC";
        full++;
    }
    if (*suffix == L'\\' && full[wcslen(full) - 1] == L'\\') {
        suffix++;
    }
    wchar_t *joined =
        ARENA_ARRAY(arena, wchar_t, wcslen(prefix) + wcslen(full) + wcslen(suffix) + 1);
    return joined ? wcscat(wcscat(wcscpy(joined, prefix), full), suffix) : NULL;
}

/* INVALID_HANDLE_VALUE, with the last error set, on failure. */
static HANDLE open_handle(const char *path, DWORD access, DWORD disposition, DWORD flags)
{
    wm_arena arena = {0};
    const wchar_t *wide = long_path(path, L"", &arena);
    HANDLE handle = INVALID_HANDLE_VALUE;
    if (wide) {
        handle = CreateFileW(wide, access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                             NULL, disposition, flags, NULL);
    }
    DWORD code = GetLastError();
    wm_arena_free(&arena);
    SetLastError(code);
    return handle;
}

/* The handle gives no access. Only with the first of these flags can a folder be opened. */
static HANDLE open_to_examine(const char *path, bool follow)
{
    return open_handle(path, 0, OPEN_EXISTING,
                       FILE_FLAG_BACKUP_SEMANTICS | (follow ? 0 : FILE_FLAG_OPEN_REPARSE_POINT));
}

/* With every link resolved; NULL on failure. */
static wchar_t *final_path(HANDLE handle, wm_arena *arena)
{
    DWORD room = GetFinalPathNameByHandleW(handle, NULL, 0, FILE_NAME_NORMALIZED);
    wchar_t *path = room ? ARENA_ARRAY(arena, wchar_t, room + 1) : NULL;
    DWORD size = path ? GetFinalPathNameByHandleW(handle, path, room + 1, FILE_NAME_NORMALIZED) : 0;
    return size && size <= room ? path : NULL;
}

/* False where the file system has no ids. The older call gives only 64 bits, which are not unique
 * on ReFS, but FAT and old servers answer no other. */
static bool identify_by_id(HANDLE handle, wm_os_identity *identity)
{
    FILE_ID_INFO id;
    BY_HANDLE_FILE_INFORMATION info;
    *identity = (wm_os_identity){0};
    if (GetFileInformationByHandleEx(handle, FileIdInfo, &id, sizeof id)) {
        identity->device = id.VolumeSerialNumber;
        memcpy(identity->number, &id.FileId, sizeof identity->number);
    } else if (GetFileInformationByHandle(handle, &info)) {
        identity->device = info.dwVolumeSerialNumber;
        identity->number[0] = (uint64_t)info.nFileIndexHigh << 32 | info.nFileIndexLow;
    }
    return (identity->number[0] || identity->number[1]) && identity->number[0] != UINT64_MAX;
}

/* A file system without ids has no hard links either, so a file is known by its one path. */
static bool identify_by_path(HANDLE handle, const char *path, wm_os_identity *identity)
{
    wm_arena arena = {0};
    wchar_t *wide = final_path(handle, &arena);
    if (!wide) {
        wide = long_path(path, L"", &arena);
    }
    if (wide) {
        size_t size = wcslen(_wcsupr(wide)) * sizeof *wide;
        *identity =
            (wm_os_identity){UINT64_MAX, {wm_xxh64(wide, size, 0), wm_xxh64(wide, size, 1)}};
    }
    wm_arena_free(&arena);
    return wide != NULL;
}

bool wm_os_identify(const char *path, bool follow, wm_os_identity *identity)
{
    HANDLE handle = open_to_examine(path, follow);
    if (handle == INVALID_HANDLE_VALUE) {
        return false;
    }
    bool is_known = identify_by_id(handle, identity) || identify_by_path(handle, path, identity);
    CloseHandle(handle);
    return is_known;
}

bool wm_os_is_separator(char c)
{
    return c == '/' || c == '\\';
}

wm_os_kind wm_os_kind_of(const char *path)
{
    wm_arena arena = {0};
    const wchar_t *wide = long_path(path, L"", &arena);
    bool is_device = wide && wcsncmp(wide, L"\\\\.\\", 4) == 0;
    DWORD attributes = wide ? GetFileAttributesW(wide) : INVALID_FILE_ATTRIBUTES;
    wm_arena_free(&arena);
    if (is_device) {
        return WM_OS_SPECIAL;
    }
    if (attributes == INVALID_FILE_ATTRIBUTES) {
        return WM_OS_ABSENT;
    }
    return attributes & FILE_ATTRIBUTE_DIRECTORY ? WM_OS_FOLDER : WM_OS_REGULAR;
}

wm_status wm_os_absolute(const char *path, wm_arena *arena, const char **absolute, wm_error *error)
{
    const wchar_t *full = full_path(path, arena);
    if (!full) {
        return fail(error, "find", path);
    }
    *absolute = to_utf8(full, arena);
    TRY_ALLOC(*absolute, error);
    return WM_STATUS_OK;
}

wm_status wm_os_real_path(const char *path, wm_arena *arena, const char **real, wm_error *error)
{
    HANDLE handle = open_to_examine(path, true);
    *real = NULL;
    if (handle == INVALID_HANDLE_VALUE) {
        return WM_STATUS_OK;
    }
    wchar_t *wide = final_path(handle, arena);
    CloseHandle(handle);
    if (!wide) {
        /* Some drivers of RAM disks and network folders cannot say. */
        wide = full_path(path, arena);
    } else if (wcsncmp(wide, L"\\\\?\\UNC\\", 8) == 0) {
        wide += wcslen(L"\\\\?\\UN");
        *wide = L'\\';
    } else {
        wide += wcslen(L"\\\\?\\");
    }
    char *narrow = wide ? to_utf8(wide, arena) : NULL;
    TRY_ALLOC(narrow, error);
    for (char *at = narrow; *at; at++) {
        if (*at == '\\') {
            *at = '/';
        }
    }
    *real = narrow;
    return WM_STATUS_OK;
}

const char *wm_os_link_target(wm_arena *arena, const char *path)
{
    (void)arena, (void)path;
    return NULL;
}

wm_status wm_os_list_as(const char *folder, const char *name, wm_arena *arena, wm_strings *names,
                        wm_error *error)
{
    const wchar_t *pattern = long_path(folder, L"\\*", arena);
    WIN32_FIND_DATAW entry;
    HANDLE search = pattern ? FindFirstFileW(pattern, &entry) : INVALID_HANDLE_VALUE;
    if (search == INVALID_HANDLE_VALUE) {
        return fail(error, "list", name);
    }
    wm_status status = WM_STATUS_OK;
    do {
        const char *found = to_utf8(entry.cFileName, arena);
        if (!found || !VECTOR_PUSH(arena, names, found)) {
            status = FAIL_MEMORY(error);
        }
    } while (!status && FindNextFileW(search, &entry));
    if (!status && GetLastError() != ERROR_NO_MORE_FILES) {
        status = fail(error, "list", name);
    }
    FindClose(search);
    return status;
}

wm_status wm_os_stamp_of(wm_os_file file, const char *name, wm_os_stamp *stamp, wm_error *error)
{
    BY_HANDLE_FILE_INFORMATION info;
    if (!GetFileInformationByHandle((HANDLE)file, &info)) {
        return fail(error, "examine", name);
    }
    stamp->size = (uint64_t)info.nFileSizeHigh << 32 | info.nFileSizeLow;
    stamp->identity = (uint64_t)info.nFileIndexHigh << 32 | info.nFileIndexLow;
    stamp->modified =
        (uint64_t)info.ftLastWriteTime.dwHighDateTime << 32 | info.ftLastWriteTime.dwLowDateTime;
    return WM_STATUS_OK;
}

wm_status wm_os_open(const char *path, const char *name, wm_os_file *file, wm_os_stamp *stamp,
                     wm_error *error)
{
    wm_os_file opened =
        (wm_os_file)open_handle(path, GENERIC_READ, OPEN_EXISTING, FILE_FLAG_OVERLAPPED);
    if (opened == WM_OS_NO_FILE) {
        return fail(error, "open", name);
    }
    wm_status status = wm_os_stamp_of(opened, name, stamp, error);
    if (status) {
        wm_os_close(opened);
        return status;
    }
    *file = opened;
    return WM_STATUS_OK;
}

/* Reads into `buffer`, or writes `data` if there is none. Gives a system error code. */
static DWORD transfer(wm_os_file file, uint64_t offset, void *buffer, const void *data, size_t size,
                      size_t *done)
{
    /* With several transfers under way on one handle, each needs an event of its own. */
    OVERLAPPED request = {0};
    request.Offset = (DWORD)offset;
    request.OffsetHigh = (DWORD)(offset >> 32);
    request.hEvent = CreateEventW(NULL, TRUE, FALSE, NULL);
    *done = 0;
    if (!request.hEvent) {
        return GetLastError();
    }
    HANDLE handle = (HANDLE)file;
    DWORD wanted = (DWORD)wm_min(size, MAX_TRANSFER);
    BOOL started = buffer ? ReadFile(handle, buffer, wanted, NULL, &request)
                          : WriteFile(handle, data, wanted, NULL, &request);
    DWORD count = 0;
    bool finished = (started || GetLastError() == ERROR_IO_PENDING) &&
                    GetOverlappedResult(handle, &request, &count, TRUE);
    DWORD code = finished ? ERROR_SUCCESS : GetLastError();
    CloseHandle(request.hEvent);
    *done = count;
    return code;
}

wm_status wm_os_read(wm_os_file file, const char *name, uint64_t offset, void *buffer, size_t size,
                     size_t *done, wm_error *error)
{
    DWORD code = transfer(file, offset, buffer, NULL, size, done);
    return code == ERROR_SUCCESS || code == ERROR_HANDLE_EOF ? WM_STATUS_OK
                                                             : fail_with(code, error, "read", name);
}

bool wm_os_bypass_cache(wm_os_file *file)
{
    HANDLE handle = ReOpenFile((HANDLE)*file, GENERIC_READ,
                               FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                               FILE_FLAG_OVERLAPPED | FILE_FLAG_NO_BUFFERING);
    if (handle == INVALID_HANDLE_VALUE) {
        return false;
    }
    CloseHandle((HANDLE)*file);
    *file = (wm_os_file)handle;
    return true;
}

bool wm_os_can_keep(wm_os_file file)
{
    /* A process may hold sixteen million handles. */
    (void)file;
    return true;
}

void wm_os_expect_files(size_t count)
{
    (void)count;
}

void wm_os_close(wm_os_file file)
{
    CloseHandle((HANDLE)file);
}

wm_status wm_os_create(const char *path, const char *replaces, wm_os_file *file, wm_error *error)
{
    *file = (wm_os_file)open_handle(path, GENERIC_WRITE, CREATE_NEW, FILE_FLAG_OVERLAPPED);
    if (*file == WM_OS_NO_FILE) {
        return fail(error, "create", replaces);
    }
    return WM_STATUS_OK;
}

wm_status wm_os_reopen(const char *path, wm_os_file *file, wm_error *error)
{
    *file = (wm_os_file)open_handle(path, GENERIC_WRITE, OPEN_EXISTING,
                                    FILE_FLAG_OVERLAPPED | FILE_FLAG_OPEN_REPARSE_POINT);
    return *file == WM_OS_NO_FILE ? fail(error, "write", path) : WM_STATUS_OK;
}

wm_os_file wm_os_temporary(void)
{
    wchar_t folder[MAX_PATH + 1];
    wchar_t path[MAX_PATH];
    if (!GetTempPathW(COUNT_OF(folder), folder) || !GetTempFileNameW(folder, L"wm", 0, path)) {
        return WM_OS_NO_FILE;
    }
    return (wm_os_file)CreateFileW(
        path, GENERIC_READ | GENERIC_WRITE, 0, NULL, CREATE_ALWAYS,
        FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE | FILE_FLAG_OVERLAPPED, NULL);
}

wm_status wm_os_set_size(wm_os_file file, const char *name, uint64_t size, wm_error *error)
{
    FILE_END_OF_FILE_INFO end = {.EndOfFile.QuadPart = (LONGLONG)size};
    return SetFileInformationByHandle((HANDLE)file, FileEndOfFileInfo, &end, sizeof end)
               ? WM_STATUS_OK
               : fail(error, "write", name);
}

wm_status wm_os_write(wm_os_file file, const char *name, uint64_t offset, const void *data,
                      size_t size, wm_error *error)
{
    for (size_t done = 0; done < size;) {
        size_t count;
        DWORD code =
            transfer(file, offset + done, NULL, (const uint8_t *)data + done, size - done, &count);
        if (code != ERROR_SUCCESS) {
            return fail_with(code, error, "write", name);
        }
        done += count;
    }
    return WM_STATUS_OK;
}

wm_status wm_os_finish(wm_os_file file, const char *name, wm_error *error)
{
    return CloseHandle((HANDLE)file) ? WM_STATUS_OK : fail(error, "write", name);
}

wm_status wm_os_sync(const char *path, const char *name, wm_error *error)
{
    /* A folder cannot be flushed here. NTFS journals its names in order. */
    if (wm_os_kind_of(path) == WM_OS_FOLDER) {
        return WM_STATUS_OK;
    }
    HANDLE handle = open_handle(path, GENERIC_WRITE, OPEN_EXISTING, 0);
    if (handle == INVALID_HANDLE_VALUE) {
        return fail(error, "write", name);
    }
    wm_status status = FlushFileBuffers(handle) ? WM_STATUS_OK : fail(error, "write", name);
    CloseHandle(handle);
    return status;
}

/* A file that is open cannot be replaced, but it can be moved aside, and goes when it is closed. */
static bool replace_open_file(const wchar_t *from, const wchar_t *to, const wchar_t *aside)
{
    if (!MoveFileExW(to, aside, 0)) {
        return false;
    }
    bool moved = MoveFileExW(from, to, 0);
    DWORD code = GetLastError();
    if (moved) {
        DeleteFileW(aside);
    } else {
        MoveFileExW(aside, to, 0);
    }
    SetLastError(code);
    return moved;
}

wm_status wm_os_replace(const char *from, const char *to, wm_error *error)
{
    wm_arena arena = {0};
    const wchar_t *wide_from = long_path(from, L"", &arena);
    const wchar_t *wide_to = long_path(to, L"", &arena);
    bool moved =
        wide_from && wide_to &&
        MoveFileExW(wide_from, wide_to, MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH);
    if (!moved && wide_from && wide_to && GetLastError() == ERROR_ACCESS_DENIED) {
        const wchar_t *aside = long_path(from, L".old", &arena);
        moved = aside && replace_open_file(wide_from, wide_to, aside);
    }
    wm_status status = moved ? WM_STATUS_OK : fail(error, "replace", to);
    wm_arena_free(&arena);
    return status;
}

wm_status wm_os_rename_if_free(const char *from, const char *to, wm_error *error)
{
    wm_arena arena = {0};
    const wchar_t *wide_from = long_path(from, L"", &arena);
    const wchar_t *wide_to = long_path(to, L"", &arena);
    bool moved = wide_from && wide_to && MoveFileExW(wide_from, wide_to, 0);
    wm_status status = moved ? WM_STATUS_OK : fail(error, "create", to);
    wm_arena_free(&arena);
    return status;
}

/* Calls a function of one path, and gives a system error code. */
static DWORD call_on(const char *path, BOOL(WINAPI *function)(const wchar_t *))
{
    wm_arena arena = {0};
    const wchar_t *wide = long_path(path, L"", &arena);
    DWORD code = wide && function(wide) ? ERROR_SUCCESS : GetLastError();
    wm_arena_free(&arena);
    return code;
}

static BOOL WINAPI create_folder(const wchar_t *path)
{
    return CreateDirectoryW(path, NULL);
}

wm_status wm_os_make_folder(const char *path, wm_error *error)
{
    DWORD code = call_on(path, create_folder);
    if (code == ERROR_SUCCESS || wm_os_kind_of(path) == WM_OS_FOLDER) {
        return WM_STATUS_OK;
    }
    if (code == ERROR_ALREADY_EXISTS) {
        return FAIL(error, WM_ERR_IO, "%s is there, and is no folder. Name another output.", path);
    }
    return fail_with(code, error, "create", path);
}

wm_status wm_os_delete(const char *path, wm_error *error)
{
    DWORD code = call_on(path, DeleteFileW);
    if (code == ERROR_SUCCESS || code == ERROR_FILE_NOT_FOUND) {
        return WM_STATUS_OK;
    }
    return fail_with(code, error, "remove", path);
}

static BOOL WINAPI remove_unless_linked(const wchar_t *path)
{
    return !(GetFileAttributesW(path) & FILE_ATTRIBUTE_REPARSE_POINT) && RemoveDirectoryW(path);
}

void wm_os_remove_folder(const char *path)
{
    call_on(path, remove_unless_linked);
}

void wm_os_remove(const char *path)
{
    if (call_on(path, DeleteFileW) != ERROR_SUCCESS) {
        wm_os_remove_folder(path);
    }
}

wm_status wm_os_map(wm_os_file file, const char *name, uint64_t offset, uint64_t size,
                    bool copy_on_write, wm_os_mapping *mapping, wm_error *error)
{
    SYSTEM_INFO system;
    GetSystemInfo(&system);
    size_t lead = (size_t)(offset % system.dwAllocationGranularity);
    uint64_t start = offset - lead;
    /* Commit is charged for a copy-on-write view, so the view spans only what was asked for. */
    HANDLE section = CreateFileMappingW((HANDLE)file, NULL, PAGE_READONLY, 0, 0, NULL);
    void *base = NULL;
    if (section && size <= SIZE_MAX - lead) {
        base = MapViewOfFile(section, copy_on_write ? FILE_MAP_COPY : FILE_MAP_READ,
                             (DWORD)(start >> 32), (DWORD)start, lead + (size_t)size);
    }
    DWORD code = GetLastError();
    if (section) {
        CloseHandle(section);
    }
    if (!base) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "cannot map %s (error %lu). Read the tensor instead.", name, code);
    }
    *mapping = (wm_os_mapping){base, lead + (size_t)size, (uint8_t *)base + lead};
    return WM_STATUS_OK;
}

void wm_os_unmap(const wm_os_mapping *mapping)
{
    UnmapViewOfFile(mapping->base);
}

bool wm_os_gather(const wm_os_mapping *mapping, wm_runs runs, void *buffer)
{
    (void)mapping, (void)runs, (void)buffer;
    return false;
}

const char *wm_os_environment(wm_arena *arena, const char *name)
{
    wchar_t wide_name[64];
    DWORD room = MultiByteToWideChar(CP_UTF8, 0, name, -1, wide_name, COUNT_OF(wide_name))
                     ? GetEnvironmentVariableW(wide_name, NULL, 0)
                     : 0;
    wchar_t *value = room > 1 ? ARENA_ARRAY(arena, wchar_t, room) : NULL;
    return value && GetEnvironmentVariableW(wide_name, value, room) ? to_utf8(value, arena) : NULL;
}
