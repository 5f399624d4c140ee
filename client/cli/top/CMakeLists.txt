add_library(cli_top STATIC page.c poller.c release.c screen.c top.c)
target_link_libraries(cli_top
    PRIVATE cli_base cli_views dep::ncurses dep::tinfo Threads::Threads ${CMAKE_DL_LIBS})
