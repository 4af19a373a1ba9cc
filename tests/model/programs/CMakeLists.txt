# Seeded random programs of buffers and handles; ../seeds.h says how to choose the seeds.
millpond_test(programs_model test_model.c
  model.c steps_create.c steps_handle.c steps_launch.c work.c)
target_link_libraries(programs_model_test PRIVATE millpond_support random_breach)

millpond_test(programs_threads test_threads.c)
target_link_libraries(programs_threads_test PRIVATE millpond_support random_breach)
