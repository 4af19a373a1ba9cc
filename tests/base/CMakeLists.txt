foreach(topic abi address_map map mutex)
  millpond_test(${topic} test_${topic}.c)
  target_link_libraries(${topic}_test PRIVATE millpond_support)
endforeach()

foreach(topic slab thread_state)
  millpond_test(${topic} test_${topic}.c)
  target_link_libraries(${topic}_test PRIVATE millpond_support)
  target_link_options(${topic}_test PRIVATE LINKER:--wrap=pond_vm_map,--wrap=pond_vm_unreserve)
endforeach()

if(MILLPOND_CHECKED)
  millpond_test(checks test_checks.c)
endif()

# The rest are about the library that users get, whose heap is its own.
if(MILLPOND_SANITIZE)
  return()
endif()

if(MILLPOND_CHECKED)
  millpond_test(beneath_malloc test_beneath_malloc.c)
  target_link_libraries(beneath_malloc_test PRIVATE millpond_support)
endif()

add_test(NAME symbols COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/test_symbols.sh
  $<TARGET_FILE:millpond_static> $<TARGET_FILE:millpond>)

set(script bash ${CMAKE_CURRENT_SOURCE_DIR}/test_leaks.sh)
add_executable(leak_valgrind leak.c)
target_link_libraries(leak_valgrind PRIVATE millpond::millpond)
millpond_device_test(leaks_found_by_valgrind host ${script} "definitely lost"
  valgrind -q --leak-check=full --error-exitcode=9 $<TARGET_FILE:leak_valgrind>)

include(CheckCSourceCompiles)
set(CMAKE_REQUIRED_FLAGS -fsanitize=address)
check_c_source_compiles("int main(void) { return 0; }" MILLPOND_HAVE_ASAN)
if(NOT MILLPOND_HAVE_ASAN)
  millpond_skip_test(leaks_found_by_asan "leaks_found_by_asan needs the compiler's AddressSanitizer.")
  return()
endif()
add_executable(leak_asan leak.c)
target_link_libraries(leak_asan PRIVATE millpond::millpond)
target_link_options(leak_asan PRIVATE -fsanitize=address)
millpond_device_test(leaks_found_by_asan host ${script} "Direct leak" $<TARGET_FILE:leak_asan>)
