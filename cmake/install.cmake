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

# The program writes its own man page and completions.
if(UNIX AND NOT CMAKE_CROSSCOMPILING)
  set(made ${PROJECT_BINARY_DIR}/generated)
  set(data ${CMAKE_INSTALL_DATADIR})
  add_custom_command(TARGET weightmap POST_BUILD
    COMMAND weightmap manual > ${made}/weightmap.1
    COMMAND weightmap completions bash > ${made}/weightmap.bash
    COMMAND weightmap completions zsh > ${made}/_weightmap
    COMMAND weightmap completions fish > ${made}/weightmap.fish)
  install(FILES ${made}/weightmap.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  install(FILES ${made}/weightmap.bash DESTINATION ${data}/bash-completion/completions RENAME weightmap)
  install(FILES ${made}/_weightmap DESTINATION ${data}/zsh/site-functions)
  install(FILES ${made}/weightmap.fish DESTINATION ${data}/fish/vendor_completions.d)
endif()

# cpack makes a zip for Windows, a .deb on Debian and its kin, and otherwise a tarball.
install(FILES LICENSE README.md CHANGELOG.md SECURITY.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
if(WIN32)
  # Windows has no libcurl. scripts/windows-libcurl fills this folder.
  set(libcurl ${PROJECT_BINARY_DIR}/libcurl)
  install(DIRECTORY ${libcurl}/ TYPE BIN OPTIONAL FILES_MATCHING PATTERN *.dll PATTERN licences EXCLUDE)
  install(DIRECTORY ${libcurl}/licences TYPE DOC OPTIONAL)
  set(CPACK_GENERATOR ZIP)
elseif(EXISTS /etc/debian_version)
  set(CPACK_GENERATOR DEB)
else()
  set(CPACK_GENERATOR TGZ)
endif()
set(CPACK_PACKAGE_CONTACT "The weightmap authors")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libcurl4, ca-certificates")
include(CPack)
