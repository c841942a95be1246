# `tutti doctor`: step 1 on invented machines, the other steps on planted faults, and its evaluation of given figures.

add_executable(doctor_tests evaluate_test.cpp)
target_link_libraries(doctor_tests PRIVATE tutti_doctor_command tutti_base GTest::gtest_main)
target_compile_options(doctor_tests PRIVATE -O0)
add_test(NAME doctor.evaluate COMMAND doctor_tests)
set_tests_properties(doctor.evaluate PROPERTIES LABELS doctor)

tutti_python_tests(doctor environment probes namespaces)
set_tests_properties(doctor.namespaces PROPERTIES LABELS netns SKIP_REGULAR_EXPRESSION "needs namespaces")
