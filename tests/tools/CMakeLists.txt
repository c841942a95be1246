# Tests of the command-line tools, run as a user would run them, on whichever back end this machine has.

add_library(faulty_nccl MODULE faulty_nccl.cpp)
target_link_libraries(faulty_nccl PRIVATE tutti_headers ${CMAKE_DL_LIBS})

# Its own definitions of the GPU functions keep those of tutti_perf out of the link.
add_executable(fake_gpus_perf fake_gpus.cpp ${PROJECT_SOURCE_DIR}/tools/perf/main.cpp)
target_compile_definitions(fake_gpus_perf PRIVATE TUTTI_COLLECTIVE="all_reduce")
target_link_libraries(fake_gpus_perf PRIVATE tutti_perf)

tutti_python_tests(tools perf perf_failures launchers compare vary report tune benchmark run simulate)
tutti_python_tests(settings env)

foreach(subcommand doctor explain show topo)
  add_subdirectory(${subcommand})
endforeach()

# The asan preset has no time for the simulator's sweeps, and runs this part of them.
if(TUTTI_SANITIZER)
  tutti_python_tests(tools simulate.Input simulate.Files)
endif()
