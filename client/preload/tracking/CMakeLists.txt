# What the program has allocated, and on which card.
add_library(preload_tracking STATIC blocks.c pools.c target.c)
target_link_libraries(preload_tracking PUBLIC preload_account PRIVATE dep::uthash)
