foreach(topic alloc_options arguments callback common_case devices failures
    last_resorts lifetimes limits native_streams placement pointers processes reuse self_wait sim statistics streams)
  millpond_test(${topic} test_${topic}.c)
  target_link_libraries(${topic}_test PRIVATE millpond_support)
endforeach()
