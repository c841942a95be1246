# TUTTI_TRACE, and the NVTX ranges that a profiler sees.
if(TUTTI_WITH_CUDA)
  add_library(fake_profiler MODULE fake_profiler.cpp)
  target_include_directories(fake_profiler SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
endif()

tutti_python_tests(study trace nvtx)
set_tests_properties(study.nvtx PROPERTIES SKIP_REGULAR_EXPRESSION "needs a build with CUDA")
