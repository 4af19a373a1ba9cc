add_executable(soak soak.c)
target_link_libraries(soak PRIVATE millpond::millpond_static double_model)
# `make soak` runs it at length. A sanitizer's own memory grows.
if(NOT MILLPOND_SANITIZE)
  foreach(platform host cuda)
    millpond_device_test(soak_${platform} ${platform} $<TARGET_FILE:soak> ${platform} 3000000)
  endforeach()
endif()
