if(NOT MILLPOND_BUILD_BENCH OR MILLPOND_SANITIZE) # the stand-in's addresses are the sanitizers' too
  return()
elseif(NOT MILLPOND_CUDA_INCLUDE OR NOT CMAKE_CXX_COMPILER)
  millpond_skip_test(referee "the referee needs CUDA's headers and a C++ compiler.")
  return()
elseif(NOT TARGET referee)
  add_subdirectory(${PROJECT_SOURCE_DIR}/bench/referee ${PROJECT_BINARY_DIR}/bench/referee)
endif()

add_library(faulty_contestant MODULE faulty.c)
target_include_directories(faulty_contestant PRIVATE ${PROJECT_SOURCE_DIR}/bench)
target_link_libraries(faulty_contestant PRIVATE standin)

add_test(NAME referee COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/test_referee.sh
  $<TARGET_FILE:referee> $<TARGET_FILE:faulty_contestant> $<TARGET_FILE:contestant>
  ${PROJECT_SOURCE_DIR}/traces)
set_tests_properties(referee PROPERTIES TIMEOUT 300)
