# The stand-in for NVIDIA's runtime, for each major version whose headers were found.
foreach(major 13 12)
    set(headers "${RUNTIME_${major}_HEADER_DIR}")
    if(NOT headers)
        continue()
    endif()
    generate_stubs(symbols ${major}/runtime_symbols.inc runtime_symbols "${headers}"
        "${headers}/cuda_runtime_api.h")
    generate_stubs(errors ${major}/runtime_errors.inc runtime_errors "${headers}"
        "${headers}/driver_types.h")
    stand_in(cudart ${major} call.c copy.c device.c graph.c kernel.c memory.c refused.c stream.c
        ${symbols} ${errors})
    target_include_directories(${stand_in} PRIVATE include "${CMAKE_CURRENT_BINARY_DIR}/${major}")
    target_include_directories(${stand_in} SYSTEM PRIVATE "${headers}")
    target_compile_options(${stand_in} PRIVATE -fno-strict-aliasing)
    target_link_libraries(${stand_in} PRIVATE values Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
