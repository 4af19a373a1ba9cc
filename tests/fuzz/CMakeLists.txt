# With Clang and -DMILLPOND_SANITIZE=fuzzer-no-link,address,undefined these are libFuzzer's programs,
# which `make fuzz` runs. In any other build they are only compiled.
foreach(subject shape size trace)
  if(MILLPOND_SANITIZE MATCHES fuzzer)
    add_executable(fuzz_${subject} ${subject}.c)
    target_link_options(fuzz_${subject} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${subject} OBJECT ${subject}.c)
  endif()
  target_link_libraries(fuzz_${subject} PRIVATE millpond_command)
endforeach()
