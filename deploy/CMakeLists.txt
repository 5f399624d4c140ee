# The examples, two of which deploy/quickstart runs. They are not installed.
#
# They link against the simulator's libcuda.so.1 as one would against the toolkit's stub, and have
# no path to it, so that at run time they get whichever driver the machine has.
foreach(example blocks lease_buffer train)
    string(REPLACE "_" "-" program ${example})
    add_executable(${program} examples/${example}.c)
    target_link_libraries(${program} PRIVATE sim_cuda)
    set_target_properties(${program} PROPERTIES
        BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/${GPUBROKER_BIN_TO_LIB}")
endforeach()
target_link_libraries(blocks PRIVATE gpulease::gpulease)
target_link_libraries(lease-buffer PRIVATE gpulease::gpulease)

install(FILES man/gpubroker.1 man/gpubroker-sim.1 DESTINATION "${CMAKE_INSTALL_MANDIR}/man1")
install(FILES man/gpubrokerd.conf.5 DESTINATION "${CMAKE_INSTALL_MANDIR}/man5")
install(FILES man/gpubrokerd.8 DESTINATION "${CMAKE_INSTALL_MANDIR}/man8")
install(DIRECTORY ../docs/ DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/gpubroker")
install(FILES completion/gpubroker.bash RENAME gpubroker
    DESTINATION "${CMAKE_INSTALL_DATADIR}/bash-completion/completions")
install(FILES completion/_gpubroker DESTINATION "${CMAKE_INSTALL_DATADIR}/zsh/site-functions")
install(FILES gpubrokerd.conf DESTINATION "${CMAKE_INSTALL_DATADIR}/gpubroker")
install(FILES monitoring/alerts.yml monitoring/dashboard.json
    DESTINATION "${CMAKE_INSTALL_DATADIR}/gpubroker/monitoring")
install(FILES systemd/gpubroker.conf DESTINATION lib/sysusers.d)

# The unit names the daemon's path, which `cmake --install --prefix` can still change.
install(CODE "
    get_filename_component(prefix \"\${CMAKE_INSTALL_PREFIX}\" ABSOLUTE)
    get_filename_component(bindir \"${CMAKE_INSTALL_BINDIR}\" ABSOLUTE BASE_DIR \"\${prefix}\")
    set(unit \"\${prefix}/lib/systemd/system/gpubrokerd.service\")
    configure_file(\"${CMAKE_CURRENT_SOURCE_DIR}/systemd/gpubrokerd.service.in\"
        \"\$ENV{DESTDIR}\${unit}\" @ONLY)
    list(APPEND CMAKE_INSTALL_MANIFEST_FILES \"\${unit}\")")
