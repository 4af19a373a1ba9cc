millpond_test(odd_kernels test_odd_kernels.c)
target_link_libraries(odd_kernels_test PRIVATE millpond_support)
target_link_options(odd_kernels_test PRIVATE LINKER:--wrap=syscall,--wrap=mremap,--wrap=madvise,--wrap=open)
