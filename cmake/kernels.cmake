# Lets the compiler use each tier's instructions in that tier's files, and in no others. The files
# are empty for another architecture, so a universal build for macOS gets the kernels of both.
include(CheckCSourceCompiles)

function(weightmap_targets result condition)
  check_c_source_compiles("#if !(${condition})\n#error\n#endif\nint main(void) { return 0; }" ${result})
endfunction()

# weightmap_allow(FLAGS FILE...)
function(weightmap_allow flags)
  if(APPLE AND CMAKE_OSX_ARCHITECTURES MATCHES ";")
    list(TRANSFORM flags PREPEND "-Xarch_x86_64 ")
  endif()
  list(JOIN flags " " words)
  set_source_files_properties(${ARGN} PROPERTIES COMPILE_FLAGS "${words}")
endfunction()

if(APPLE AND CMAKE_OSX_ARCHITECTURES)
  string(REGEX MATCH x86_64 WEIGHTMAP_FOR_X86_64 "${CMAKE_OSX_ARCHITECTURES}")
else()
  weightmap_targets(WEIGHTMAP_FOR_X86_64 "defined(__x86_64__) || defined(_M_X64) && !defined(_M_ARM64EC)")
endif()

if(WEIGHTMAP_FOR_X86_64)
  if(MSVC)
    set(avx2_flags /arch:AVX2)
    set(avx512_flags /arch:AVX512)
  else()
    set(avx2_flags -mavx2 -mf16c -mfma)
    if(MINGW AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
      # gcc spills AVX registers to a stack that Windows aligns to only 16 bytes.
      list(APPEND avx2_flags -Wa,-muse-unaligned-vector-move)
    endif()
    set(avx512_flags ${avx2_flags} -mavx512f)
    # The SHA instructions have no AVX form, and mixing the two is slow on some processors.
    weightmap_allow("-msse4.1;-msha" src/core/dtype/x86/sha256.c)
  endif()
  file(GLOB avx2_sources CONFIGURE_DEPENDS src/core/dtype/x86/*.c)
  list(FILTER avx2_sources EXCLUDE REGEX "/(cpu|sha256|.*_avx512)\\.c$")
  weightmap_allow("${avx2_flags}" ${avx2_sources})
  weightmap_allow("${avx512_flags}" src/core/dtype/x86/encode_avx512.c
    src/core/dtype/x86/matmul_avx512.c)
elseif(NOT APPLE AND NOT MSVC)
  # Apple's compilers assume the SHA instructions.
  weightmap_targets(WEIGHTMAP_FOR_ARM64 "defined(__aarch64__)")
  if(WEIGHTMAP_FOR_ARM64)
    weightmap_allow(-march=armv8-a+crypto src/core/dtype/arm/sha256.c)
  endif()
endif()
