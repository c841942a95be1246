add_library(tutti_doctor_command STATIC
  cluster.cpp counters.cpp doctor.cpp encoding.cpp evaluate.cpp examine.cpp examine_gpus.cpp examine_host.cpp
  examine_pcie.cpp examine_rdma.cpp probe.cpp report.cpp subprocess.cpp)
target_link_libraries(tutti_doctor_command
  PUBLIC tutti_perf tutti_sim
  PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
