# The Socket network: its connections, communicators over loopback, and nodes that are network namespaces.

add_executable(socket_tests connection_test.cpp)
target_link_libraries(socket_tests PRIVATE tutti_transport test_main)
add_test(NAME network.connections COMMAND socket_tests)
set_tests_properties(network.connections PROPERTIES LABELS network TIMEOUT 300)

add_executable(network_tests communicator_test.cpp)
target_link_libraries(network_tests PRIVATE test_main)
add_test(NAME network.communicators COMMAND network_tests)
set_tests_properties(network.communicators PROPERTIES LABELS network TIMEOUT 900)

add_executable(namespace_rank namespace_rank.cpp)
target_link_libraries(namespace_rank PRIVATE test_support GTest::gtest_main)
add_test(NAME network.namespaces COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_namespaces.py -v)
set_tests_properties(network.namespaces PROPERTIES LABELS netns TIMEOUT 900 SKIP_RETURN_CODE 77
                     ENVIRONMENT "TUTTI_BUILD_DIR=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/support")

# Optimising these would only slow the build.
target_compile_options(socket_tests PRIVATE -O1)
foreach(target network_tests namespace_rank)
  target_compile_options(${target} PRIVATE -O0)
endforeach()
