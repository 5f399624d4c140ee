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

add_library(fuzz STATIC fuzz.c messages.c)
target_link_libraries(fuzz PUBLIC channel core dep::jansson dep::nng)

gpubroker_fuzzer(csv replay)
gpubroker_fuzzer(explain cli_explain)
gpubroker_fuzzer(ini daemon cli_quota)
target_sources(ini_fuzz_objects PRIVATE ini_quotas.c)
gpubroker_fuzzer(replies cli_commands cli_quota -Wl,--wrap=field_by_id)
gpubroker_fuzzer(requests daemon
    -Wl,--wrap=directory_find,--wrap=exits_watch,--wrap=procfs_is_anothers,--wrap=worker_buffer)
gpubroker_fuzzer(sizes)
