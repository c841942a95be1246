# Tests of single layers, linked against their static libraries. The folders mirror src/.
find_package(rapidcheck REQUIRED)

add_executable(unit_tests
  algo/analysis_test.cpp
  algo/schedules_test.cpp
  algo/verifier_test.cpp
  base/base_test.cpp
  bootstrap/bootstrap_test.cpp
  bootstrap/wire_test.cpp
  comm/transfers_test.cpp
  device/descriptor_offer_test.cpp
  exec/exec_test.cpp
  health/call_checker_test.cpp
  health/diagnosis_test.cpp
  health/monitor_test.cpp
  health/recorder_test.cpp
  plan/gpu_plans_test.cpp
  plan/planner_test.cpp
  topo/node_topology_test.cpp
  transport/proxy_test.cpp)
target_link_libraries(unit_tests PRIVATE tutti_comm tutti_sim GTest::gtest_main rapidcheck)
target_compile_definitions(unit_tests PRIVATE SAMPLES="${PROJECT_SOURCE_DIR}/tests/topo/samples/")
target_compile_options(unit_tests PRIVATE -O0)

add_test(NAME unit COMMAND unit_tests)
set_tests_properties(unit PROPERTIES LABELS unit ENVIRONMENT "RC_PARAMS=seed=1;NCCL_SOCKET_IFNAME=lo")

# SimGrid switches stacks in a way that the sanitizers cannot follow.
find_library(SIMGRID_LIBRARY simgrid)
if(SIMGRID_LIBRARY AND NOT TUTTI_SANITIZER)
  add_executable(simgrid_test sim/simgrid_test.cpp)
  target_link_libraries(simgrid_test PRIVATE tutti_sim GTest::gtest_main ${SIMGRID_LIBRARY})
  add_test(NAME simgrid COMMAND simgrid_test)
else()
  add_test(NAME simgrid COMMAND ${CMAKE_COMMAND} -E echo "needs libsimgrid-dev, and no sanitizer")
  set_tests_properties(simgrid PROPERTIES SKIP_REGULAR_EXPRESSION needs)
endif()
