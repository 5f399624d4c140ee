# From the options to a granted lease. `reserve` uses it too.
add_library(cli_run_request STATIC ambiguity.c detach.c progress.c request.c wait.c)
target_link_libraries(cli_run_request PUBLIC cli_base cli_views)
