add_library(cli_run STATIC options.c run.c)
target_link_libraries(cli_run
    PRIVATE cli_run_advice cli_run_launch cli_run_request cli_run_supervise)
add_subdirectory(advice)
add_subdirectory(launch)
add_subdirectory(request)
add_subdirectory(supervise)
