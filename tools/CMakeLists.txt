# The command-line tools. They load the library at run time, and link only the layers that they share with it.
find_package(CLI11 REQUIRED)

# Builds every tool, and the library that they load.
add_custom_target(tutti_tools)

function(tutti_add_tool name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE tutti_perf)
  add_dependencies(${name} nccl)
  add_dependencies(tutti_tools ${name})
  set_property(GLOBAL APPEND PROPERTY TUTTI_PROGRAMS ${name})
endfunction()

add_subdirectory(common)
add_subdirectory(mpi)
add_subdirectory(perf)
add_subdirectory(tutti)
