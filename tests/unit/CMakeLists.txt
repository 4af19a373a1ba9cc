foreach(topic alloc_options arguments callback common_case cuda cuda_events devices failures
    last_resorts lifetimes limits native_streams placement pointers reuse self_wait sim statistics streams)
  millpond_test(${topic} test_${topic}.c)
  target_link_libraries(${topic}_test PRIVATE millpond_support)
endforeach()

# The tests are linked to the fake driver, so the library's dlopen() finds that one already loaded.
# An RPATH, unlike a RUNPATH, also wins over a real driver on LD_LIBRARY_PATH.
add_library(fake_cuda SHARED fake_cuda.c)
target_include_directories(fake_cuda PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_options(fake_cuda PRIVATE -Wno-missing-prototypes -Wno-unused-parameter)
set_target_properties(fake_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1 C_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/driver)
foreach(test cuda_test cuda_events_test)
  target_link_libraries(${test} PRIVATE fake_cuda)
  target_link_options(${test} PRIVATE LINKER:--disable-new-dtags)
endforeach()
