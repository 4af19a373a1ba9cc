# Gives a test program the controls in double/double.h, and puts the double in place of the drivers.
# The program is linked to it, so dlopen() finds it already loaded; an RPATH, unlike a RUNPATH, also
# wins over a real driver on LD_LIBRARY_PATH.
function(millpond_use_double target)
  target_link_libraries(${target} PRIVATE millpond_double)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags LINKER:--no-as-needed)
endfunction()
