# Cross-builds for macOS with Zig's compiler, from the Python package ziglang. Set TARGET to aarch64
# or x86_64, and PYTHON to an interpreter that has the package. Zig brings no zlib.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES TARGET PYTHON)
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR ${TARGET})
set(CMAKE_C_COMPILER ${PYTHON} -m ziglang cc -target ${TARGET}-macos)
find_program(CMAKE_AR llvm-ar REQUIRED)
find_program(CMAKE_RANLIB llvm-ranlib REQUIRED)
# Nothing is installed.
set(CMAKE_INSTALL_NAME_TOOL false)
set(CMAKE_DISABLE_FIND_PACKAGE_ZLIB ON)
set(WEIGHTMAP_STATIC_ONLY ON)
