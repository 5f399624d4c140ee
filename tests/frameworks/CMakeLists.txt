# The workloads lie beside the self-test, which runs them, as the system tests do.
file(GLOB workloads CONFIGURE_DEPENDS *.py)
foreach(workload IN LISTS workloads)
    configure_file("${workload}" "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/workloads/" COPYONLY)
endforeach()
install(FILES ${workloads} DESTINATION "${CMAKE_INSTALL_BINDIR}/workloads"
    COMPONENT tests EXCLUDE_FROM_ALL)
