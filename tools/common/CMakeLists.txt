# What every tool needs: exit codes, and the wording of sizes and of text from files.
add_library(tutti_tools_common STATIC failure.cpp wording.cpp)
target_include_directories(tutti_tools_common PUBLIC ..)
target_link_libraries(tutti_tools_common PUBLIC tutti_base PRIVATE nlohmann_json::nlohmann_json)
