add_library(cli_hosts STATIC hosts.c)
target_link_libraries(cli_hosts PUBLIC cli_base cli_output)
