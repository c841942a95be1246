add_executable(api_tests
  abi_test.cpp algorithms_test.cpp bad_input_test.cpp collectives_test.cpp groups_test.cpp init_test.cpp
  lifetime_test.cpp logging_test.cpp point_to_point_test.cpp resources_test.cpp soak_test.cpp transports_test.cpp
  determinism_test.cpp launch_path_test.cpp zero_copy_test.cpp schedule_file_test.cpp log_step_test.cpp
  random_programs_test.cpp side_by_side_test.cpp call_config_test.cpp parameters_test.cpp suspension_test.cpp
  hierarchical_test.cpp)
if(TUTTI_WITH_CUDA)
  target_sources(api_tests PRIVATE bounds_test.cpp graphs_test.cpp streams_test.cpp)
endif()
target_link_libraries(api_tests PRIVATE test_main ${CMAKE_DL_LIBS})
target_compile_definitions(api_tests PRIVATE TUTTI_EXAMPLES="${PROJECT_SOURCE_DIR}/examples/"
                                             SAMPLES="${PROJECT_SOURCE_DIR}/tests/topo/samples/")
# The time is spent in the library and in test_support, so optimising these files would only slow the build.
target_compile_options(api_tests PRIVATE -O0)

# GoogleTest divides the tests among a few shards, which ctest can run in parallel. An entry for each test would spend
# most of its time starting the process, above all on a GPU.
set(shards 4)
math(EXPR last_shard "${shards} - 1")
foreach(shard RANGE ${last_shard})
  add_test(NAME api.${shard} COMMAND api_tests)
  set_tests_properties(api.${shard} PROPERTIES LABELS api TIMEOUT 1800
    ENVIRONMENT "GTEST_TOTAL_SHARDS=${shards};GTEST_SHARD_INDEX=${shard}")
endforeach()
