# The parts that need neither a driver nor a broker.
add_library(preload_base STATIC device_list.c interrupt.c job.c notice.c table.c)
target_link_libraries(preload_base PUBLIC values PRIVATE channel Threads::Threads)
