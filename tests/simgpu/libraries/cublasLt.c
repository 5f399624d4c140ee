/* cuBLASLt's descriptors, which callers read back, and its one algorithm, with no workspace. */
#include <stdlib.h>
#include <string.h>

#include "library.h"

enum {
    CUBLAS_STATUS_ALLOC_FAILED = 3,
    CUBLAS_STATUS_INVALID_VALUE = 7,
    CUBLAS_STATUS_NOT_SUPPORTED = 15,
    MAX_ATTRIBUTES = 64,
};

/* Of a product or of a matrix. An attribute of no bytes has not been set. */
struct descriptor {
    struct {
        uint64_t value;
        size_t bytes;
    } attributes[MAX_ATTRIBUTES];
};

static int create(struct descriptor **descriptor, struct descriptor initial)
{
    if (!(*descriptor = malloc(sizeof(initial))))
        return CUBLAS_STATUS_ALLOC_FAILED;
    **descriptor = initial;
    return 0;
}

/* These arguments are the first attributes. Between a matrix's type and its rows comes its order.
 */

EXPORT int cublasLtMatmulDescCreate(struct descriptor **product, unsigned compute_type,
                                    unsigned scale_type)
{
    return create(product, (struct descriptor){{{compute_type, 4}, {scale_type, 4}}});
}

EXPORT int cublasLtMatrixLayoutCreate(struct descriptor **matrix, unsigned type, uint64_t rows,
                                      uint64_t columns, uint64_t stride)
{
    return create(matrix,
                  (struct descriptor){{{type, 4}, {0, 4}, {rows, 8}, {columns, 8}, {stride, 8}}});
}

EXPORT int cublasLtMatmulDescDestroy(struct descriptor *descriptor)
{
    free(descriptor);
    return 0;
}

EXPORT int cublasLtMatmulDescSetAttribute(struct descriptor *descriptor, unsigned attribute,
                                          const void *value, size_t bytes)
{
    if (attribute >= MAX_ATTRIBUTES || bytes > sizeof(uint64_t))
        return CUBLAS_STATUS_INVALID_VALUE;
    memcpy(&descriptor->attributes[attribute].value, value, bytes);
    descriptor->attributes[attribute].bytes = bytes;
    return 0;
}

EXPORT int cublasLtMatmulDescGetAttribute(const struct descriptor *descriptor, unsigned attribute,
                                          void *value, size_t bytes, size_t *written)
{
    if (attribute >= MAX_ATTRIBUTES || !descriptor->attributes[attribute].bytes)
        return UNSIMULATED("the default of a cuBLASLt attribute", CUBLAS_STATUS_NOT_SUPPORTED);
    if (bytes != descriptor->attributes[attribute].bytes)
        return CUBLAS_STATUS_INVALID_VALUE;
    memcpy(value, &descriptor->attributes[attribute].value, bytes);
    if (written)
        *written = bytes;
    return 0;
}

#define ALSO_FOR_A_MATRIX(verb)                                            \
    EXPORT __typeof__(cublasLtMatmulDesc##verb) cublasLtMatrixLayout##verb \
        __attribute__((alias("cublasLtMatmulDesc" #verb)))

ALSO_FOR_A_MATRIX(Destroy);
ALSO_FOR_A_MATRIX(SetAttribute);
ALSO_FOR_A_MATRIX(GetAttribute);

struct heuristic_result {
    uint64_t algorithm[8];
    size_t workspace_bytes;
    int status;
    float waves;
    int reserved[4];
};

EXPORT int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c,
                                          void *d, void *preference, int wanted,
                                          struct heuristic_result *results, int *count)
{
    *count = wanted > 0;
    if (*count)
        *results = (struct heuristic_result){.waves = 1};
    return 0;
}
