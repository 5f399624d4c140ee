/* The ways in besides the exported symbols: dlsym and cuGetProcAddress. */
#pragma once

#include "calls.h"

typedef void *dlsym_function(void *handle, const char *symbol);

/* The C library's. */
dlsym_function *real_dlsym(void);

/* The row that wraps this symbol, or CALL_COUNT. */
enum call hooked_call(const char *symbol);

/* dlsym for a symbol that has such a row. */
void *dlsym_hooked(void *handle, const char *symbol);

/* The first form of NVML's start-up call. NVIDIA's header and bindings use later ones. */
#define OLD_NVML_INIT "nvmlInit"

/* dlsym for that symbol. */
void *dlsym_old_nvml_init(void *handle, const char *symbol);
