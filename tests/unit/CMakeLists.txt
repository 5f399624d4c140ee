gpubroker_unit_test(heap LINK lease_heap contract)
gpubroker_unit_test(inifile LINK textfile)
gpubroker_unit_test(preload LINK preload_base)
gpubroker_unit_test(text LINK contract)
gpubroker_unit_test(textfile LINK textfile)
gpubroker_unit_test(units LINK contract)

# The simulator's tests link its libraries, and run under it.
function(simulator_test name program)
    cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "SET;ARGUMENTS")
    if(NOT TARGET ${program}_test)
        add_executable(${program}_test ${program}_test.c)
        target_link_libraries(${program}_test PRIVATE
            sim_cuda sim_nvml contract dep::cmocka Threads::Threads ${CMAKE_DL_LIBS})
        set_target_properties(${program}_test PROPERTIES
            RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
    endif()
    list(TRANSFORM arg_SET PREPEND --set=)
    add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E env
        --unset=CUDA_VISIBLE_DEVICES --unset=CUDA_DEVICE_ORDER $<TARGET_FILE:gpubroker-sim>
        ${arg_SET} 1G,4G $<TARGET_FILE:${program}_test> ${arg_ARGUMENTS})
    set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endfunction()

simulator_test(sim_driver sim_driver)
simulator_test(sim_families sim_families)
simulator_test(sim_streams sim_streams)
simulator_test(sim_sharing sim_sharing ARGUMENTS exporter yes)
simulator_test(sim_sharing_importer sim_sharing
    SET charge=importer list_contextless=no ARGUMENTS importer no)
simulator_test(sim_sharing_both sim_sharing SET charge=both ARGUMENTS both yes)

add_library(world OBJECT crowd.c invariants.c world.c world_store.c)
target_link_libraries(world PUBLIC core dep::cmocka)
foreach(name admission card_order estimate growth hold queue simulation)
    gpubroker_unit_test(${name} LINK world)
endforeach()

# The simulation again, with one line of the core changed. It passes if the simulation fails.
function(planted_bug name file right wrong)
    set(source "${PROJECT_SOURCE_DIR}/broker/core/${file}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${source}")
    file(READ "${source}" code)
    string(REPLACE "${right}" "${wrong}" planted "${code}")
    if(planted STREQUAL code)
        message(FATAL_ERROR "The bug ${name} cannot be planted: ${file} no longer has '${right}'")
    endif()
    file(GENERATE OUTPUT planted_${name}.c CONTENT "${planted}")

    # It comes before the core's own archive, whose copy of that file is then never linked.
    add_executable(planted_${name} simulation_test.c
        "${CMAKE_CURRENT_BINARY_DIR}/planted_${name}.c")
    target_include_directories(planted_${name} PRIVATE "${PROJECT_SOURCE_DIR}/broker/core")
    target_link_libraries(planted_${name} PRIVATE world)
    set_target_properties(planted_${name} PROPERTIES
        RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
    add_test(NAME planted_${name} COMMAND planted_${name})
    set_tests_properties(planted_${name} PROPERTIES PASS_REGULAR_EXPRESSION "seed [0-9]+ failed")
endfunction()

planted_bug(outsiders_ignored placement.c
    "load.capacity_bytes -= outside_bytes" "load.capacity_bytes -= 0")
planted_bug(granted_before_held hold.c ": !hold_covers_leases(card))" ": false)")
planted_bug(resize_not_stored resize.c "CHANGED_RECORD | CHANGED_SIZE" "CHANGED_SIZE")
planted_bug(line_skips_a_fit order.c "return most(1, bytes)" "return 2 * bytes + 1")
