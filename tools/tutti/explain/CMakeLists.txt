add_library(tutti_explain_command STATIC
  explain.cpp explain_json.cpp explain_links.cpp explain_text.cpp imagined_job.cpp)
target_link_libraries(tutti_explain_command PRIVATE tutti_perf tutti_comm nlohmann_json::nlohmann_json)
