add_executable(load_model load_model.c)
target_link_libraries(load_model PRIVATE weightmap::static)
add_test(NAME example_load_model COMMAND load_model ${CMAKE_CURRENT_SOURCE_DIR}/tiny-moe)
