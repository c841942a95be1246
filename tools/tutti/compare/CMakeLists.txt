# `tutti compare`, `tune`, `simulate` and `report`, which share their results and how those are shown.
# The readers are a library of their own, so that the fuzz targets can link them.
add_library(tutti_results STATIC log_lines.cpp results.cpp results_csv.cpp results_json.cpp results_log.cpp)
target_link_libraries(tutti_results PUBLIC tutti_tools_common PRIVATE nlohmann_json::nlohmann_json)

add_library(tutti_compare_command STATIC
  case_table.cpp compare.cpp compare_table.cpp comparison.cpp expectation.cpp flags.cpp isolated_runs.cpp
  modelled_samples.cpp plot.cpp report.cpp report_page.cpp result_files.cpp simulate.cpp simulate_flags.cpp
  tune.cpp tune_table.cpp variables.cpp vary.cpp)
target_link_libraries(tutti_compare_command PRIVATE tutti_perf tutti_results tutti_comm CLI11::CLI11 tutti_view)
