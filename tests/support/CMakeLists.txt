# Helpers that any cmocka test may link. They hook two places in the library: its heap (heap_spy.c)
# and its blocking for a software stream (gate.c).
add_library(millpond_support OBJECT gate.c heap_spy.c rig.c testing.c)
target_include_directories(millpond_support PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(millpond_support PUBLIC millpond::millpond_static cmocka)
foreach(function heap_alloc heap_free heap_alloc_table heap_free_table queue_wait_any)
  target_link_options(millpond_support INTERFACE LINKER:--wrap=pond_${function})
endforeach()

# A clock that the test moves, in place of the real one.
add_library(millpond_test_clock OBJECT clock.c)
target_include_directories(millpond_test_clock PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(millpond_test_clock PUBLIC millpond::millpond_static)
foreach(function time_now thread_start_optional cond_wait_until cond_wake)
  target_link_options(millpond_test_clock INTERFACE LINKER:--wrap=pond_${function})
endforeach()
