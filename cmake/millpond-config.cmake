# Defines millpond::millpond (shared) and millpond::millpond_static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/millpond-targets.cmake)
