# What variables and nccl.conf files do to the library.

add_executable(settings_tests settings_test.cpp)
target_link_libraries(settings_tests PRIVATE test_main tutti_base)
target_compile_options(settings_tests PRIVATE -O0)
add_test(NAME settings.effects COMMAND settings_tests)
set_tests_properties(settings.effects PROPERTIES LABELS settings TIMEOUT 600)
