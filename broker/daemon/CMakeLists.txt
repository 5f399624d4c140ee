add_library(daemon STATIC config.c config_machine.c daemon.c journal.c loop.c recovery.c reload.c
    reports.c upkeep.c)
target_link_libraries(daemon PUBLIC http rpc PRIVATE files dep::nng)

add_executable(gpubrokerd main.c)
target_link_libraries(gpubrokerd PRIVATE daemon replay nng_mend)
install(TARGETS gpubrokerd)
