# A project outside Tutti's tree, as a user would write it.
cmake_minimum_required(VERSION 3.16)
project(Consumer LANGUAGES C)

find_package(Tutti 0.1 REQUIRED)
add_executable(consumer host_only.c)
target_link_libraries(consumer PRIVATE Tutti::nccl)
install(TARGETS consumer)
