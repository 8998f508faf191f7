# Cross-builds for another Linux with Debian's compilers, and runs the tests under qemu.
# Set TARGET to aarch64, s390x or i686.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES TARGET)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR ${TARGET})
set(CMAKE_C_COMPILER ${TARGET}-linux-gnu-gcc)
set(CMAKE_FIND_ROOT_PATH /usr/${TARGET}-linux-gnu)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
string(REPLACE i686 i386 CMAKE_CROSSCOMPILING_EMULATOR qemu-${TARGET})
# A static program starts far sooner under the emulator. scripts/foreign-zlib brings zlib.
set(CMAKE_EXE_LINKER_FLAGS_INIT -static)
set(ZLIB_INCLUDE_DIR ${CMAKE_BINARY_DIR}/zlib)
set(ZLIB_LIBRARY ${CMAKE_BINARY_DIR}/zlib/libz.a)
set(WEIGHTMAP_STATIC_ONLY ON)
