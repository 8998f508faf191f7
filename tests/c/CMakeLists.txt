# Each test_NAME.c is one program. They link the static library and may use its private headers.
add_library(test_support STATIC check.c fixtures.c rough_store.c)
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(test_support PUBLIC CORPUS="${PROJECT_SOURCE_DIR}/tests/corpus")
target_link_libraries(test_support PUBLIC weightmap::static $<$<NOT:$<PLATFORM_ID:Windows>>:m>)

file(GLOB test_sources CONFIGURE_DEPENDS test_*.c)
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

if(NOT CMAKE_CROSSCOMPILING AND NOT WIN32)
  add_library(curl_abi OBJECT curl_abi.c)
  target_link_libraries(curl_abi PRIVATE test_support)
endif()

# The header must compile as C++, and after windows.h. This one uses the shared library.
enable_language(CXX)
add_executable(test_header test_header.cpp)
target_link_libraries(test_header PRIVATE weightmap::shared $<$<BOOL:${MINGW}>:-static-libstdc++>)
set_target_properties(test_header PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_test(NAME test_header COMMAND test_header ${PROJECT_SOURCE_DIR}/examples/tiny-moe)
