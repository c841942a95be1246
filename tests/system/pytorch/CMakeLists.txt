add_test(NAME pytorch COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/test_pytorch.py --verbose)
set_tests_properties(pytorch PROPERTIES
  LABELS pytorch ENVIRONMENT TUTTI_BUILD_DIR=${PROJECT_BINARY_DIR} SKIP_REGULAR_EXPRESSION "OK \\(skipped=" TIMEOUT 600)

tutti_python_tests(pytorch other_clients)
set_tests_properties(pytorch.other_clients PROPERTIES SKIP_REGULAR_EXPRESSION "OK \\(skipped=")
