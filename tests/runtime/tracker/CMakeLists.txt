add_library(tracker_desk OBJECT desk.c)
target_include_directories(tracker_desk PRIVATE ../..)
target_link_libraries(tracker_desk PUBLIC millpond_support)

foreach(topic arguments deleters failures growth handles raw tuples)
  millpond_test(tracker_${topic} test_${topic}.c)
  target_link_libraries(tracker_${topic}_test PRIVATE tracker_desk millpond_support)
endforeach()
