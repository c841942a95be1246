# `tutti show` and `tutti verify`.
add_library(tutti_show_command STATIC
  show.cpp slots.cpp timeline_html.cpp timeline_svg.cpp timeline_text.cpp)
target_link_libraries(tutti_show_command PRIVATE tutti_tools_common tutti_sim nlohmann_json::nlohmann_json tutti_svg)

# The page goes into the program as a string.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS timeline_page.html)
file(READ timeline_page.html page)
file(CONFIGURE OUTPUT timeline_page.inc CONTENT "R\"page(@page@)page\"\n" @ONLY)
target_include_directories(tutti_show_command PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
