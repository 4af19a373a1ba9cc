# Finds the vendors' own headers, against which tests check our declarations of their ABIs. Nothing
# else needs them, so a missing one only skips those tests.
#
#   MILLPOND_CUDA_INCLUDE  the folder of cuda.h, under $CUDA_ROOT or /usr/local/cuda
#   MILLPOND_HIP_INCLUDE   the folder of hip/hip_runtime_api.h, under $HIP_ROOT or /opt/rocm
#
# Each is false if its header was not found. The system's folders are not searched, because
# distributions ship HIP headers that are too old.

function(millpond_find_vendor_header variable header)
  set(folders)
  foreach(root IN LISTS ARGN)
    file(GLOB per_target "${root}/targets/*/include")
    list(APPEND folders "${root}/include" ${per_target})
  endforeach()
  find_path(${variable} ${header} PATHS ${folders} NO_DEFAULT_PATH DOC "The folder of ${header}")
endfunction()

millpond_find_vendor_header(MILLPOND_CUDA_INCLUDE cuda.h
  ${CUDA_ROOT} $ENV{CUDA_ROOT} /usr/local/cuda)
millpond_find_vendor_header(MILLPOND_HIP_INCLUDE hip/hip_runtime_api.h
  ${HIP_ROOT} $ENV{HIP_ROOT} /opt/rocm)
