# An instrumented library needs its instrument's runtime, so it is not the one that users get.
if(NOT MILLPOND_SANITIZE AND NOT MILLPOND_COVERAGE)
  add_test(NAME package COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/test_package.sh
    ${PROJECT_BINARY_DIR} ${CMAKE_INSTALL_LIBDIR} ${PROJECT_VERSION})
  set_tests_properties(package PROPERTIES TIMEOUT 300 ENVIRONMENT
    "CC=${CMAKE_C_COMPILER};CMAKE=${CMAKE_COMMAND};CMAKE_GENERATOR=${CMAKE_GENERATOR}")

  add_library(unloaded_plugin MODULE plugin/plugin.c)
  target_include_directories(unloaded_plugin PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(unloaded_plugin PRIVATE millpond::millpond_static)
  millpond_test(unloading plugin/test_unloading.c)
  target_compile_definitions(unloading_test PRIVATE PLUGIN="$<TARGET_FILE:unloaded_plugin>")
  add_dependencies(unloading_test unloaded_plugin)
endif()
