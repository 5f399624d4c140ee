# What every command uses: arguments, errors, times, child processes and calls to the broker.
add_library(cli_base STATIC arguments.c call.c child.c dispatch.c errors.c period.c signals.c times.c)
target_link_libraries(cli_base PUBLIC job)
