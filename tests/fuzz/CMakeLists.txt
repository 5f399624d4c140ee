# The targets are compiled in every build of the tests, so that they keep up with the code. Only
# tests/fuzz/run links them, with clang's libFuzzer.
function(gpubroker_fuzzer name)
    add_library(${name}_fuzz_objects OBJECT ${name}.c)
    target_link_libraries(${name}_fuzz_objects PUBLIC fuzz)
    if(GPUBROKER_FUZZ)
        add_executable(fuzz-${name})
        target_link_libraries(fuzz-${name} PRIVATE ${name}_fuzz_objects ${ARGN})
        target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
    endif()
endfunction()

# A program's sources as a library, less those that match `left_out`.
function(gpubroker_parts_of program left_out)
    get_target_property(folder ${program} SOURCE_DIR)
    get_target_property(sources ${program} SOURCES)
    get_target_property(libraries ${program} LINK_LIBRARIES)
    list(FILTER sources EXCLUDE REGEX "${left_out}")
    list(TRANSFORM sources PREPEND "${folder}/" REGEX "^[^/]")
    add_library(${program}_parts STATIC ${sources})
    target_link_libraries(${program}_parts PUBLIC ${libraries})
    target_compile_definitions(${program}_parts PRIVATE
        "$<TARGET_PROPERTY:${program},COMPILE_DEFINITIONS>")
endfunction()

add_library(fuzz STATIC fuzz.c messages.c)
target_link_libraries(fuzz PUBLIC channel core dep::jansson dep::nng)

if(GPUBROKER_FUZZ)
    gpubroker_parts_of(gpubroker "^(ask|main)\\.c$|/(doctor|run|top)/")
    add_library(asking STATIC "${PROJECT_SOURCE_DIR}/client/cli/ask.c")
    target_link_libraries(asking PRIVATE job_host)
endif()

gpubroker_fuzzer(csv replay)
gpubroker_fuzzer(explain gpubroker_parts)
gpubroker_fuzzer(ini daemon gpubroker_parts asking)
target_sources(ini_fuzz_objects PRIVATE ini_quotas.c)
gpubroker_fuzzer(replies gpubroker_parts -Wl,--wrap=field_by_id)
gpubroker_fuzzer(requests daemon
    -Wl,--wrap=directory_find,--wrap=exits_watch,--wrap=procfs_is_anothers,--wrap=worker_buffer)
gpubroker_fuzzer(sizes)
