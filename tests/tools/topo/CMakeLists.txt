# The topology layer, through `tutti topo`.

add_library(fake_gpu_driver MODULE fake_gpu_driver.cpp)

tutti_python_tests(topo files real_files search discovery)
set_tests_properties(topo.real_files PROPERTIES SKIP_REGULAR_EXPRESSION "needs the third-party files")
