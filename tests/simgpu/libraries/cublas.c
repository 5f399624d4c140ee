/* cuBLAS's handle, and the modes that callers save and restore in it. */
#include <stdlib.h>

#include "library.h"

enum {
    CUBLAS_STATUS_ALLOC_FAILED = 3
};

struct handle {
    int math_mode, pointer_mode;
};

EXPORT int cublasCreate_v2(struct handle **handle)
{
    return (*handle = calloc(1, sizeof(**handle))) ? 0 : CUBLAS_STATUS_ALLOC_FAILED;
}

EXPORT int cublasDestroy_v2(struct handle *handle)
{
    free(handle);
    return 0;
}

EXPORT int cublasGetVersion_v2(const struct handle *handle, int *version)
{
    *version = 130400;
    return 0;
}

#define MODE(get, set, field)                              \
    EXPORT int get(const struct handle *handle, int *mode) \
    {                                                      \
        *mode = handle->field;                             \
        return 0;                                          \
    }                                                      \
    EXPORT int set(struct handle *handle, int mode)        \
    {                                                      \
        handle->field = mode;                              \
        return 0;                                          \
    }

MODE(cublasGetMathMode, cublasSetMathMode, math_mode)
MODE(cublasGetPointerMode_v2, cublasSetPointerMode_v2, pointer_mode)
