tutti_python_tests(planning explain explain_real_files)
set_tests_properties(planning.explain_real_files PROPERTIES SKIP_REGULAR_EXPRESSION "needs the third-party files")
