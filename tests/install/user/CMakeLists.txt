# A user's project, built against an installed ferry.
cmake_minimum_required(VERSION 3.16)
project(user LANGUAGES C)

find_package(ferry 0.1 REQUIRED)

add_executable(with_shared ../../../examples/call_function.c)
target_link_libraries(with_shared PRIVATE ferry::ferry)

add_executable(with_static ../../../examples/call_function.c)
target_link_libraries(with_static PRIVATE ferry::static)
