# This build, installed outside the checkout and used from there. An outside program cannot link a sanitized library.
if(TUTTI_SANITIZER)
  return()
endif()
foreach(way prefix package)
  add_test(NAME install.${way} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/from_build.sh ${way} ${PROJECT_BINARY_DIR})
  set_tests_properties(install.${way} PROPERTIES LABELS install TIMEOUT 600 SKIP_RETURN_CODE 77 RESOURCE_LOCK install)
endforeach()
