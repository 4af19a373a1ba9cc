# Seeded random tests; seeds.h says how to choose the seeds.
find_package(Threads REQUIRED)

add_library(random_support STATIC
  breach.c structure.c
  checked.c memory.c order.c sim_run.c watch.c
  host_run.c pattern.c)
target_include_directories(random_support PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(random_support PUBLIC millpond::millpond_static Threads::Threads)

foreach(subject sim host)
  millpond_test(random_${subject} ${subject}_test.c)
  target_link_libraries(random_${subject}_test PRIVATE random_support)
endforeach()

millpond_test(random_regressions regressions_test.c)
