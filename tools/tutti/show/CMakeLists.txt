# `tutti show` and `tutti verify`.
add_library(tutti_show_command STATIC show.cpp)
target_link_libraries(tutti_show_command PRIVATE tutti_tools_common tutti_view)
