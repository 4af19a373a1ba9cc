foreach(topic abi alloc_options arguments busy callback common_case devices debug failures graphs
    last_resorts lifetimes limits native_streams placement pointers processes recording resize reuse
    self_wait sim statistics streams threads tide verdict)
  millpond_test(${topic} test_${topic}.c)
  target_link_libraries(${topic}_test PRIVATE millpond_support)
endforeach()
foreach(topic resize threads)
  target_sources(${topic}_test PRIVATE ../random/breach.c ../random/structure.c)
endforeach()
