# Self-contained, so that it can be copied anywhere.
add_library(contestant MODULE contestant.c)
target_link_libraries(contestant PRIVATE millpond::millpond_static)
target_link_options(contestant PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(contestant PROPERTIES PREFIX "" OUTPUT_NAME millpond)

foreach(name growth runtime)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE millpond::millpond_static)
endforeach()

if(MILLPOND_BUILD_CLI)
  add_executable(lag lag.c)
  target_link_libraries(lag PRIVATE millpond_trace millpond::millpond_static)
endif()
