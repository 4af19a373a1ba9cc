foreach(topic cache forks resources)
  millpond_test(${topic} test_${topic}.c things.c)
  target_link_libraries(${topic}_test PRIVATE millpond_support)
  target_link_options(${topic}_test PRIVATE LINKER:--wrap=pond_cond_wait_until)
endforeach()

millpond_test(scopes test_scopes.c)
target_link_libraries(scopes_test PRIVATE millpond_support)

add_subdirectory(tracker)
