# It links nothing of millpond's, so it is built in seconds, and even where the library is not.
find_package(Threads REQUIRED)
add_executable(probe main.c busy.c calls.c captures.c driver.c gates.c meter.c pages.c streams.c)
target_include_directories(probe PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(probe PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
if(NOT MILLPOND_BUILD_TESTS)
  set_target_properties(probe PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
