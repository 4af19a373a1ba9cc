find_package(PkgConfig REQUIRED)
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

# A cmocka program NAME_test. It links the static library and may include its internal headers.
function(millpond_test name)
  add_executable(${name}_test ${ARGN})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_test PRIVATE millpond::millpond_static PkgConfig::cmocka)
  add_test(NAME ${name} COMMAND ${name}_test)
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endfunction()

add_subdirectory(support)
add_subdirectory(unit)
add_subdirectory(package)
add_subdirectory(random)
if(MILLPOND_BUILD_CLI)
  add_subdirectory(cli)
endif()
