# Language, warnings, sanitizers and where built files land.

if(NOT CMAKE_BUILD_TYPE AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# A header in another folder is included by its path from the top.
include_directories("${PROJECT_SOURCE_DIR}")
add_compile_definitions(_GNU_SOURCE GPUBROKER_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wformat=2 -Wundef -Wvla -ffunction-sections
    "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>")
# Messages are cut to fit their buffers on purpose.
add_compile_options("$<$<C_COMPILER_ID:GNU>:-Wno-format-truncation>")
add_link_options(LINKER:--as-needed LINKER:--gc-sections)
if(GPUBROKER_WERROR)
    add_compile_options(-Werror)
endif()
if(GPUBROKER_SANITIZE)
    add_compile_options(-fsanitize=${GPUBROKER_SANITIZE} -fno-sanitize-recover=all
        -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${GPUBROKER_SANITIZE})
endif()

# The build tree is laid out like an installed one, so programs find the private libraries by the
# same relative path in both, under any prefix.
set(GPUBROKER_PRIVATE_DIR "${CMAKE_INSTALL_LIBDIR}/gpubroker")
file(RELATIVE_PATH GPUBROKER_BIN_TO_LIB "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
get_filename_component(CMAKE_LIBRARY_OUTPUT_DIRECTORY
    "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${GPUBROKER_BIN_TO_LIB}" ABSOLUTE)
set(GPUBROKER_PRIVATE_OUTPUT_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/gpubroker")
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
