# The parts that need no driver, which the unit tests link as well.
add_library(preload_base STATIC job.c table.c)
target_link_libraries(preload_base PUBLIC channel)

add_library(preload_hooks OBJECT
    account.c arrays.c blocks.c caching.c claim.c connection.c contexts.c devices.c doors.c draw.c
    driver.c exit.c footprint.c graph_hooks.c graphs.c init.c interrupt.c lazy.c lock.c notice.c
    pages.c plain.c pool_hooks.c pools.c real_dlsym.c refusal.c slabs.c views.c virtual.c visible.c)
set_source_files_properties(real_dlsym.c PROPERTIES COMPILE_OPTIONS "-fno-sanitize=all;-fno-lto")
target_link_libraries(preload_hooks PUBLIC
    preload_base dep::cuda dep::uthash Threads::Threads ${CMAKE_DL_LIBS})
# A hook that the library hands out or calls is its own, whatever else is preloaded.
target_link_options(preload_hooks INTERFACE LINKER:-Bsymbolic LINKER:--exclude-libs,ALL)

add_library(gpubroker-preload MODULE dlsym.c)
target_compile_options(gpubroker-preload PRIVATE -fno-sanitize=all -fno-lto)
target_link_libraries(gpubroker-preload PRIVATE preload_hooks)
set_target_properties(gpubroker-preload PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY "${GPUBROKER_PRIVATE_OUTPUT_DIRECTORY}")
install(TARGETS gpubroker-preload LIBRARY DESTINATION "${GPUBROKER_PRIVATE_DIR}")
