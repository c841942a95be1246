# `tutti show` and `tutti verify`.
add_library(tutti_show_command STATIC
  replay.cpp replay_html.cpp replay_svg.cpp replay_text.cpp show.cpp slots.cpp)
target_link_libraries(tutti_show_command PRIVATE tutti_tools_common tutti_exec tutti_topo nlohmann_json::nlohmann_json tutti_svg)

# The page goes into the program as a string.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS replay_page.html)
file(READ replay_page.html page)
file(CONFIGURE OUTPUT replay_page.inc CONTENT "R\"page(@page@)page\"\n" @ONLY)
target_include_directories(tutti_show_command PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
