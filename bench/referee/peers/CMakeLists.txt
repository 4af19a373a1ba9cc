# The peers, over the packages that ./install has put in the folder MILLPOND_PEERS.
add_standin(standin_cudart libcudart.so.13 cudart.map cudart.cc cudart_unused.c)
target_link_libraries(standin_cudart PUBLIC standin PRIVATE ${CMAKE_DL_LIBS})

# The packages bring a newer libstdc++, so nothing may load the system's before them.
foreach(target referee standin standin_cudart)
  target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL)
endforeach()

add_custom_target(peers)

# Builds NAME.so from PACKAGE.cc, with the arguments that follow as definitions.
function(add_peer name package)
  add_library(${name} MODULE ${package}.cc)
  target_compile_definitions(${name} PRIVATE ${ARGN})
  target_include_directories(${name} SYSTEM PRIVATE ${MILLPOND_PEERS}/${package}/include)
  target_link_directories(${name} PRIVATE ${MILLPOND_PEERS}/${package}/lib)
  target_link_options(${name} PRIVATE LINKER:--no-as-needed)
  target_link_libraries(${name} PRIVATE standin_cudart)
  set_target_properties(${name} PROPERTIES PREFIX "")
  add_dependencies(peers ${name})
endfunction()

add_peer(rmm rmm SPDLOG_ACTIVE_LEVEL=SPDLOG_LEVEL_OFF THRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP)
set_target_properties(rmm PROPERTIES CXX_VISIBILITY_PRESET hidden)

add_peer(torch torch EXPANDABLE=false)
add_peer(torch-expandable torch EXPANDABLE=true)
foreach(name torch torch-expandable)
  target_compile_definitions(${name} PRIVATE PYTORCH_C10_DRIVER_API_SUPPORTED)
  target_link_libraries(${name} PRIVATE c10_cuda c10)
endforeach()

add_peer(xla xla GROWING=false)
add_peer(xla-growing xla GROWING=true)
set(bundled ${MILLPOND_PEERS}/xla/include/tensorflow/third_party)
foreach(name xla xla-growing)
  target_include_directories(${name} SYSTEM PRIVATE
    ${bundled}/xla ${bundled}/xla/third_party/tsl ${bundled})
  target_link_libraries(${name} PRIVATE tensorflow_framework)
endforeach()
