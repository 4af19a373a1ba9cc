# A user's project, which knows only the installed package.
cmake_minimum_required(VERSION 3.18)
project(consumer C)
find_package(millpond 0.1 REQUIRED)

add_executable(shared main.c)
target_link_libraries(shared PRIVATE millpond::millpond)
add_executable(static main.c)
target_link_libraries(static PRIVATE millpond::millpond_static)
