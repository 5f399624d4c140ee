add_library(cli_hosts STATIC hosts.c)
target_link_libraries(cli_hosts PUBLIC cli_output PRIVATE cli_base)
