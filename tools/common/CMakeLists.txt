# What every tool needs: exit codes, the wording of sizes and of users' text, and what a result file records of its run.
add_library(tutti_tools_common STATIC failure.cpp provenance.cpp wording.cpp)
target_include_directories(tutti_tools_common PUBLIC ..)
target_link_libraries(tutti_tools_common PUBLIC tutti_base PRIVATE nlohmann_json::nlohmann_json)
