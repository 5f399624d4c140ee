# Writing to stdout: text that fits the terminal, tables, bars, JSON and CSV.
add_library(cli_output STATIC csv.c json.c table.c terminal.c usage_bar.c)
target_link_libraries(cli_output PUBLIC wire dep::jansson PRIVATE cli_base dep::smartcols)
