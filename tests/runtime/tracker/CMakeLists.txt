foreach(topic arguments deleters failures growth handles raw tuples)
  millpond_test(tracker_${topic} test_${topic}.c desk.c)
  target_link_libraries(tracker_${topic}_test PRIVATE millpond_support)
endforeach()
