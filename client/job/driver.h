/* Calling CUDA and NVML, which are loaded at run time since a machine may lack them. */
#pragma once

#include <cuda.h>
#include <dlfcn.h>
#include <nvml.h>
#include <stdbool.h>

/* After a failure, dlerror() says why. */
bool load_cuda(void);
bool load_nvml(void);

extern void *cuda_library, *nvml_library;

/* The name is expanded before it is quoted, since cuda.h maps some calls to newer versions. */
#define QUOTE(name) #name
#define LOOK_UP(library, name) ((__typeof__(name) *)dlsym(library, QUOTE(name)))

/* Each calls a function of a library that has been loaded. A missing function is an error. */
#define CUDA(name, ...) CALL_OR(CUDA_ERROR_NOT_FOUND, cuda_library, name, __VA_ARGS__)
#define NVML(name, ...) CALL_OR(NVML_ERROR_FUNCTION_NOT_FOUND, nvml_library, name, __VA_ARGS__)
#define CALL_OR(missing, library, name, ...) \
    (LOOK_UP(library, name) ? LOOK_UP(library, name)(__VA_ARGS__) : (missing))
