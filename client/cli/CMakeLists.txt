# A folder links only those that are listed before it.
add_subdirectory(base)
add_subdirectory(output)
add_subdirectory(views)
add_subdirectory(hosts)
add_subdirectory(run)
add_subdirectory(quota)
add_subdirectory(commands)
add_subdirectory(doctor)
add_subdirectory(explain)
add_subdirectory(top)

add_executable(gpubroker main.c)
target_link_libraries(gpubroker
    PRIVATE cli_base cli_commands cli_doctor cli_explain cli_quota cli_run cli_top)
install(TARGETS gpubroker)
