if(NOT MILLPOND_BUILD_EXAMPLES)
  return()
endif()

millpond_test(minirt_memory memory_test.c)
target_link_libraries(minirt_memory_test PRIVATE minirt_core millpond_support)

add_test(NAME minirt_command
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/command_test.sh $<TARGET_FILE:minirt>)

# A sanitizer sees what kernels do to buffers only if they are compiled with it too.
set(kernel_cc ${CMAKE_C_COMPILER})
if(MILLPOND_SANITIZE)
  string(APPEND kernel_cc " -fsanitize=${MILLPOND_SANITIZE} -fno-sanitize-recover=all")
endif()
# glibc would count the freed blocks in its per-thread caches as in use.
set_tests_properties(minirt_memory minirt_command PROPERTIES TIMEOUT 300
  ENVIRONMENT "CC=${kernel_cc};GLIBC_TUNABLES=glibc.malloc.tcache_count=0")
