add_executable(load_model load_model.c)
target_link_libraries(load_model PRIVATE weightmap::static)
add_test(NAME example_load_model COMMAND load_model ${CMAKE_CURRENT_SOURCE_DIR}/tiny-moe)

add_executable(write_model write_model.c)
target_link_libraries(write_model PRIVATE weightmap::static)
add_test(NAME example_write_model COMMAND write_model written.safetensors)
set_tests_properties(example_write_model PROPERTIES PASS_REGULAR_EXPRESSION "holds 255")

add_executable(gpt2_layers gpt2_layers.c)
target_link_libraries(gpt2_layers PRIVATE weightmap::static $<$<NOT:$<PLATFORM_ID:Windows>>:m>)
