# Only the header is needed: the library itself is looked up at run time.
find_path(TUTTI_VERBS_INCLUDE_DIR infiniband/verbs.h REQUIRED)
target_include_directories(tutti_transport SYSTEM PUBLIC ${TUTTI_VERBS_INCLUDE_DIR})
target_link_libraries(tutti_transport PRIVATE ${CMAKE_DL_LIBS})
target_sources(tutti_transport PRIVATE
  discovery.cpp endpoint.cpp gid.cpp gpu_direct.cpp hca.cpp ib_connection.cpp ib_network.cpp options.cpp
  queue_pair.cpp verbs.cpp)
if(TUTTI_WITH_CUDA)
  target_sources(tutti_transport PRIVATE gpu_cuda.cpp)
  target_link_libraries(tutti_transport PRIVATE CUDA::cudart_static)
endif()
