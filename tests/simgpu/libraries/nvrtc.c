/* NVRTC compiles any program to an empty image, which the simulated driver loads like any other. */
#include "library.h"

#define GIVES_EMPTY_TEXT(symbol)                          \
    EXPORT int symbol##Size(void *program, size_t *bytes) \
    {                                                     \
        *bytes = 1;                                       \
        return 0;                                         \
    }                                                     \
    EXPORT int symbol(void *program, char *text)          \
    {                                                     \
        *text = '\0';                                     \
        return 0;                                         \
    }

GIVES_EMPTY_TEXT(nvrtcGetCUBIN)
GIVES_EMPTY_TEXT(nvrtcGetPTX)
GIVES_EMPTY_TEXT(nvrtcGetProgramLog)

EXPORT int nvrtcVersion(int *major, int *minor)
{
    *major = 13;
    *minor = 0;
    return 0;
}
