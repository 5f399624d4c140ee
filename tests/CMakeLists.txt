if(GPUBROKER_TESTS)
    # Programs that the tests start. They are installed as the component "tests", which a plain
    # `cmake --install` leaves out.
    function(gpubroker_test_program name)
        cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
        add_executable(${name} ${arg_SOURCES})
        target_link_libraries(${name} PRIVATE ${arg_LINK})
        set_target_properties(${name} PROPERTIES INSTALL_RPATH "$ORIGIN/${GPUBROKER_BIN_TO_LIB}")
        install(TARGETS ${name} COMPONENT tests EXCLUDE_FROM_ALL)
    endfunction()

    # A cmocka program, built from NAME_test.c and run by ctest.
    function(gpubroker_unit_test name)
        cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
        add_executable(${name}_test ${name}_test.c ${arg_SOURCES})
        target_link_libraries(${name}_test PRIVATE ${arg_LINK} dep::cmocka)
        set_target_properties(${name}_test PROPERTIES
            RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
        add_test(NAME ${name} COMMAND ${name}_test)
    endfunction()

    add_subdirectory(bench)
    add_subdirectory(frameworks)
    add_subdirectory(gpu)
    add_subdirectory(system)
    add_subdirectory(unit)
endif()

# GPUBROKER_FUZZ is set by tests/fuzz/run.
if(GPUBROKER_TESTS OR GPUBROKER_FUZZ)
    add_subdirectory(fuzz)
endif()
add_subdirectory(simgpu)
