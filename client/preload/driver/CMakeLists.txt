# Finding the real driver's and NVML's functions.
add_library(preload_driver STATIC driver.c real_dlsym.c)
set_source_files_properties(real_dlsym.c PROPERTIES COMPILE_OPTIONS "-fno-sanitize=all;-fno-lto")
target_link_libraries(preload_driver PUBLIC dep::cuda PRIVATE ${CMAKE_DL_LIBS})
