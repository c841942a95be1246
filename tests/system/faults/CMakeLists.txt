# Ranks that die, stop, disagree or run out of something, each a real process on whichever back end this machine has.

add_executable(puppet_rank puppet_rank.cpp)
target_link_libraries(puppet_rank PRIVATE test_support)
target_compile_options(puppet_rank PRIVATE -O0)

tutti_python_tests(faults failures recovery stalls startup interfaces chaos)
