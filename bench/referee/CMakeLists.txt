# The referee and its stand-in driver. The tests build these alone, and bench/run with the peers.
enable_language(CXX)
include(${PROJECT_SOURCE_DIR}/cmake/vendor_headers.cmake)
find_package(Threads REQUIRED)
include_directories(.)

# An RPATH, unlike a RUNPATH, wins over LD_LIBRARY_PATH, where a real driver may be.
add_link_options(LINKER:--disable-new-dtags)

# A library that has the name of one of NVIDIA's, and exports what `map` lists.
function(add_standin target file map)
  add_library(${target} SHARED ${ARGN})
  target_link_options(${target} PRIVATE
    LINKER:-Bsymbolic,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/${map})
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${file} SUFFIX ""
    C_VISIBILITY_PRESET default)
endfunction()

add_standin(standin libcuda.so.1 standin/exports.map
  standin/device.cc standin/memory.cc standin/unused.c)
target_include_directories(standin SYSTEM PUBLIC ${MILLPOND_CUDA_INCLUDE})

add_executable(referee calls.c checker.cc main.cc replay.cc)
target_link_libraries(referee PRIVATE standin millpond_trace Threads::Threads ${CMAKE_DL_LIBS})

if(MILLPOND_PEERS)
  add_subdirectory(peers)
endif()
