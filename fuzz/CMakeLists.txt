# One libFuzzer program for each row of the table in targets.c.
add_library(fuzz_common OBJECT exercise.c memory_store.c)
target_include_directories(fuzz_common PUBLIC ${storeys})
target_link_libraries(fuzz_common PUBLIC weightmap::static)

add_custom_target(fuzzers)
foreach(name json safetensors index gguf ggml zip pickle npy onnx pipeline tokenizers ranks card quantisation schemes sidecars imatrix references ini dcp dcp_safetensors fsdp zero2 zero3 adapter)
  add_library(fuzz_${name}_entry OBJECT targets.c)
  target_compile_definitions(fuzz_${name}_entry PRIVATE TARGET="${name}" ROOT="${PROJECT_SOURCE_DIR}")
  target_link_libraries(fuzz_${name}_entry PRIVATE fuzz_common)
  if(NOT WEIGHTMAP_SANITIZE MATCHES fuzzer)
    # Without libFuzzer, one is still compiled, for the warnings and the linter.
    break()
  endif()
  add_executable(fuzz_${name})
  target_link_libraries(fuzz_${name} PRIVATE fuzz_${name}_entry fuzz_common)
  add_dependencies(fuzzers fuzz_${name})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endforeach()
