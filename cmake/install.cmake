# Installs the program, both libraries, the header, a CMake package and a pkg-config file.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/weightmap)
install(TARGETS weightmap)
install(TARGETS weightmap_static weightmap_shared EXPORT weightmap-targets)
install(FILES include/weightmap.h TYPE INCLUDE)
install(EXPORT weightmap-targets NAMESPACE weightmap:: DESTINATION ${package_folder})

file(RELATIVE_PATH pkgconfig_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
configure_file(cmake/weightmap.pc.in weightmap.pc @ONLY)
configure_file(cmake/weightmap-config.cmake.in weightmap-config.cmake @ONLY)
write_basic_package_version_file(weightmap-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/weightmap.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES ${PROJECT_BINARY_DIR}/weightmap-config.cmake ${PROJECT_BINARY_DIR}/weightmap-config-version.cmake
  DESTINATION ${package_folder})
