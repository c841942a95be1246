# `tutti show`, `tutti verify`, the HTML player, and the docs that they illustrate.
tutti_python_tests(study show verify page docs)
set_tests_properties(study.page PROPERTIES SKIP_REGULAR_EXPRESSION "needs Chromium")
