# In a folder of its own, so that only a program that names the folder in LD_LIBRARY_PATH gets it.
add_library(verbs_double SHARED double/calls.cpp double/dma.cpp double/fabric.cpp)
set_target_properties(verbs_double PROPERTIES
  OUTPUT_NAME ibverbs SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/verbs-double)
target_include_directories(verbs_double SYSTEM PRIVATE ${TUTTI_VERBS_INCLUDE_DIR})
target_link_libraries(verbs_double PRIVATE Threads::Threads $<$<BOOL:${TUTTI_WITH_CUDA}>:CUDA::cudart_static>)
target_compile_options(verbs_double PRIVATE -O1)

# The same tests run on the double and on Soft-RoCE.
add_executable(ib_tests collectives_test.cpp connection_test.cpp rig.cpp setup_test.cpp)
target_link_libraries(ib_tests PRIVATE test_main tutti_transport ${CMAKE_DL_LIBS})
target_compile_options(ib_tests PRIVATE -O0)
add_dependencies(ib_tests verbs_double)

add_test(NAME ib COMMAND ib_tests WORKING_DIRECTORY ${PROJECT_BINARY_DIR})
set_tests_properties(ib PROPERTIES
  LABELS ib TIMEOUT 600 ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:lib/verbs-double)

# The emulator is too slow for a sanitizer on top.
if(NOT TUTTI_SANITIZER)
  add_executable(ib_bandwidth bandwidth.cpp)
  target_link_libraries(ib_bandwidth PRIVATE tutti_transport)

  add_test(NAME softroce COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/softroce/run.sh ${PROJECT_BINARY_DIR})
  set_tests_properties(softroce PROPERTIES LABELS softroce TIMEOUT 1200 SKIP_RETURN_CODE 77 PROCESSORS 2)
endif()
