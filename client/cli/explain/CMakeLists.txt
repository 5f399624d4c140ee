add_library(cli_explain STATIC clean.c diagnose.c explain.c findings.c match.c phrases.c scan.c
    show.c)
target_link_libraries(cli_explain PUBLIC cli_output PRIVATE cli_base files)
