# Suggesting a better command line.
add_library(cli_run_advice STATIC advice.c shortfall.c)
target_link_libraries(cli_run_advice PUBLIC cli_run_launch PRIVATE cli_base)
