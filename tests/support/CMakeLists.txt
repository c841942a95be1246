# What the black-box tests stand on. It sees the library through include/ alone.
add_library(test_support STATIC
  buffer.cpp check.cpp environment.cpp numbers.cpp operation.cpp process_team.cpp reference.cpp team.cpp watchdog.cpp
  workspace.cpp)
target_include_directories(test_support PUBLIC ..)
target_link_libraries(test_support PUBLIC tutti_headers nccl GTest::gtest Threads::Threads)
target_compile_options(test_support PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
if(TUTTI_WITH_CUDA)
  target_sources(test_support PRIVATE slow_copy.cu)
  target_link_libraries(test_support PUBLIC CUDA::cudart_static)
endif()

# The main() of the programs whose tests start ranks as child processes.
add_library(test_main OBJECT main.cpp)
target_link_libraries(test_main PUBLIC test_support)
target_compile_options(test_main PRIVATE -O0)
