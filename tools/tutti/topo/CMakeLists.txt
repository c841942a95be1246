add_library(tutti_topo_command STATIC topo.cpp topo_json.cpp topo_report.cpp topo_svg.cpp topo_text.cpp)
target_link_libraries(tutti_topo_command PRIVATE tutti_tools_common tutti_comm nlohmann_json::nlohmann_json tutti_view)
