# The library is an ordinary build here, as a user's is.
if(MILLPOND_SANITIZE)
  return()
endif()
set(script bash ${CMAKE_CURRENT_SOURCE_DIR}/test_watchers.sh)

add_executable(bugs_valgrind bugs.c)
target_link_libraries(bugs_valgrind PRIVATE millpond::millpond)
millpond_device_test(watched_by_valgrind host ${script} "Invalid write"
  valgrind -q --error-exitcode=9 $<TARGET_FILE:bugs_valgrind>)

include(CheckCSourceCompiles)
set(CMAKE_REQUIRED_FLAGS -fsanitize=address)
check_c_source_compiles("int main(void) { return 0; }" MILLPOND_HAVE_ASAN)
if(NOT MILLPOND_HAVE_ASAN)
  millpond_skip_test(watched_by_asan "watched_by_asan needs the compiler's AddressSanitizer.")
  return()
endif()
add_executable(bugs_asan bugs.c)
target_link_libraries(bugs_asan PRIVATE millpond::millpond)
target_compile_options(bugs_asan PRIVATE -fsanitize=address)
target_link_options(bugs_asan PRIVATE -fsanitize=address)
millpond_device_test(watched_by_asan host ${script} use-after-poison $<TARGET_FILE:bugs_asan>)
