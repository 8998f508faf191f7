# Compiler flags for everything in this project.

if(MSVC)
  add_compile_options(/W3 /utf-8 /fp:precise /experimental:c11atomics $<$<BOOL:${WEIGHTMAP_WERROR}>:/WX>)
  add_compile_definitions(_CRT_SECURE_NO_WARNINGS)
  return()
endif()

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wvla -Wundef
  "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>"
  $<$<BOOL:${WEIGHTMAP_WERROR}>:-Werror>)
# Fusing a multiply and an add would make values depend on the processor.
add_compile_options(-ffp-contract=off)
# These change no value, and let loops with a square root or a comparison be vectorised.
add_compile_options(-fno-math-errno -fno-trapping-math)
if(CMAKE_SIZEOF_VOID_P EQUAL 4 AND CMAKE_SYSTEM_PROCESSOR MATCHES "86|AMD64|amd64")
  # So would the x87's wider registers.
  add_compile_options(-msse2 -mfpmath=sse)
endif()

if(MINGW)
  add_compile_definitions(__USE_MINGW_ANSI_STDIO=1)
  add_link_options(-static-libgcc)
  # Its isnan() and kin narrow their argument, in a branch that is never taken.
  add_compile_options(-Wno-float-conversion)
else()
  add_compile_definitions(_GNU_SOURCE _DARWIN_C_SOURCE _FILE_OFFSET_BITS=64)
endif()

if(WEIGHTMAP_SANITIZE)
  add_compile_options(-fsanitize=${WEIGHTMAP_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${WEIGHTMAP_SANITIZE})
  if(WEIGHTMAP_SANITIZE MATCHES address)
    add_compile_definitions(WM_SEPARATE_ALLOCATIONS)
  endif()
endif()

if(WEIGHTMAP_COVERAGE)
  add_compile_options(-fprofile-instr-generate -fcoverage-mapping)
  add_link_options(-fprofile-instr-generate)
  # The counts are written at exit, which the program skips.
  add_compile_definitions(WM_COVERAGE)
endif()
