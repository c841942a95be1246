# `tutti show`, `tutti verify`, the HTML player, and the docs that they illustrate.
tutti_python_tests(study show verify docs)

# The page's test needs a Python that has Selenium. The distribution's package serves only the distribution's Python,
# which may not be the first on the PATH.
function(has_selenium result python)
  execute_process(COMMAND ${python} -c "import selenium" RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()
find_program(SELENIUM_PYTHON python3 VALIDATOR has_selenium)
if(SELENIUM_PYTHON)
  set(Python3_EXECUTABLE ${SELENIUM_PYTHON})
endif()
tutti_python_tests(study page)
set_tests_properties(study.page PROPERTIES SKIP_REGULAR_EXPRESSION "needs Chromium")
