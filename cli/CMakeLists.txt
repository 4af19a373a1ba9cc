find_package(ZLIB REQUIRED)

# The trace reader stands alone, since the benchmarks use it too.
add_library(millpond_trace STATIC id_map.c input.c lines.c table.c trace.c)
target_include_directories(millpond_trace PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(millpond_trace PRIVATE ZLIB::ZLIB)

# Everything but main(), so that tests can link it.
add_library(millpond_command STATIC
  checker.c command_devices.c command_replay.c json.c marks.c options.c replay.c size.c summary.c)
target_link_libraries(millpond_command PUBLIC millpond_trace millpond::millpond_static)

add_executable(millpond_cli main.c)
target_link_libraries(millpond_cli PRIVATE millpond_command)
set_target_properties(millpond_cli PROPERTIES
  OUTPUT_NAME millpond RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS millpond_cli RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
