# The measuring code that all the tools share, and the *_perf programs. They load the library at run time.
# From src/ they take only helpers, such as the choice of a network interface.
find_package(Boost 1.74 REQUIRED CONFIG)
add_library(tutti_perf STATIC
  benchmark.cpp collective.cpp communicators.cpp device_host.cpp flags.cpp job.cpp launch.cpp launcher_store.cpp
  library.cpp operation.cpp options.cpp pattern.cpp peers.cpp perf.cpp placement.cpp pretended_nodes.cpp rendezvous.cpp
  report_json.cpp report_table.cpp split.cpp table_text.cpp team.cpp worker.cpp)
target_compile_definitions(tutti_perf PRIVATE TUTTI_BACKENDS="${TUTTI_BACKENDS}")
target_link_libraries(tutti_perf
  PUBLIC tutti_tools_common
  PRIVATE tutti_bootstrap tutti_device Boost::headers CLI11::CLI11 nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})

# Only PMIx's header is needed to build. Its library is loaded at run time.
find_package(PkgConfig REQUIRED)
pkg_check_modules(PMIX REQUIRED pmix)
target_include_directories(tutti_perf SYSTEM PRIVATE ${PMIX_INCLUDE_DIRS})

if(TUTTI_WITH_CUDA)
  target_sources(tutti_perf PRIVATE device_cuda.cpp pattern_kernels.cu)
  target_link_libraries(tutti_perf PRIVATE CUDA::cudart_static)
  # For the benchmark. It is not installed.
  add_executable(pcie_limit pcie_limit.cu)
  target_link_libraries(pcie_limit PRIVATE CUDA::cudart_static)
else()
  target_sources(tutti_perf PRIVATE device_no_cuda.cpp)
endif()

foreach(collective all_reduce all_gather reduce_scatter broadcast reduce alltoall sendrecv gather scatter hypercube
                   alltoallv)
  tutti_add_tool(${collective}_perf main.cpp)
  target_compile_definitions(${collective}_perf PRIVATE TUTTI_COLLECTIVE="${collective}")
endforeach()

# A test links fake GPUs in place of these files. That works only if they are compiled to objects of their own.
set_source_files_properties(device_cuda.cpp device_no_cuda.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
