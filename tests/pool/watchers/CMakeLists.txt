# The library is an ordinary build here, as a user's is.
if(MILLPOND_SANITIZE)
  return()
endif()
foreach(watcher asan valgrind)
  add_executable(bugs_${watcher} bugs.c)
  target_link_libraries(bugs_${watcher} PRIVATE millpond::millpond)
endforeach()
target_compile_options(bugs_asan PRIVATE -fsanitize=address)
target_link_options(bugs_asan PRIVATE -fsanitize=address)
set(script bash ${CMAKE_CURRENT_SOURCE_DIR}/test_watchers.sh)
millpond_device_test(watched_by_asan host ${script} use-after-poison $<TARGET_FILE:bugs_asan>)
millpond_device_test(watched_by_valgrind host ${script} "Invalid write"
  valgrind -q --error-exitcode=9 $<TARGET_FILE:bugs_valgrind>)
