# The `tutti` command. Each of its larger subcommands is a folder and a library.
if(TUTTI_SANITIZER)
  add_compile_options(-O0)  # Optimising the instrumented JSON and flag parsers takes longer than all their tests.
else()
  add_compile_options(-O1)  # What is timed is in tools/perf and the library.
endif()

tutti_add_tool(tutti env.cpp env_page.cpp main.cpp run.cpp)
target_link_libraries(tutti PRIVATE tutti_comm tutti_sim CLI11::CLI11 nlohmann_json::nlohmann_json)

foreach(subcommand compare doctor explain show topo)
  add_subdirectory(${subcommand})
  target_link_libraries(tutti PRIVATE tutti_${subcommand}_command)
endforeach()
