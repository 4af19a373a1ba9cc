foreach(topic alloc_options arguments busy callback common_case debug decay failures graphs hooks
    last_resorts lifetimes limits placement pointers processes resize reuse statistics threads verdict)
  millpond_test(${topic} test_${topic}.c)
  target_link_libraries(${topic}_test PRIVATE millpond_support)
endforeach()
foreach(topic resize threads)
  target_sources(${topic}_test PRIVATE ../model/breach.c ../model/structure.c)
endforeach()

add_subdirectory(watchers)
