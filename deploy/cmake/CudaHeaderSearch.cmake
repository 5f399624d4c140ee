# Sets CUDA_HEADER_DIR and NVML_HEADER_DIR, and lists in missing_headers those that are absent or
# too old. Each is taken from the first of: the folder that the user names, the CUDA Toolkit, and
# the folder that deploy/install-deps, or pip for the Python package, fetches into.
#
# deploy/install-deps runs this with `cmake -P`, to learn what it must fetch.

# Older headers lack calls that the preload library must wrap. The driver may be older.
set(least_cuda_major 13)

if(NOT GPUBROKER_CUDA_HEADERS AND NOT "$ENV{GPUBROKER_CUDA_HEADERS}" STREQUAL "")
    get_filename_component(GPUBROKER_CUDA_HEADERS "$ENV{GPUBROKER_CUDA_HEADERS}" ABSOLUTE
        BASE_DIR "$ENV{PWD}")
endif()
if(GPUBROKER_CUDA_HEADERS AND NOT IS_DIRECTORY "${GPUBROKER_CUDA_HEADERS}")
    message(FATAL_ERROR "GPUBROKER_CUDA_HEADERS is ${GPUBROKER_CUDA_HEADERS}, which is not a "
        "folder. Name one that has cuda.h, cudaTypedefs.h and nvml.h, or unset it.")
endif()

find_program(NVCC nvcc)
if(NVCC)
    get_filename_component(nvcc_folder "${NVCC}" DIRECTORY)
    set(beside_nvcc "${nvcc_folder}/../include")
endif()
set(fetched "${CMAKE_CURRENT_LIST_DIR}/../../.deps/include")
set(header_folders ${GPUBROKER_CUDA_HEADERS} "$ENV{CUDA_HOME}/include" "$ENV{CUDA_PATH}/include"
    ${beside_nvcc} /usr/local/cuda/include /usr/include "${fetched}")
foreach(site_packages IN LISTS CMAKE_PREFIX_PATH)
    list(APPEND header_folders "${site_packages}/nvidia/cu${least_cuda_major}/include")
endforeach()
set(missing_headers "")

function(gpubroker_find_header result header version_macro least)
    foreach(folder IN LISTS header_folders)
        if(EXISTS "${folder}/${header}")
            file(STRINGS "${folder}/${header}" line REGEX "^#define +${version_macro} +[0-9]+")
            string(REGEX MATCH " ([0-9]+)" _ "${line}")
            if(CMAKE_MATCH_1 GREATER_EQUAL least)
                get_filename_component(folder "${folder}" ABSOLUTE)
                set(${result} "${folder}" PARENT_SCOPE)
                return()
            endif()
        endif()
    endforeach()
    set(missing_headers ${missing_headers} ${header} PARENT_SCOPE)
endfunction()

gpubroker_find_header(CUDA_HEADER_DIR cuda.h CUDA_VERSION ${least_cuda_major}000)
if(NOT GPUBROKER_LIBRARY_ONLY)
    gpubroker_find_header(NVML_HEADER_DIR nvml.h NVML_API_VERSION ${least_cuda_major})
endif()

# The runtime's headers are only for the simulator's stand-in, which is left out without them.
set(missing_runtimes "")
foreach(major 13 12)
    foreach(folder IN LISTS header_folders ITEMS "${fetched}/runtime-${major}")
        if(EXISTS "${folder}/cuda_runtime_api.h" AND NOT RUNTIME_${major}_HEADER_DIR)
            # 12.8 is the first that has all the calls which the stand-in defines.
            file(STRINGS "${folder}/cuda_runtime_api.h" line
                REGEX "^#define +CUDART_VERSION +(13...|120[89].)")
            if(line MATCHES " ${major}")
                get_filename_component(RUNTIME_${major}_HEADER_DIR "${folder}" ABSOLUTE)
            endif()
        endif()
    endforeach()
    if(NOT RUNTIME_${major}_HEADER_DIR)
        list(APPEND missing_runtimes runtime-${major})
    endif()
endforeach()

if(CMAKE_SCRIPT_MODE_FILE)
    execute_process(COMMAND "${CMAKE_COMMAND}" -E echo ${missing_headers} ${missing_runtimes})
endif()
