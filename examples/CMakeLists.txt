# Each example checks its own result. One that needs a GPU exits 77 where there is none.
function(tutti_example source)
  cmake_path(GET source STEM name)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE tutti_headers nccl ${ARGN})
  add_test(NAME example_${name} COMMAND example_${name})
  set_tests_properties(example_${name} PROPERTIES
    LABELS examples SKIP_RETURN_CODE 77 TIMEOUT 120 ENVIRONMENT NCCL_SOCKET_IFNAME=lo)
endfunction()

tutti_example(host_only.c)
if(TUTTI_WITH_CUDA)
  tutti_example(one_process.cpp CUDA::cudart_static)
  tutti_example(process_per_rank.cpp CUDA::cudart_static)
endif()

# tests/system/plugins runs these.
foreach(kind net tuner)
  add_library(nccl-${kind}-example MODULE ${kind}_plugin.c)
  target_link_libraries(nccl-${kind}-example PRIVATE tutti_headers)
endforeach()
