add_library(tutti_explain_command STATIC
  explain.cpp explain_json.cpp explain_text.cpp)
target_link_libraries(tutti_explain_command PRIVATE tutti_perf tutti_comm tutti_sim nlohmann_json::nlohmann_json)
