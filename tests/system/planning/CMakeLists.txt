# The effect of each variable that steers a running communicator.

add_executable(planning_tests fifo_test.cpp placement_test.cpp)
if(TUTTI_WITH_CUDA)
  target_sources(planning_tests PRIVATE kernel_shape_test.cpp)
endif()
target_link_libraries(planning_tests PRIVATE test_main tutti_comm)
target_compile_options(planning_tests PRIVATE -O0)
add_test(NAME planning.runtime COMMAND planning_tests)
set_tests_properties(planning.runtime PROPERTIES LABELS planning TIMEOUT 600)

tutti_python_tests(planning variables)
