find_package(GTest REQUIRED)
find_package(Python3 REQUIRED COMPONENTS Interpreter)

# Runs this folder's test_NAME.py as the test LABEL.NAME, for each further argument.
function(tutti_python_tests label)
  set(tests ${PROJECT_SOURCE_DIR}/tests)
  set(path ${tests}/support:${tests}/tools:${tests}/tools/topo:${PROJECT_BINARY_DIR}/python)
  foreach(name ${ARGN})
    add_test(NAME ${label}.${name} COMMAND ${Python3_EXECUTABLE} -B -m unittest -v test_${name}
             WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
    set_tests_properties(${label}.${name} PROPERTIES LABELS ${label} TIMEOUT 900
      ENVIRONMENT "TUTTI_BUILD_DIR=${PROJECT_BINARY_DIR};PYTHONPATH=${path}")
  endforeach()
endfunction()

foreach(folder support unit api system tools python model fuzz)
  add_subdirectory(${folder})
endforeach()
