# How values are written for people. It knows nothing of protobuf, so the core may use it.
add_library(contract STATIC card_sizes.c problem.c spelling.c text.c units.c)

set(generated "${PROJECT_BINARY_DIR}/generated")
file(MAKE_DIRECTORY "${generated}")
add_custom_command(
    OUTPUT "${generated}/broker.pb-c.c" "${generated}/broker.pb-c.h"
    COMMAND "${PROTOC_C}" "--c_out=${generated}" "-I${CMAKE_CURRENT_SOURCE_DIR}" broker.proto
    DEPENDS broker.proto
    VERBATIM)
add_library(wire STATIC "${generated}/broker.pb-c.c")
target_include_directories(wire SYSTEM PUBLIC "${generated}")
target_link_libraries(wire PUBLIC contract dep::protobuf)

install(FILES broker.proto DESTINATION "${CMAKE_INSTALL_DATADIR}/gpubroker")

if(GPUBROKER_LIBRARY_ONLY)
    return()
endif()

add_library(textfile STATIC inifile.c textfile.c)
target_link_libraries(textfile PUBLIC contract PRIVATE dep::inih)
# Debian's inih can be set up at run time. Others' stop at lines of 200 bytes.
file(STRINGS "${inih_INCLUDE_DIR}/ini.h" inih_settings REGEX "extern int ini_max_line")
if(inih_settings)
    target_compile_definitions(textfile PRIVATE INIH_HAS_SETTINGS)
endif()
