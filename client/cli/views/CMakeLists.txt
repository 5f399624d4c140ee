# The broker's replies as tables, sentences and JSON, for the commands that share them.
add_library(cli_views STATIC announcements.c holders.c lease.c machine.c)
target_link_libraries(cli_views PUBLIC cli_output PRIVATE cli_base)
