cmake_minimum_required(VERSION 3.18)

file(STRINGS include/millpond/api.h version_lines REGEX "#define POND_VERSION_")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts . version)
project(millpond VERSION ${version} LANGUAGES C
  DESCRIPTION "The memory layer of a machine-learning runtime")

option(MILLPOND_BUILD_CLI "Build the millpond command (needs zlib)" ON)
option(MILLPOND_BUILD_BENCH "Build the benchmarks" ON)
option(MILLPOND_BUILD_TESTS "Build the tests (needs cmocka)" OFF)
option(MILLPOND_WERROR "Treat warnings as errors" OFF)
set(MILLPOND_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES
   AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The type of build" FORCE)
endif()

include(GNUInstallDirs)
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wstrict-prototypes
  -Wmissing-prototypes -Wformat=2 -Wvla $<$<BOOL:${MILLPOND_WERROR}>:-Werror>)
if(MILLPOND_SANITIZE)
  add_compile_options(-fsanitize=${MILLPOND_SANITIZE} -fno-sanitize-recover=all
    -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${MILLPOND_SANITIZE})
endif()

add_subdirectory(src)
include(cmake/package.cmake)
if(MILLPOND_BUILD_CLI)
  add_subdirectory(cli)
endif()
if(MILLPOND_BUILD_BENCH)
  add_subdirectory(bench)
endif()
if(MILLPOND_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
