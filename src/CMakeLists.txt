find_package(Boost 1.74 REQUIRED CONFIG)

# One folder is one library, and it can include only from the folders that it USES and from theirs. To hold it to
# that, its include path is a directory with nothing in it but a link to the folder.
function(tutti_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "USES;SOURCES;CUDA_SOURCES")
  if(TUTTI_WITH_CUDA)
    list(APPEND layer_SOURCES ${layer_CUDA_SOURCES})
  endif()
  list(TRANSFORM layer_SOURCES PREPEND ${name}/)
  add_library(tutti_${name} STATIC ${layer_SOURCES})
  set(view ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${view})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${name} ${view}/${name} SYMBOLIC)
  target_include_directories(tutti_${name} PUBLIC ${view})
  target_link_libraries(tutti_${name} PUBLIC ${layer_USES})
  # Nothing outside can replace these functions, so the compiler may inline them although the code is relocatable.
  target_compile_options(tutti_${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition>)
endfunction()

tutti_layer(base
  USES tutti_headers fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  SOURCES data_type.cpp error.cpp files.cpp fork.cpp log.cpp plugin_library.cpp process.cpp text.cpp wire.cpp settings/conf_file.cpp
          settings/findings.cpp settings/names.cpp settings/settings.cpp settings/sources.cpp)
target_compile_definitions(tutti_base PUBLIC TUTTI_VERSION="${PROJECT_VERSION}")
target_link_libraries(tutti_base PRIVATE ${CMAKE_DL_LIBS})

tutti_layer(device
  USES tutti_base
  SOURCES backend.cpp descriptor_offer.cpp device.cpp driver_library.cpp placement.cpp shared_file.cpp
          shared_host_memory.cpp task_queue.cpp
  CUDA_SOURCES cuda.cpp cuda_device.cpp cuda_ipc.cpp cuda_release.cpp cuda_vmm.cpp)
target_link_libraries(tutti_device PRIVATE ${CMAKE_DL_LIBS})
if(TUTTI_WITH_CUDA)
  target_link_libraries(tutti_device PRIVATE CUDA::cudart_static)
endif()

tutti_layer(trace
  USES tutti_device
  SOURCES nvtx.cpp trace.cpp trace_file.cpp)
if(TUTTI_WITH_CUDA)
  target_include_directories(tutti_trace SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
endif()

tutti_layer(bootstrap
  USES tutti_base
  SOURCES address.cpp control_plane.cpp frames.cpp gather_watch.cpp interface.cpp job_identity.cpp mailbox.cpp
          reachability.cpp rendezvous.cpp root.cpp)
target_link_libraries(tutti_bootstrap PRIVATE Boost::headers)

find_package(pugixml REQUIRED GLOBAL)
find_path(HWLOC_INCLUDE_DIR hwloc.h REQUIRED)
find_library(HWLOC_LIBRARY hwloc REQUIRED)
tutti_layer(topo
  USES tutti_device
  SOURCES discovery.cpp gpu_driver.cpp graph_file.cpp hwloc_reader.cpp machines.cpp nccl_reader.cpp nccl_writer.cpp
          node.cpp node_topology.cpp node_topology_encoding.cpp packer.cpp path_type.cpp paths.cpp pci_ids.cpp search.cpp
          sysfs.cpp topology_file.cpp xml_file.cpp)
target_include_directories(tutti_topo SYSTEM PRIVATE ${HWLOC_INCLUDE_DIR})
target_link_libraries(tutti_topo PRIVATE ${HWLOC_LIBRARY} pugixml::pugixml nlohmann_json::nlohmann_json)

# A new algorithm's file needs no entry here.
file(GLOB_RECURSE algo_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/algo algo/*.cpp)
tutti_layer(algo
  USES tutti_base
  SOURCES ${algo_sources})
target_link_libraries(tutti_algo PRIVATE nlohmann_json::nlohmann_json)

tutti_layer(transport
  USES tutti_bootstrap tutti_trace
  SOURCES link_table.cpp mapped_link.cpp peer_info.cpp segment.cpp net/network_choice.cpp net/network_link.cpp
          net/proxy.cpp net/plugin/net_plugin.cpp net/plugin/plugin_connection.cpp net/plugin/plugin_network.cpp)
add_subdirectory(transport/net/ib)
add_subdirectory(transport/net/socket)

tutti_layer(exec
  USES tutti_algo tutti_transport
  SOURCES bound_lane.cpp program.cpp host/host_executor.cpp host/host_fifo.cpp
          host/lane_runner.cpp host/reducer.cpp host/zero_copy.cpp
  CUDA_SOURCES cuda/cuda_executor.cpp cuda/gpu_trace.cpp cuda/launch_order.cpp cuda/loading.cpp cuda/proxy_thread.cpp
               cuda/work_lists.cpp cuda/copy_kernel.cu cuda/general/kernels.cu cuda/general/range_kernels.cu
               cuda/all_pairs/launch.cu cuda/all_pairs/ll_kernels.cu cuda/all_pairs/simple_one_block.cu
               cuda/all_pairs/simple_two_blocks.cu)
if(TUTTI_WITH_CUDA)
  target_link_libraries(tutti_exec PRIVATE CUDA::cudart_static)
endif()
# Both sides of a choice between floats may be computed, which is what lets the conversions vectorise.
# And a block that is being loaded into registers must not be taken for a memcpy.
set_source_files_properties(exec/host/reducer.cpp PROPERTIES COMPILE_OPTIONS "-fno-trapping-math;-ffp-contract=off;-fno-builtin")

tutti_layer(plan
  USES tutti_exec tutti_topo
  SOURCES agreement.cpp cluster_topology.cpp constraints.cpp cost.cpp discovery.cpp group_plan.cpp peer_table.cpp
          planner.cpp routing.cpp schedule_file.cpp selection.cpp slicing.cpp transport_trials.cpp tuner.cpp tuning.cpp)
target_link_libraries(tutti_plan PRIVATE nlohmann_json::nlohmann_json)

tutti_layer(sim
  USES tutti_plan
  SOURCES cluster_links.cpp flows.cpp folding.cpp modelled_job.cpp nccl_model.cpp player.cpp preflight.cpp program.cpp
          simulator.cpp timeline.cpp tutti_model.cpp)

tutti_layer(view
  USES tutti_sim pugixml::pugixml
  SOURCES canvas.cpp fifo_svg.cpp slots.cpp timeline_html.cpp timeline_svg.cpp timeline_text.cpp trees_svg.cpp)
# The page goes into the library as a string.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS view/timeline_page.html)
file(READ view/timeline_page.html page)
file(CONFIGURE OUTPUT generated/timeline_page.inc CONTENT "R\"page(@page@)page\"\n" @ONLY)
target_include_directories(tutti_view PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

tutti_layer(health
  USES tutti_exec
  SOURCES call_checker.cpp diagnosis.cpp flight_recorder.cpp monitor.cpp rank_status.cpp registry.cpp)

tutti_layer(comm
  USES tutti_health tutti_plan
  SOURCES async_job.cpp call_config.cpp communicator.cpp config.cpp engine.cpp handles.cpp init.cpp red_op_table.cpp
          registration_cache.cpp suspension.cpp user_memory.cpp
          enqueue/group.cpp enqueue/plan_cache.cpp enqueue/submission.cpp enqueue/transfers.cpp
          enqueue/work_builder.cpp)

add_library(tutti_api OBJECT api/data_calls.cpp api/device_api.cpp api/entry.cpp api/lifecycle.cpp api/parameters.cpp
                             api/queries.cpp api/resources.cpp api/schedules.cpp)
target_include_directories(tutti_api PRIVATE .)
target_link_libraries(tutti_api PUBLIC tutti_comm tutti_view)

add_library(nccl SHARED)
target_link_libraries(nccl PUBLIC tutti_headers PRIVATE tutti_api)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)
set_target_properties(nccl PROPERTIES SOVERSION 2 LINK_DEPENDS ${exports})
# -Bsymbolic keeps our calls inside this file when real NCCL is loaded too. nodelete keeps it mapped for our threads.
target_link_options(nccl PRIVATE "LINKER:--version-script=${exports},-Bsymbolic,-z,nodelete,-z,defs")
