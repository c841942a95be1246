if(SKBUILD)
  # pip has the sources, and adds these. With NCCL's soname, the library would stand in for NCCL in whatever is imported
  # after it, which only `tutti run` should bring about.
  get_property(programs GLOBAL PROPERTY TUTTI_PROGRAMS)
  set_target_properties(nccl PROPERTIES NO_SONAME ON SUFFIX .so.2)
  install(TARGETS ${programs} DESTINATION bin)
  install(TARGETS nccl LIBRARY DESTINATION lib)
  return()
endif()

# With PYTHONPATH=build/python, the package works from the build folder.
set(package ${PROJECT_BINARY_DIR}/python/tutti)
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tutti tutti/*.py)
foreach(module ${modules})
  configure_file(tutti/${module} ${package}/${module} COPYONLY)
endforeach()
file(CREATE_LINK ../../lib ${package}/lib SYMBOLIC)
