foreach(topic abi address_map)
  millpond_test(${topic} test_${topic}.c)
  target_link_libraries(${topic}_test PRIVATE millpond_support)
endforeach()
