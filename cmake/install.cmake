# What `cmake --install` and CPack put where. The library and the headers have NCCL's names, so they go in folders of
# their own, where no compiler or loader looks unasked.
include(CMakePackageConfigHelpers)

get_property(programs GLOBAL PROPERTY TUTTI_PROGRAMS)
configure_file(cmake/keep_others_programs.cmake.in keep_others_programs.cmake @ONLY)
install(SCRIPT ${PROJECT_BINARY_DIR}/keep_others_programs.cmake)
if(TUTTI_QUICK AND TUTTI_WITH_CUDA)
  install(CODE [[message(WARNING "This is the quick build of tools/demo.sh or tools/test.sh. On other kinds of GPU it \
is slow to start, or does not run. Run tools/build.sh to compile for them all.")]])
endif()
install(TARGETS ${programs} DESTINATION bin)
install(TARGETS nccl DESTINATION lib/tutti)
install(DIRECTORY include/ DESTINATION include/tutti)
install(DIRECTORY docs/ DESTINATION share/doc/tutti/docs)
install(DIRECTORY examples/ DESTINATION share/doc/tutti/examples USE_SOURCE_PERMISSIONS
        PATTERN CMakeLists.txt EXCLUDE PATTERN __pycache__ EXCLUDE)
install(FILES LICENSE DESTINATION share/doc/tutti RENAME copyright)
install(FILES README.md DESTINATION share/doc/tutti OPTIONAL)

configure_package_config_file(cmake/TuttiConfig.cmake.in package/TuttiConfig.cmake INSTALL_DESTINATION lib/cmake/Tutti)
write_basic_package_version_file(package/TuttiConfigVersion.cmake COMPATIBILITY SameMajorVersion)
configure_file(cmake/tutti.pc.in package/tutti.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/package/TuttiConfig.cmake ${PROJECT_BINARY_DIR}/package/TuttiConfigVersion.cmake
        DESTINATION lib/cmake/Tutti)
install(FILES ${PROJECT_BINARY_DIR}/package/tutti.pc DESTINATION lib/pkgconfig)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME tutti)
set(CPACK_PACKAGE_CONTACT "The Tutti authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Collective communication runtime with NCCL's C ABI")
set(CPACK_PACKAGE_DESCRIPTION "The library, its headers, the tutti command and the *_perf benchmarks.
The library is kept in /usr/lib/tutti, so it replaces NCCL only when asked.")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
# The libraries that are linked are found by dpkg-shlibdeps. Those that are looked up at run time are optional.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libibverbs1, ibverbs-providers")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "openmpi-bin, libpmix2 | libpmix2t64")
include(CPack)
