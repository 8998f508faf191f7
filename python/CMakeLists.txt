# What the wheel holds beside the Python sources: the extension and the program.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB extension_sources CONFIGURE_DEPENDS extension/*.c)
add_library(_core MODULE ${extension_sources})
target_compile_definitions(_core PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(_core PRIVATE weightmap::static)
if(WIN32)
  # Under the stable ABI, Python.h itself asks the linker for python3.lib.
  target_include_directories(_core SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
  target_link_directories(_core PRIVATE ${Python_LIBRARY_DIRS})
  set_target_properties(_core PROPERTIES PREFIX "" SUFFIX .pyd)
else()
  target_link_libraries(_core PRIVATE Python::Module)
  set_target_properties(_core PROPERTIES PREFIX "" SUFFIX .abi3.so)
endif()
# Another copy of the library in the process must not stand in for ours.
target_link_options(_core PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)

install(TARGETS _core LIBRARY DESTINATION weightmap)
install(PROGRAMS $<TARGET_FILE:weightmap::weightmap> DESTINATION ${SKBUILD_SCRIPTS_DIR})
