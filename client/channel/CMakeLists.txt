add_library(channel STATIC acquire.c channel.c soundness.c)
target_link_libraries(channel PUBLIC wire)
