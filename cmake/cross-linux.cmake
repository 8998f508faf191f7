# Cross-builds for another Linux with Debian's compilers, and runs the tests under qemu.
# Set TARGET to aarch64, s390x or i686.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES TARGET)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR ${TARGET})
set(CMAKE_C_COMPILER ${TARGET}-linux-gnu-gcc)
set(CMAKE_FIND_ROOT_PATH /usr/${TARGET}-linux-gnu)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
string(REPLACE i686 i386 emulator qemu-${TARGET})
set(CMAKE_CROSSCOMPILING_EMULATOR ${emulator} -L ${CMAKE_FIND_ROOT_PATH})
