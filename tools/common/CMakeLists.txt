# What every tool needs: exit codes, the wording of sizes and of users' text, and what a result file records of its run.
add_library(tutti_tools_common STATIC failure.cpp provenance.cpp wording.cpp)
target_include_directories(tutti_tools_common PUBLIC ..)
target_link_libraries(tutti_tools_common PUBLIC tutti_base PRIVATE nlohmann_json::nlohmann_json)

# The SVG writer is a library of its own, so that the perf programs do not link pugixml.
add_library(tutti_svg STATIC canvas.cpp)
target_link_libraries(tutti_svg PUBLIC tutti_tools_common pugixml::pugixml)
