# A short, seeded run of each fuzz target under libFuzzer. Only Clang can instrument code for libFuzzer, so the targets
# run in a build of their own, the `fuzz` preset. docs/testing.md says how to run one for longer.
set(topo ${PROJECT_SOURCE_DIR}/tests/topo/samples)
set(tools ${PROJECT_SOURCE_DIR}/tests/tools)
set(seeds ${CMAKE_CURRENT_SOURCE_DIR}/seeds)

if(TUTTI_SANITIZER MATCHES fuzzer-no-link)
  add_executable(fuzz targets.cpp)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer LINKER:--wrap=getaddrinfo)
else()
  # Other builds compile the targets on request, and list them for clang-tidy.
  add_library(fuzz OBJECT EXCLUDE_FROM_ALL targets.cpp)
endif()
target_link_libraries(fuzz PRIVATE tutti_comm tutti_results)
target_compile_definitions(fuzz PRIVATE TUTTI_SAMPLE_TOPOLOGY="${topo}/nccl-dump.xml")

if(NOT TUTTI_SANITIZER MATCHES fuzzer-no-link)
  add_test(NAME fuzz COMMAND ${CMAKE_COMMAND} -E echo "This build has no libFuzzer. Run tools/test.sh fuzz.")
  set_tests_properties(fuzz PROPERTIES LABELS fuzz SKIP_REGULAR_EXPRESSION "no libFuzzer")
  return()
endif()

# Adds the test fuzz.TARGET, which tries `runs` inputs. The further arguments are glob patterns for its seed files.
# Tracing comparisons would feed addresses into the mutations, so it is off to keep a run repeatable.
function(tutti_fuzz target runs)
  file(GLOB inputs ${ARGN})
  list(JOIN inputs , inputs)
  add_test(NAME fuzz.${target} COMMAND fuzz -runs=${runs} -seed=1 -use_cmp=0 -timeout=60 -verbosity=0
           -artifact_prefix=${target}- -seed_inputs=${inputs})
  set_tests_properties(fuzz.${target} PROPERTIES LABELS fuzz TIMEOUT 600 ENVIRONMENT FUZZ_TARGET=${target})
endfunction()

tutti_fuzz(frames 5000 ${seeds}/*.bin)
tutti_fuzz(conf 2000 ${seeds}/*.conf)
tutti_fuzz(values 1000 ${seeds}/values.txt)
tutti_fuzz(topology 2000 ${topo}/hwloc-*.xml ${topo}/nccl-*.xml)
tutti_fuzz(graph 1000 ${topo}/graph.xml)
tutti_fuzz(schedule 2000 ${seeds}/schedule-*.json ${PROJECT_SOURCE_DIR}/examples/*.json)
tutti_fuzz(tuning 2000 ${tools}/sample_tuning.json)
tutti_fuzz(results 2000 ${tools}/sample_compare.* ${tools}/sample_report.json ${tools}/*.log)
