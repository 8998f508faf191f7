# One libFuzzer program, for every row of the table in targets.c.
set(sources denoiser.c encoding.c exercise.c memory_store.c targets.c)
if(WEIGHTMAP_SANITIZE MATCHES address)
  add_executable(fuzzer EXCLUDE_FROM_ALL ${sources})
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
else()
  # Without libFuzzer, it is still compiled, for the warnings and the linter.
  add_library(fuzzer OBJECT ${sources})
endif()
target_include_directories(fuzzer PRIVATE ${storeys})
target_compile_definitions(fuzzer PRIVATE ROOT="${PROJECT_SOURCE_DIR}")
target_link_libraries(fuzzer PRIVATE weightmap::static)
