foreach(topic abi alloc_options arguments busy callback common_case devices debug failures graphs hooks
    last_resorts lifetimes limits native_streams placement pointers processes recording resize reuse
    self_wait sim statistics streams threads tide verdict)
  millpond_test(${topic} test_${topic}.c)
  target_link_libraries(${topic}_test PRIVATE millpond_support)
endforeach()
foreach(topic resize threads)
  target_sources(${topic}_test PRIVATE ../random/breach.c ../random/structure.c)
endforeach()
millpond_test(odd_kernels test_odd_kernels.c)
target_link_libraries(odd_kernels_test PRIVATE millpond_support)
target_link_options(odd_kernels_test PRIVATE LINKER:--wrap=syscall,--wrap=mremap,--wrap=madvise,--wrap=open)
