if(NOT MILLPOND_BUILD_EXAMPLES)
  return()
endif()

millpond_test(minirt_memory test_memory.c)
target_link_libraries(minirt_memory_test PRIVATE minirt_core millpond_support)
target_link_options(minirt_memory_test PRIVATE LINKER:--wrap=pond_malloc_is_watched)

add_test(NAME minirt_command
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/test_command.sh $<TARGET_FILE:minirt>)

# A sanitizer sees what kernels do to buffers only if they are compiled with it too.
set(kernel_cc ${CMAKE_C_COMPILER})
if(MILLPOND_SANITIZE)
  string(APPEND kernel_cc " -fsanitize=${MILLPOND_SANITIZE} -fno-sanitize-recover=all")
endif()
# glibc would count the freed blocks in its per-thread caches as in use.
set_tests_properties(minirt_memory minirt_command PROPERTIES TIMEOUT 300
  ENVIRONMENT "CC=${kernel_cc};GLIBC_TUNABLES=glibc.malloc.tcache_count=0")
set_property(TEST minirt_memory APPEND PROPERTY ENVIRONMENT MILLPOND_DEBUG=0)

foreach(platform opencl cuda hip)
  millpond_device_test(minirt_${platform} ${platform}
    bash ${CMAKE_CURRENT_SOURCE_DIR}/test_devices.sh $<TARGET_FILE:minirt> ${platform}:0)
endforeach()

# NVIDIA's own compiler takes the kernels, though the double cannot run what it makes of them.
find_library(MILLPOND_NVRTC NAMES nvrtc libnvrtc.so.13 # PyPI has only the second
  PATHS ${MILLPOND_CUDA_INCLUDE}/../lib ${MILLPOND_CUDA_INCLUDE}/../lib64)
if(MILLPOND_NVRTC AND NOT MILLPOND_SANITIZE)
  millpond_device_test(minirt_nvrtc cuda env MINIRT_RTC=${MILLPOND_NVRTC}
    $<TARGET_FILE:minirt> --device cuda:0 --steps 1 --json)
  set_tests_properties(minirt_nvrtc PROPERTIES PASS_REGULAR_EXPRESSION "\"compilations\": 5")
endif()
