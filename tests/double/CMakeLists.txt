include(use.cmake)
add_library(millpond_double INTERFACE)
target_include_directories(millpond_double INTERFACE ..)
target_compile_definitions(millpond_double INTERFACE DOUBLE_HAS_CUDA=0 DOUBLE_HAS_HIP=0)
