# The example plugins, and the same behind the tables of other versions.
foreach(version 6 8 11 13)
  add_library(nccl-net-v${version} MODULE net_versions.c)
  target_compile_definitions(nccl-net-v${version} PRIVATE VERSION=${version})
  target_link_libraries(nccl-net-v${version} PRIVATE tutti_headers)
endforeach()
foreach(version 3 4 6)
  add_library(nccl-tuner-v${version} MODULE tuner_versions.c)
  target_compile_definitions(nccl-tuner-v${version} PRIVATE VERSION=${version})
  target_link_libraries(nccl-tuner-v${version} PRIVATE tutti_headers)
endforeach()

tutti_python_tests(plugins plugins)
